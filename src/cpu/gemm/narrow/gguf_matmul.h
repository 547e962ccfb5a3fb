// GEMM by a matrix in any of GGUF's formats. Its blocks stay as the file has them, and are decoded a few at a time.
#pragma once

#include "cpu/gemm/sink.h"
#include "cpu/quant/gguf_blocks.h"

namespace onnxweld::gemm::narrow {

/// The operands are dense float32 rows, and the matrix's bytes. Its blocks lie along the depth, or else along the
/// result's rows.
Kernel gguf_matmul_kernel(const BlockFormat& format, bool has_blocks_along_depth, std::optional<LoopProgram> epilogue);

}  // namespace onnxweld::gemm::narrow
