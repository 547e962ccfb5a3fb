// Sizes that may not be known yet.
//
// When a model is loaded, a Dim is a constant or unknown. When it is specialised for a call, what was unknown becomes a
// symbol: an expression over the sizes of the inputs, which also has a *hint*, its value in that call. A question about
// symbols is answered from the hints, and the answer is kept as a *guard*. What is compiled then serves every later
// call for which the guards hold, and laying it out for new sizes is one pass over the expressions.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "base/errors.h"
#include "onnxweld/datum.h"

namespace onnxweld {

class Symbols;

class Dim {
  public:
    enum class Operation : uint8_t {
        Literal,
        InputExtent,
        InputElement,
        Add,
        Sub,
        Mul,
        FloorDiv,
        Min,
        Max,
        Equal,
        Less
    };

    template <class Integer>
        requires std::is_integral_v<Integer>
    Dim(Integer value) : number_(static_cast<int64_t>(value)) {}
    Dim() = default;

    static Dim unknown();

    /// Unknown if either side is. Division by zero gives zero, and overflow raises an error.
    static Dim combine(Operation operation, Dim a, Dim b);

    bool is_unknown() const { return unknown_; }
    bool is_constant() const { return symbols_ == nullptr && !unknown_; }

    /// Whether it is this very constant. Unlike `holds(dim == value)`, this never adds a guard.
    bool is(int64_t value) const { return is_constant() && number_ == value; }

    /// Whether both are known, and are the same expression.
    bool is_same(Dim other) const {
        return !unknown_ && !other.unknown_ && symbols_ == other.symbols_ && number_ == other.number_;
    }

    /// Whether both are the same constant, or are symbols with the same hint. This adds no guard.
    bool looks_like(Dim other) const;

    /// The value, at the price of a guard that fixes it. Raises Undetermined if it is unknown.
    int64_t settle() const;

    /// The value, given those of all symbols.
    int64_t value_in(std::span<const int64_t> symbol_values) const {
        return symbols_ == nullptr ? number_ : symbol_values[static_cast<size_t>(number_)];
    }

    friend std::string to_string(Dim dim);

  private:
    friend class Symbols;

    Symbols* symbols_ = nullptr;
    int64_t number_ = 0;  ///< The constant, or the symbol's index.
    bool unknown_ = false;
};

using Dims = std::vector<Dim>;

/// Raised when a rule cannot go on without something that is not known yet. Its node then waits for a later stage.
struct Undetermined : std::exception {};

inline Dim operator+(Dim a, Dim b) {
    return Dim::combine(Dim::Operation::Add, a, b);
}
inline Dim operator-(Dim a, Dim b) {
    return Dim::combine(Dim::Operation::Sub, a, b);
}
inline Dim operator*(Dim a, Dim b) {
    return Dim::combine(Dim::Operation::Mul, a, b);
}
/// Rounds down.
inline Dim operator/(Dim a, Dim b) {
    return Dim::combine(Dim::Operation::FloorDiv, a, b);
}
inline Dim operator%(Dim a, Dim b) {
    return a - a / b * b;
}
inline Dim ceil_div(Dim a, Dim b) {
    return 0 - (0 - a) / b;
}
inline Dim min(Dim a, Dim b) {
    return Dim::combine(Dim::Operation::Min, a, b);
}
inline Dim max(Dim a, Dim b) {
    return Dim::combine(Dim::Operation::Max, a, b);
}

// A condition is a Dim too, 0 or 1. Only `holds` and `require` turn one into a decision.
inline Dim operator==(Dim a, Dim b) {
    return Dim::combine(Dim::Operation::Equal, a, b);
}
inline Dim operator<(Dim a, Dim b) {
    return Dim::combine(Dim::Operation::Less, a, b);
}
inline Dim operator!(Dim a) {
    return a == 0;
}
inline Dim operator!=(Dim a, Dim b) {
    return !(a == b);
}
inline Dim operator>(Dim a, Dim b) {
    return b < a;
}
inline Dim operator<=(Dim a, Dim b) {
    return !(b < a);
}
inline Dim operator>=(Dim a, Dim b) {
    return !(a < b);
}
inline Dim operator&&(Dim a, Dim b) {
    return min(a, b);
}
inline Dim operator||(Dim a, Dim b) {
    return max(a, b);
}

/// Whether the condition is true, guarding the answer. False also when it is unknown.
inline bool holds(Dim condition) {
    return !condition.is_unknown() && condition.settle() != 0;
}

/// Raises an error if the condition is false: ModelError if it always is, InputError if the inputs made it so.
template <class... Args>
void require(Dim condition, Pattern<Args...> pattern, const Args&... args) {
    if (condition.is_unknown() || holds(condition)) return;
    if (condition.is_constant()) fail<ModelError, Args...>(pattern, args...);
    fail<InputError, Args...>(pattern, args...);
}

Dims dims_of(const Shape& shape);
Dim product(std::span<const Dim> dims);
bool all_known(std::span<const Dim> dims);

/// The values, if every one is a constant.
std::optional<std::vector<int64_t>> constants_of(std::span<const Dim> dims);

/// Such as "[3,?]". Symbols show their hints.
std::string to_string(const Dims& dims);

/// The symbols and guards of one specialisation.
class Symbols {
  public:
    Dim input_extent(size_t input, size_t axis, int64_t hint);

    /// An element of an integer input, such as Reshape's target.
    Dim input_element(size_t input, size_t index, int64_t hint);

    /// Guards the whole value of an input, given a copy of it.
    void pin(size_t input, const Tensor& value);

    /// The inputs whose values, and not only shapes, the symbols or guards depend on.
    const std::vector<size_t>& inputs_read() const { return inputs_read_; }

    /// Returns every symbol's value, or nullopt if a guard fails. The inputs must have the dtypes and ranks of the call
    /// that was specialised for.
    std::optional<std::vector<int64_t>> evaluate(std::span<const Datum> inputs) const;

  private:
    friend class Dim;
    friend std::string to_string(Dim dim);

    struct Symbol {
        Dim::Operation operation;
        int64_t a;  ///< Earlier symbols; or a constant; or an input and a place in it.
        int64_t b;
        int64_t hint;
        bool guarded;
    };

    Dim intern(Dim::Operation operation, int64_t a, int64_t b, int64_t hint);
    int64_t index_of(Dim dim);
    void note_read(size_t input);

    std::vector<Symbol> symbols_;
    std::map<std::tuple<Dim::Operation, int64_t, int64_t>, int64_t> indices_;
    std::map<size_t, Tensor> pinned_;
    std::vector<size_t> inputs_read_;
};

}  // namespace onnxweld
