#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "onnxweld/dtype.h"

namespace onnxweld {

class Builder;

/// A value of a graph that is being built. Each operation on one adds an ONNX node, with numpy's broadcasting.
///
/// A plain number converts to an Expr, and takes the dtype of the Expr that it is combined with. Code that builds a
/// graph may read dtypes and ranks, but not sizes: those come from `dim`, so that the graph is right for every shape.
class Expr {
  public:
    /// An optional input that is left out.
    Expr() = default;

    template <class Number>
        requires std::is_arithmetic_v<Number>
    Expr(Number number) : id_(kNumber), number_(static_cast<double>(number)) {}

    DType dtype() const;
    size_t rank() const;

    bool is_absent() const { return id_ == kAbsent; }

  private:
    friend class Builder;

    static constexpr int kAbsent = -1;
    static constexpr int kNumber = -2;

    Builder* builder_ = nullptr;
    int id_ = kAbsent;
    double number_ = 0;
};

using Exprs = std::vector<Expr>;

/// Axes, where -1 is the last.
using Axes = std::vector<int64_t>;

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);
Expr operator-(Expr x);
Expr operator<(Expr a, Expr b);
Expr operator>(Expr a, Expr b);
Expr operator<=(Expr a, Expr b);
Expr operator>=(Expr a, Expr b);
Expr operator&&(Expr a, Expr b);
Expr operator||(Expr a, Expr b);
Expr operator!(Expr x);
Expr equal(Expr a, Expr b);
Expr where(Expr condition, Expr yes, Expr no);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);
Expr pow(Expr base, Expr exponent);
Expr cast(Expr x, DType dtype);

Expr abs(Expr x);
Expr sign(Expr x);
Expr floor(Expr x);
Expr ceil(Expr x);
Expr round(Expr x);
Expr sqrt(Expr x);
Expr exp(Expr x);
Expr expm1(Expr x);
Expr log(Expr x);
Expr log1p(Expr x);
Expr sigmoid(Expr x);
Expr tanh(Expr x);
Expr erf(Expr x);
Expr sin(Expr x);
Expr cos(Expr x);

/// Whether a reduction leaves its axes in place, with extent 1.
enum class Keep : bool { No, Yes };

/// With no axes, these reduce nothing.
Expr reduce_sum(Expr x, const Axes& axes, Keep keep = Keep::Yes);
Expr reduce_mean(Expr x, const Axes& axes, Keep keep = Keep::Yes);
Expr reduce_min(Expr x, const Axes& axes, Keep keep = Keep::Yes);
Expr reduce_max(Expr x, const Axes& axes, Keep keep = Keep::Yes);
Expr argmax(Expr x, int64_t axis, Keep keep = Keep::Yes);
Expr softmax(Expr x, int64_t axis);
Expr matmul(Expr a, Expr b);

/// The extent of an axis, as an int64 scalar. It is a constant wherever the extent is known.
Expr dim(Expr x, int64_t axis);

/// `dim` of every axis.
Exprs dims(Expr x);

/// One of the extents may be -1, for whatever is left.
Expr reshape(Expr x, const Exprs& extents);
Expr expand(Expr x, const Exprs& extents);
Expr transpose(Expr x, const Axes& order);
Expr squeeze(Expr x, const Axes& axes);
Expr unsqueeze(Expr x, const Axes& axes);
Expr slice(Expr x, int64_t axis, Expr start, Expr end, int64_t step = 1);
Expr concat(const Exprs& parts, int64_t axis);
Expr gather(Expr x, Expr indices, int64_t axis);

}  // namespace onnxweld
