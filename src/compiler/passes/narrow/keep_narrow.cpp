#include "compiler/passes/narrow/keep_narrow.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/dtypes.h"
#include "compiler/passes/narrow/find_weights.h"
#include "graph/op_table/op.h"

namespace onnxweld {
namespace {

using namespace gemm::narrow;

/// Whether each row of a table is one column's part of a matrix, as it is stored.
bool has_columns_as_rows(const Located& table, const Source& source, Part part) {
    const Plane& plane = source.planes[part];
    if (table.shape.empty() || table.shape[0] != source.columns || plane.packing == Plane::Packing::Gguf) return false;
    if (part == kValues && is_float(plane.dtype)) {
        return table.shape == Shape{source.columns, source.depth} && table.plane(0) == plane;
    }
    const int64_t length = source.stored_length(part);
    return table.is_dense() && table.shape.count() == source.columns * length && plane.offset == 0 &&
           plane.column_stride == length && plane.depth_stride == 1;
}

class Narrower {
  public:
    Narrower(Graph& graph, NarrowKernels kernels) : graph_(graph), finder_(graph), kernels_(kernels) {}

    /// Returns whether a Gather is left whose table is a view, which would be copied in each call.
    bool run() {
        std::vector<std::pair<Node*, Located>> gathers;
        for (Node& node : graph_.nodes) {
            const std::optional<Located> table =
                node.op->name == "Gather" ? finder_.locate(node.inputs[0]) : std::nullopt;
            if (!table) continue;
            gathers.emplace_back(&node, *table);
            if (!table->is_dense()) gathered_views_.insert(table->root);
        }
        for (Node& node : graph_.nodes) {
            if (node.op->name == "MatMul") narrow_matmul(node);
        }
        bool has_view_left = false;
        for (const auto& [node, table] : gathers) has_view_left |= !narrow_gather(*node, table) && !table.is_dense();
        return has_view_left;
    }

  private:
    /// Float32 is packed this way only for a tied embedding, which Gather would otherwise need a transposed copy of.
    bool is_wanted(const Located& matrix) const {
        if (matrix.dequantiser != nullptr) return true;
        return kernels_ == NarrowKernels::All && (is_half(matrix.dtype) || gathered_views_.contains(matrix.root));
    }

    void narrow_matmul(Node& node) {
        const std::optional<Located> matrix = finder_.locate(node.inputs[1]);
        if (!matrix || !is_wanted(*matrix)) return;
        // A backward pass multiplies by the transpose of a matrix that is packed already.
        const std::optional<NarrowWeights> turned = finder_.weights_of(*matrix, 0);
        const auto known = turned ? packed_.find(turned->constants[kValues]) : packed_.end();
        if (known != packed_.end() && known->second.first == *turned)
            return turned->take_over_matmul(node, Product::Transposed);

        const std::optional<NarrowWeights> weights = finder_.weights_of(*matrix, 1);
        if (!weights) {
            if (const auto blocks = finder_.gguf_weights_of(*matrix)) blocks->take_over_matmul(node);
            return;
        }
        const bool may_quantise = matrix->dequantiser != nullptr && matrix->dequantiser->attributes.flag("allows_int8");
        weights->take_over_matmul(node, may_quantise ? Product::MayQuantise : Product::Exact);
        for (const Part part : {kValues, kScales}) packed_.emplace(weights->constants[part], std::pair(*weights, part));
    }

    /// A tied embedding is read from the matrix that its MatMul has packed, so that it is held once.
    bool narrow_gather(Node& node, const Located& table) {
        if (node.attributes.integer("axis", 0) != 0) return false;
        const Type& type = graph_[node.inputs[0]].type;
        if (type.dtype != table.dtype || table.dequantiser != nullptr) {
            const auto weights = type.dtype == DType::Float32 ? finder_.weights_of(table, 0) : std::nullopt;
            if (weights) weights->take_over_gather(node, type, std::nullopt);
            const auto blocks = weights ? std::nullopt : finder_.gguf_weights_of(table);
            if (blocks && !blocks->is_transposed) blocks->take_over_gather(node);
            return node.op->name != "Gather";
        }
        const auto found = packed_.find(table.root);
        if (found == packed_.end()) return false;
        const auto& [weights, part] = found->second;
        if (!has_columns_as_rows(table, weights.source, part)) return false;
        weights.take_over_gather(node, type, part);
        return true;
    }

    Graph& graph_;
    WeightFinder finder_;
    NarrowKernels kernels_;
    std::set<ValueId> gathered_views_;                          ///< The constants that those are views of.
    std::map<ValueId, std::pair<NarrowWeights, Part>> packed_;  ///< For a constant: a matrix that it is a part of.
};

bool is_large(const Type& type) {
    const Dim count = product(type.dims);
    return count.is_constant() && count.settle() >= kLeastNarrowElements;
}

}  // namespace

bool widens_weights(const Graph& graph, const Node& node, const Type& result) {
    const bool is_matrix =
        dequantises(node) && result.rank() == 2 && (result.dtype == DType::Float32 || is_half(result.dtype));
    return (is_matrix || (casts_exactly(graph, node, result.dtype) && result.rank() <= 2)) && is_large(result);
}

bool may_gather_tied_weights(const Graph& graph, const Node& node) {
    if (node.op->name != "Gather") return false;
    const Value& table = graph[node.inputs[0]];
    return table.kind == Value::Kind::Computed && table.type.rank() == 2 && is_large(table.type);
}

bool keep_narrow(Graph& graph, NarrowKernels kernels) {
    const bool has_view_left = Narrower(graph, kernels).run();
    graph.prune();
    return has_view_left || std::ranges::any_of(graph.nodes, [&](const Node& node) {
               return widens_weights(graph, node, graph[node.outputs.front()].type);
           });
}

}  // namespace onnxweld
