#include "compiler/passes/rewriter.h"

#include <algorithm>

#include "base/tensors.h"
#include "compiler/passes/narrow/keep_narrow.h"
#include "graph/lookups.h"
#include "graph/op_table/custom.h"

namespace onnxweld {
namespace {

// Constants up to this size (scalars, shapes, lists of axes) are deduplicated, so that CSE can match their readers.
constexpr size_t kMergedConstantBytes = 128;

// CSE compares a node with at most this many that have its operator and inputs. That keeps it linear in the size of the
// graph.
constexpr size_t kMostCseCandidates = 32;

// The most origins that CSE gathers on one node, since each step that reads it may repeat their names.
constexpr size_t kMostCseOrigins = 64;

/// Counts the reads that each value of a growing graph has yet to get, and frees a large constant when there are none.
/// A chain of folded nodes then holds a few results at a time, and not all.
class PendingReads {
  public:
    explicit PendingReads(Graph& graph) : graph_(graph) {}

    void expect(ValueId id, size_t reads) {
        counts_.resize(graph_.values.size());
        counts_[id] += reads;
    }

    /// Call it after a node with these inputs is folded, replaced or kept. What any appended node reads is never freed.
    void settle(const std::vector<ValueId>& inputs) {
        for (; nodes_seen_ < graph_.nodes.size(); ++nodes_seen_) {
            for (const ValueId id : graph_.nodes[nodes_seen_].inputs) {
                if (id != kAbsent) expect(id, 1);
            }
        }
        for (const ValueId id : inputs) {
            if (id == kAbsent || --counts_[id] > 0) continue;
            Value& value = graph_[id];
            if (value.kind == Value::Kind::Constant && value.data->bytes() > kMergedConstantBytes) value = {};
        }
    }

  private:
    Graph& graph_;
    std::vector<size_t> counts_;
    size_t nodes_seen_ = 0;
};

/// The tensor that a type describes completely, if it does.
std::optional<Tensor> known_tensor(const Type& type) {
    const auto extents = constants_of(type.dims);
    const auto elements = type.contents ? constants_of(*type.contents) : std::nullopt;
    if (!extents || !elements) return std::nullopt;
    return from_integers(type.dtype, Shape(*extents), *elements);
}

Exprs decompose_if_determined(const Call& call) try { return decompose(call); } catch (const Undetermined&) {
    return {};
}

}  // namespace

void Rewriter::rewrite(const Graph& source, Types input_types) {
    Graph& target = graph();
    target.name = source.name;
    const std::vector<size_t> reads = read_counts(source);
    PendingReads pending(target);
    std::vector<ValueId> ids(source.values.size(), kAbsent);
    const auto identify = [&](ValueId original, ValueId id) {
        ids[original] = id;
        pending.expect(id, reads[original]);
        if (target[id].name.empty()) target[id].name = source[original].name;
    };
    for (size_t i = 0; i < source.inputs.size(); ++i) {
        Value value = source[source.inputs[i].value];
        if (value.kind != Value::Kind::Constant) value.type = std::move(input_types[i]);
        const ValueId id = target.add_value(std::move(value));
        target.inputs.push_back({id, source.inputs[i].port});
        identify(source.inputs[i].value, id);
        pending.expect(id, 1);  // An input stays, even if it is a constant.
    }
    const auto bring = [&](ValueId id) {
        if (id != kAbsent && ids[id] == kAbsent) identify(id, id_of(share(source[id].data)));
        return id == kAbsent ? id : ids[id];
    };
    for (const Node& original : source.nodes) {
        Node node = original;
        std::ranges::transform(node.inputs, node.inputs.begin(), bring);
        origins = node.origins;
        Exprs results;
        try {
            results = emit(node);
        } catch (Error& error) {
            const auto show = [&](ValueId id) { return id == kAbsent ? "-" : to_string(target[id].type); };
            error.add_context(text("{} on ({})", origins, join(node.inputs, ", ", show)));
            throw;
        }
        for (size_t i = 0; i < original.outputs.size(); ++i) {
            identify(original.outputs[i], id_of(results[i]));
            note_result(original.outputs[i], target[id_of(results[i])]);
        }
        pending.settle(node.inputs);
    }
    for (const Terminal& output : source.outputs) target.outputs.push_back({bring(output.value), output.port});
    target.prune();
}

Expr Rewriter::share(SharedConstant constant) {
    if (!optimize_ || constant->dtype() == DType::String || constant->bytes() > kMergedConstantBytes) {
        return Builder::share(std::move(constant));
    }
    std::string key = text("{}{}", constant->dtype(), constant->shape());
    key.append(static_cast<const char*>(constant->tensor().data()), constant->bytes());
    const auto [entry, added] = small_constants_.try_emplace(std::move(key));
    if (added) entry->second = graph().add_constant(std::move(constant));
    return expr(entry->second);
}

bool Rewriter::has_typed_inputs(const Node& node) const {
    return std::ranges::all_of(node.inputs, [&](ValueId id) { return id == kAbsent || graph()[id].type.is_tensor(); });
}

Exprs Rewriter::emit(Node node) {
    const Op& op = *node.op;
    if (op.is_alias) return op.decompose(Call(*this, node)).items;
    if (is_custom(op) && op.decompose && has_typed_inputs(node)) {
        if (Exprs results = decompose_if_determined(Call(*this, node)); !results.empty()) return results;
    }
    node.deferred = !op.dynamic && !has_typed_inputs(node);
    Types types = node.deferred ? Types() : infer(node);
    if (op.dynamic) node.deferred = false;
    if (!node.deferred) {
        if ((postpones_ || node.postponed) && types.size() == 1 && widens_weights(graph(), node, types[0]) &&
            folder_.has_constant_inputs(node)) {
            has_postponed_ = true;
            return append_with_cse(std::move(node), std::move(types), true);
        }
        if (Exprs results = fold(node, types); !results.empty()) return results;
    }
    if (!node.deferred || replaces_deferred()) {
        if (Exprs results = try_replacing(node); !results.empty()) return results;
    }
    return append_with_cse(std::move(node), std::move(types));
}

Exprs Rewriter::try_replacing(Node& node) {
    if (!has_typed_inputs(node)) return {};
    try {
        Exprs results = replace(Call(*this, node));
        if (results.empty() && node.op->has_kernel() && !node.op->strided) fold_views(node);
        return results;
    } catch (const Undetermined&) {
        node.deferred = !node.op->dynamic;
        return {};
    }
}

void Rewriter::fold_views(Node& node) {
    if (postpones_ && may_gather_tied_weights(graph(), node)) {
        has_postponed_ = true;
        return;
    }
    for (ValueId& input : node.inputs) {
        if (SharedConstant folded = folder_.fold_for_kernel(input)) input = id_of(share(std::move(folded)));
    }
}

Exprs Rewriter::fold(const Node& node, const Types& types) {
    if (std::optional<Tensor> known = types.size() == 1 ? known_tensor(types.front()) : std::nullopt) {
        return {constant(std::move(*known))};
    }
    if (!optimize_) return {};
    Exprs results;
    for (SharedConstant& folded : folder_.fold(node, types)) results.push_back(share(std::move(folded)));
    return results;
}

Exprs Rewriter::append_with_cse(Node node, Types types, bool is_postponed) {
    if (!optimize_ || node.op->random || is_custom(*node.op)) return append(std::move(node), std::move(types));
    auto key = std::pair(node.op, node.inputs);
    const auto [first, last] = nodes_.equal_range(key);
    size_t tried = 0;
    for (auto entry = first; entry != last && tried++ < kMostCseCandidates; ++entry) {
        Node& twin = *entry->second;
        if (twin.outputs.size() != node.outputs.size() || !twin.attributes.is_same(node.attributes)) continue;
        if (twin.origins.size() < kMostCseOrigins) merge_origins(twin.origins, origins);
        Exprs results;
        for (const ValueId output : twin.outputs) results.push_back(expr(output));
        return results;
    }
    Exprs results = append(std::move(node), std::move(types));
    nodes_.emplace_hint(last, std::move(key), &graph().nodes.back());
    folder_.note(graph().nodes.back(), is_postponed);
    return results;
}

Types input_types_of(const Graph& graph) {
    Types types;
    for (const Terminal& input : graph.inputs) types.push_back(graph[input.value].type);
    return types;
}

Graph simplify(const Graph& graph, Evaluator* evaluator) {
    Graph simple;
    Rewriter rewriter(simple, evaluator);
    rewriter.postpone_widening();
    rewriter.rewrite(graph, input_types_of(graph));
    return simple;
}

}  // namespace onnxweld
