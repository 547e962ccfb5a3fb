#include "compiler/plan/split_stage.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/dtypes.h"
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

// From the node that appends to a cache to the last of the attention that reads it, as exporters spell that out.
constexpr size_t kMostNodesAroundCache = 64;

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

/// Marks the values that hold a stream's cache with its new rows: in either precision, and through any views.
std::vector<bool> find_new_caches(const std::deque<Node>& nodes, size_t value_count) {
    std::vector<bool> is_cache(value_count);
    for (const Node& node : std::views::reverse(nodes)) {
        if (node.op->name == "WithSpareRows" || (node.op->name == "Cast" && is_cache[node.outputs.front()]))
            is_cache[node.inputs.front()] = true;
    }
    for (const Node& node : nodes) {
        if (node.op->view && node.op->name != "WithSpareRows" && is_cache[node.inputs.front()])
            is_cache[node.outputs.front()] = true;
    }
    return is_cache;
}

/// Makes graphs of their own from some of a graph's nodes.
class Gatherer {
  public:
    explicit Gatherer(const Graph& graph) : graph_(graph), weights_(graph) {
        for (const Node& node : graph.nodes) {
            const bool widens_cache = node.op->name == "Cast" && cache_views_.contains(node.inputs.front()) &&
                                      is_half(graph[node.inputs.front()].type.dtype);
            if (node.op->name == "FirstRows" || widens_cache) cache_views_.emplace(node.outputs.front(), node);
        }
    }

    /// The inputs of the result are the values that get `handed_on`.
    Graph gather(std::deque<Node> nodes, std::vector<Terminal> outputs, std::vector<ValueId>& handed_on) const {
        Draft draft{{.name = graph_.name}, std::vector(graph_.values.size(), kAbsent), handed_on};
        for (Node& node : nodes) add(draft, std::move(node));
        for (Terminal& output : outputs) output.value = bring(draft, output.value);
        draft.graph.outputs = std::move(outputs);
        return std::move(draft.graph);
    }

    /// Cuts the nodes, in order, into parts of about equal size. A cache stays in the part that appends to it.
    std::deque<Node> cut_into_parts(std::deque<Node> nodes) const {
        const size_t size = std::max(divide_up(nodes.size(), kMostParts), kMostNodesUncut);
        std::vector<bool> read_later(graph_.values.size());
        for (const Terminal& output : graph_.outputs) read_later[output.value] = true;
        const std::vector<bool> is_cache = find_new_caches(nodes, graph_.values.size());
        std::deque<Node> parts;
        while (!nodes.empty()) {
            std::deque<Node> last;
            std::set<ValueId> caches;  // Those that the part reads, and does not make.
            for (; !nodes.empty() && last.size() < size + (caches.empty() ? 0 : kMostNodesAroundCache);
                 nodes.pop_back()) {
                const Node& node = last.emplace_front(std::move(nodes.back()));
                for (const ValueId id : node.outputs) caches.erase(id);
                std::ranges::copy_if(node.inputs, std::inserter(caches, caches.end()),
                                     [&](ValueId id) { return id != kAbsent && is_cache[id]; });
            }
            Node part = part_of(std::move(last), read_later);
            for (const ValueId id : part.inputs) read_later[id] = true;
            parts.push_front(std::move(part));
        }
        return parts;
    }

  private:
    struct Draft {
        Graph graph;
        std::vector<ValueId> ids;  ///< For each value of the whole, what stands for it, or kAbsent.
        std::vector<ValueId>& handed_on;
    };

    void add(Draft& draft, Node node) const {
        for (ValueId& id : node.inputs) id = bring(draft, id);
        for (ValueId& id : node.outputs) id = draft.ids[id] = draft.graph.add_value({.name = graph_[id].name});
        draft.graph.nodes.push_back(std::move(node));
    }

    /// To hand on weights or the front of a cache's buffer would be to copy them in each call, so they are made anew.
    ValueId bring(Draft& draft, ValueId id) const {
        if (id == kAbsent || weights_.can_copy(id)) return weights_.copy_into(draft.graph, id, draft.ids);
        if (draft.ids[id] == kAbsent && cache_views_.contains(id)) add(draft, cache_views_.at(id));
        if (draft.ids[id] == kAbsent) {
            draft.ids[id] =
                draft.graph.add_value({Value::Kind::Input, graph_[id].name, type_handed_on(graph_[id].type)});
            draft.graph.inputs.push_back({draft.ids[id], {graph_[id].name}});
            draft.handed_on.push_back(id);
        }
        return draft.ids[id];
    }

    /// Wraps the nodes in one Part node, whose results are those of theirs that are `read_later`.
    Node part_of(std::deque<Node> nodes, const std::vector<bool>& read_later) const {
        Node part = make_node("ai.onnxweld:Part", 0);
        std::vector<Terminal> outputs;
        for (const Node& node : nodes) {
            for (const ValueId id : node.outputs) {
                if (read_later[id]) outputs.push_back({part.outputs.emplace_back(id), {graph_[id].name}});
            }
        }
        part.attributes.set("body",
                            std::make_shared<const Graph>(gather(std::move(nodes), std::move(outputs), part.inputs)));
        return part;
    }

    const Graph& graph_;
    UnfoldedWeights weights_;
    std::map<ValueId, Node> cache_views_;
};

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
    const Gatherer gatherer(graph);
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
        std::ranges::move(gatherer.cut_into_parts(std::exchange(later, {})), std::back_inserter(remainder.dynamic_ops));
    }
    if (later.empty()) {
        for (const Terminal& output : graph.outputs) remainder.results.push_back(output.value);
    } else {
        remainder.rest = gatherer.gather(std::move(later), graph.outputs, remainder.results);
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
