// The micro-kernel for narrow values, which one instruction multiplies a word at a time. Each source file includes this
// once, under its own target attributes and after the headers below, and gives it a type with:
//
//   Vector       a compiler's vector of uint32_t, which holds the bits of the sums
//   kWordDepth   the values in a word
//   kRightBytes  the size of a value in a panel
//   kMostVectors the width of a panel
//   load_first   a vector's first lanes; likewise store_first
//   load_right   a vector's columns of a panel, for one word
//   add_products sums + the dot product of a left word with each column
#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/gemm/micro_kernel.h"

namespace onnxweld::gemm {
namespace {

/// The part of a panel that stays in the first-level cache.
constexpr int64_t kKBlockBytes = 24 << 10;

/// 6 x 4 sums fill 24 of 32 registers, and 6 x 2 fill 12 of 16.
constexpr int kGroupRows = 6;

template <class Set>
constexpr int64_t kLanes = sizeof(typename Set::Vector) / sizeof(uint32_t);

template <class Set>
[[gnu::always_inline]] inline typename Set::Vector load(const uint32_t* from) {
    typename Set::Vector vector;
    std::memcpy(&vector, from, sizeof(vector));
    return vector;
}

template <class Set>
[[gnu::always_inline]] inline void store(typename Set::Vector vector, uint32_t* to) {
    std::memcpy(to, &vector, sizeof(vector));
}

/// A group of rows x vectors stays in registers while the depth is walked.
template <class Set, bool kByRuns, int kRows, int kVectors, bool kPrefetches>
[[gnu::always_inline]] inline void multiply_in_registers(const Tile& tile, int64_t first_row, const std::byte*& ahead,
                                                         int64_t share) {
    using Vector = typename Set::Vector;
    constexpr int64_t kVectorBytes = kLanes<Set> * Set::kWordDepth * Set::kRightBytes;
    constexpr int64_t kStep = kVectors * kVectorBytes;
    const auto last = static_cast<int>(tile.b.columns - (kVectors - 1) * kLanes<Set>);
    const auto is_whole = [last](int i) { return i % kVectors < kVectors - 1 || last == kLanes<Set>; };
    const auto* right = static_cast<const uint8_t*>(tile.b.data);

    Vector sums[kRows][kVectors];
    const int64_t start_stride = tile.addend.stride;
    const uint32_t* const start = static_cast<const uint32_t*>(tile.addend.data) + first_row * start_stride;
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
        const uint32_t* const from = start + i / kVectors * start_stride + i % kVectors * kLanes<Set>;
        sums[i / kVectors][i % kVectors] = is_whole(i) ? load<Set>(from) : Set::load_first(from, last);
    }
    const uint8_t* const end = right + divide_up(tile.b.depth, Set::kWordDepth) * kStep;
    const auto add_step = [&](auto word_of) __attribute__((always_inline)) {
        if constexpr (kPrefetches) {
            __builtin_prefetch(ahead, 0, 2);
            if constexpr (kStep > 64) __builtin_prefetch(ahead + share / 2, 0, 2);
            ahead += share;
        }
        Vector columns[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) columns[v] = Set::load_right(right + v * kVectorBytes);
#pragma GCC unroll 6
        for (int row = 0; row < kRows; ++row) {
            uint32_t word = 0;
            std::memcpy(&word, word_of(row), sizeof(word));
            const Vector words = Vector{} + word;
#pragma GCC unroll 4
            for (int v = 0; v < kVectors; ++v) sums[row][v] = Set::add_products(sums[row][v], words, columns[v]);
        }
    };
    if constexpr (kByRuns) {
        const Runs runs = *tile.a.runs;
        const int64_t first_word = tile.a.first_column / Set::kWordDepth;
        const float* const* starts = runs.starts + first_word / runs.length * runs.rows + first_row;
        for (int64_t skipped = first_word % runs.length; right != end; starts += runs.rows, skipped = 0) {
            const float* rows[kRows];
#pragma GCC unroll 6
            for (int row = 0; row < kRows; ++row) rows[row] = starts[row];
            const uint8_t* const stop = right + std::min(end - right, (runs.length - skipped) * kStep);
            for (int64_t k = runs.shift + skipped; right != stop; ++k, right += kStep)
                add_step([&](int row) { return rows[row] + k; });
        }
    } else {
        const int64_t left_stride = tile.a.strides.row * (kWordBytes / Set::kWordDepth);
        const uint8_t* left = static_cast<const uint8_t*>(tile.a.data) + first_row * left_stride;
        for (; right != end; left += kWordBytes, right += kStep)
            add_step([&](int row) { return left + row * left_stride; });
    }
    const int64_t stride = tile.c.stride;
    uint32_t* const results = static_cast<uint32_t*>(tile.c.data) + first_row * stride;
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
        uint32_t* const to = results + i / kVectors * stride + i % kVectors * kLanes<Set>;
        const Vector sum = sums[i / kVectors][i % kVectors];
        is_whole(i) ? store<Set>(sum, to) : Set::store_first(sum, to, last);
    }
}

/// Takes as many groups of kRows rows as there are from `row` on, and hands the rest to a smaller group.
template <class Set, bool kByRuns, int kRows, int kVectors>
[[gnu::noinline]] void multiply_rows(const Tile& tile, int64_t row, const std::byte* ahead) {
    const int64_t share = ahead != nullptr ? tile.prefetch_share(kRows, tile.b.depth / Set::kWordDepth) : 0;
    for (; row + kRows <= tile.rows; row += kRows) {
        share > 0 ? multiply_in_registers<Set, kByRuns, kRows, kVectors, kVectors == Set::kMostVectors>(tile, row,
                                                                                                        ahead, share)
                  : multiply_in_registers<Set, kByRuns, kRows, kVectors, false>(tile, row, ahead, share);
    }
    if constexpr (kRows > 1) {
        if (row < tile.rows)
            multiply_rows<Set, kByRuns, kRows == kGroupRows ? 4 : kRows / 2, kVectors>(tile, row, ahead);
    }
}

/// The tile must have an addend, and a plain Output.
template <class Set, bool kByRuns = false, int kVectors = Set::kMostVectors>
void multiply(const Tile& tile) {
    if constexpr (kVectors > 1) {
        if (tile.b.stride < kVectors * kLanes<Set>) return multiply<Set, kByRuns, kVectors - 1>(tile);
    }
    multiply_rows<Set, kByRuns, kGroupRows, kVectors>(tile, 0, tile.prefetch.data());
}

}  // namespace
}  // namespace onnxweld::gemm
