#pragma once

#include "ops/rules.h"

namespace onnxweld {

/// The squared distance from each row of `x` to each row of `vectors`. It is a sum over differences, so points that
/// nearly coincide lose no accuracy. Raises an error unless both have the same width.
Expr squared_distances(Expr x, Expr vectors);

}  // namespace onnxweld
