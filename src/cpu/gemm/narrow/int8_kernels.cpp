// Quantised weights times int8 activations. The weights go into each dot product as they are stored, so their zero
// point becomes an offset that the sums of a span start from. A dot product that reads them as signed bytes moves them
// by its `kWeightShift`, and the zero point moves with them.
#include <cfloat>

#include "cpu/gemm/narrow/micro_kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/narrow/int8_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/narrow/blocks-inl.h"
#include "cpu/simd/short_rows-inl.h"

// Each of these has a processor's dot products, and `with_best_dot<bits>(choose)`. That gives `choose` the best one for
// weights of so many bits, or returns null if there is none.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
#include "cpu/gemm/narrow/x86/dots-inl.h"
#elif HWY_TARGET == HWY_NEON
#include "cpu/gemm/narrow/arm/dots-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE::narrow {
namespace {

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
constexpr auto kHeaderBytes = static_cast<int64_t>(sizeof(SpanHeader));
constexpr float kLargestCode = 127;

/// Of each byte of some words, the field that is kIndex from the bottom.
template <int kBits, int kIndex>
HWY_INLINE Ints fields_of(Ints words) {
    if constexpr (kBits == 8) return words;
    return hn::ShiftRight<kBits * kIndex>(words) & hn::Set(kInts, 0x01010101 * ((1 << kBits % 8) - 1));
}

/// What it multiplies by has been widened if it `kIsWidened`.
template <class Dot, int kBits, bool kHasZeroPoints, bool kIsWidened = false>
struct BySpans {
    using Ahead = std::conditional_t<kIsWidened, LightPrefetcher, Prefetcher>;

    static constexpr int kFields = 8 / kBits;

    /// With three rows, AVX-512's registers hold the totals too. To store six rows' after each span takes a quarter
    /// longer.
    static constexpr int kGroupRows = !kIsWidened ? 4 : HWY_TARGET == HWY_AVX3 ? 3 : 6;

    static int64_t span_of(const Format& format) { return std::min(format.block_size, Dot::kLongestSpan); }

    static int64_t prefetches_in(const Tile& tile) {
        return tile.b.depth / (kIsWidened ? span_of(*static_cast<const Blocks*>(tile.b.data)->format) : 4 * kFields);
    }

    template <int kRows>
    static HWY_NOINLINE void multiply(const Tile& tile, int64_t first_row, Ahead& prefetcher) {
        const Format& format = *static_cast<const Blocks*>(tile.b.data)->format;
        const std::byte* words = static_cast<const Blocks*>(tile.b.data)->first;
        const int64_t span = span_of(format);
        const int64_t stride = tile.a.strides.row;
        const auto* a = static_cast<const std::byte*>(tile.a.data) + first_row * stride +
                        tile.a.first_column / span * (kHeaderBytes + span);
        const DType scale_dtype = kIsWidened ? DType::Float32 : format.scales;
        const int64_t value_bytes = format.scales_at();
        const int64_t scale_bytes = format.zero_points_at() - value_bytes;
        Totals<kRows> totals(tile, first_row);
        Ahead ahead = prefetcher;
        for (int64_t blocks = tile.b.depth / format.block_size; blocks > 0; --blocks) {
            const std::byte* const scales = words + value_bytes;
            do {
                if constexpr (kIsWidened) ahead.step();
                const std::byte* const headers = a;
                const auto header = [=](int row) {
                    return reinterpret_cast<const SpanHeader*>(headers + row * stride);
                };
                const auto offsets = [&](int row, int v) HWY_ATTR {
                    const Ints offset = broadcast(header(row)->offset);
                    if constexpr (!kHasZeroPoints) return offset;
                    return offset * (load_ints<uint8_t>(scales + scale_bytes, v) + hn::Set(kInts, Dot::kWeightShift));
                };
                Lanes sums[kRows][kVectors];
#pragma GCC unroll 24
                for (int i = 0; i < kRows * kVectors; ++i) {
                    sums[i / kVectors][i % kVectors] =
                        Dot::kSumsIn32Bits ? Lanes(offsets(i / kVectors, i % kVectors).raw) : Lanes{};
                }
                a += kHeaderBytes;
                const std::byte* const end = a + span;
                do {
                    if constexpr (!kIsWidened) ahead.step();
                    add_words(sums, words, a, stride);
                    words += kWidth * kWordBytes;
                    a += kFields * kWordBytes;
                } while (a != end);
#pragma GCC unroll 4
                for (int v = 0; v < kVectors; ++v) {
                    const Floats of_weights = load_floats(scale_dtype, scales, v);
#pragma GCC unroll 6
                    for (int row = 0; row < kRows; ++row) {
                        Ints whole{Raw(sums[row][v])};
                        if constexpr (!Dot::kSumsIn32Bits) whole = Dot::widen(sums[row][v]) + offsets(row, v);
                        const Floats exact = hn::ConvertTo(kTag, whole);
                        totals.add(row, v, exact * splat(header(row)->scale), of_weights);
                    }
                }
            } while (Dot::kLongestSpan < kLargestBlock && words != scales);
            words += scale_bytes + (kHasZeroPoints ? kWidth : 0);
        }
        prefetcher = ahead;
        totals.store();
    }

    template <int kRows>
    static HWY_INLINE void add_words(Lanes (&sums)[kRows][kVectors], const std::byte* words, const std::byte* a,
                                     int64_t stride) {
        unrolled<kFields>([&]<int kIndex>() __attribute__((always_inline)) HWY_ATTR {
            Lanes weights[kVectors];
#pragma GCC unroll 4
            for (int v = 0; v < kVectors; ++v)
                weights[v] = in_register(fields_of<kBits, kIndex>(load_ints<int32_t>(words, v)));
#pragma GCC unroll 6
            for (int row = 0; row < kRows; ++row) {
                int32_t word = 0;
                std::memcpy(&word, a + row * stride + kIndex * kWordBytes, sizeof(word));
#pragma GCC unroll 4
                for (int v = 0; v < kVectors; ++v)
                    sums[row][v] = Dot::add(sums[row][v], weights[v], hn::Set(kInts, word));
            }
        });
    }
};

template <int kBits>
void widen(void* panel, Blocks blocks, int64_t depth) {
    const Format format = *blocks.format;
    auto* to = static_cast<int32_t*>(panel);
    for (const std::byte* block = blocks.first; depth > 0; depth -= format.block_size, block += format.block_bytes()) {
        const std::byte* const scales = block + format.scales_at();
        for (const std::byte* words = block; words != scales; words += kWidth * kWordBytes) {
            unrolled<8 / kBits>([&]<int kIndex>() __attribute__((always_inline)) HWY_ATTR {
#pragma GCC unroll 4
                for (int v = 0; v < kVectors; ++v, to += kStep) {
                    hn::StoreU(fields_of<kBits, kIndex>(load_ints<int32_t>(words, v)), kInts, to);
                }
            });
        }
        for (int v = 0; v < kVectors; ++v, to += kStep) {
            hn::StoreU(hn::BitCast(kInts, load_floats(format.scales, scales, v)), kInts, to);
        }
        if (format.zero_points == DType::Undefined) continue;
        std::memcpy(to, block + format.zero_points_at(), kWidth);
        to += kWidth / kWordBytes;
    }
}

/// Where each of 16 activations comes from, in the order in which `fields_of` gives their weights.
template <int kBits>
constexpr std::array<uint8_t, kSmallestBlock> kOrder = [] {
    constexpr int kFields = 8 / kBits;
    std::array<uint8_t, kSmallestBlock> order{};
    for (int i = 0; i < kSmallestBlock; ++i)
        order[i] = i / (4 * kFields) * 4 * kFields + i % 4 * kFields + i / 4 % kFields;
    return order;
}();

template <class Dot, int kBits>
void quantise(std::byte* row, const float* values, int64_t depth, const Format& weights) {
    const int64_t span = std::min(weights.block_size, Dot::kLongestSpan);
    const int32_t zero_point =
        weights.zero_points == DType::Undefined ? static_cast<int32_t>(weights.zero_point) + Dot::kWeightShift : 1;
    const int64_t spans = depth / span;
    const int64_t span_bytes = kHeaderBytes + span;
    // Each lane takes a span, and spare lanes the last one again.
    for (int64_t first = 0; first < spans; first += kStep) {
        const auto span_in = [=](size_t lane) { return std::min(first + static_cast<int64_t>(lane), spans - 1); };
        // Compared as integers, a NaN is the largest of all. It and an infinity make the span's products NaN.
        const auto magnitudes_of = [&](size_t lane) HWY_ATTR {
            Ints most = hn::Zero(kInts);
            for (int64_t i = 0; i < span; i += kStep) {
                most = hn::Max(most, hn::BitCast(kInts, hn::Abs(hn::LoadU(kTag, values + span_in(lane) * span + i))));
            }
            return most;
        };
        const Floats largest = hn::BitCast(
            kTag, combine_lanes<kStep>(0, magnitudes_of, [](Ints x, Ints y) HWY_ATTR { return hn::Max(x, y); }));
        float inverses[kStep];
        hn::StoreU(hn::Min(splat(kLargestCode) / largest, splat(FLT_MAX)), kTag, inverses);
        const auto round_span = [&](size_t lane) HWY_ATTR {
            const hn::Rebind<int8_t, Tag<int32_t>> bytes;
            auto* const to = reinterpret_cast<int8_t*>(row + span_in(lane) * span_bytes + kHeaderBytes);
            Ints sums = hn::Zero(kInts);
            for (int64_t i = 0; i < span; i += kStep) {
                const Ints codes =
                    hn::NearestInt(hn::LoadU(kTag, values + span_in(lane) * span + i) * splat(inverses[lane]));
                hn::StoreU(hn::DemoteTo(bytes, codes), bytes, to + i);
                sums += codes;
            }
            return sums;
        };
        const Ints sums = combine_lanes<kStep>(0, round_span, [](Ints x, Ints y) HWY_ATTR { return x + y; });
        float scales[kStep];
        int32_t offsets[kStep];
        hn::StoreU(hn::MulAdd(largest, splat(0), largest * splat(1 / kLargestCode)), kTag, scales);
        hn::StoreU(sums * hn::Set(kInts, -zero_point), kInts, offsets);
        for (int64_t lane = 0; lane < std::min(kStep, spans - first); ++lane) {
            new (row + (first + lane) * span_bytes) SpanHeader{scales[lane], offsets[lane]};
        }
    }
    const hn::Full128<uint8_t> tag;
    for (const std::byte* const end = row + spans * span_bytes; kBits < 8 && row != end; row += span_bytes) {
        for (int64_t i = 0; i < span; i += kSmallestBlock) {
            auto* const codes = reinterpret_cast<uint8_t*>(row + kHeaderBytes + i);
            hn::StoreU(hn::TableLookupBytes(hn::LoadU(tag, codes), hn::LoadU(tag, kOrder<kBits>.data())), tag, codes);
        }
    }
}

template <class Dot, int kBits, bool kHasZeroPoints>
constexpr Int8Kernels kKernels{micro_kernel_of<BySpans<Dot, kBits, kHasZeroPoints>>(1, Dot::kProductsPerCycle),
                               micro_kernel_of<BySpans<Dot, 8, kHasZeroPoints, true>>(1, Dot::kProductsPerCycle),
                               Dot::kLongestSpan, &quantise<Dot, kBits>, &widen<kBits>};

template <int kBits>
const Int8Kernels* kernels_for(const Format& format) {
    return with_best_dot<kBits>([&]<class Dot>(Dot) {
        return format.zero_points == DType::Undefined ? &kKernels<Dot, kBits, false> : &kKernels<Dot, kBits, true>;
    });
}

const Int8Kernels* find_kernels(const Format& format) {
    if (format.floats != DType::Undefined || format.codebook != nullptr || format.zero_points == DType::Float32)
        return nullptr;
    return format.bits == 8   ? kernels_for<8>(format)
           : format.bits == 4 ? kernels_for<4>(format)
                              : kernels_for<2>(format);
}
#else
const Int8Kernels* find_kernels(const Format& /*format*/) {
    return nullptr;
}
#endif

}  // namespace
}  // namespace onnxweld::HWY_NAMESPACE::narrow

namespace onnxweld::HWY_NAMESPACE {

const gemm::narrow::Int8Kernels* find_narrow_int8_kernels(const gemm::narrow::Format& format) {
    return narrow::find_kernels(format);
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(find_narrow_int8_kernels);

const gemm::narrow::Int8Kernels* gemm::narrow::int8_kernels(const Format& format) {
    settle_simd_target();
    return HWY_DYNAMIC_DISPATCH(find_narrow_int8_kernels)(format);
}

}  // namespace onnxweld
#endif
