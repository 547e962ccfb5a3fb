// A GEMV of a large model reads each weight once, from memory, in one stream. AMD's own prefetcher follows that stream,
// but lets it push everything else out of the caches, and falls behind whenever the core has other work. Non-temporal
// prefetches a fixed way ahead make a decoder's step up to a fifth faster on Zen 5.
#pragma once

#include <bit>
#include <cstdint>

#include "base/cpu.h"
#include "base/memory/slabs.h"

namespace onnxweld::gemm {

/// Memory's latency times its bandwidth, with a little to spare. Twice as far is slower, since such lines are the first
/// to be evicted.
constexpr int64_t kStreamingDistance = 6 << 10;

/// More rows take so long over each weight that the processor keeps up by itself.
constexpr int64_t kMostStreamingRows = 4;

/// Whether the weights that were just allocated should be read so.
inline bool streams_new_weights() {
    return kThisCpu.follows_streams && WeightSlabs::is_model_large();
}

/// The addresses need not be valid.
template <uintptr_t kBytes>
[[gnu::always_inline]] inline void prefetch_once(uintptr_t first) {
#pragma GCC unroll 8
    for (uintptr_t line = 0; line < kBytes; line += 64) {
        asm volatile("");  // GCC would take a loop that only prefetches to have no effect.
        __builtin_prefetch(std::bit_cast<const void*>(first + line), 0, 0);
    }
}

}  // namespace onnxweld::gemm
