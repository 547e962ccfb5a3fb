#include "compiler/passes/training/spelled_attention.h"

#include <algorithm>
#include <map>

#include "autodiff/flash_attention.h"
#include "compiler/passes/rewriter.h"
#include "compiler/passes/training/coin_flips.h"
#include "graph/lookups.h"
#include "ops/training/flash_attention.h"
#include "ops/training/own_operators.h"

namespace onnxweld {
namespace {

using enum attention::Input;

class AttentionSpeller final : public Rewriter {
  public:
    using Rewriter::Rewriter;

  private:
    bool replaces_deferred() const override { return true; }

    Exprs replace(const Call& call) override {
        const Op& op = *call.node().op;
        if (op.domain != kTrainingDomain) return {};
        if (op.name == "CoinFlips") return {drawn(call)};
        return op.expand ? op.expand(call).items : Exprs();
    }

    /// No standard operator draws the same twice, so all who have a seed share one draw.
    Expr drawn(const Call& flips) {
        const auto [entry, is_new] = draws_.try_emplace(flips.node().inputs[0]);
        auto& [shape, flags] = entry->second;
        if (is_new) {
            shape = flips.node().inputs[1];
            const Expr numbers = apply("RandomUniformLike", {apply("ConstantOfShape", {flips.in(1)})});
            flags = numbers < flips.attributes.real("chance", 0);
        }
        const bool is_alike = shape == flips.node().inputs[1];
        return is_alike ? flags : apply("Reshape", {flags, flips.in(1)}, {{"allowzero", 1}});
    }

    std::map<ValueId, std::pair<ValueId, Expr>> draws_;
};

/// No pattern describes a gradient. It is spelled out again, and CSE tells whether a MatMul has the same operands.
class AttentionFuser final : public Rewriter {
  public:
    using Rewriter::Rewriter;

    bool has_found_gradient() const { return std::ranges::any_of(attentions_, &Attention::is_differentiated); }

  private:
    struct Attention {
        const Node* node;
        SpelledAttention spelled;
        ValueId transposed_values;
        Expr seed;  ///< What may be the result's gradient.
        std::array<std::array<Expr, 2>, 3> factors;
        const Node* of_mask = nullptr;  ///< The last node of what would be the mask's gradient.
        bool is_differentiated = false;
        bool trains_mask = false;
    };

    bool replaces_deferred() const override { return true; }

    Exprs replace(const Call& call) override {
        if (is_spelling_) return {};
        if (call.node().op->name != "MatMul") return as_mask_gradient(call.node());
        is_spelling_ = true;
        Expr result;
        for (auto each = attentions_.rbegin(); result.is_absent() && each != attentions_.rend(); ++each)
            result = as_gradient(call, *each);
        // Only now, since the queries' gradient looks like attention with dropout.
        if (result.is_absent()) result = as_attention(call);
        is_spelling_ = false;
        return result.is_absent() ? Exprs() : Exprs{result};
    }

    Expr as_attention(const Call& matmul) {
        const auto never = [](ValueId) { return false; };
        const Expr result = as_flash_attention(matmul, never, OperandScales::Leave);
        const Node* const node = producer_of(graph(), id_of(result));
        if (node == nullptr || node->op->domain != kTrainingDomain) return result;
        const Call fused(*this, *node);
        attentions_.push_back({node, SpelledAttention(fused), id_of(with_matrices_transposed(fused.in(kValues)))});
        return result;
    }

    Expr as_gradient(const Call& matmul, Attention& attention) {
        const std::vector<ValueId>& operands = matmul.node().inputs;
        if (operands[1] == attention.transposed_values && !attention.is_differentiated)
            try_seed(matmul.in(0), attention);
        const auto is_it = [&](const std::array<Expr, 2>& factors) {
            return id_of(factors[0]) == operands[0] && id_of(factors[1]) == operands[1];
        };
        const ptrdiff_t which = std::ranges::find_if(attention.factors, is_it) - attention.factors.begin();
        // That of the values is one MatMul, which alone does not show that the seed is a gradient.
        if (which > (attention.is_differentiated ? kValues : kKeys)) return {};
        return gradients_of(attention)[which];
    }

    Exprs as_mask_gradient(const Node& node) {
        for (Attention& attention : attentions_) {
            const Node* const twin = attention.of_mask;
            if (twin == nullptr || twin->op != node.op || twin->inputs != node.inputs ||
                !twin->attributes.is_same(node.attributes))
                continue;
            attention.trains_mask = true;
            return {gradients_of(attention)[kMask]};
        }
        return {};
    }

    Exprs gradients_of(Attention& attention) {
        attention.is_differentiated = true;
        Exprs inputs = Call(*this, *attention.node).inputs();
        inputs.resize(kResultGradient);
        inputs.push_back(attention.seed);
        return apply_many(text("{}:FlashAttentionGradient", kTrainingDomain), kMask + size_t{attention.trains_mask},
                          inputs, attention.node->attributes);
    }

    void try_seed(Expr seed, Attention& attention) {
        const auto may_be_equal = [](Dim a, Dim b) { return !holds(a != b); };
        if (!std::ranges::equal(type_of(seed).dims, graph()[attention.node->outputs[0]].type.dims, may_be_equal))
            return;
        attention.seed = seed;
        const Expr of_logits = attention.spelled.of_logits(seed);
        attention.factors = attention.spelled.gradient_factors(seed, of_logits);
        const Call fused(*this, *attention.node);
        if (!fused.has(kMask) || fused.dtype(kMask) == DType::Bool) return;
        // The gradient of a mask as large as the scores is a node that the other gradients are found by.
        const ValueId of_mask = id_of(attention.spelled.of_mask(of_logits));
        attention.of_mask = of_mask == id_of(of_logits) ? nullptr : producer_of(graph(), of_mask);
    }

    std::vector<Attention> attentions_;
    bool is_spelling_ = false;
};

/// Whether the weights of some softmax are put to a second use, which spares a model for inference the whole pass.
bool may_differentiate_softmax(const Graph& graph) {
    std::vector<int> uses(graph.values.size(), -1);  // Of weights alone.
    for (const Node& node : graph.nodes) {
        const std::string_view name = node.op->name;
        if (name == "Softmax") uses[node.outputs[0]] = 0;
        for (const ValueId id : node.inputs) {
            if (id == kAbsent || uses[id] < 0) continue;
            if (name == "Where") uses[node.outputs[0]] = 0;
            if ((name == "MatMul" || name == "Mul") && ++uses[id] > 1) return true;
        }
    }
    return false;
}

}  // namespace

Graph with_attention_spelled(Graph graph, Evaluator& evaluator) {
    if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.op->domain == kTrainingDomain; }))
        return graph;
    Graph spelled;
    AttentionSpeller speller(spelled, &evaluator);
    speller.postpone_widening();
    speller.rewrite(graph, input_types_of(graph));
    return spelled;
}

Graph with_attention_fused(Graph graph, Evaluator& evaluator) {
    if (!may_differentiate_softmax(graph)) return graph;
    Graph fused;
    AttentionFuser fuser(fused, &evaluator);
    fuser.postpone_widening();
    fuser.rewrite(with_coin_flips(graph, false), input_types_of(graph));
    return std::move(fuser.has_found_gradient() ? fused : graph);
}

}  // namespace onnxweld
