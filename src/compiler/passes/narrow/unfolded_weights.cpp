#include "compiler/passes/narrow/unfolded_weights.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "compiler/passes/narrow/keep_narrow.h"
#include "graph/op_table/op.h"

namespace onnxweld {
namespace {

// Files have three or four nodes between a constant and its reader. Copying them recurses.
constexpr size_t kLongestChain = 16;

/// A view that repeats its input is left out, since a loop's body might have to fill it in each iteration.
bool rearranges(const Graph& graph, const Node& node) {
    if (!node.op->view || node.deferred) return false;
    const Dim before = product(graph[node.inputs.front()].type.dims);
    const Dim after = product(graph[node.outputs.front()].type.dims);
    return before.is_constant() && after.is_constant() && after.settle() <= before.settle();
}

/// Returns `body` without the last inputs that can be copied. Those are `captured`, in the outer graph.
Subgraph with_weights_inside(Graph body, std::span<const ValueId> captured, const UnfoldedWeights& weights,
                             size_t outer_values) {
    std::vector<ValueId> replacements(body.values.size());
    std::iota(replacements.begin(), replacements.end(), 0);
    const auto replace = [&](ValueId& id) { id = id == kAbsent ? id : replacements[id]; };
    std::deque<Node> own_nodes = std::exchange(body.nodes, {});
    std::vector<ValueId> ids(outer_values, kAbsent);
    for (size_t i = 0; Terminal& input : std::span(body.inputs).last(captured.size())) {
        const ValueId outer = captured[i++];
        if (!weights.can_copy(outer)) continue;
        const ValueId inner = std::exchange(input.value, kAbsent);
        body[inner] = {};
        replacements[inner] = weights.copy_into(body, outer, ids);
    }
    std::erase_if(body.inputs, [](const Terminal& input) { return input.value == kAbsent; });
    for (Node& node : own_nodes) std::ranges::for_each(body.nodes.emplace_back(std::move(node)).inputs, replace);
    for (Terminal& output : body.outputs) replace(output.value);
    body.prune();
    return std::make_shared<const Graph>(std::move(body));
}

/// Such a node has not been decomposed yet, so it may still turn out to be a MatMul.
bool waits_for_sizes(const Graph& graph, const Node& node) {
    const auto is_sized = [&](ValueId id) { return id == kAbsent || graph[id].type.is_complete(); };
    return !node.op->dynamic && (node.deferred || !std::ranges::all_of(node.inputs, is_sized));
}

}  // namespace

UnfoldedWeights::UnfoldedWeights(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
        const bool reads_weights =
            std::ranges::all_of(node.inputs, [&](ValueId id) { return id == kAbsent || can_copy(id); });
        if (!reads_weights || node.outputs.size() != 1) continue;
        if (!rearranges(graph, node) && !widens_weights(graph, node, graph[node.outputs.front()].type)) continue;
        size_t depth = 1;
        for (const ValueId id : node.inputs) depth = std::max(depth, contains(id) ? producers_.at(id).depth + 1 : 0);
        if (depth <= kLongestChain) producers_.emplace(node.outputs.front(), Producer{node, depth});
    }
}

ValueId UnfoldedWeights::copy_into(Graph& target, ValueId id, std::vector<ValueId>& ids) const {
    if (id == kAbsent) return id;
    if (ids[id] != kAbsent) return ids[id];
    if (!contains(id)) return ids[id] = target.add_value(graph_[id]);
    Node node = producers_.at(id).node;
    for (ValueId& input : node.inputs) input = copy_into(target, input, ids);
    node.outputs = {ids[id] = target.add_value({.name = graph_[id].name})};
    node.postponed = false;
    target.nodes.push_back(std::move(node));
    return ids[id];
}

void sink_weights_into_subgraphs(Graph& graph) {
    if (std::ranges::none_of(graph.nodes, &Node::captures)) return;
    const UnfoldedWeights weights(graph);
    for (Node& node : graph.nodes) {
        const std::span<ValueId> captured = std::span(node.inputs).last(node.captures);
        if (std::ranges::none_of(captured, [&](ValueId id) { return weights.contains(id); })) continue;
        for (const auto& [name, attribute] : Attributes(node.attributes)) {
            if (const Subgraph* const body = attribute.as<Subgraph>()) {
                node.attributes.set(name, with_weights_inside(**body, captured, weights, graph.values.size()));
            }
        }
        const size_t sunk = std::ranges::remove_if(captured, [&](ValueId id) { return weights.can_copy(id); }).size();
        node.inputs.resize(node.inputs.size() - sunk);
        node.captures -= sunk;
    }
    graph.prune();
}

void postpone_weights_of_later_stages(Graph& graph) {
    if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return waits_for_sizes(graph, node); })) return;
    const UnfoldedWeights weights(graph);
    std::vector<bool> is_read_now(graph.values.size());
    for (const Terminal& output : graph.outputs) is_read_now[output.value] = true;
    for (Node& node : std::views::reverse(graph.nodes)) {
        node.postponed = weights.contains(node.outputs.front()) && !is_read_now[node.outputs.front()];
        if (node.postponed || waits_for_sizes(graph, node)) continue;
        for (const ValueId id : node.inputs) {
            if (id != kAbsent) is_read_now[id] = true;
        }
    }
}

}  // namespace onnxweld
