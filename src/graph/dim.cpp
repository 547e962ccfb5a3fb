#include "graph/dim.h"

#include <algorithm>
#include <limits>

#include "base/tensors.h"

namespace onnxweld {
namespace {

using enum Dim::Operation;

/// Returns nullopt on overflow. Each new shape runs it for every symbol.
[[gnu::always_inline]] inline std::optional<int64_t> compute_constant(Dim::Operation operation, int64_t a, int64_t b) {
    int64_t result = 0;
    switch (operation) {
        case Add: return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
        case Sub: return __builtin_sub_overflow(a, b, &result) ? std::nullopt : std::optional(result);
        case Mul: return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
        case FloorDiv:
            if (b == 0) return 0;
            if (b == -1) return compute_constant(Sub, 0, a);
            return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
        case Min: return std::min(a, b);
        case Max: return std::max(a, b);
        case Equal: return a == b;
        default: return a < b;
    }
}

/// Returns the result if an identity such as x + 0 = x gives it.
std::optional<Dim> simplify(Dim::Operation operation, Dim a, Dim b) {
    if (a.is_same(b)) {
        if (operation == Min || operation == Max) return a;
        if (operation == Equal) return Dim(1);
        if (operation == Less || operation == Sub) return Dim(0);
    }
    if (operation == Mul && (a.is(0) || b.is(0))) return Dim(0);
    if ((operation == Add && a.is(0)) || (operation == Mul && a.is(1))) return b;
    if ((operation == Add || operation == Sub) && b.is(0)) return a;
    if ((operation == Mul || operation == FloorDiv) && b.is(1)) return a;
    if (operation == Min && a.is(std::numeric_limits<int64_t>::max())) return b;
    return std::nullopt;
}

std::optional<int64_t> element_of(const Tensor& tensor, int64_t index) {
    if (index >= tensor.count()) return std::nullopt;
    if (tensor.dtype() == DType::Int64) return static_cast<const int64_t*>(tensor.data())[index];
    void* const element = static_cast<std::byte*>(tensor.data()) + static_cast<size_t>(index) * size_of(tensor.dtype());
    return to_integers(Tensor::borrow(tensor.dtype(), {}, element)).front();
}

}  // namespace

Dim Dim::unknown() {
    Dim dim;
    dim.unknown_ = true;
    return dim;
}

Dim Dim::combine(Operation operation, Dim a, Dim b) {
    if (const std::optional<Dim> simple = simplify(operation, a, b)) return *simple;
    if (a.unknown_ || b.unknown_) return unknown();
    Symbols* symbols = a.symbols_ != nullptr ? a.symbols_ : b.symbols_;
    if (symbols == nullptr) {
        const std::optional<int64_t> value = compute_constant(operation, a.number_, b.number_);
        if (!value) fail<ModelError>("a size is too large: it overflows with {} and {}", a, b);
        return *value;
    }
    int64_t left = symbols->index_of(a);
    int64_t right = symbols->index_of(b);
    if (operation != Sub && operation != FloorDiv && operation != Less && left > right) std::swap(left, right);
    const std::optional<int64_t> hint =
        compute_constant(operation, symbols->symbols_[left].hint, symbols->symbols_[right].hint);
    if (!hint) fail<InputError>("a size is too large: it overflows with {} and {}", a, b);
    return symbols->intern(operation, left, right, *hint);
}

bool Dim::looks_like(Dim other) const {
    if (symbols_ == nullptr || symbols_ != other.symbols_) return is_same(other);
    return symbols_->symbols_[number_].hint == symbols_->symbols_[other.number_].hint;
}

int64_t Dim::settle() const {
    if (unknown_) throw Undetermined();
    if (symbols_ == nullptr) return number_;
    symbols_->symbols_[number_].guarded = true;
    return symbols_->symbols_[number_].hint;
}

std::string to_string(Dim dim) {
    if (dim.unknown_) return "?";
    return std::to_string(dim.symbols_ == nullptr ? dim.number_ : dim.symbols_->symbols_[dim.number_].hint);
}

std::string to_string(const Dims& dims) {
    return "[" + join(dims, ",") + "]";
}

Dims dims_of(const Shape& shape) {
    return {shape.begin(), shape.end()};
}

Dim product(std::span<const Dim> dims) {
    // From the right, so that it is the same expression as a dense stride.
    Dim result = 1;
    for (size_t i = dims.size(); i-- > 0;) result = result * dims[i];
    return result;
}

bool all_known(std::span<const Dim> dims) {
    return std::ranges::none_of(dims, &Dim::is_unknown);
}

std::optional<std::vector<int64_t>> constants_of(std::span<const Dim> dims) {
    if (!std::ranges::all_of(dims, &Dim::is_constant)) return std::nullopt;
    std::vector<int64_t> values;
    for (const Dim dim : dims) values.push_back(dim.settle());
    return values;
}

Dim Symbols::intern(Dim::Operation operation, int64_t a, int64_t b, int64_t hint) {
    const auto [entry, added] = indices_.try_emplace({operation, a, b}, static_cast<int64_t>(symbols_.size()));
    if (added) symbols_.push_back({operation, a, b, hint, false});
    Dim dim(entry->second);
    dim.symbols_ = this;
    return dim;
}

int64_t Symbols::index_of(Dim dim) {
    return dim.symbols_ != nullptr ? dim.number_ : intern(Dim::Operation::Literal, dim.number_, 0, dim.number_).number_;
}

void Symbols::note_read(size_t input) {
    const auto place = std::ranges::lower_bound(inputs_read_, input);
    if (place == inputs_read_.end() || *place != input) inputs_read_.insert(place, input);
}

Dim Symbols::input_extent(size_t input, size_t axis, int64_t hint) {
    return intern(InputExtent, static_cast<int64_t>(input), static_cast<int64_t>(axis), hint);
}

Dim Symbols::input_element(size_t input, size_t index, int64_t hint) {
    note_read(input);
    return intern(InputElement, static_cast<int64_t>(input), static_cast<int64_t>(index), hint);
}

void Symbols::pin(size_t input, const Tensor& value) {
    note_read(input);
    pinned_.emplace(input, value);
}

std::optional<std::vector<int64_t>> Symbols::evaluate(std::span<const Datum> inputs) const {
    for (const size_t input : inputs_read()) {
        if (inputs[input].tensor().device() != nullptr) return std::nullopt;
    }
    for (const auto& [input, value] : pinned_) {
        if (!identical(inputs[input].tensor(), value)) return std::nullopt;
    }
    std::vector<int64_t> values;
    values.reserve(symbols_.size());
    for (const Symbol& symbol : symbols_) {
        std::optional<int64_t> value;
        switch (symbol.operation) {
            case Dim::Operation::Literal: value = symbol.a; break;
            case InputExtent: value = inputs[symbol.a].tensor().shape()[symbol.b]; break;
            case InputElement: value = element_of(inputs[symbol.a].tensor(), symbol.b); break;
            default: value = compute_constant(symbol.operation, values[symbol.a], values[symbol.b]);
        }
        if (!value || (symbol.guarded && *value != symbol.hint)) return std::nullopt;
        values.push_back(*value);
    }
    return values;
}

}  // namespace onnxweld
