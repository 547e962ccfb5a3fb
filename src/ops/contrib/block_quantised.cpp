// onnxruntime's matmuls and embedding look-up for weights that are quantised in blocks.
#include <algorithm>
#include <ranges>

#include "base/shapes.h"
#include "base/tensors.h"
#include "ops/contrib/dequantise_blocks.h"
#include "ops/quantise/quantised_values.h"

namespace onnxweld {
namespace {

int64_t bits_attribute(const Call& c) {
    const int64_t bits = c.attributes.integer("bits", 4);
    if (bits != 2 && bits != 4 && bits != 8) fail<ModelError>("bits must be 2, 4 or 8, not {}", bits);
    return bits;
}

/// An input in the shape `extents`, or absent. Older quantisers wrote the same elements with fewer axes.
Expr shaped_input(const Call& c, size_t input, const Dims& extents) {
    if (!c.has(input)) return {};
    if (c.rank(input) == extents.size()) expect_shape(c, input, extents);
    require(product(c.dims(input)) == product(extents), "input {} must have shape {}, not {}", input, extents,
            c.dims(input));
    Exprs sizes;
    for (const Dim extent : extents) sizes.emplace_back(extent.settle());
    return reshape(c.in(input), sizes);
}

void expect_rows_of(const Call& c, int64_t depth) {
    expect_float(c, 0);
    expect_rank(c, 0, 1, Shape::kMaxRank);
    require(c.dims(0).back() == depth, "the last axis of input 0 must have {} elements, not {}", depth,
            c.dims(0).back());
}

namespace nbits {

enum Input : uint8_t { kRows, kWeights, kScales, kZeroPoints, kGroups, kBias };

constexpr int64_t kInt8Accuracy = 4;

/// GPTQ scatters each group over K, and g_idx says where to. This brings a group's values together again, in as many
/// whole blocks as they need, which is one unless the groups are of unequal size. A block is padded with the first
/// stored value, which is multiplied by zero.
struct Regrouping {
    std::vector<int64_t> stored;  ///< For each new place, which of a column's stored values it has.
    std::vector<int64_t> rows;    ///< And which element of a row goes with that. K stands for a zero.
    std::vector<int64_t> groups;  ///< For each new block, its scale and zero point.
};

/// Returns nullopt unless g_idx is constant and in range.
std::optional<Regrouping> regroup(const Call& c, int64_t depth, int64_t block_size) {
    const std::optional<Tensor> given = c.constant(kGroups);
    if (!given) return std::nullopt;
    std::vector<std::vector<int64_t>> members(static_cast<size_t>(divide_up(depth, block_size)));
    const std::vector<int64_t> groups = to_integers(*given);
    for (int64_t k = 0; k < depth; ++k) {
        if (groups[k] < 0 || groups[k] >= std::ssize(members)) return std::nullopt;
        members[groups[k]].push_back(k);
    }
    // What only fills the last stored block gets a place too, so that the packed weights can give back every byte.
    std::vector<int64_t>& last = members[std::ranges::max(std::span(groups).first(static_cast<size_t>(depth)))];
    for (int64_t k = depth; k % block_size != 0; ++k) last.push_back(k);

    Regrouping regrouping;
    for (int64_t group = 0; const std::vector<int64_t>& own : members) {
        const int64_t blocks = divide_up(std::ssize(own), block_size);
        regrouping.groups.insert(regrouping.groups.end(), blocks, group++);
        for (int64_t i = 0; i < blocks * block_size; ++i) {
            const bool is_member = i < std::ssize(own);
            regrouping.stored.push_back(is_member ? own[i] : 0);
            regrouping.rows.push_back(is_member ? std::min(own[i], depth) : depth);
        }
    }
    return regrouping;
}

/// The weights, as [N, K].
PackedBlocks weights_of(const Call& c, int64_t columns, int64_t depth) {
    const int64_t bits = bits_attribute(c);
    const int64_t block_size = checked_block_size(c.attributes.integer("block_size"));
    const Dim blocks = ceil_div(depth, block_size);
    const Expr bytes = shaped_input(c, kWeights, {columns, blocks, packed_size(block_size, bits)});
    const Expr scales = cast(shaped_input(c, kScales, {columns, blocks}), c.dtype(kRows));

    const bool has_float_zero_points = c.has(kZeroPoints) && is_float(c.dtype(kZeroPoints));
    if (!has_float_zero_points) expect_packed(c, kZeroPoints);
    const Expr zero_points =
        shaped_input(c, kZeroPoints, {columns, has_float_zero_points ? blocks : packed_size(blocks, bits)});

    PackedBlocks weights{reshape(bytes, {columns, -1}), bits, depth, block_size, scales, zero_points};
    weights.allows_int8 = c.attributes.integer("accuracy_level", 0) == kInt8Accuracy;
    if (c.has(kGroups)) {
        expect_indices(c, kGroups);
        expect_rank(c, kGroups, 1);
        const Dim count = c.dims(kGroups)[0];
        require(count == depth || count == blocks * block_size, "g_idx must have K = {} elements, not {}", depth,
                count);
        weights.groups = slice(c.in(kGroups), 0, 0, depth);
    }
    return weights;
}

Expr with_zero_appended(Expr rows) {
    std::vector<int64_t> pads(2 * rows.rank());
    pads.back() = 1;
    return apply("Pad", {rows, integers(rows, pads)});
}

Expr times_weights(const Call& c, int64_t columns, int64_t depth) {
    Expr rows = c.in(kRows);
    PackedBlocks weights = weights_of(c, columns, depth);
    if (std::optional<Regrouping> found = c.has(kGroups) ? regroup(c, depth, weights.block_size) : std::nullopt) {
        weights.groups = {};
        const std::vector<int64_t>& groups = found->groups;
        const bool changes_nothing =
            std::ranges::is_sorted(found->stored) &&
            std::ranges::equal(groups, std::views::iota(int64_t{0}, divide_up(depth, weights.block_size)));
        if (!changes_nothing) {
            if (std::ranges::count(found->rows, depth) > 0) rows = with_zero_appended(rows);
            rows = gather(rows, integers(rows, found->rows), -1);
            weights.length = round_up(depth, weights.block_size);
            weights.order = std::move(found->stored);
            weights.block_order = std::move(found->groups);
        }
    }
    return matmul(rows, transpose(dequantise(weights), {1, 0}));
}

Expr multiply(const Call& c) {
    if (c.attributes.flag("weight_prepacked")) {
        fail<UnsupportedError>("its weights are prepacked for CUDA; quantise the model with weight_prepacked = 0");
    }
    const int64_t columns = positive_attribute(c, "N");
    const int64_t depth = positive_attribute(c, "K");
    expect_rows_of(c, depth);
    expect_packed(c, kWeights);
    expect_float(c, kScales);
    expect_shape(c, kBias, {columns});

    const Expr rows = c.in(kRows);
    Exprs extents = dims(rows);
    extents.back() = columns;
    // Empty weights stand for a projection that is left out, such as an adapter that is not loaded.
    const Expr result = holds(product(c.dims(kWeights)) == 0) ? expand(scalar(rows, rows.dtype(), 0), extents)
                                                              : times_weights(c, columns, depth);
    return c.has(kBias) ? result + c.in(kBias) : result;
}

}  // namespace nbits

namespace bnb4 {

enum Input : uint8_t { kRows, kWeights, kScales };

constexpr int64_t kBits = 4;

/// bitsandbytes' FP4: a sign bit, and then one of eight magnitudes over the largest, 12.
std::vector<float> fp4_levels() {
    std::vector<float> levels;
    for (const float sign : {1.0F, -1.0F}) {
        for (const float size : {0.0F, 0.0625F, 8.0F, 12.0F, 4.0F, 6.0F, 2.0F, 3.0F})
            levels.push_back(sign * size / 12);
    }
    return levels;
}

/// QLoRA's NormalFloat: quantiles of the normal distribution, scaled to [-1, 1].
std::vector<float> nf4_levels() {
    return {-1.0F,      -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
            0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1.0F};
}

Expr multiply(const Call& c) {
    const int64_t columns = positive_attribute(c, "N");
    const int64_t depth = positive_attribute(c, "K");
    const int64_t block_size = checked_block_size(c.attributes.integer("block_size"));
    const int64_t format = c.attributes.integer("quant_type");
    if (format != 0 && format != 1) fail<ModelError>("quant_type must be 0 for FP4 or 1 for NF4, not {}", format);
    const bool transposed = c.attributes.flag("transB", true);
    expect_rows_of(c, transposed ? depth : columns);
    expect_packed(c, kWeights);
    expect_float(c, kScales);

    // Blocks run on from one row of the matrix into the next. Where none has to, the weights can stay in them.
    const Dim count = Dim(columns) * depth;
    const bool has_whole_blocks = depth % block_size == 0;
    const auto rows_of = [&](Expr flat) { return has_whole_blocks ? reshape(flat, {columns, -1}) : flat; };
    const Expr real = dequantise({
        .bytes = rows_of(shaped_input(c, kWeights, {packed_size(count, kBits)})),
        .bits = kBits,
        .length = has_whole_blocks ? depth : count.settle(),
        .block_size = block_size,
        .scales = cast(rows_of(shaped_input(c, kScales, {ceil_div(count, block_size)})), c.dtype(kRows)),
        .codebook = format == 0 ? fp4_levels() : nf4_levels(),
    });
    const Expr weights = reshape(real, {columns, depth});
    return matmul(c.in(kRows), transposed ? transpose(weights, {1, 0}) : weights);
}

}  // namespace bnb4

/// GatherBlockQuantized. It gathers the table, its scales and its zero points as they are, and dequantises only that.
class BlockLookup {
  public:
    enum class Purpose : bool { Run, Export };

    BlockLookup(const Call& c, Purpose purpose)
        : c_(c),
          purpose_(purpose),
          gather_axis_(axis_attribute("gather_axis", 0)),
          block_axis_(axis_attribute("quantize_axis", 1)),
          block_size_(c.attributes.integer("block_size", kDefaultBlockSize)),
          bits_(holds_floats() ? bits_of(c.dtype(kTable)) : bits_attribute(c)) {
        check_dtypes();
        if (block_size_ != 0 || !holds_floats()) checked_block_size(block_size_);
        check_shapes();
    }

    Expr result() const {
        const Expr indices = cast(c_.in(kIndices), DType::Int64);
        const Expr extent = dim(c_.in(kTable), gather_axis_);
        const Expr wrapped = where(indices < 0, indices + extent, indices);
        const Expr places = min(max(wrapped, 0), extent - 1);
        // An index that is out of range gives zeros.
        const Expr is_inside = unsqueeze(equal(places, wrapped), axes_after_indices());
        return cast(where(is_inside, real_values(places), 0), c_.dtype(kScales));
    }

  private:
    enum Input : uint8_t { kTable, kIndices, kScales, kZeroPoints };

    static constexpr int64_t kDefaultBlockSize = 128;

    bool holds_floats() const { return is_float(c_.dtype(kTable)); }
    bool holds_bytes() const { return c_.dtype(kTable) == DType::UInt8; }
    int64_t rank() const { return std::ssize(c_.dims(kTable)); }

    int64_t axis_attribute(std::string_view name, int64_t fallback) const {
        return static_cast<int64_t>(resolve_axis(c_.attributes.integer(name, fallback), c_.rank(kTable)));
    }

    Axes axes_after_indices() const {
        return axis_range(c_.rank(kIndices), c_.rank(kIndices) + static_cast<size_t>(rank() - 1 - gather_axis_));
    }

    void check_dtypes() const {
        const DType dtype = c_.dtype(kTable);
        expect_indices(c_, kIndices);
        expect_float(c_, kScales);
        expect_zero_point_dtype(c_, kTable, kZeroPoints);
        if (holds_floats()) {
            expect_quantised_dtype(dtype);
            if (c_.has(kZeroPoints)) fail<ModelError>("a table of {} takes no zero points", dtype);
        } else if (holds_bytes()) {
            if (gather_axis_ != 0 || block_axis_ != rank() - 1 || rank() < 2) {
                fail<ModelError>("a uint8 table must be gathered on its first axis, and quantised on its last");
            }
        } else if (dtype != DType::Int4 && dtype != DType::UInt4) {
            fail<ModelError>("the table must be int4, uint4, uint8, or a float of 4 or 8 bits, not {}", dtype);
        } else if (bits_ != 4) {
            fail<ModelError>("bits must be 4 for a table of {}, not {}", dtype, bits_);
        }
    }

    void check_shapes() const {
        Dims blocks = c_.dims(kTable);
        Dim& count = blocks[block_axis_];
        if (holds_bytes()) count = count * (8 / bits_);
        count = block_size_ == 0 ? Dim(1) : ceil_div(count, block_size_);
        expect_rank(c_, kScales, blocks.size());
        if (holds_floats()) {
            expect_broadcast_to(c_, kScales, blocks);
            const Dim given = c_.dims(kScales)[block_axis_];
            require(given == count, "there are {} blocks along quantize_axis, but {} scales", count, given);
            return;
        }
        expect_shape(c_, kScales, blocks);
        if (holds_bytes()) count = packed_size(count, bits_);
        expect_shape(c_, kZeroPoints, blocks);
    }

    Expr take(Expr all, Expr places) const {
        const DType dtype = all.dtype();
        if (purpose_ == Purpose::Run || is_native(dtype) || is_half(dtype)) return gather(all, places, gather_axis_);
        // ONNX's Gather takes no 4-bit dtype, and no 8-bit float.
        if (is_integer(dtype)) return gather(cast(all, DType::Int8), places, gather_axis_);
        return cast(gather(cast(all, DType::Float16), places, gather_axis_), dtype);
    }

    /// The scales or zero points that go with the gathered values.
    Expr parameters_at(Expr places, size_t input) const {
        if (!c_.has(input)) return {};
        const Expr all = c_.in(input);
        if (gather_axis_ == block_axis_ && block_size_ > 0) places = places / block_size_;
        // The scales of floats may have one element on this axis, which every place shares.
        return take(all, holds_floats() ? min(places, dim(all, gather_axis_) - 1) : places);
    }

    Expr real_values(Expr places) const {
        const Expr values = take(c_.in(kTable), places);
        const Expr zero_points = parameters_at(places, kZeroPoints);
        Expr scales = parameters_at(places, kScales);
        if (is_half(scales.dtype())) scales = cast(scales, DType::Float32);
        if (holds_bytes()) {
            return dequantise({values, bits_, dim(values, -1) * (8 / bits_), block_size_, scales, zero_points});
        }
        if (gather_axis_ == block_axis_ || block_size_ == 0)
            return centred(values, zero_points, scales.dtype()) * scales;

        const int64_t axis = block_axis_ < gather_axis_ ? block_axis_ : block_axis_ - rank();
        Exprs blocks = dims(values);
        blocks[resolve_axis(axis, blocks.size())] = dim(scales, axis);
        return dequantise_along(values, expand(scales, blocks), zero_points, axis, block_size_);
    }

    const Call& c_;
    Purpose purpose_;
    int64_t gather_axis_;
    int64_t block_axis_;
    int64_t block_size_;  ///< 0 if the whole axis is one block.
    int64_t bits_;
};

const Register kBlockQuantised{
    Op{.name = "MatMulNBits", .domain = kMicrosoftDomain, .inputs = {3, 6}, .decompose = nbits::multiply},
    Op{.name = "MatMulBnb4", .domain = kMicrosoftDomain, .inputs = {3}, .decompose = bnb4::multiply},
    Op{.name = "GatherBlockQuantized",
       .domain = kMicrosoftDomain,
       .inputs = {3, 4},
       .keeps_half = true,
       .decompose = [](const Call& c) { return BlockLookup(c, BlockLookup::Purpose::Run).result(); },
       .expand = [](const Call& c) { return BlockLookup(c, BlockLookup::Purpose::Export).result(); }},
};

}  // namespace
}  // namespace onnxweld
