// Finds softmax(q @ k * scale + mask) @ v among the decomposed nodes, so that one match serves every operator that
// means it and every way to spell it out. What does not match, such as a cap on the scores, is left to row tiling.
#include <cmath>
#include <map>

#include "backends/cpu/lowering.h"
#include "backends/cpu/passes.h"
#include "backends/cpu/view_chain.h"
#include "cpu/attention/attention.h"
#include "graph/lookups.h"
#include "ops/rules.h"
#include "ops/training/flash_attention.h"

namespace onnxweld {
namespace {

// The decode kernel takes a softmax for one query at a time, which one vector of keys does not repay.
constexpr int64_t kFewKeys = 16;

/// A mask of two values, as `Where` gives it.
struct Choice {
    ValueId condition;
    double if_false;
    double if_true;
};

/// Reads backwards from the second matmul. Each step gives up unless the pattern's own nodes are a value's only
/// readers.
class AttentionMatch {
  public:
    AttentionMatch(Graph& graph, std::span<const Node* const> producers, std::span<const size_t> reads,
                   const Node& last)
        : origins(last.origins), graph_(graph), builder_(graph), producers_(producers), reads_(reads) {
        const Type& weights = graph[last.inputs[0]].type;
        if (weights.dtype != DType::Float32) return;
        const ValueId logits = before_softmax(before_nan_test(last.inputs[0]));
        if (logits == kAbsent) return;
        const ValueId unscaled =
            before_computed_scaling(before_scaling(before_mask(logits), reads_of_logits_), reads_of_logits_);
        const Node* const first = take(unscaled, "MatMul", reads_of_logits_);
        if (first == nullptr) return;
        const Dims& scores = graph[first->outputs[0]].type.dims;
        if (!std::ranges::equal(scores, weights.dims, [](Dim a, Dim b) { return holds(a == b); })) return;
        if (!holds(scores.back() > 0 && graph[first->inputs[0]].type.dims.back() > 0)) return;
        size_t one = 1;
        const ValueId keys = before_computed_scaling(before_scaling(first->inputs[1], one), one);
        inputs = {before_scaling(first->inputs[0], one), keys, last.inputs[1]};
    }

    std::vector<ValueId> inputs;  ///< q, k and v; or none if there is no match.
    ValueId added_mask = kAbsent;
    std::optional<Choice> choice;
    double scale = 1;
    std::vector<const Node*> computed_scalings;  ///< Each a Mul or Div by one number that is not constant.
    bool zeroes_nan = false;
    Origins origins;

  private:
    const Node* peek(ValueId id, std::string_view op_name, size_t reads = 1) const {
        const Node* const node = id == kAbsent ? nullptr : producers_[id];
        return node != nullptr && node->op->name == op_name && reads_[id] == reads ? node : nullptr;
    }

    const Node* take(ValueId id, std::string_view op_name, size_t reads = 1) {
        const Node* const node = peek(id, op_name, reads);
        if (node != nullptr) merge_origins(origins, node->origins);
        return node;
    }

    static ValueId input_of(const Node* node, size_t input) { return node == nullptr ? kAbsent : node->inputs[input]; }
    bool is_number(ValueId id, double number) const { return id != kAbsent && scalar_in(graph_, id) == number; }

    /// Where(Not(Equal(p, p)), 0, p), which torch writes after the softmax of scaled_dot_product_attention.
    ValueId before_nan_test(ValueId id) {
        const Node* const choose = take(id, "Where");
        if (choose == nullptr) return id;
        const Node* const test = take(input_of(take(choose->inputs[0], "Not"), 0), "Equal");
        const ValueId weights = choose->inputs[2];
        zeroes_nan = true;
        return test != nullptr && test->inputs == std::vector{weights, weights} && is_number(choose->inputs[1], 0)
                   ? weights
                   : kAbsent;
    }

    /// The input of a reduction along the last axis alone, which it keeps.
    ValueId reduced_by(ValueId id, std::string_view op_name) {
        const Node* const node = take(id, op_name);
        const bool suits = node != nullptr && graph_[id].type.rank() >= 2 && reduces_rows({builder_, *node});
        return suits ? node->inputs[0] : kAbsent;
    }

    /// e * (1 / sum(e)), where e = exp(x - max(x)).
    ValueId before_softmax(ValueId id) {
        const Node* const product = take(id, "Mul", zeroes_nan ? 3 : 1);
        const Node* const inverse = take(input_of(product, 1), "Div");
        if (inverse == nullptr || !is_number(inverse->inputs[0], 1)) return kAbsent;
        if (reduced_by(inverse->inputs[1], "ReduceSum") != product->inputs[0]) return kAbsent;
        const Node* const shift = take(input_of(take(product->inputs[0], "Exp", 2), 0), "Sub");
        return shift != nullptr && reduced_by(shift->inputs[1], "ReduceMax") == shift->inputs[0] ? shift->inputs[0]
                                                                                                 : kAbsent;
    }

    bool leads_to_matmul(ValueId id) const {
        const Node* const scaling = peek(id, "Mul") != nullptr ? peek(id, "Mul") : peek(id, "Div");
        return peek(scaling != nullptr ? scaling->inputs[0] : id, "MatMul") != nullptr;
    }

    ValueId before_mask(ValueId id) {
        if (const Node* const sum = take(id, "Add", reads_of_logits_)) {
            const size_t side = leads_to_matmul(sum->inputs[0]) ? 0 : 1;
            added_mask = sum->inputs[1 - side];
            reads_of_logits_ = 1;
            return sum->inputs[side];
        }
        const Node* const choose = take(id, "Where", reads_of_logits_);
        if (choose == nullptr) return id;
        const size_t side = leads_to_matmul(choose->inputs[1]) ? 1 : 2;
        const ValueId fill = choose->inputs[3 - side];
        // The kernel skips by the mask's values, which is sound for any fill that is negative.
        const double number = scalar_in(graph_, fill).value_or(0);
        if (!(number < 0)) return kAbsent;
        ValueId condition = choose->inputs[0];
        while (producers_[condition] != nullptr && producers_[condition]->op->name == "Expand") {
            merge_origins(origins, producers_[condition]->origins);
            condition = producers_[condition]->inputs[0];
        }
        choice = side == 2 ? Choice{condition, 0, number} : Choice{condition, number, 0};
        reads_of_logits_ = 1;
        return choose->inputs[side];
    }

    /// Takes a constant factor or divisor into `scale`. `reads` is how often the value may be read, and becomes that of
    /// the one returned.
    ValueId before_scaling(ValueId id, size_t& reads) {
        for (const std::string_view op_name : {"Mul", "Div"}) {
            const Node* const node = peek(id, op_name, reads);
            const double number = node != nullptr ? scalar_in(graph_, node->inputs[1]).value_or(0) : 0;
            const auto scaled = static_cast<float>(op_name == "Mul" ? scale * number : scale / number);
            if (!std::isnormal(scaled) || graph_[node->inputs[0]].type.rank() != graph_[id].type.rank()) continue;
            scale = scaled;
            return take(id, op_name, std::exchange(reads, 1))->inputs[0];
        }
        return id;
    }

    /// As when the depth is not fixed.
    ValueId before_computed_scaling(ValueId id, size_t& reads) {
        for (const std::string_view op_name : {"Mul", "Div"}) {
            const Node* const node = peek(id, op_name, reads);
            if (node == nullptr || graph_[node->inputs[1]].kind == Value::Kind::Constant) continue;
            const Type& factor = graph_[node->inputs[1]].type;
            if (factor.rank() > 1 || !product(factor.dims).is(1)) continue;
            computed_scalings.push_back(take(id, op_name, std::exchange(reads, 1)));
            return node->inputs[0];
        }
        return id;
    }

    Graph& graph_;
    Builder builder_;
    std::span<const Node* const> producers_;
    std::span<const size_t> reads_;
    size_t reads_of_logits_ = 2;  ///< The softmax reads its input twice, and the mask and the scale theirs once.
};

Kernel lower_attention(const KernelCall& c) {
    return attention::kernel(attention_settings(c), c.has(3), c.epilogue);
}

const RegisterLowerings kAttention{{"TiledAttention", lower_attention}};

/// An axis of heads, as two.
struct Groups {
    Dim count;
    Dim size;
};

Dims split_heads(Dims dims, Groups groups) {
    dims.end()[-3] = groups.size;
    dims.insert(dims.end() - 3, groups.count);
    return dims;
}

class AttentionFinder {
  public:
    AttentionFinder(Graph& graph, AttentionAbilities abilities)
        : graph_(graph),
          abilities_(abilities),
          builder_(graph),
          reads_(read_counts(graph)),
          producers_(graph.values.size()) {
        for (const Node& node : graph.nodes) {
            if (node.op->name == "Where" && reads_[node.inputs[2]] == 1)
                discarded_where_[node.inputs[2]] = node.inputs[0];
        }
    }

    void run() {
        for (Node& node : std::exchange(graph_.nodes, {})) {
            if (node.op->name == "MatMul") try_replacing(node);
            producers_.resize(graph_.values.size());
            reads_.resize(graph_.values.size());
            const Node& added = graph_.nodes.emplace_back(std::move(node));
            for (const ValueId output : added.outputs) producers_[output] = &added;
        }
        graph_.remove_dead_nodes();
    }

  private:
    void try_replacing(Node& node) {
        const AttentionMatch match(graph_, producers_, reads_, node);
        if (match.inputs.empty()) return;
        const ViewChain keys(builder_, producers_, match.inputs[attention::kKeys], abilities_.widens);
        const ViewChain values(builder_, producers_, match.inputs[attention::kValues], abilities_.widens);
        const Type& result = graph_[node.outputs.front()].type;
        const Dim queries = result.dims.end()[-2];
        const Dim key_count = graph_[node.inputs.front()].type.dims.back();
        if (!may_decode(queries, key_count, keys, values) && !holds(queries >= attention::kLeastTiledQueries)) return;

        builder_.origins = match.origins;
        Exprs inputs{builder_.expr(match.inputs[attention::kQueries]), read(keys), read(values)};
        for (const Node* const scaling : match.computed_scalings) {
            inputs.front() = apply(scaling->op->name, {inputs.front(), builder_.expr(scaling->inputs[1])});
        }
        std::optional<Choice> choice = match.choice;
        if (match.added_mask != kAbsent) {
            const ValueId mask = without_discarded_rows(match.added_mask, node.outputs.front());
            choice = as_choice(mask);
            if (!choice) inputs.push_back(builder_.expr(mask));
        }
        if (choice) inputs.push_back(builder_.expr(choice->condition));
        const std::optional<Groups> groups = read_groups_in_place(inputs, keys, values, result);

        node.op = find_op(kInternalDomain, "TiledAttention");
        node.op_type = "Attention";
        node.inputs.clear();
        for (const Expr input : inputs) node.inputs.push_back(builder_.id_of(input));
        node.attributes = {
            {"scale", match.scale}, {"mask_replaces", match.choice.has_value()}, {"zeroes_nan", match.zeroes_nan}};
        if (choice) {
            node.attributes.set("if_false", choice->if_false);
            node.attributes.set("if_true", choice->if_true);
        }
        node.origins = builder_.origins;
        if (groups) node = with_heads_merged(std::move(node), *groups);
    }

    /// Whether the kernel is the faster way for a few queries. GEMM is, for constant weights, which it packs, and for
    /// keys as few as an encoder's. This adds no guard, so a cache has one symbolic plan at every length.
    bool may_decode(Dim queries, Dim key_count, const ViewChain& keys, const ViewChain& values) const {
        const auto is_constant = [&](const ViewChain& x) { return graph_[x.source()].kind == Value::Kind::Constant; };
        const bool has_few_keys =
            key_count.is_same(queries) || (key_count.is_constant() && holds(key_count <= kFewKeys));
        return abilities_.decodes && !has_few_keys && !is_constant(keys) && !is_constant(values);
    }

    Expr read(const ViewChain& chain) {
        merge_origins(builder_.origins, chain.origins());
        return chain.end();
    }

    /// If the keys or the values are a copy with repeated heads, as torch's repeat_kv makes, reads them from before the
    /// copy, and splits every input's heads in the same way.
    std::optional<Groups> read_groups_in_place(Exprs& inputs, const ViewChain& keys, const ViewChain& values,
                                               const Type& result) {
        if (result.rank() == Shape::kMaxRank) return std::nullopt;
        Exprs unmerged(inputs.size());
        std::optional<Groups> groups;
        for (const auto& [input, chain] : {std::pair(attention::kKeys, &keys), {attention::kValues, &values}}) {
            const std::optional<Expr> found = chain->with_heads_unmerged();
            if (!found) continue;
            const Groups own{type_of(*found).dims.end()[-4], type_of(*found).dims.end()[-3]};
            if (!groups && holds(own.count * own.size == result.dims.end()[-3])) groups = own;
            if (groups && holds(own.count == groups->count && own.size == groups->size)) unmerged[input] = *found;
        }
        for (size_t i = 0; groups && i < inputs.size(); ++i) {
            inputs[i] = unmerged[i].is_absent() ? with_heads_split(inputs[i], *groups) : unmerged[i];
        }
        return groups;
    }

    Expr with_heads_split(Expr x, Groups groups) {
        if (x.rank() < 3) return x;
        if (holds(type_of(x).dims.end()[-3] == 1)) return unsqueeze(x, {-3});
        return builder_.emit(reshaping(builder_.id_of(x), split_heads(type_of(x).dims, groups))).front();
    }

    /// Adds a node whose heads are split, and returns the reshape that gives its old result.
    Node with_heads_merged(Node node, Groups groups) {
        const ValueId result = node.outputs.front();
        const Type& type = graph_[result].type;
        node.outputs = {graph_.add_value({.type = {type.dtype, split_heads(type.dims, groups)}})};
        Node merging = reshaping(graph_.nodes.emplace_back(std::move(node)).outputs.front(), type.dims);
        merging.outputs = {result};
        return merging;
    }

    Node reshaping(ValueId id, const Dims& extents) {
        Node node = make_node("Reshape", 1, {{"allowzero", 1}});
        node.inputs = {
            id, graph_.add_value({.kind = Value::Kind::Sizes, .type = {DType::Int64, {extents.size()}, extents}})};
        node.origins = builder_.origins;
        return node;
    }

    /// The bools are a quarter of the size of the floats that they choose.
    std::optional<Choice> as_choice(ValueId mask) {
        const ViewChain views(builder_, producers_, mask);
        const Node* const choose = producers_[views.source()];
        if (choose == nullptr || choose->op->name != "Where") return std::nullopt;
        const std::optional<double> if_true = scalar_in(graph_, choose->inputs[1]);
        const std::optional<double> if_false = scalar_in(graph_, choose->inputs[2]);
        const Expr condition = builder_.expr(choose->inputs[0]);
        const bool has_same_shape = condition.rank() == graph_[views.source()].type.rank();
        if (!if_true || !if_false || (views.source() != mask && !has_same_shape)) return std::nullopt;
        return Choice{builder_.id_of(views.applied_to(condition)), *if_false, *if_true};
    }

    /// The Attention operator clears the mask's rows for blind queries, and then the result's. Only the last is needed.
    ValueId without_discarded_rows(ValueId mask, ValueId result) const {
        const Node* const choose = producers_[mask];
        const auto discarded = discarded_where_.find(result);
        if (choose == nullptr || choose->op->name != "Where" || discarded == discarded_where_.end()) return mask;
        const Dims& rows = graph_[choose->inputs[0]].type.dims;
        return discarded->second == choose->inputs[0] && !rows.empty() && rows.back().is(1) ? choose->inputs[2] : mask;
    }

    Graph& graph_;
    AttentionAbilities abilities_;
    Builder builder_;
    std::vector<size_t> reads_;
    std::vector<const Node*> producers_;
    std::map<ValueId, ValueId>
        discarded_where_;  ///< For a value that only a Where reads, and only where this is false.
};

}  // namespace

void find_attention(Graph& graph, AttentionAbilities abilities) {
    if (std::ranges::any_of(graph.nodes, [](const Node& node) { return node.op->name == "Exp"; }))
        AttentionFinder(graph, abilities).run();
}

}  // namespace onnxweld
