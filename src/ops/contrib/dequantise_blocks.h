// Weights that are quantised in blocks along one axis, and may be packed several to a byte.
#pragma once

#include "ops/rules.h"

namespace onnxweld {

/// Unsigned quantised values, packed into bytes along the last axis with the low bits first.
struct PackedBlocks {
    Expr bytes;
    int64_t bits;

    /// How many values of a row count. The rest are padding.
    Expr length;

    /// 0 makes each row one block, and the scales and zero points then lack the last axis.
    int64_t block_size;

    /// One for each block. The result has their dtype.
    Expr scales;

    /// Packed along their own last axis as the values are, or floats. If absent, the middle of the range.
    Expr zero_points;

    /// The block of each position in a row. If absent, a block's values are consecutive.
    Expr groups;

    /// bitsandbytes' format, if not empty: each value indexes this table, has no zero point, and the high bits of a
    /// byte come first.
    std::vector<float> codebook;

    /// Whether what multiplies them may be rounded to int8, in blocks.
    bool allows_int8 = false;

    /// If not empty, value k of each row of the result is the stored value `order[k]`, and block j has the stored scale
    /// and zero point `block_order[j]`.
    std::vector<int64_t> order;
    std::vector<int64_t> block_order;
};

/// The real values, as one DequantizeBlocks node. Constant weights fold once, whatever their size.
Expr dequantise(const PackedBlocks& blocks);

/// A blocked DequantizeLinear, which is exported as plain arithmetic because opsets before 21 have no blocks.
Expr dequantise_along(Expr quantised, Expr scales, Expr zero_points, int64_t axis, int64_t block_size);

/// Returns its argument. Raises ModelError unless it is a power of two from 16 on.
int64_t checked_block_size(int64_t block_size);

/// Raises ModelError unless the input is left out, or is uint8.
void expect_packed(const Call& c, size_t input);

/// The bytes that `count` values take.
inline Dim packed_size(Dim count, int64_t bits) {
    return ceil_div(count * bits, 8);
}

}  // namespace onnxweld
