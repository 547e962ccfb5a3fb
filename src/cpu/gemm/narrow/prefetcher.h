#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "base/shapes.h"
#include "cpu/gemm/streaming.h"

namespace onnxweld::gemm::narrow {

using Bytes = std::span<const std::byte>;

/// Prefetches a range of memory, a share at each step. A core's own prefetcher follows each page apart, so eight pages
/// at once are read half as fast again as one after another. Within each window, this takes a line from every page in
/// turn. Weights that are streamed are prefetched in order instead.
class Prefetcher {
  public:
    static constexpr int64_t kWindowBytes = 32 << 10;

    /// The range should start a window ahead of what is being read. Nothing outside `bounds` is fetched.
    Prefetcher(Bytes range, Bytes bounds, int64_t steps, bool streams = false)
        : end_(address_of(range.data())),
          next_(round_up(end_, kTurnBytes)),
          share_(divide_up<uintptr_t>(range.size(), steps)),
          lowest_(address_of(bounds.data())),
          highest_(lowest_ + bounds.size() - 1),
          streams_(streams) {}

    /// Catches up with what is to be read from the start of `bounds` on.
    static void start(Bytes bounds) {
        const uintptr_t skipped = address_of(bounds.data()) % kWindowBytes;
        Prefetcher({bounds.data() - skipped, skipped + kWindowBytes}, bounds, 1).step();
    }

    [[gnu::always_inline]] void step() {
        for (end_ += share_; streams_ && next_ < end_; next_ += kTurnBytes) prefetch_once<kTurnBytes>(next_);
        for (; next_ < end_; next_ += kTurnBytes) {
            const uintptr_t line = next_ / kWindowBytes * kWindowBytes + next_ % kWindowBytes / kPages;
#pragma GCC unroll 8
            for (uintptr_t page = 0; page < kPages; ++page) {
                const uintptr_t address = std::min(std::max(line + page * kPageBytes, lowest_), highest_);
                asm volatile("");  // GCC would take a loop that only prefetches to have no effect.
                __builtin_prefetch(std::bit_cast<const void*>(address), 0, 2);
            }
        }
    }

  private:
    static constexpr uintptr_t kPageBytes = 4096;
    static constexpr uintptr_t kPages = kWindowBytes / kPageBytes;
    static constexpr uintptr_t kTurnBytes = kPages * 64;

    static uintptr_t address_of(const std::byte* byte) { return std::bit_cast<uintptr_t>(byte); }

    uintptr_t end_;
    uintptr_t next_;
    uintptr_t share_;
    uintptr_t lowest_;
    uintptr_t highest_;
    bool streams_;
};

/// For a kernel that many rows keep busy, and that has no registers for the above. It prefetches the range in order,
/// and leaves out what more than four lines a step would take.
class LightPrefetcher {
  public:
    LightPrefetcher(Bytes range, Bytes /*bounds*/, int64_t steps, bool /*streams*/)
        : next_(range.data()), gap_(std::min<int64_t>(divide_up(std::ssize(range), kLines * steps), 64)) {}

    [[gnu::always_inline]] void step() {
#pragma GCC unroll 4
        for (int64_t line = 0; line < kLines; ++line, next_ += gap_) __builtin_prefetch(next_, 0, 2);
    }

  private:
    static constexpr int64_t kLines = 4;

    const std::byte* next_;
    int64_t gap_;
};

}  // namespace onnxweld::gemm::narrow
