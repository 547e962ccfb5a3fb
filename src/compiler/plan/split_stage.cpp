#include "compiler/plan/split_stage.h"

#include <algorithm>

#include "base/shapes.h"
#include "compiler/passes/narrow/unfolded_weights.h"
#include "graph/op_table/op.h"

namespace onnxweld {
namespace {

// Nothing fuses across parts, so a graph with no more stages than this has none.
constexpr size_t kMostStagesUncut = 8;

// Parts nest to the logarithm of the graph's size to this base, and each level specialises a node once more.
constexpr size_t kMostParts = 8;

// Specialising this few nodes again costs less than a part does.
constexpr size_t kMostNodesUncut = 16;

/// When a value is at hand.
enum class Ready : uint8_t { InPlan, AfterDynamicOps, Later };

/// What a later stage may rely on. Contents are marked as wanted, so that shape arithmetic can go on there.
Type type_handed_on(const Type& type) {
    Type known{type.dtype};
    for (const Dim dim : type.dims) known.dims.push_back(dim.is_constant() ? dim : Dim::unknown());
    if (type.contents) known.contents.emplace();
    return known;
}

/// A node that waits though all its inputs are at hand would wait for ever.
void refuse_if_stuck(const Graph& graph, const Node& node) {
    for (const ValueId id : node.inputs) {
        if (id != kAbsent && (graph[id].kind == Value::Kind::Computed || graph[id].kind == Value::Kind::Sizes)) return;
    }
    for (const ValueId id : node.inputs) {
        if (id != kAbsent && !graph[id].type.is_tensor()) {
            fail<ModelError>("{}: '{}' is not a tensor", node.origins, graph[id].name);
        }
    }
    fail<InputError>("{}: the size of its result is too large, or cannot be worked out", node.origins);
}

/// Some nodes as a graph of their own. Its inputs are the values that get `handed_on`.
Graph gather(const Graph& graph, const UnfoldedWeights& weights, std::deque<Node> nodes, std::vector<Terminal> outputs,
             std::vector<ValueId>& handed_on) {
    Graph gathered{.name = graph.name, .outputs = std::move(outputs)};
    std::vector<ValueId> ids(graph.values.size(), kAbsent);
    const auto bring = [&](ValueId& id) {
        if (id == kAbsent) return;
        if (weights.can_copy(id)) {
            weights.copy_into(gathered, id, ids);
        } else if (ids[id] == kAbsent) {
            ids[id] = gathered.add_value({Value::Kind::Input, graph[id].name, type_handed_on(graph[id].type)});
            gathered.inputs.push_back({ids[id], {graph[id].name}});
            handed_on.push_back(id);
        }
        id = ids[id];
    };
    for (Node& node : nodes) {
        std::ranges::for_each(node.inputs, bring);
        for (ValueId& id : node.outputs) id = ids[id] = gathered.add_value({.name = graph[id].name});
        gathered.nodes.push_back(std::move(node));
    }
    for (Terminal& output : gathered.outputs) bring(output.value);
    return gathered;
}

/// Wraps the nodes in one Part node, whose results are those of theirs that are `read_later`.
Node part_of(const Graph& graph, const UnfoldedWeights& weights, std::deque<Node> nodes,
             const std::vector<bool>& read_later) {
    Node part = make_node("ai.onnxweld:Part", 0);
    std::vector<Terminal> outputs;
    for (const Node& node : nodes) {
        for (const ValueId id : node.outputs) {
            if (read_later[id]) outputs.push_back({part.outputs.emplace_back(id), {graph[id].name}});
        }
    }
    part.attributes.set("body", std::make_shared<const Graph>(
                                    gather(graph, weights, std::move(nodes), std::move(outputs), part.inputs)));
    return part;
}

/// Cuts the nodes, in order, into parts of about equal size.
std::deque<Node> cut_into_parts(const Graph& graph, const UnfoldedWeights& weights, std::deque<Node> nodes) {
    const size_t size = std::max(divide_up(nodes.size(), kMostParts), kMostNodesUncut);
    std::vector<bool> read_later(graph.values.size());
    for (const Terminal& output : graph.outputs) read_later[output.value] = true;
    std::deque<Node> parts;
    while (!nodes.empty()) {
        std::deque<Node> last;
        for (; !nodes.empty() && last.size() < size; nodes.pop_back()) last.push_front(std::move(nodes.back()));
        parts.push_front(part_of(graph, weights, std::move(last), read_later));
        for (const ValueId id : parts.front().inputs) read_later[id] = true;
    }
    return parts;
}

void keep_as_outputs(Graph& graph, const Remainder& remainder, const std::vector<Ready>& ready) {
    graph.outputs.clear();
    std::vector<bool> kept(graph.values.size());
    const auto keep = [&](ValueId id) {
        if (id == kAbsent || kept[id] || ready[id] != Ready::InPlan) return;
        kept[id] = true;
        if (graph[id].kind == Value::Kind::Computed || graph[id].kind == Value::Kind::Sizes) {
            graph.outputs.push_back({id});
        }
    };
    std::ranges::for_each(remainder.results, keep);
    for (const Node& node : remainder.dynamic_ops) std::ranges::for_each(node.inputs, keep);
    graph.remove_dead_nodes();
}

}  // namespace

Remainder split_stage(Graph& graph, bool may_alias, size_t earlier_stages) {
    Remainder remainder;
    const UnfoldedWeights weights(graph);
    std::vector<Ready> ready(graph.values.size(), Ready::InPlan);
    std::vector<Ready> last_read = ready;
    std::deque<Node> now;
    std::deque<Node> later;
    for (Node& node : graph.nodes) {
        Ready inputs = Ready::InPlan;
        for (const ValueId id : node.inputs) inputs = id == kAbsent ? inputs : std::max(inputs, ready[id]);
        const bool sized = std::ranges::all_of(node.outputs, [&](ValueId id) { return graph[id].type.is_complete(); });
        Ready outputs = inputs == Ready::InPlan && sized && !node.deferred ? Ready::InPlan : Ready::Later;
        if (node.op->dynamic) outputs = std::max(inputs, Ready::AfterDynamicOps);
        if (outputs == Ready::Later) refuse_if_stuck(graph, node);
        // A subgraph may run many times, so an update waits for the readers of the old value, and then needs no copy.
        if (may_alias && node.op->updates_input && last_read[node.inputs.front()] > outputs) outputs = Ready::Later;
        for (const ValueId id : node.inputs) {
            if (id != kAbsent) last_read[id] = std::max(last_read[id], outputs);
        }
        for (const ValueId id : node.outputs) ready[id] = outputs;
        switch (outputs) {
            case Ready::InPlan: now.push_back(std::move(node)); break;
            case Ready::AfterDynamicOps: remainder.dynamic_ops.push_back(std::move(node)); break;
            case Ready::Later: later.push_back(std::move(node));
        }
    }
    graph.nodes = std::move(now);
    if (earlier_stages >= kMostStagesUncut && later.size() > kMostNodesUncut) {
        std::ranges::move(cut_into_parts(graph, weights, std::exchange(later, {})),
                          std::back_inserter(remainder.dynamic_ops));
    }
    if (later.empty()) {
        for (const Terminal& output : graph.outputs) remainder.results.push_back(output.value);
    } else {
        remainder.rest = gather(graph, weights, std::move(later), graph.outputs, remainder.results);
    }
    const bool all_tensors =
        std::ranges::all_of(graph.inputs, [&](auto& input) { return graph[input.value].type.is_tensor(); });
    if (may_alias || !all_tensors || remainder.rest || !remainder.dynamic_ops.empty()) {
        keep_as_outputs(graph, remainder, ready);
    } else {
        remainder.results.clear();
    }
    return remainder;
}

bool is_part(const Node& node) {
    return node.op->domain == kInternalDomain && node.op->name == "Part";
}

}  // namespace onnxweld
