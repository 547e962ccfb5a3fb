// DequantizeBlocks is a node of its own so that a MatMul can read its inputs as they are. Where it is folded instead,
// it folds in one step, so no unpacked copy of a weight outlives that step.
#include "ops/contrib/dequantise_blocks.h"

#include <algorithm>
#include <bit>

#include "base/tensors.h"
#include "ops/quantise/quantised_values.h"

namespace onnxweld {
namespace {

enum BlockInput : uint8_t { kBytes, kLength, kScales, kZeroPoints, kGroups };

constexpr int64_t kByteBits = 8;
constexpr int64_t kSmallestBlock = 16;

// The folder lets a result take 8 times the bytes of its sources, which is just enough for 4 bits to become float32.
constexpr int64_t kFewestFoldedBits = 4;

Expr merge_last_two_axes(Expr x) {
    Exprs extents = dims(x);
    extents.pop_back();
    extents.back() = extents.back() * dim(x, -1);
    return reshape(x, extents);
}

/// Repeats each element along the last axis.
Expr repeat_each(Expr x, int64_t times) {
    Exprs extents = dims(x);
    extents.emplace_back(times);
    return merge_last_two_axes(expand(unsqueeze(x, {-1}), extents));
}

/// Cuts each byte into fields of a width that divides 8.
Expr split_bytes(Expr bytes, int64_t bits, bool high_first) {
    if (bits == kByteBits) return bytes;
    std::vector<int64_t> bits_above;
    for (int64_t above = 0; above < kByteBits; above += bits) bits_above.push_back(above);
    if (!high_first) std::ranges::reverse(bits_above);
    const Expr shifts = constant(bytes, from_integers(DType::UInt8, {std::ssize(bits_above)}, bits_above));
    const Expr raised = apply("BitShift", {unsqueeze(bytes, {-1}), shifts}, {{"direction", std::string("LEFT")}});
    return merge_last_two_axes(apply("BitShift", {raised, kByteBits - bits}, {{"direction", std::string("RIGHT")}}));
}

Expr unpack_bits(const Call& c) {
    const int64_t bits = c.attributes.integer("bits");
    const Expr length = c.in(kLength);
    if (kByteBits % bits == 0) {
        return slice(split_bytes(c.in(kBytes), bits, c.attributes.flag("high_first")), -1, 0, length);
    }
    // Values that straddle bytes are put together from single bits.
    const Expr stream = split_bytes(c.in(kBytes), 1, false);
    const auto digit = [&](int64_t place) { return slice(stream, -1, place, length * bits, bits); };
    Expr values = digit(0);
    for (int64_t place = 1; place < bits; ++place) values = values + digit(place) * (1 << place);
    return values;
}

/// The first `length` values of each row, one to a byte.
Expr unpack(Expr bytes, int64_t bits, Expr length, bool high_first = false) {
    return apply("ai.onnxweld:UnpackBits", {bytes, length}, {{"bits", bits}, {"high_first", high_first}});
}

/// One zero point for each scale, as uint8 or float.
Expr unpacked_zero_points(const Call& c, int64_t bits) {
    const Expr scales = c.in(kScales);
    if (!c.has(kZeroPoints)) return expand(scalar(scales, DType::UInt8, 1 << (bits - 1)), dims(scales));
    const Expr given = c.in(kZeroPoints);
    return is_float(given.dtype()) ? given : unpack(given, bits, dim(scales, -1));
}

Expr dequantise_blocks(const Call& c) {
    const int64_t bits = c.attributes.integer("bits");
    const int64_t block_size = c.attributes.integer("block_size");
    const std::vector<float>& codebook = c.attributes.reals("codebook");
    const Expr scales = c.in(kScales);
    const Expr values = unpack(c.in(kBytes), bits, c.in(kLength), !codebook.empty());
    if (c.attributes.has("order")) {
        const auto in = [&](std::string_view order, Expr x) {
            return gather(x, integers(x, c.attributes.integers(order)), -1);
        };
        return dequantise({in("order", values), kByteBits, std::ssize(c.attributes.integers("order")), block_size,
                           in("block_order", scales), in("block_order", unpacked_zero_points(c, bits))});
    }
    const auto per_value = [&](Expr per_block) {
        if (block_size == 0) return unsqueeze(per_block, {-1});
        if (c.has(kGroups)) return gather(per_block, c.in(kGroups), -1);
        return slice(repeat_each(per_block, block_size), -1, 0, c.in(kLength));
    };
    if (!codebook.empty()) {
        const Expr levels = cast(constant(scales, Tensor::vector(codebook)), scales.dtype());
        return gather(levels, cast(values, DType::Int32), 0) * per_value(scales);
    }

    const Expr zero_points = unpacked_zero_points(c, bits);
    if (bits < kFewestFoldedBits) {
        return dequantise({values, kByteBits, c.in(kLength), block_size, scales, zero_points, c.in(kGroups)});
    }
    if (block_size == 0 || c.has(kGroups) || is_float(zero_points.dtype())) {
        return centred(values, per_value(zero_points), scales.dtype()) * per_value(scales);
    }
    return dequantise_along(values, scales, zero_points, -1, block_size);
}

const Register kBlocks{
    Op{.name = "UnpackBits", .domain = kInternalDomain, .inputs = {2}, .decompose = unpack_bits},
    Op{.name = "DequantizeBlocks", .domain = kInternalDomain, .inputs = {3, 5}, .decompose = dequantise_blocks},
};

}  // namespace

Expr dequantise(const PackedBlocks& blocks) {
    Attributes attributes{{"bits", blocks.bits}, {"block_size", blocks.block_size}};
    if (!blocks.codebook.empty()) attributes.set("codebook", blocks.codebook);
    if (blocks.allows_int8) attributes.set("allows_int8", true);
    if (!blocks.order.empty()) {
        attributes.set("order", blocks.order);
        attributes.set("block_order", blocks.block_order);
    }
    Builder& builder = Builder::of({&blocks.bytes, 1});
    const Expr length = builder.expr(builder.id_of(blocks.length));
    return apply("ai.onnxweld:DequantizeBlocks",
                 {blocks.bytes, length, blocks.scales, blocks.zero_points, blocks.groups}, std::move(attributes));
}

Expr dequantise_along(Expr quantised, Expr scales, Expr zero_points, int64_t axis, int64_t block_size) {
    return apply("DequantizeLinear", {quantised, scales, zero_points},
                 {{"axis", axis}, {"block_size", block_size}, {"_expand_on_export", true}});
}

int64_t checked_block_size(int64_t block_size) {
    if (block_size < kSmallestBlock || !std::has_single_bit(static_cast<uint64_t>(block_size))) {
        fail<ModelError>("block_size must be a power of two and at least {}, not {}", kSmallestBlock, block_size);
    }
    return block_size;
}

void expect_packed(const Call& c, size_t input) {
    if (c.has(input) && c.dtype(input) != DType::UInt8) {
        fail<ModelError>("input {} must be uint8, not {}", input, c.dtype(input));
    }
}

}  // namespace onnxweld
