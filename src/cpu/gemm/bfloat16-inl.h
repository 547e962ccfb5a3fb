// A bfloat16 MicroKernel, for one instruction set. It is included as words-inl.h is.
#pragma once

#include "cpu/gemm/bfloat16.h"
#include "cpu/gemm/words-inl.h"

namespace onnxweld::gemm::bfloat16 {
namespace {

template <class Set>
void multiply_from_zeros(const Tile& tile) {
    tile.a.runs == nullptr ? multiply<Set>(with_addend(tile)) : multiply<Set, true>(with_addend(tile));
}

template <class Set>
constexpr MicroKernel make_micro_kernel(int64_t products_per_cycle) {
    constexpr int64_t kPanelWidth = Set::kMostVectors * kLanes<Set>;
    return {.a_bytes = sizeof(uint16_t),
            .b_bytes = sizeof(uint16_t),
            .c_bytes = sizeof(float),
            .lanes = kLanes<Set>,
            .panel_width = kPanelWidth,
            .register_rows = kGroupRows,
            .k_block = kKBlockBytes / kPanelWidth / Set::kRightBytes,
            .k_step = kWordDepth,
            .products_per_cycle = products_per_cycle,
            .takes_runs = true,
            .multiply = &multiply_from_zeros<Set>,
            .pack = &pack_panel};
}

}  // namespace
}  // namespace onnxweld::gemm::bfloat16
