// The decode kernel's two products, of a few dense rows of floats with keys or values that are read where they lie.
// Vectors lie along the rows of those, which must be dense, and may be float32, float16 or bfloat16.
#pragma once

#include "cpu/gemm/micro_kernel.h"

namespace onnxweld::attention {

struct RowProduct {
    std::span<const float* const> a;  ///< Each row.
    gemm::Matrix b;
    float* c;
    int64_t c_stride;

    /// What is read after `b`, if it lies as `b` does. It is prefetched, so that memory is never idle.
    const void* next;

    bool adds = false;  ///< Whether `multiply` adds to `c`.
};

struct RowProducts {
    /// c = a @ b'. It may write each row up to a multiple of four.
    void (*dot)(const RowProduct& product);

    /// c = a @ b.
    void (*multiply)(const RowProduct& product);
};

/// For a `b` of this dtype, on the SIMD target in use.
RowProducts row_products(DType dtype);

/// Writes a matrix of any of those dtypes, and any strides, as dense floats. It may write one vector past their end.
void copy_as_floats(float* to, const gemm::Matrix& from);

}  // namespace onnxweld::attention
