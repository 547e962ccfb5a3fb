// Narrow weights times float32 activations.
#include "cpu/gemm/narrow/micro_kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/narrow/float_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/narrow/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE::narrow {
namespace {

// A *decoder* gives the values of one block, less their zero points. A step of it is kDepth values of each column.

template <DType kDType>
struct FloatValues {
    static constexpr int kDepth = 2;
    static constexpr int64_t kStepBytes = kDepth * kWidth * (kDType == DType::Float32 ? 4 : 2);

    HWY_INLINE FloatValues(const Format& /*format*/, const std::byte* /*block*/) {}

    template <int kIndex>
    HWY_INLINE Floats value(const std::byte* step, int v) const {
        return load_floats(kDType, step, kIndex * kVectors + v);
    }
};

template <int kBits>
struct Integers {
    static constexpr int kDepth = 32 / kBits;
    static constexpr int64_t kStepBytes = kWidth * kWordBytes;

    HWY_INLINE Integers(const Format& format, const std::byte* block) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
            zero_points[v] = format.zero_points == DType::Undefined
                                 ? splat(static_cast<float>(format.zero_point))
                                 : load_floats(format.zero_points, block + format.zero_points_at(), v);
        }
    }

    /// A value is converted where it lies in its word, and the multiply-add that subtracts its zero point scales it
    /// down.
    template <int kIndex>
    HWY_INLINE Floats value(const std::byte* step, int v) const {
        constexpr int kShift = kIndex * kBits;
        const Ints word = load_ints<int32_t>(step, v);
        if constexpr (kIndex == kDepth - 1) {
            const auto top = hn::ShiftRight<kShift>(hn::BitCast(Tag<uint32_t>(), word));
            return hn::ConvertTo(kTag, hn::BitCast(kInts, top)) - zero_points[v];
        } else {
            const Floats raised = hn::ConvertTo(kTag, word & hn::Set(kInts, ((1 << kBits) - 1) << kShift));
            return hn::MulSub(raised, splat(1.0F / (1 << kShift)), zero_points[v]);
        }
    }

    Floats zero_points[kVectors];
};

/// Looks values of 4 bits up in a table: a codebook, or else the numbers less their one zero point.
struct Nibbles {
    static constexpr int kDepth = 8;
    static constexpr int64_t kStepBytes = kWidth * kWordBytes;
    static constexpr int64_t kEntries = 16;

    HWY_INLINE Nibbles(const Format& format, const std::byte* /*block*/) {
        for (int64_t i = 0; i < kEntries; i += kStep) {
            table[i / kStep] = format.codebook != nullptr ? hn::LoadU(kTag, format.codebook + i)
                                                          : hn::Iota(kTag, static_cast<float>(i - format.zero_point));
        }
    }

    template <int kIndex>
    HWY_INLINE Floats value(const std::byte* step, int v) const {
        const Ints codes = hn::ShiftRight<4 * kIndex>(load_ints<int32_t>(step, v));  // With other values above each.
#if HWY_TARGET == HWY_AVX3
        return Floats{_mm512_permutexvar_ps(codes.raw, table[0].raw)};
#elif HWY_TARGET == HWY_AVX2
        return Floats{_mm256_blendv_ps(_mm256_permutevar8x32_ps(table[0].raw, codes.raw),
                                       _mm256_permutevar8x32_ps(table[1].raw, codes.raw),
                                       hn::BitCast(kTag, hn::ShiftLeft<28>(codes)).raw)};
#elif HWY_TARGET == HWY_NEON
        const auto bytes = [](auto x) HWY_ATTR { return hn::BitCast(Tag<uint8_t>(), x).raw; };
        const Ints places =
            (codes & hn::Set(kInts, kEntries - 1)) * hn::Set(kInts, 0x04040404) + hn::Set(kInts, 0x03020100);
        return Floats{vreinterpretq_f32_u8(
            vqtbl4q_u8({bytes(table[0]), bytes(table[1]), bytes(table[2]), bytes(table[3])}, bytes(places)))};
#else
        return hn::GatherIndex(kTag, reinterpret_cast<const float*>(table), codes & hn::Set(kInts, kEntries - 1));
#endif
    }

    Floats table[kEntries / kStep];
};

HWY_INLINE Floats scales_of(const Format& format, const std::byte* block, int v) {
    return format.scales == DType::Undefined ? splat(1) : load_floats(format.scales, block + format.scales_at(), v);
}

template <class Decoder>
struct InRegisters {
    using Ahead = Prefetcher;

    static constexpr int kGroupRows = 4;

    static int64_t prefetches_in(const Tile& tile) { return tile.b.depth / Decoder::kDepth; }

    template <int kRows>
    static HWY_NOINLINE void multiply(const Tile& tile, int64_t first_row, Prefetcher& prefetcher) {
        // One row has too few sums to hide the latency of a multiply-add, so even and odd steps are summed apart.
        constexpr int kChains = kRows == 1 ? 2 : 1;
        const Format format = *static_cast<const Blocks*>(tile.b.data)->format;
        const std::byte* block = static_cast<const Blocks*>(tile.b.data)->first;
        const int64_t block_bytes = format.block_bytes();
        const int64_t stride = tile.a.strides.row;
        const float* a = static_cast<const float*>(tile.a.data) + first_row * stride;
        Totals<kRows> totals(tile, first_row);
        Prefetcher ahead = prefetcher;
        for (const float* const end = a + tile.b.depth; a != end; block += block_bytes) {
            const Decoder decoder(format, block);
            Floats sums[kRows * kChains][kVectors];
#pragma GCC unroll 16
            for (int i = 0; i < kRows * kChains * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
            const std::byte* step = block;
            for (int64_t k = 0; k < format.block_size; k += Decoder::kDepth) {
                ahead.step();
                unrolled<Decoder::kDepth>([&]<int kIndex>() __attribute__((always_inline)) HWY_ATTR {
#pragma GCC unroll 4
                    for (int v = 0; v < kVectors; ++v) {
                        const Floats weights = decoder.template value<kIndex>(step, v);
#pragma GCC unroll 4
                        for (int row = 0; row < kRows; ++row) {
                            Floats& sum = sums[row + kIndex % kChains][v];
                            sum = hn::MulAdd(splat(a[row * stride + kIndex]), weights, sum);
                        }
                    }
                });
                a += Decoder::kDepth;
                step += Decoder::kStepBytes;
            }
#pragma GCC unroll 4
            for (int v = 0; v < kVectors; ++v) {
                const Floats scales = scales_of(format, block, v);
                if constexpr (kChains > 1) sums[0][v] += sums[1][v];
#pragma GCC unroll 4
                for (int row = 0; row < kRows; ++row) totals.add(row, v, sums[row][v], scales);
            }
        }
        prefetcher = ahead;
        totals.store();
    }
};

template <class Decoder>
void widen(void* panel, Blocks blocks, int64_t depth) {
    const Format format = *blocks.format;
    auto* to = static_cast<float*>(panel);
    for (const std::byte* block = blocks.first; depth > 0; depth -= format.block_size, block += format.block_bytes()) {
        const Decoder decoder(format, block);
        Floats scales[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) scales[v] = scales_of(format, block, v);
        for (const std::byte* step = block; step != block + format.scales_at(); step += Decoder::kStepBytes) {
            unrolled<Decoder::kDepth>([&]<int kIndex>() __attribute__((always_inline)) HWY_ATTR {
#pragma GCC unroll 4
                for (int v = 0; v < kVectors; ++v, to += kStep) {
                    hn::Store(decoder.template value<kIndex>(step, v) * scales[v], kTag, to);
                }
            });
        }
    }
}

template <class Decoder>
constexpr FloatKernels kKernels{micro_kernel_of<InRegisters<Decoder>>(sizeof(float), kStep / 2), &widen<Decoder>};

const FloatKernels* find_kernels(const Format& format) {
    if (format.floats == DType::Float32) return &kKernels<FloatValues<DType::Float32>>;
    if (format.floats == DType::Float16) return &kKernels<FloatValues<DType::Float16>>;
    if (format.floats == DType::BFloat16) return &kKernels<FloatValues<DType::BFloat16>>;
    if (format.bits != 4) return format.bits == 2 ? &kKernels<Integers<2>> : &kKernels<Integers<8>>;
    // Only with AVX-512 is a look-up faster than the arithmetic.
    const bool looks_up =
        format.codebook != nullptr || (HWY_TARGET == HWY_AVX3 && format.zero_points == DType::Undefined);
    return looks_up ? &kKernels<Nibbles> : &kKernels<Integers<4>>;
}

}  // namespace
}  // namespace onnxweld::HWY_NAMESPACE::narrow

namespace onnxweld::HWY_NAMESPACE {

const gemm::narrow::FloatKernels* find_narrow_float_kernels(const gemm::narrow::Format& format) {
    return narrow::find_kernels(format);
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(find_narrow_float_kernels);

const gemm::narrow::FloatKernels& gemm::narrow::float_kernels(const Format& format) {
    settle_simd_target();
    return *HWY_DYNAMIC_DISPATCH(find_narrow_float_kernels)(format);
}

}  // namespace onnxweld
#endif
