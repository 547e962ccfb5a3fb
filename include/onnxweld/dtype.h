#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace onnxweld {

/// An element type, numbered as in ONNX's TensorProto. Types under 8 bits take one byte an element in memory.
enum class DType : uint8_t {
    Undefined,
    Float32,
    UInt8,
    Int8,
    UInt16,
    Int16,
    Int32,
    Int64,
    String,
    Bool,
    Float16,
    Float64,
    UInt32,
    UInt64,
    Complex64,
    Complex128,
    BFloat16,
    Float8E4M3FN,
    Float8E4M3FNUZ,
    Float8E5M2,
    Float8E5M2FNUZ,
    UInt4,
    Int4,
    Float4E2M1,
    Float8E8M0,
    UInt2,
    Int2,
    Float6E2M3,
    Float6E3M2,
};

/// The name that numpy or ml_dtypes gives the type, such as "float32".
std::string_view name_of(DType dtype);

/// Bytes an element takes in memory. A string element is a `std::string`.
size_t size_of(DType dtype);

template <class T>
constexpr DType dtype_of() {
    if constexpr (std::is_same_v<T, std::string>) {
        return DType::String;
    } else if constexpr (std::is_same_v<T, bool>) {
        return DType::Bool;
    } else if constexpr (std::is_floating_point_v<T>) {
        return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
    } else {
        static_assert(std::is_integral_v<T>, "not an element type");
        constexpr bool kSigned = std::is_signed_v<T>;
        switch (sizeof(T)) {
            case 1: return kSigned ? DType::Int8 : DType::UInt8;
            case 2: return kSigned ? DType::Int16 : DType::UInt16;
            case 4: return kSigned ? DType::Int32 : DType::UInt32;
            default: return kSigned ? DType::Int64 : DType::UInt64;
        }
    }
}

}  // namespace onnxweld
