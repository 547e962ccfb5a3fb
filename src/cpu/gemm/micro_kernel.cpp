// The float micro-kernels. Elements of A are broadcast from where they lie, against vectors of a row of B.
#include "cpu/gemm/micro_kernel.h"

#include <cstdlib>
#include <cstring>
#include <tuple>

#include "base/dtypes.h"
#include "base/memory.h"
#include "cpu/gemm/streaming.h"
#include "cpu/simd/targets.h"
#include "loop_ir/window.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/micro_kernel.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/floats-inl.h"
#include "cpu/simd/short_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE {
namespace {

using namespace gemm;

// 6 x 4 sums fill 24 of 32 registers, and 6 x 2 fill 12 of 16; the rest hold a row of B and an element of A.
constexpr int kMostVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr int kGroupRows = 6;

// A narrower panel leaves room for more rows. Past this many, their addresses no longer fit in registers.
constexpr int kMostRows = 8;

// Such a block of a 64-column float32 panel is 32 KB. It is the same for every target, since it decides the rounding.
constexpr int64_t kKBlock = 128;

template <class T>
constexpr auto kWidth = static_cast<int64_t>(kLanes<T>);

template <Pairing kPairing, class V>
HWY_INLINE V add_pair(V left, V right, V sum) {
    if constexpr (kPairing == Pairing::Product) return hn::MulAdd(left, right, sum);
    const V difference = left - right;
    return kPairing == Pairing::SquaredDifference ? hn::MulAdd(difference, difference, sum) : sum + hn::Abs(difference);
}

/// The sums that are in registers. Unless it `kIsWhole`, each row's last vector has only `last` columns.
template <class T, int kRows, int kVectors, bool kIsWhole>
struct Sums {
    Vector<T> (&vectors)[kRows][kVectors];
    size_t last;

    HWY_INLINE void add(const T* from, int64_t stride) const {
#pragma GCC unroll 32
        for (int i = 0; i < kRows * kVectors; ++i) {
            const T* const at = from + i / kVectors * stride + i % kVectors * kWidth<T>;
            const bool is_whole = kIsWhole || i % kVectors < kVectors - 1;
            vectors[i / kVectors][i % kVectors] += is_whole ? hn::LoadU(Tag<T>(), at) : load_first(at, last);
        }
    }

    HWY_INLINE void adjust(const Tile& tile, int64_t row) const {
        const Output& c = tile.c;
        const Addend& addend = tile.addend;
        if (addend.data != nullptr) add(static_cast<const T*>(addend.data) + row * addend.stride, addend.stride);
        if constexpr (std::is_same_v<T, float>) {
            if (c.bias != nullptr) add(c.bias, 0);
            if (c.residual != nullptr) add(c.residual + row * c.stride, c.stride);
            if (c.clips()) {
#pragma GCC unroll 32
                for (int i = 0; i < kRows * kVectors; ++i) {
                    vectors[i / kVectors][i % kVectors] = clip(vectors[i / kVectors][i % kVectors], c.low, c.high);
                }
            }
        }
    }

    HWY_INLINE void finish(const Tile& tile, int64_t row, bool is_adjusted = true) const {
        if (is_adjusted) adjust(tile, row);
        const int64_t stride = tile.c.stride;
        T* to = static_cast<T*>(tile.c.data) + row * stride;
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i, to += stride) {
#pragma GCC unroll 4
            for (int v = 0; v < kVectors; ++v) {
                kIsWhole || v < kVectors - 1 ? hn::StoreU(vectors[i][v], Tag<T>(), to + v * kWidth<T>)
                                             : store_first(vectors[i][v], to + v * kWidth<T>, last);
            }
        }
    }
};

enum class Reading : uint8_t { Plain, Prefetching, Streaming, ByOffsets, ByRuns };

/// One step along the depth, given each row's element of A.
template <Pairing kPairing, class T, int kRows, int kVectors, class LeftOf>
HWY_INLINE void add_step(Vector<T> (&sums)[kRows][kVectors], LeftOf left_of, const T* b) {
    const Tag<T> tag;
    Vector<T> right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(tag, b + v * kWidth<T>);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
        const Vector<T> left = hn::Set(tag, left_of(i));
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[i][v] = add_pair<kPairing>(left, right[v], sums[i][v]);
    }
}

/// Visits each run of some rows of an indirect A, with the steps along it that are in the tile. Those start in run
/// `first.quot`, at `first.rem`.
template <int kRows, class Visit>
HWY_INLINE void for_each_run(const Tile& tile, ldiv_t first, int64_t row, Visit visit) {
    const Runs& runs = *tile.a.runs;
    const float* const* starts = runs.starts + first.quot * runs.rows + row;
    for (int64_t left = tile.b.depth, skipped = first.rem; left > 0; starts += runs.rows, skipped = 0) {
        const float* a[kRows];
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) a[i] = starts[i];
        const int64_t count = std::min(runs.length - skipped, left);
        left -= count;
        visit(a, {runs.shift + skipped, runs.shift + skipped + count});
    }
}

#if HWY_TARGET == HWY_AVX3
// With fewer steps, joining the two sums costs more than they save.
constexpr int64_t kLeastPairedDepth = 12;

/// The sums of a panel of one vector. Step by step, each multiply-add would need a load of its own, which is more than
/// some processors can do. So a load takes two elements of a dense row, and even and odd steps are summed apart.
template <int kRows>
struct PairedSums {
    HWY_INLINE PairedSums() {
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) lower[i] = upper[i] = splat(0);
    }

    template <class RowOf>
    HWY_INLINE void add(RowOf row_of, Interval steps, const float*& b, int64_t stride) {
        int64_t k = steps.first;
        for (; k + 1 < steps.last; k += 2, b += 2 * stride) {
            add_pair<2>(row_of, k, hn::LoadU(kTag, b), hn::LoadU(kTag, b + stride));
        }
        if (k < steps.last) add_pair<1>(row_of, k, hn::LoadU(kTag, std::exchange(b, b + stride)), splat(0));
    }

    template <size_t kCount, class RowOf>
    HWY_INLINE void add_pair(RowOf row_of, int64_t k, Floats even, Floats odd) {
        const Floats low = hn::InterleaveLower(kTag, even, odd);
        const Floats high = hn::InterleaveUpper(kTag, even, odd);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
            double pair = 0;
            std::memcpy(&pair, row_of(i) + k, kCount * sizeof(float));
            const Floats left = hn::BitCast(kTag, hn::Set(Tag<double>(), pair));
            lower[i] = hn::MulAdd(left, low, lower[i]);
            upper[i] = hn::MulAdd(left, high, upper[i]);
        }
    }

    HWY_INLINE Floats total(int i) const {
        return Floats{_mm512_shuffle_ps(lower[i].raw, upper[i].raw, 0x88)} +
               Floats{_mm512_shuffle_ps(lower[i].raw, upper[i].raw, 0xDD)};
    }

    Floats lower[kRows];
    Floats upper[kRows];
};

/// Takes the rows from `row` on, in groups of kRows and then in smaller ones.
template <bool kByRuns, int kRows = kMostRows>
HWY_NOINLINE void multiply_in_pairs(const Tile& tile, int64_t row) {
    const auto first = kByRuns ? std::ldiv(tile.a.first_column, tile.a.runs->length) : ldiv_t{};
    const int64_t stride = tile.a.strides.row;
    for (; row + kRows <= tile.rows; row += kRows) {
        const auto* b = static_cast<const float*>(tile.b.data);
        PairedSums<kRows> paired;
        if constexpr (kByRuns) {
            for_each_run<kRows>(tile, first, row,
                                [&](const float* const(&a)[kRows], Interval steps)
                                    __attribute__((always_inline)) HWY_ATTR {
                                        paired.add([&](int i) { return a[i]; }, steps, b, kStep);
                                    });
        } else {
            const float* const a = static_cast<const float*>(tile.a.data) + row * stride;
            paired.add([&](int i) { return a + i * stride; }, {0, tile.b.depth}, b, tile.b.stride);
        }
        Floats sums[kRows][1];
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) sums[i][0] = paired.total(i);
        Sums<float, kRows, 1, false>{sums, static_cast<size_t>(tile.b.columns)}.finish(tile, row);
    }
    if constexpr (kRows > 1) {
        if (row < tile.rows) multiply_in_pairs<kByRuns, kRows / 2>(tile, row);
    }
}
#endif

/// Takes as many groups of kRows rows as there are from `row` on. Returns the next row, and where to prefetch next.
template <class T, Pairing kPairing, Reading kReading, int kVectors, int kRows>
HWY_NOINLINE std::pair<int64_t, const std::byte*> multiply_in_registers(const Tile& tile, int64_t row,
                                                                        const std::byte* ahead) {
    const Tag<T> tag;
    constexpr bool kPrefetches =
        kReading == Reading::Prefetching || (kReading == Reading::ByRuns && kVectors == kMostVectors);
    const int64_t share = kPrefetches ? tile.prefetch_share(kRows, tile.b.depth) : 0;
    const auto prefetch = [&] {
        if constexpr (!kPrefetches) return;
        __builtin_prefetch(ahead, 0, 2);
        __builtin_prefetch(ahead + share / 2, 0, 2);
        ahead += share;
    };
    const TileStrides strides = tile.a.strides;
    const bool is_adjusted = tile.addend.data || tile.c.bias || tile.c.residual || tile.c.clips();
    const auto first = kReading == Reading::ByRuns ? std::ldiv(tile.a.first_column, tile.a.runs->length) : ldiv_t{};
    for (; row + kRows <= tile.rows; row += kRows) {
        const T* b = static_cast<const T*>(tile.b.data);
        Vector<T> sums[kRows][kVectors];
#pragma GCC unroll 32
        for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(tag);
        if constexpr (kReading == Reading::ByRuns) {
            for_each_run<kRows>(tile, first, row,
                                [&](const float* const(&a)[kRows], Interval steps)
                                    __attribute__((always_inline)) HWY_ATTR {
                                        for (int64_t k = steps.first; k < steps.last; ++k, b += kVectors * kWidth<T>) {
                                            prefetch();
                                            add_step<kPairing>(sums, [&](int i) { return a[i][k]; }, b);
                                        }
                                    });
        } else {
            const T* a = static_cast<const T*>(tile.a.data) + row * strides.row;
            for (int64_t k = 0; k < tile.b.depth; ++k, b += tile.b.stride) {
                prefetch();
                if constexpr (kReading == Reading::Streaming)
                    prefetch_once<kVectors * sizeof(Vector<T>)>(std::bit_cast<uintptr_t>(b) + kStreamingDistance);
                const T* const column = kReading == Reading::ByOffsets ? a + tile.a.offsets[k] : a;
                if constexpr (kReading != Reading::ByOffsets) a += strides.column;
                add_step<kPairing>(sums, [&](int i) { return column[i * strides.row]; }, b);
            }
        }
        const auto last = static_cast<size_t>(tile.b.columns - (kVectors - 1) * kWidth<T>);
        last == kLanes<T> ? Sums<T, kRows, kVectors, true>{sums, last}.finish(tile, row, is_adjusted)
                          : Sums<T, kRows, kVectors, false>{sums, last}.finish(tile, row, is_adjusted);
    }
    return {row, ahead};
}

/// Takes the rows from `row` on, in groups of kRows and then in smaller ones.
template <class T, Pairing kPairing, Reading kReading, int kVectors, int kRows>
HWY_INLINE void multiply_rows(const Tile& tile, int64_t row, const std::byte* ahead) {
    if (row + kRows <= tile.rows) {
        std::tie(row, ahead) = multiply_in_registers<T, kPairing, kReading, kVectors, kRows>(tile, row, ahead);
    }
    if constexpr (kRows > 1) {
        constexpr int kFewer = kRows == kGroupRows ? 4 : kRows / 2;
        if (row < tile.rows) multiply_rows<T, kPairing, kReading, kVectors, kFewer>(tile, row, ahead);
    }
}

/// Chooses the fewest vectors that cover the panel's columns.
template <class T, Pairing kPairing, int kVectors = kMostVectors>
void multiply_panel(const Tile& tile) {
    if constexpr (kVectors > 1) {
        if (tile.b.columns <= (kVectors - 1) * kWidth<T>) return multiply_panel<T, kPairing, kVectors - 1>(tile);
    }
    constexpr int kRows = kVectors == kMostVectors ? kGroupRows : kMostRows;
    const std::byte* const ahead = tile.prefetch.data();
    if constexpr (kPairing == Pairing::Product && std::is_same_v<T, float>) {
#if HWY_TARGET == HWY_AVX3
        if constexpr (kVectors == 1) {
            if (tile.a.runs) return multiply_in_pairs<true>(tile, 0);
            if (tile.a.strides.column == 1 && tile.b.depth >= kLeastPairedDepth)
                return multiply_in_pairs<false>(tile, 0);
        }
#endif
        if (tile.a.offsets) return multiply_rows<T, kPairing, Reading::ByOffsets, kVectors, kRows>(tile, 0, ahead);
        if (tile.a.runs) {
            // Prefetching a null address would walk the page tables at every step.
            const auto* const fetched = ahead != nullptr ? ahead : static_cast<const std::byte*>(tile.b.data);
            return multiply_rows<T, kPairing, Reading::ByRuns, kVectors, kRows>(tile, 0, fetched);
        }
    }
    if constexpr (kPairing == Pairing::Product && kVectors == kMostVectors) {
        if (tile.b.is_streamed)
            return multiply_rows<T, kPairing, Reading::Streaming, kVectors, kMostStreamingRows>(tile, 0, ahead);
        if (ahead) return multiply_rows<T, kPairing, Reading::Prefetching, kVectors, kRows>(tile, 0, ahead);
    }
    multiply_rows<T, kPairing, Reading::Plain, kVectors, kRows>(tile, 0, ahead);
}

/// GEMV: one row waits only for memory, which is faster in several streams. So it reads kBlocks K blocks at once, and
/// adds up their sums in the order that separate calls would.
template <class T, int kBlocks = kGroupRows>
void gemv(Tile tile) {
    const Tag<T> tag;
    for (; tile.b.depth >= kBlocks * kKBlock; tile.b.depth -= kBlocks * kKBlock) {
        const T* const a = static_cast<const T*>(tile.a.data);
        const T* const b = static_cast<const T*>(tile.b.data);
        Vector<T> sums[kBlocks][1][kMostVectors];
#pragma GCC unroll 32
        for (int i = 0; i < kBlocks * kMostVectors; ++i) sums[i / kMostVectors][0][i % kMostVectors] = hn::Zero(tag);
        for (int64_t step = 0; step < kKBlock; ++step) {
#pragma GCC unroll 32
            for (int i = 0; i < kBlocks * kMostVectors; ++i) {
                const int64_t k = i / kMostVectors * kKBlock + step;
                const Vector<T> right = hn::LoadU(tag, b + (k * kMostVectors + i % kMostVectors) * kWidth<T>);
                Vector<T>& sum = sums[i / kMostVectors][0][i % kMostVectors];
                sum = hn::MulAdd(hn::Set(tag, a[k * tile.a.strides.column]), right, sum);
            }
        }
#pragma GCC unroll 8
        for (int block = 0; block < kBlocks; ++block, tile.addend = {tile.c.data}) {
            Sums<T, 1, kMostVectors, true>{sums[block], kLanes<T>}.finish(tile, 0);
        }
        tile.a.data = a + kBlocks * kKBlock * tile.a.strides.column;
        tile.b.data = b + kBlocks * kKBlock * tile.b.stride;
    }
    if constexpr (kBlocks > 1) gemv<T, kBlocks - 1>(tile);
}

/// What to prefetch, and how many bytes of it at each step.
struct Ahead {
    const std::byte* next;
    int64_t share;
};

/// Adds the dot products of kRows dense rows, `stride` apart, with one dense column to `c`, or stores them there.
template <class T, Pairing kPairing, int kRows>
HWY_INLINE void dot_rows(const T* rows, int64_t stride, const T* column, size_t depth, T* c, int64_t step, bool adds,
                         Ahead& ahead) {
    const Tag<T> tag;
    Vector<T> sums[kRows];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) sums[row] = hn::Zero(tag);
    size_t k = 0;
    for (; k + kLanes<T> <= depth; k += kLanes<T>) {
        for (int64_t byte = 0; byte < ahead.share; byte += kAlignment) __builtin_prefetch(ahead.next + byte, 0, 2);
        ahead.next += ahead.share;
        const Vector<T> right = hn::LoadU(tag, column + k);
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
            sums[row] = add_pair<kPairing>(hn::LoadU(tag, rows + row * stride + k), right, sums[row]);
        }
    }
    if (k < depth) {
        const Vector<T> right = load_first(column + k, depth - k);
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
            sums[row] = add_pair<kPairing>(load_first(rows + row * stride + k, depth - k), right, sums[row]);
        }
    }
    const auto sum_of = [&sums](size_t row) HWY_ATTR { return sums[row]; };
    const Vector<T> combined = combine_lanes<kRows>(0, sum_of, [](Vector<T> x, Vector<T> y) HWY_ATTR { return x + y; });
    if (kRows > 1 && step == 1 && !adds) return store_first(combined, c, kRows);
    T totals[kLanes<T>];
    hn::StoreU(combined, tag, totals);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) c[row * step] = adds ? c[row * step] + totals[row] : totals[row];
}

/// For a column-major panel. Several rows share each load of a column, so fewer rows than columns change places.
template <class T, Pairing kPairing>
void multiply_dots(const Tile& tile) {
    constexpr int kRows = std::min<int>(kLanes<T>, kMostRows);
    struct Side {
        const T* data;
        int64_t count;
        int64_t stride;
        int64_t c_stride;
    };
    Side a{static_cast<const T*>(tile.a.data), tile.rows, tile.a.strides.row, tile.c.stride};
    Side b{static_cast<const T*>(tile.b.data), tile.b.columns, tile.b.stride, 1};
    if (a.count == 1 || a.count < b.count) std::swap(a, b);
    const auto depth = static_cast<size_t>(tile.b.depth);
    const bool adds = tile.addend.data != nullptr;
    const int64_t steps = divide_up<int64_t>(a.count, kRows) * b.count * divide_up(tile.b.depth, kWidth<T>);
    Ahead ahead{tile.prefetch.data(), tile.prefetch.empty() ? 0 : divide_up(std::ssize(tile.prefetch), steps)};
    for (int64_t row = 0; row < a.count; row += row + kRows <= a.count ? kRows : 1) {
        const T* const rows = a.data + row * a.stride;
        T* c = static_cast<T*>(tile.c.data) + row * a.c_stride;
        for (int64_t column = 0; column < b.count; ++column, c += b.c_stride) {
            const T* const other = b.data + column * b.stride;
            row + kRows <= a.count
                ? dot_rows<T, kPairing, kRows>(rows, a.stride, other, depth, c, a.c_stride, adds, ahead)
                : dot_rows<T, kPairing, 1>(rows, a.stride, other, depth, c, a.c_stride, adds, ahead);
        }
    }
}

template <class T, Pairing kPairing>
void multiply(const Tile& tile) {
    if (tile.b.is_column_major) return multiply_dots<T, kPairing>(tile);
    if constexpr (kPairing == Pairing::Product) {
        constexpr int64_t kFull = kMostVectors * kWidth<T>;
        const bool is_long_row = tile.rows == 1 && tile.b.depth >= 2 * kKBlock && tile.b.depth % kKBlock == 0;
        if (is_long_row && tile.b.columns == kFull && tile.b.stride == kFull) return gemv<T>(tile);
    }
    multiply_panel<T, kPairing>(tile);
}

template <class T>
void pack(void* to, const Matrix& matrix) {
    const auto [dtype, from, depth, columns, strides] = matrix;
    const int64_t width = round_up(columns, kWidth<T>);
    if (strides.row == 1 && strides.column != 1 && std::min(depth, columns) > kWidth<T> / 4) {
        return transpose_matrix<true>(static_cast<T*>(to), width, static_cast<const T*>(from), strides.column, columns,
                                      depth);
    }
    constexpr int64_t kRowsAhead = 16;  // A panel has too little of each row for the processor's own prefetcher.
    const Tag<T> tag;
    for (int64_t k = 0; k < depth; ++k) {
        T* packed = static_cast<T*>(to) + k * width;
        const T* row = static_cast<const T*>(from) + k * strides.row;
        if (strides.column == 1) {
            for (int64_t i = 0; i < columns; i += kWidth<T>) {
                if (k + kRowsAhead < depth) __builtin_prefetch(row + kRowsAhead * strides.row + i);
                hn::StoreU(load_first(row + i, static_cast<size_t>(std::min(kWidth<T>, columns - i))), tag, packed + i);
            }
        } else {
            hn::StoreU(hn::Zero(tag), tag, packed + width - kWidth<T>);
            for (int64_t i = 0; i < columns; ++i) packed[i] = row[i * strides.column];
        }
    }
}

template <class T, Pairing kPairing>
constexpr MicroKernel kMicroKernel{.a_bytes = sizeof(T),
                                   .b_bytes = sizeof(T),
                                   .c_bytes = sizeof(T),
                                   .lanes = kWidth<T>,
                                   .panel_width = kMostVectors * kWidth<T>,
                                   .register_rows = kGroupRows,
                                   .k_block = kKBlock,
                                   .k_step = 1,
                                   .products_per_cycle = kWidth<T>,
                                   .flops_per_pair = kPairing == Pairing::Product ? 2 : 3,
                                   .takes_runs = kPairing == Pairing::Product && sizeof(T) == sizeof(float),
                                   .multiply = &multiply<T, kPairing>,
                                   .pack = &pack<T>};

template <class T>
constexpr std::array kMicroKernels{&kMicroKernel<T, Pairing::Product>, &kMicroKernel<T, Pairing::SquaredDifference>,
                                   &kMicroKernel<T, Pairing::AbsoluteDifference>};

}  // namespace

const gemm::MicroKernel* find_micro_kernel(DType dtype, gemm::Pairing pairing) {
    return (dtype == DType::Float32 ? kMicroKernels<float> : kMicroKernels<double>)[static_cast<size_t>(pairing)];
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(find_micro_kernel);

const gemm::MicroKernel& gemm::float_micro_kernel(DType dtype, Pairing pairing) {
    if (dtype != DType::Float32 && dtype != DType::Float64) fail<UnsupportedError>("{} is not supported here", dtype);
    settle_simd_target();
    return *HWY_DYNAMIC_DISPATCH(find_micro_kernel)(dtype, pairing);
}

}  // namespace onnxweld
#endif
