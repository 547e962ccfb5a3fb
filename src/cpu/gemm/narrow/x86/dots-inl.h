// The dot products of AVX2 and AVX-512, for int8_kernels.cpp, which includes this once for each of them.
#include "base/cpu.h"
#include "cpu/gemm/narrow/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE::narrow {
namespace {

/// Sums that are in registers. With Highway's type, whose lanes are declared as 64 bits, GCC 12 would keep a second
/// copy.
using Lanes [[gnu::vector_size(sizeof(Ints))]] = int32_t;
using Raw = decltype(Ints().raw);

/// A load costs no arithmetic, as a copy from another register may. So this is never shared.
HWY_INLINE Ints broadcast(const int32_t& number) {
    Lanes lanes;
    asm volatile("vpbroadcastd %1, %0" : "=v"(lanes) : "m"(number));
    return {Raw(lanes)};
}

/// Keeps GCC from loading a vector again for each row that multiplies by it.
HWY_INLINE Lanes in_register(Ints x) {
    auto lanes = Lanes(x.raw);
    asm("" : "+v"(lanes));
    return lanes;
}

/// VNNI's dot product of four bytes. It is written as assembly since it is not part of Highway's targets.
struct Vnni {
    static constexpr int64_t kLongestSpan = kLargestBlock;
    static constexpr int64_t kProductsPerCycle = 6 * kStep;
    static constexpr bool kSumsIn32Bits = true;
    static constexpr int32_t kWeightShift = 0;

    static HWY_INLINE Lanes add(Lanes sums, Lanes weights, Ints activations) {
#if HWY_TARGET == HWY_AVX3
        asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(activations.raw));
#else
        asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(activations.raw));
#endif
        return sums;
    }
};

/// Without VNNI, pairs of products are summed in 16 bits. Those hold the 16 that each gets, if weights have 4 bits.
struct Pairs {
    static constexpr int64_t kLongestSpan = 32;
    static constexpr int64_t kProductsPerCycle = 3 * kStep;
    static constexpr bool kSumsIn32Bits = false;
    static constexpr int32_t kWeightShift = 0;

    static HWY_INLINE Lanes add(Lanes sums, Lanes weights, Ints activations) {
        Lanes pairs;
        asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(sums), "=&v"(pairs) : "v"(weights), "v"(activations.raw));
        return sums;
    }

    static HWY_INLINE Ints widen(Lanes sums) {
        asm("vpmaddwd %1, %0, %0" : "+v"(sums) : "vm"(hn::Set(Tag<int16_t>(), 1).raw));
        return {Raw(sums)};
    }
};

template <int kBits, class Choose>
const Int8Kernels* with_best_dot(Choose choose) {
    if (HWY_TARGET == HWY_AVX3 ? kThisCpu.has_avx512_vnni : kThisCpu.has_avx_vnni) return choose(Vnni());
    if constexpr (kBits < 8) return choose(Pairs());
    return nullptr;
}

}  // namespace
}  // namespace onnxweld::HWY_NAMESPACE::narrow
HWY_AFTER_NAMESPACE();
