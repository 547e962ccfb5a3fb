#include "cpu/gemm/bfloat16.h"

#include <array>

#include "base/cpu.h"
#include "base/errors.h"
#include "base/os.h"
#include "cpu/simd/targets.h"
#include "loop_ir/element_operations.h"

namespace onnxweld::gemm::bfloat16 {
namespace {

constexpr int64_t kLanes = 16;
constexpr std::array<float, 4 * kLanes> kZeros{};

}  // namespace

const MicroKernel* best_micro_kernel() {
#ifdef __x86_64__
    if (simd_target() == "avx512" && kThisCpu.has_avx512_bf16) {
        return kThisCpu.has_amx_bf16 && os::enable_amx() ? &kAmx : &kAvx512;
    }
#endif
    return nullptr;
}

Kernels best_kernels() {
#ifdef __x86_64__
    if (const MicroKernel* const micro = best_micro_kernel()) return {*micro, kAvx512Rounding};
#endif
    fail<UnsupportedError>("this processor has no dot product of bfloat16");
}

void pack_panel(void* panel, const Matrix& from) {
    const auto [dtype, data, depth, columns, strides] = from;
    const int64_t width = round_up(columns, kLanes);
    auto* const to = static_cast<uint16_t*>(panel);
    if (columns < width) std::fill_n(to, depth * width, uint16_t{0});
    for (int64_t k = 0; k < depth; ++k) {
        uint16_t* const row = to + (k - k % kWordDepth) * width + k % kWordDepth;
        const float* const values = static_cast<const float*>(data) + k * strides.row;
        for (int64_t i = 0; i < columns; ++i) row[i * kWordDepth] = element::to_bfloat16(values[i * strides.column]);
    }
}

Tile with_addend(Tile tile) {
    if (tile.addend.data == nullptr) tile.addend = {kZeros.data(), 0};
    return tile;
}

}  // namespace onnxweld::gemm::bfloat16
