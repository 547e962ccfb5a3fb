// The public names for errors, types and values.
#include <gtest/gtest.h>

#include <concepts>

#include "pins.h"

namespace onnxweld::promises {
namespace {

// error.h

static_assert(std::derived_from<Error, std::exception>);
static_assert(std::constructible_from<Error, std::string>);
static_assert(member<const char*() const noexcept, Error>(&Error::what));
static_assert(member<void(std::string_view), Error>(&Error::add_context));

template <class... Kinds>
constexpr bool kAreErrors = ((std::derived_from<Kinds, Error> && std::constructible_from<Kinds, std::string>) && ...);
static_assert(kAreErrors<ModelError, InputError, UnsupportedError, TrainingError>);

// dtype.h

static_assert(
    numbered<DType::Undefined, DType::Float32, DType::UInt8, DType::Int8, DType::UInt16, DType::Int16, DType::Int32,
             DType::Int64, DType::String, DType::Bool, DType::Float16, DType::Float64, DType::UInt32, DType::UInt64,
             DType::Complex64, DType::Complex128, DType::BFloat16, DType::Float8E4M3FN, DType::Float8E4M3FNUZ,
             DType::Float8E5M2, DType::Float8E5M2FNUZ, DType::UInt4, DType::Int4, DType::Float4E2M1, DType::Float8E8M0,
             DType::UInt2, DType::Int2, DType::Float6E2M3, DType::Float6E3M2>());
static_assert(function<std::string_view(DType)>(name_of));
static_assert(function<size_t(DType)>(size_of));
static_assert(dtype_of<float>() == DType::Float32 && dtype_of<std::string>() == DType::String);

// shape.h

static_assert(Shape::kMaxRank >= 16);
static_assert(std::regular<Shape>);
static_assert(std::convertible_to<std::initializer_list<int64_t>, Shape>);
static_assert(std::constructible_from<Shape, std::span<const int64_t>>);
static_assert(member<size_t() const, Shape>(&Shape::size));
static_assert(member<bool() const, Shape>(&Shape::empty));
static_assert(member<int64_t&(size_t), Shape>(&Shape::operator[]));
static_assert(member<int64_t(size_t) const, Shape>(&Shape::operator[]));
static_assert(member<int64_t&(), Shape>(&Shape::back));
static_assert(member<int64_t() const, Shape>(&Shape::back));
static_assert(member<int64_t*(), Shape>(&Shape::begin));
static_assert(member<int64_t*(), Shape>(&Shape::end));
static_assert(member<const int64_t*() const, Shape>(&Shape::begin));
static_assert(member<const int64_t*() const, Shape>(&Shape::end));
static_assert(member<void(int64_t), Shape>(&Shape::push_back));
static_assert(member<int64_t() const, Shape>(&Shape::count));
static_assert(member<int64_t(size_t, size_t) const, Shape>(&Shape::count));
static_assert(function<std::string(const Shape&)>(to_string));

// tensor.h

static_assert(std::semiregular<Tensor>);
static_assert(std::constructible_from<Tensor, DType, const Shape&>);
static_assert(function<Tensor(DType, const Shape&, void*, std::shared_ptr<void>)>(Tensor::borrow));
static_assert(function<Tensor(const Shape&, const std::vector<float>&)>(Tensor::of<float>));
static_assert(function<Tensor(const std::vector<float>&)>(Tensor::vector<float>));
static_assert(function<Tensor(float)>(Tensor::scalar<float>));
static_assert(member<DType() const, Tensor>(&Tensor::dtype));
static_assert(member<const Shape&() const, Tensor>(&Tensor::shape));
static_assert(member<size_t() const, Tensor>(&Tensor::rank));
static_assert(member<int64_t() const, Tensor>(&Tensor::count));
static_assert(member<size_t() const, Tensor>(&Tensor::bytes));
static_assert(member<void*() const, Tensor>(&Tensor::data));
static_assert(member<const std::shared_ptr<void>&() const, Tensor>(&Tensor::owner));
static_assert(member<std::span<const float>() const, Tensor>(&Tensor::values<const float>));
static_assert(member<Tensor() const, Tensor>(&Tensor::clone));
static_assert(member<Tensor(const Shape&) const, Tensor>(&Tensor::reshaped));

// datum.h

static_assert(std::same_as<Sequence, std::vector<Datum>>);
static_assert(member<Tensor>(&Map::keys) && member<Tensor>(&Map::values));
static_assert(requires { Map{.keys = {}, .values = {}}; });
static_assert(std::semiregular<Datum>);
static_assert(std::convertible_to<Tensor, Datum> && std::convertible_to<Sequence, Datum>);
static_assert(std::convertible_to<Map, Datum>);
static_assert(function<Datum(Tensor, Tensor)>(Datum::zip));
static_assert(member<bool() const, Datum>(&Datum::is_none));
static_assert(member<bool() const, Datum>(&Datum::is_tensor));
static_assert(member<bool() const, Datum>(&Datum::is_sequence));
static_assert(member<bool() const, Datum>(&Datum::is_map));
static_assert(member<const Tensor&() const, Datum>(&Datum::tensor));
static_assert(member<const Sequence&() const, Datum>(&Datum::sequence));
static_assert(member<const Map&() const, Datum>(&Datum::map));
static_assert(member<const Map*() const, Datum>(&Datum::zipped));
static_assert(function<std::string(const Datum&)>(describe));

// signature.h

static_assert(std::semiregular<DeclaredDim> && std::convertible_to<const char*, DeclaredDim>);
static_assert(std::convertible_to<int, DeclaredDim> && std::convertible_to<int64_t, DeclaredDim>);
static_assert(member<std::optional<int64_t>>(&DeclaredDim::size));
static_assert(member<std::string>(&DeclaredDim::name));

using Kind = DeclaredType::Kind;
static_assert(numbered<Kind::Unknown, Kind::Tensor, Kind::SequenceOf, Kind::MapOf, Kind::OptionalOf>());
static_assert(member<Kind>(&DeclaredType::kind));
static_assert(member<DType>(&DeclaredType::dtype));
static_assert(member<std::optional<std::vector<DeclaredDim>>>(&DeclaredType::shape));
static_assert(member<std::vector<DeclaredType>>(&DeclaredType::contained));
static_assert(function<std::string(const DeclaredType&)>(onnx_name_of));
static_assert(function<std::string(const DeclaredType&)>(to_string));
static_assert(member<std::string>(&Port::name) && member<DeclaredType>(&Port::type));

TEST(Promises, BorrowedMemoryHasNoOwnerByDefault) {
    float element = 0;
    EXPECT_EQ(Tensor::borrow(DType::Float32, {1}, &element).owner(), nullptr);
}

}  // namespace
}  // namespace onnxweld::promises
