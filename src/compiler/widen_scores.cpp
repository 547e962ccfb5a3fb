#include "compiler/widen_scores.h"

#include <algorithm>
#include <limits>

#include "compiler/rewriter.h"

namespace onnxweld {
namespace {

bool has_float32_scores(const Node& node) {
    return node.domain == kMlDomain &&
           (node.op_type == "TreeEnsembleClassifier" || node.op_type == "TreeEnsembleRegressor");
}

bool declares_float64(const std::vector<Terminal>& terminals) {
    return std::ranges::any_of(terminals, [](const Terminal& end) { return end.port.type.dtype == DType::Float64; });
}

/// How many outputs are not of their declared dtype. More than any count if a node refuses its inputs.
size_t misfits(Graph graph) {
    graph.trust_declared_inputs();
    try {
        const Graph typed = simplify(graph, false);
        return std::ranges::count_if(typed.outputs, [&](const Terminal& output) {
            const Type& type = typed[output.value].type;
            return type.is_tensor() && type.dtype != output.port.type.dtype;
        });
    } catch (const Error&) {
        return std::numeric_limits<size_t>::max();
    }
}

}  // namespace

void widen_scores(Graph& graph) {
    if (!declares_float64(graph.inputs) && !declares_float64(graph.outputs)) return;
    if (std::ranges::none_of(graph.nodes, has_float32_scores)) return;
    Graph wide = graph;
    for (Node& node : wide.nodes) {
        if (has_float32_scores(node)) node.attributes.set("_float64_scores", 1);
    }
    if (misfits(wide) < misfits(graph)) graph = std::move(wide);
}

}  // namespace onnxweld
