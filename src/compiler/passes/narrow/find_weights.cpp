#include "compiler/passes/narrow/find_weights.h"

#include "base/dtypes.h"
#include "base/narrow_types.h"
#include "graph/lookups.h"
#include "graph/op_table/op.h"

namespace onnxweld {
namespace {

using namespace gemm::narrow;
using Packing = Plane::Packing;

// Panels are padded to this width at most.
constexpr int64_t kLeastColumns = 64;

bool has(const Node& node, size_t input) {
    return input < node.inputs.size() && node.inputs[input] != kAbsent;
}

bool fits_float32(DType dtype) {
    return dtype == DType::Float32 || is_half(dtype);
}

}  // namespace

bool dequantises(const Node& node) {
    const std::string_view name = node.op->name;
    return name == "DequantizeLinear" || name == "DequantizeBlocks" || name == "DequantizePacked";
}

bool casts_exactly(const Graph& graph, const Node& node, DType result) {
    if (node.op->name != "Cast") return false;
    const DType source = graph[node.inputs[0]].type.dtype;
    return (is_half(source) && result == DType::Float32) || (source == result && is_float(result));
}

bool Located::is_dense() const {
    return offset == 0 && strides == dense_strides(shape);
}

WeightFinder::WeightFinder(Graph& graph) : graph_(graph), builder_(graph), producers_(producers_in(graph)) {}

std::optional<std::pair<ValueId, View>> WeightFinder::view_of(ValueId id) {
    const Node* const node = producers_[id];
    if (node == nullptr ? graph_[id].kind == Value::Kind::Constant : dequantises(*node)) {
        return std::pair(id, View::dense(graph_[id].type.dims));
    }
    if (node == nullptr || node->deferred) return std::nullopt;
    if (casts_exactly(graph_, *node, graph_[id].type.dtype)) return view_of(node->inputs[0]);
    const auto viewed = node->op->view ? view_of(node->inputs[0]) : std::nullopt;
    const std::optional<View> view = viewed ? node->op->view(Call(builder_, *node), viewed->second) : std::nullopt;
    return view ? std::optional(std::pair(viewed->first, *view)) : std::nullopt;
}

std::optional<Located> WeightFinder::locate(ValueId id) {
    const auto found = view_of(id);
    if (!found || !graph_[id].type.is_complete()) return std::nullopt;
    const auto& [root, view] = *found;
    const auto shape = constants_of(view.dims);
    const auto strides = constants_of(view.strides);
    if (!shape || !strides || !view.offset.is_constant()) return std::nullopt;
    return Located{root,          producers_[root], graph_[root].type.dtype, view.offset.settle(),
                   Shape(*shape), Shape(*strides)};
}

std::optional<Located> WeightFinder::stored(const Node& node, size_t input) {
    std::optional<Located> found = locate(node.inputs[input]);
    return found && found->dequantiser == nullptr ? found : std::nullopt;
}

std::optional<bool> WeightFinder::is_transposed(const Located& matrix) const {
    const auto whole = constants_of(graph_[matrix.root].type.dims);
    if (!whole || whole->size() != 2 || matrix.offset != 0) return std::nullopt;
    const int64_t rows = whole->front();
    const int64_t columns = whole->back();
    if (matrix.shape == Shape{rows, columns} && matrix.strides == Shape{columns, 1}) return false;
    if (matrix.shape == Shape{columns, rows} && matrix.strides == Shape{1, columns}) return true;
    return std::nullopt;
}

std::optional<GgufWeights> WeightFinder::gguf_weights_of(const Located& matrix) {
    const Node* const node = matrix.dequantiser;
    if (node == nullptr || node->op->name != "DequantizePacked" || matrix.dtype != DType::Float32 ||
        matrix.shape.count() < kLeastNarrowElements || !stored(*node, 0)) {
        return std::nullopt;
    }
    const std::optional<bool> is_turned = is_transposed(matrix);
    return is_turned ? std::optional(GgufWeights{node, *is_turned}) : std::nullopt;
}

std::optional<NarrowWeights> WeightFinder::weights_of(const Located& matrix, size_t column_axis) {
    if (matrix.shape.size() != 2 || matrix.shape[column_axis] < kLeastColumns ||
        matrix.shape.count() < kLeastNarrowElements) {
        return std::nullopt;
    }
    Source source{.columns = matrix.shape[column_axis], .depth = matrix.shape[1 - column_axis]};
    const Node* const node = matrix.dequantiser;
    if (node == nullptr) {
        if (!fits_float32(matrix.dtype)) return std::nullopt;
        source.bits = bits_of(matrix.dtype);
        source.planes[kValues] = matrix.plane(column_axis);
        return NarrowWeights{source, {matrix.root, kAbsent, kAbsent}};
    }
    const std::optional<bool> is_turned = is_transposed(matrix);
    if (!is_turned) return std::nullopt;
    const size_t own_axis = *is_turned ? 1 - column_axis : column_axis;
    if (node->op->name == "DequantizeLinear") return linear(*node, source, own_axis);
    if (own_axis != 0) return std::nullopt;
    return node->op->name == "DequantizeBlocks" ? packed_blocks(*node, source) : gguf(*node, source);
}

std::optional<NarrowWeights> WeightFinder::linear(const Node& node, const Source& source, size_t column_axis) {
    NarrowWeights weights{source};
    const size_t axis = node.attributes.integer("axis", 1) % 2 == 0 ? 0 : 1;
    for (const Part part : kParts) {
        if (!has(node, part)) continue;
        const std::optional<Located> array = stored(node, part);
        if (!array) return std::nullopt;
        Plane& plane = weights.source.planes[part] = {array->dtype, array->offset};
        weights.constants[part] = array->root;
        if (array->shape.count() == 1) continue;
        const bool is_blocked = part != kValues && array->shape.size() == 2;
        if (part != kValues && is_blocked == (axis == column_axis)) return std::nullopt;
        if (is_blocked) weights.source.block_size = std::min(node.attributes.integer("block_size"), source.depth);
        plane = array->shape.size() == 2 ? array->plane(column_axis)
                                         : Plane{array->dtype, array->offset, array->strides[0]};
    }
    const auto& [values, scales, zero_points] = weights.source.planes;
    const int64_t block_size = weights.source.block_size;
    weights.source.bits = bits_of(values.dtype);
    const bool is_coded = values.dtype == DType::Float4E2M1 && !zero_points.exists();
    for (uint16_t code = 0; is_coded && code < 1 << weights.source.bits; ++code)
        weights.source.codebook.push_back(static_cast<float>(decode_narrow(values.dtype, code)));
    const bool suits = (is_integer(values.dtype) || is_coded) && weights.source.bits <= 8 &&
                       fits_float32(scales.dtype) && (block_size == source.depth || block_size % kSmallestBlock == 0);
    return suits ? std::optional(weights) : std::nullopt;
}

std::optional<NarrowWeights> WeightFinder::packed_blocks(const Node& node, Source source) {
    constexpr std::array<size_t, kParts.size()> kInputs{0, 2, 3};
    constexpr size_t kLength = 1;
    constexpr size_t kGroups = 4;
    source.bits = node.attributes.integer("bits");
    source.block_size = node.attributes.integer("block_size");
    if (has(node, kGroups) || source.block_size == 0 || 8 % source.bits != 0 || source.bits == 1) {
        return std::nullopt;
    }
    source.stored_depth =
        round_up(static_cast<int64_t>(scalar_in(graph_, node.inputs[kLength]).value_or(0)), source.block_size);
    source.zero_point = 1 << (source.bits - 1);
    source.codebook = node.attributes.reals("codebook");
    source.order = node.attributes.integers("order");
    source.block_order = node.attributes.integers("block_order");
    NarrowWeights weights{source};
    for (const Part part : kParts) {
        if (!has(node, kInputs[part])) continue;
        const std::optional<Located> array = stored(node, kInputs[part]);
        if (!array || array->shape.size() != 2) return std::nullopt;
        if (part == kValues && array->shape[1] * 8 != source.stored_depth * source.bits) return std::nullopt;
        if (array->dtype != DType::UInt8 && !fits_float32(array->dtype)) return std::nullopt;
        weights.constants[part] = array->root;
        weights.source.planes[part] = array->plane(0);
        if (array->dtype == DType::UInt8)
            weights.source.planes[part].packing = source.codebook.empty() ? Packing::Bytes : Packing::BytesHighFirst;
    }
    return weights;
}

/// Q4_0 and Q8_0, whose blocks are a float16 scale and then the values.
std::optional<NarrowWeights> WeightFinder::gguf(const Node& node, Source source) {
    const std::string& format = node.attributes.string("format");
    const std::optional<Located> bytes = stored(node, 0);
    if ((format != "gguf:q4_0" && format != "gguf:q8_0") || !bytes || !bytes->is_dense()) return std::nullopt;
    source.bits = format == "gguf:q4_0" ? 4 : 8;
    source.block_size = kGgufBlock;
    source.zero_point = source.bits == 4 ? 8 : 0;
    const int64_t block_bytes = 2 + kGgufBlock * source.bits / 8;
    const int64_t row_bytes = source.depth / kGgufBlock * block_bytes;
    source.planes[kValues] = {source.bits == 4 ? DType::UInt8 : DType::Int8, 2, row_bytes, block_bytes, Packing::Gguf};
    source.planes[kScales] = {DType::Float16, 0, row_bytes / 2, block_bytes / 2};
    return NarrowWeights{source, {bytes->root, bytes->root, kAbsent}};
}

}  // namespace onnxweld
