// Dequantises GGUF blocks, whose quantised values GGUF calls *quants*. Each format is one function that gives a vector
// of a block's elements, from `i` on. The numbers that it passes to the block are the byte offsets of the fields, which
// its comment lists in order. The order of the float operations is part of each format.
#include "cpu/quant/gguf_blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <span>

#include "base/errors.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quant/gguf_blocks.cpp"
#include <hwy/foreach_target.h>

#include "cpu/quant/gguf_fields-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxweld::HWY_NAMESPACE::gguf {
namespace {

// Scale; quants.
Reals q1_0(Block b, unsigned i) {
    return b.half(0) * real(2 * b.quants(2, 1, i), 1);
}
Reals q2_0(Block b, unsigned i) {
    return b.half(0) * real(b.quants(2, 2, i), 1);
}
Reals q4_0(Block b, unsigned i) {
    return b.half(0) * real(b.quants(2, 4, i, 16), 8);
}
Reals q8_0(Block b, unsigned i) {
    return b.half(0) * real(b.bytes<int8_t>(2 + i));
}

// Scale; least value; quants.
Reals q4_1(Block b, unsigned i) {
    return b.half(0) * real(b.quants(4, 4, i, 16)) + b.half(2);
}

// As q4_0 and q4_1, with each quant's fifth bit ahead of the quants.
Reals q5_0(Block b, unsigned i) {
    return b.half(0) * real(b.quants(6, 4, i, 16) | b.quants(2, 1, i) << 4, 16);
}
Reals q5_1(Block b, unsigned i) {
    return b.half(0) * real(b.quants(8, 4, i, 16) | b.quants(4, 1, i) << 4) + b.half(2);
}

// Scale; quants. Each also stores sums, which decoding does not need.
Reals q8_1(Block b, unsigned i) {
    return b.half(0) * real(b.bytes<int8_t>(4 + i));
}
Reals q8_k(Block b, unsigned i) {
    return std::bit_cast<float>(b.word32(0)) * real(b.bytes<int8_t>(4 + i));
}

// A scale and an offset for each 16; quants; the scale of the scales; that of the offsets.
Reals q2_k(Block b, unsigned i) {
    const unsigned pair = b.byte(i / 16);
    return b.half(80) * real(bits(pair, 0, 4)) * real(b.quants(16, 2, i, 32)) - b.half(82) * real(bits(pair, 4, 4));
}

// The quants' high bits; their low bits; the low bits of a scale for each 16; its high bits; the scale of the scales.
Reals q3_k(Block b, unsigned i) {
    const unsigned scale = b.quant(96, 4, i / 16, 8) | b.quant(104, 2, i / 16, 4) << 4;
    return b.half(108) * real(scale, 32) * real(b.quants(32, 2, i, 32) | b.quants(0, 1, i, 32) << 2, 4);
}

// The scale of the scales; that of the offsets; a 6-bit scale and offset for each 32. The last four of each are split
// between the spare bits of the first four and a byte that they share.
Reals scaled_in_32s(Block b, unsigned i, Quants quants) {
    const unsigned group = i / 32;
    const auto six_bits = [&](unsigned offset, unsigned shared_from) {
        const unsigned own = b.byte(offset + group % 4);
        return real(group < 4 ? bits(own, 0, 6) : bits(b.byte(8 + group), shared_from, 4) | bits(own, 6, 2) << 4);
    };
    return b.half(0) * six_bits(4, 0) * real(quants) - b.half(2) * six_bits(8, 4);
}
Reals q4_k(Block b, unsigned i) {
    return scaled_in_32s(b, i, b.quants(16, 4, i, 32));
}
Reals q5_k(Block b, unsigned i) {
    return scaled_in_32s(b, i, b.quants(48, 4, i, 32) | b.quants(16, 1, i, 32) << 4);
}

// The quants' low bits; their high bits; a scale for each 16; the scale of the scales.
Reals q6_k(Block b, unsigned i) {
    return b.half(208) * b.int8(192 + i / 16) * real(b.quants(0, 4, i, 64) | b.quants(128, 2, i, 32) << 4, 32);
}

// Ternary digits, in runs of 32, 16 and 4 bytes; scale. A byte is a fraction of 256, read in base 3 from the top.
Reals tq1_0(Block b, unsigned i) {
    const Quants powers = each(i, [](unsigned element) {
        constexpr std::array kPowersOfThree{1, 3, 9, 27, 81};
        return kPowersOfThree[element < 160   ? element / 32
                              : element < 240 ? (element - 160) / 16
                                              : (element - 240) / 4];
    });
    const Quants bytes = i < 240 ? b.bytes(i < 160 ? i % 32 : 32 + i % 16)
                                 : each(i, [=](unsigned element) { return b.byte(48 + element % 4); });
    return b.half(52) * real((bytes * powers & 255) * 3 >> 8, 1);
}

// Quants; scale.
Reals tq2_0(Block b, unsigned i) {
    return b.half(64) * real(b.quants(0, 2, i, 32), 1);
}

// Twice the values of float4_e2m1, with no -0. The scales are halved to match.
constexpr Levels kFloat4Levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// For exponents from -149 to 127.
float power_of_two(int exponent) {
    return std::bit_cast<float>(exponent < -126 ? 1 << (exponent + 149) : (exponent + 127) << 23);
}

// A bare exponent; quants.
Reals mxfp4(Block b, unsigned i) {
    return power_of_two(static_cast<int>(b.byte(0)) - 128) * look_up(kFloat4Levels, b.quants(1, 4, i, 16));
}

// An unsigned float8_e4m3 scale for each 16, in which NaN counts as 0; quants.
Reals nvfp4(Block b, unsigned i) {
    constexpr unsigned kNaN = 0x7f;
    const unsigned stored = b.byte(i / 16) == kNaN ? 0 : b.byte(i / 16);
    const auto exponent = static_cast<int>(bits(stored, 3, 4));
    const float significand = real(bits(stored, 0, 3) + (exponent == 0 ? 0 : 8));
    return significand * power_of_two(std::max(exponent, 1) - 11) * look_up(kFloat4Levels, b.quants(4, 4, i, 8));
}

constexpr Levels kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

// Scale; quants.
Reals iq4_nl(Block b, unsigned i) {
    return b.half(0) * look_up(kIq4Levels, b.quants(2, 4, i, 16));
}

// The scale of the scales; the high bits of a scale for each 32; its low bits; quants.
Reals iq4_xs(Block b, unsigned i) {
    const unsigned scale = b.quant(4, 4, i / 32) | b.quant(2, 2, i / 32) << 4;
    return b.half(0) * real(scale, 32) * look_up(kIq4Levels, b.quants(8, 4, i, 16));
}

// The other IQ formats pick a row of a codebook for each 8 or 4 elements.

Reals sign_of(Quants negative) {
    return real(-negative | 1);
}

/// Seven bits give the signs of eight elements, of which an even number are negative.
Reals sign_by_parity(unsigned seven, unsigned i) {
    return sign_of(fields(seven | std::popcount(seven) % 2 << 7, 1, i));
}

/// The signs from a word that holds those of 32 elements below their 4-bit scale.
Reals sign_in_word(unsigned word, unsigned i) {
    return sign_by_parity(bits(word, i / 8 % 4 * 7, 7), i);
}

float iq2_scale(Block b, unsigned quant) {
    return b.half(0) * (real(quant) + 0.5F) * 0.25F;
}

// The scale of the scales; for each 32, four rows and a word of signs and scale.
Reals iq2_xxs(Block b, unsigned i) {
    const unsigned group = 2 + i / 32 * 8;
    const unsigned word = b.word32(group + 4);
    return iq2_scale(b, bits(word, 28, 4)) * look_up(kIq2XxsCodebook, b.byte(group + i / 8 % 4), i) *
           sign_in_word(word, i);
}

// The scale of the scales; for each 8, a row and signs; a scale for each 16.
Reals iq2_xs(Block b, unsigned i) {
    const unsigned word = b.word16(2 + i / 8 * 2);
    return iq2_scale(b, b.quant(66, 4, i / 16)) * look_up(kIq2XsCodebook, bits(word, 0, 9), i) *
           sign_by_parity(bits(word, 9, 7), i);
}

// The scale of the scales; the rows' low bits; signs; the rows' high bits; a scale for each 16.
Reals iq2_s(Block b, unsigned i) {
    const unsigned row = b.byte(2 + i / 8) | b.quant(66, 2, i / 8) << 8;
    return iq2_scale(b, b.quant(74, 4, i / 16)) * look_up(kIq2SCodebook, row, i) * sign_of(b.quants(34, 1, i));
}

// The scale of the scales; rows; for each 32, a word of signs and scale.
Reals iq3_xxs(Block b, unsigned i) {
    const unsigned word = b.word32(66 + i / 32 * 4);
    const float scale = b.half(0) * (real(bits(word, 28, 4)) + 0.5F) * 0.5F;
    return scale * look_up(kIq3XxsCodebook, b.byte(2 + i / 8 * 2), b.byte(3 + i / 8 * 2), i) * sign_in_word(word, i);
}

// The scale of the scales; the rows' low bits; their high bits; signs; a scale for each 32.
Reals iq3_s(Block b, unsigned i) {
    const auto row = [=](unsigned index) { return b.byte(2 + index) | b.quant(66, 1, index) << 8; };
    return b.half(0) * real(2 * b.quant(106, 4, i / 32) + 1) *
           look_up(kIq3SCodebook, row(i / 8 * 2), row(i / 8 * 2 + 1), i) * sign_of(b.quants(74, 1, i));
}

/// The rows hold -1, 0 and 1, and are moved up or down by an eighth.
Reals iq1_value(float scale_of_scales, unsigned scale, unsigned row, unsigned moved_down, unsigned i) {
    return scale_of_scales * real(2 * scale + 1) *
           (look_up(kIq1Codebook, row, i) + (moved_down != 0 ? -0.125F : 0.125F));
}

// The scale of the scales; the rows' low bits; for each 32, the rows' high bits, a scale and the way they are moved.
Reals iq1_s(Block b, unsigned i) {
    const unsigned word = b.word16(34 + i / 32 * 2);
    const unsigned row = b.byte(2 + i / 8) | bits(word, i / 8 % 4 * 3, 3) << 8;
    return iq1_value(b.half(0), bits(word, 12, 3), row, bits(word, 15, 1), i);
}

// The rows' low bits; each row's high bits and the way it is moved; for each 64, four scales and a quarter of the bits
// of the scale of the scales.
Reals iq1_m(Block b, unsigned i) {
    unsigned half = 0;
    for (unsigned quarter = 0; quarter < 4; ++quarter) half |= bits(b.word16(48 + 2 * quarter), 12, 4) << (4 * quarter);
    const unsigned scale = bits(b.word16(48 + i / 64 * 2), i / 16 % 4 * 3, 3);
    const unsigned high = b.quant(32, 4, i / 8);
    const unsigned row = b.byte(i / 8) | bits(high, 0, 3) << 8;
    return iq1_value(from_half(half), scale, row, bits(high, 3, 1), i);
}

/// Unrolled, every offset and shift is a constant, and each scale is computed once.
template <Reals (*elements)(Block, unsigned), unsigned kElements, int64_t kBytes>
[[gnu::flatten]] void decode(const uint8_t* __restrict block, int64_t count, float* __restrict values) {
    for (; count > 0; --count, block += kBytes, values += kElements) {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
#pragma GCC unroll 64
#endif
        for (unsigned i = 0; i < kElements; i += kGroup) {
            const Reals group = elements(Block(block), i);
            std::memcpy(values + i, &group, sizeof(group));
        }
    }
}

template <Reals (*elements)(Block, unsigned), unsigned kElements, int64_t kBytes>
constexpr BlockFormat layout(std::string_view name) {
    return {name, kElements, kBytes, &decode<elements, kElements, kBytes>};
}

constexpr std::array kFormats{
    layout<q1_0, 128, 18>("gguf:q1_0"),       layout<q2_0, 64, 18>("gguf:q2_0"),
    layout<q4_0, 32, 18>("gguf:q4_0"),        layout<q4_1, 32, 20>("gguf:q4_1"),
    layout<q5_0, 32, 22>("gguf:q5_0"),        layout<q5_1, 32, 24>("gguf:q5_1"),
    layout<q8_0, 32, 34>("gguf:q8_0"),        layout<q8_1, 32, 36>("gguf:q8_1"),
    layout<q2_k, 256, 84>("gguf:q2_k"),       layout<q3_k, 256, 110>("gguf:q3_k"),
    layout<q4_k, 256, 144>("gguf:q4_k"),      layout<q5_k, 256, 176>("gguf:q5_k"),
    layout<q6_k, 256, 210>("gguf:q6_k"),      layout<q8_k, 256, 292>("gguf:q8_k"),
    layout<tq1_0, 256, 54>("gguf:tq1_0"),     layout<tq2_0, 256, 66>("gguf:tq2_0"),
    layout<mxfp4, 32, 17>("gguf:mxfp4"),      layout<nvfp4, 64, 36>("gguf:nvfp4"),
    layout<iq1_s, 256, 50>("gguf:iq1_s"),     layout<iq1_m, 256, 56>("gguf:iq1_m"),
    layout<iq2_xxs, 256, 66>("gguf:iq2_xxs"), layout<iq2_xs, 256, 74>("gguf:iq2_xs"),
    layout<iq2_s, 256, 82>("gguf:iq2_s"),     layout<iq3_xxs, 256, 98>("gguf:iq3_xxs"),
    layout<iq3_s, 256, 110>("gguf:iq3_s"),    layout<iq4_nl, 32, 18>("gguf:iq4_nl"),
    layout<iq4_xs, 256, 136>("gguf:iq4_xs"),
};

}  // namespace
}  // namespace onnxweld::HWY_NAMESPACE::gguf

namespace onnxweld::HWY_NAMESPACE {

std::span<const BlockFormat> all_block_formats() {
    return gguf::kFormats;
}

}  // namespace onnxweld::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxweld {

HWY_EXPORT(all_block_formats);

const BlockFormat& block_format(std::string_view name) {
    settle_simd_target();
    const std::span<const BlockFormat> formats = HWY_DYNAMIC_DISPATCH(all_block_formats)();
    const auto found = std::ranges::find(formats, name, &BlockFormat::name);
    if (found == formats.end()) {
        fail<ModelError>("the format must be one of {}, not '{}'", join(formats, ", ", std::mem_fn(&BlockFormat::name)),
                         name);
    }
    return *found;
}

}  // namespace onnxweld
#endif
