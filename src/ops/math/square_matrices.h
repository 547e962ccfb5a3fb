#pragma once

#include "ops/checks.h"

namespace onnxweld {

/// Raises an error unless input 0 is a square matrix of floats, or a stack of them.
inline void expect_square_matrices(const Call& c) {
    expect_float(c, 0);
    expect_rank(c, 0, 2, Shape::kMaxRank);
    const Dims& dims = c.dims(0);
    require(dims[dims.size() - 2] == dims.back(), "the matrices of shape {} are not square", dims);
}

}  // namespace onnxweld
