// NEON's dot product, for int8_kernels.cpp.
#include "base/cpu.h"
#include "cpu/gemm/arm/sdot.h"
#include "cpu/gemm/narrow/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE::narrow {
namespace {

using Lanes = int32x4_t;
using Raw = int32x4_t;

HWY_INLINE Ints broadcast(const int32_t& number) {
    return hn::Set(kInts, number);
}

HWY_INLINE Lanes in_register(Ints x) {
    return x.raw;
}

/// It takes the weights for signed bytes. Those of under 8 bits are that as they stand, and others have their top bit
/// flipped.
template <bool kFlips>
struct Sdot {
    static constexpr int64_t kLongestSpan = kLargestBlock;
    static constexpr int64_t kProductsPerCycle = 6 * kStep;
    static constexpr bool kSumsIn32Bits = true;
    static constexpr int32_t kWeightShift = kFlips ? -128 : 0;

    static HWY_INLINE Lanes add(Lanes sums, Lanes weights, Ints activations) {
        if constexpr (kFlips) weights = veorq_s32(weights, vreinterpretq_s32_u8(vdupq_n_u8(0x80)));
        return sdot(sums, weights, activations.raw);
    }
};

template <int kBits, class Choose>
const Int8Kernels* with_best_dot(Choose choose) {
    return kThisCpu.has_neon_dot ? choose(Sdot<kBits == 8>()) : nullptr;
}

}  // namespace
}  // namespace onnxweld::HWY_NAMESPACE::narrow
HWY_AFTER_NAMESPACE();
