#include "compiler/passes/training/spelled_attention.h"

#include <algorithm>

#include "autodiff/flash_attention.h"
#include "compiler/passes/rewriter.h"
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
    Exprs replace(const Call& call) override {
        const Op& op = *call.node().op;
        return op.domain == kTrainingDomain && op.expand ? op.expand(call).items : Exprs();
    }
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
        bool is_differentiated = false;
    };

    Exprs replace(const Call& call) override {
        if (is_spelling_ || call.node().op->name != "MatMul") return {};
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
        const Expr result = as_flash_attention(matmul, {never, never}, OperandScales::Leave);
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
        attention.is_differentiated = true;
        Exprs inputs = Call(*this, *attention.node).inputs();
        inputs.resize(kResultGradient);
        inputs.push_back(attention.seed);
        return apply_many(text("{}:FlashAttentionGradient", kTrainingDomain), 3, inputs,
                          attention.node->attributes)[which];
    }

    void try_seed(Expr seed, Attention& attention) {
        const auto may_be_equal = [](Dim a, Dim b) { return !holds(a != b); };
        if (!std::ranges::equal(type_of(seed).dims, graph()[attention.node->outputs[0]].type.dims, may_be_equal))
            return;
        attention.seed = seed;
        attention.factors = attention.spelled.gradient_factors(seed);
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

Graph with_attention_spelled(Graph graph) {
    if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.op->domain == kTrainingDomain; }))
        return graph;
    Graph spelled;
    AttentionSpeller(spelled).rewrite(graph, input_types_of(graph));
    return spelled;
}

Graph with_attention_fused(Graph graph, Evaluator& evaluator) {
    if (!may_differentiate_softmax(graph)) return graph;
    Graph fused;
    AttentionFuser fuser(fused, &evaluator);
    fuser.postpone_widening();
    fuser.rewrite(graph, input_types_of(graph));
    return std::move(fuser.has_found_gradient() ? fused : graph);
}

}  // namespace onnxweld
