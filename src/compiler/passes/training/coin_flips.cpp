#include "compiler/passes/training/coin_flips.h"

#include <algorithm>

#include "base/dtypes.h"
#include "compiler/passes/rewriter.h"
#include "graph/lookups.h"
#include "ops/training/own_operators.h"

namespace onnxweld {
namespace {

// The chance becomes a float32. Nearer to 0 or 1 than this, the rarer outcome could be off by a part in 30,000.
constexpr double kLeastChance = 1e-3;

/// Takes Dropout and Bernoulli apart.
class DrawExposer final : public Rewriter {
  public:
    using Rewriter::Rewriter;

  private:
    Exprs replace(const Call& call) override {
        const Op& op = *call.node().op;
        return op.random && op.decompose ? decompose(call) : Exprs();
    }
};

class CoinFlipper {
  public:
    CoinFlipper(const Graph& source, bool overrides_seeds)
        : source_(source),
          overrides_seeds_(overrides_seeds),
          producers_(producers_in(source)),
          reads_(read_counts(source)) {}

    Graph run() && {
        Graph graph = source_;
        graph.nodes.clear();
        Builder builder(graph);
        for (const Node& node : source_.nodes) {
            const std::optional<double> chance = chance_of(node);
            if (!chance) {
                graph.nodes.push_back(node);
                continue;
            }
            const Node& draw = *producers_[node.inputs[0]];
            const bool keeps_numbers = draw.attributes.has("seed") && !overrides_seeds_;
            builder.origins = keeps_numbers ? draw.origins : node.origins;  // They name its stream.
            const Expr like = builder.expr(draw.inputs[0]);
            if (keeps_numbers) {
                apply(text("{}:SeededFlips", kTrainingDomain), {apply("Shape", {like})},
                      {{"seed", draw.attributes.at("seed")},
                       {"dtype", static_cast<int64_t>(source_[node.inputs[0]].type.dtype)},
                       {"comparison", std::string(node.op->name)},
                       {"bound", scalar_in(source_, node.inputs[1]).value_or(0)}});
            } else {
                const Expr seed = apply("RandomUniformLike", {scalar(like, DType::Float64, 0)});
                apply(text("{}:CoinFlips", kTrainingDomain), {seed, apply("Shape", {like})}, {{"chance", *chance}});
            }
            graph.nodes.back().outputs = node.outputs;
        }
        graph.prune();
        return graph;
    }

  private:
    /// How often the node is true, if it compares a uniform draw, which nothing else reads, with a constant.
    std::optional<double> chance_of(const Node& node) const {
        const std::string_view name = node.op->name;
        const bool is_less = name == "Less" || name == "LessOrEqual";
        if (!is_less && name != "Greater" && name != "GreaterOrEqual") return std::nullopt;
        const ValueId numbers = node.inputs[0];
        const Node* const draw = producers_[numbers];
        if (draw == nullptr || draw->op->name != "RandomUniformLike" || reads_[numbers] != 1) return std::nullopt;
        const Attributes& options = draw->attributes;
        const Type& type = source_[numbers].type;
        const double bound = scalar_in(source_, node.inputs[1]).value_or(0);
        const bool suits = type.is_tensor() && !is_half(type.dtype) &&
                           source_[node.inputs[1]].type.rank() <= type.rank() && options.real("low", 0) == 0 &&
                           options.real("high", 1) == 1 && bound >= kLeastChance && bound <= 1 - kLeastChance;
        return suits ? std::optional<double>(static_cast<float>(is_less ? bound : 1 - bound)) : std::nullopt;
    }

    const Graph& source_;
    bool overrides_seeds_;
    std::vector<const Node*> producers_;
    std::vector<size_t> reads_;
};

}  // namespace

Graph with_coin_flips(Graph graph, bool overrides_seeds) {
    if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.op->random; })) return graph;
    Graph exposed;
    DrawExposer(exposed).rewrite(graph, input_types_of(graph));
    return CoinFlipper(exposed, overrides_seeds).run();
}

}  // namespace onnxweld
