// The bfloat16 micro-kernels. A is bfloat16, with dense rows and an even depth. B is float32 until it is packed, which
// rounds it. Sums are float32. As the instructions do, they take a subnormal number for zero.
#pragma once

#include <string_view>

#include "cpu/gemm/micro_kernel.h"

namespace onnxweld::gemm::bfloat16 {

/// The attribute of a node whose kernel has several matmuls, and may round their operands itself.
constexpr std::string_view kFlag = "_bfloat16";

/// A word is two values.
constexpr int64_t kWordDepth = 2;

/// Whether weights of this size suit. Smaller ones are multiplied in less time than A takes to convert.
constexpr bool repays(int64_t depth, int64_t columns) {
    return depth % kWordDepth == 0 && depth >= 32 && columns >= 16;
}

/// The best that this processor runs within the SIMD target in use, or null if it has no bfloat16 dot product.
const MicroKernel* best_micro_kernel();

/// `MicroKernel::pack`, for vectors of 16 lanes.
void pack_panel(void* panel, const Matrix& from);

/// Rounds float32 operands that are computed, and whose rows are dense.
struct Rounding {
    /// Makes an A without gaps.
    void (*round_rows)(uint16_t* to, const Matrix& from);

    /// As `pack_panel`. An odd last row is paired with zeros.
    void (*pair_rows)(void* panel, const Matrix& from);
};

struct Kernels {
    const MicroKernel& micro;
    const Rounding& rounding;
};

/// Those that go with `best_micro_kernel`, which must exist.
Kernels best_kernels();

/// Gives a tile without an addend one of zeros.
Tile with_addend(Tile tile);

extern const MicroKernel kAmx;
extern const MicroKernel kAvx512;
extern const Rounding kAvx512Rounding;

}  // namespace onnxweld::gemm::bfloat16
