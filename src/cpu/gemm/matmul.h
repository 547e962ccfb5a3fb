// Matmul, with numpy's broadcasting of the leading axes.
//
// A kernel's operands are its inputs, with any strides, and then the result. With an epilogue, that program's operands
// after its first take the result's place. If the right operand comes packed, the input itself is not read.
#pragma once

#include "cpu/gemm/sink.h"

namespace onnxweld::gemm {

/// In float32 or float64, or with packed weights in bfloat16. The inputs are a [..., m, k] and b [..., k, n].
Kernel matmul_kernel(const MicroKernel& micro, PackedWeights packed, std::optional<LoopProgram> epilogue = {});

/// The same for weights that are packed in bfloat16, and an `a` that is one float32 matrix with dense rows. It rounds
/// that.
Kernel rounding_matmul_kernel(PackedWeights packed, std::optional<LoopProgram> epilogue = {});

/// `(a - a_zero) @ (b - b_zero)` in int32, of int8 or uint8. After a and b come up to two zero points, which broadcast
/// to them and do not vary along k. On the left, a vector has one for each row.
Kernel int8_matmul_kernel(size_t input_count, PackedWeights packed, std::optional<LoopProgram> epilogue);

}  // namespace onnxweld::gemm
