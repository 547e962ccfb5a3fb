#include "compiler/promote_floats.h"

#include <algorithm>

#include "compiler/rewriter.h"

namespace onnxweld {
namespace {

/// Copies a graph's nodes, and follows their types in a scratch graph.
class Promoter {
  public:
    explicit Promoter(Graph& graph) : graph_(graph) {
        for (const Terminal& input : graph.inputs) {
            shadows_[input.value] = scratch_.add_value(graph[input.value]);
            scratch_.inputs.push_back({shadows_[input.value], input.port});
        }
        scratch_.trust_declared_inputs();
    }

    /// Raises what the first node that cannot be mended raises.
    std::deque<Node> run() {
        for (Node node : graph_.nodes) {
            try {
                add(node);
            } catch (const ModelError&) {
                if (std::ranges::none_of(node.inputs, [&](ValueId id) { return is(id, DType::Float64); })) throw;
                for (ValueId& input : node.inputs) {
                    if (is(input, DType::Float32)) input = widened(input, node.origins);
                }
                add(node);
            }
        }
        return std::move(nodes_);
    }

  private:
    ValueId shadow_of(ValueId id) {
        if (id == kAbsent) return id;
        if (!shadows_.contains(id)) shadows_[id] = typer_.id_of(typer_.constant(*graph_[id].data));
        return shadows_[id];
    }

    bool is(ValueId id, DType dtype) { return id != kAbsent && scratch_[shadow_of(id)].type.dtype == dtype; }

    void add(const Node& node) {
        Node shadow = node;
        for (ValueId& input : shadow.inputs) input = shadow_of(input);
        const Exprs results = typer_.emit(std::move(shadow));
        for (size_t i = 0; i < node.outputs.size(); ++i) shadows_[node.outputs[i]] = typer_.id_of(results[i]);
        nodes_.push_back(node);
    }

    ValueId widened(ValueId id, const Origins& origins) {
        Node cast = make_node("Cast", 1, {{"to", static_cast<int64_t>(DType::Float64)}});
        cast.inputs = {id};
        cast.outputs = {graph_.add_value({})};
        cast.origins = origins;
        add(cast);
        return cast.outputs.front();
    }

    Graph& graph_;
    Graph scratch_;
    Rewriter typer_{scratch_, false};
    std::unordered_map<ValueId, ValueId> shadows_;
    std::deque<Node> nodes_;
};

}  // namespace

void promote_floats(Graph& graph) {
    const auto is_float64 = [](const Terminal& input) { return input.port.type.dtype == DType::Float64; };
    if (std::ranges::none_of(graph.inputs, is_float64)) return;
    try {
        graph.nodes = Promoter(graph).run();
    } catch (const Error&) {
        return;  // Compiling the graph as it is reports the fault, with the node's name.
    }
}

}  // namespace onnxweld
