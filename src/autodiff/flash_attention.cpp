// Finds dropout(softmax(q @ k * scale + mask)) @ v, perhaps with a cap on the scores, on a tape, where the attention
// operators are already decomposed and Softmax is still one node. Sizes are open there, so the match relies on no
// extent that it cannot prove.
//
// The matched nodes stay. They are pruned unless something else reads them, as when a model returns its weights too.
#include "autodiff/flash_attention.h"

#include <algorithm>
#include <cmath>

#include "graph/lookups.h"
#include "ops/rules.h"
#include "ops/training/flash_attention.h"
#include "ops/training/own_operators.h"

namespace onnxweld {
namespace {

// How many nodes may lie between the first matmul and a mask, or between the softmax and its dropout.
constexpr int kLongestChain = 6;

/// Reads backwards from the second matmul. Each `before_` step returns kAbsent for what cannot be matched.
class AttentionMatch {
  public:
    explicit AttentionMatch(const Call& last)
        : builder_(last.builder()),
          graph_(builder_.graph()),
          values_(last.node().inputs[1]),
          origins_(last.node().origins) {
        const Type& values = graph_[values_].type;
        if ((values.dtype != DType::Float32 && values.dtype != DType::Float64) || values.rank() < 2) return;
        const ValueId weights = before_dropout(before_regrouping(before_stretching(last.node().inputs[0])));
        const size_t frames_after_dropout = frames_.size();
        const ValueId logits = before_regrouping(before_softmax(before_regrouping(weights)));
        if (frames_.size() > frames_after_dropout) regrouped_weights_ = weights;
        const ValueId scores = before_scalings(before_regrouping(before_scalings(before_cap(before_masks(logits)))));
        const Node* const first = take(scores, "MatMul");
        if (first == nullptr || rank(first->inputs[0]) < 2 || rank(first->inputs[1]) < 2) return;
        // A single matrix that a whole batch is multiplied by is a layer's weights.
        if (std::min(rank(first->inputs[1]), values.rank()) == 2 &&
            std::max({rank(first->inputs[0]), rank(first->inputs[1]), values.rank()}) > 2)
            return;
        logits_ = logits;
        if (frames_.empty() || only_folds_batch(*first)) first_ = first;
    }

    bool is_found() const { return first_ != nullptr; }
    ValueId kept() const { return kept_; }

    Expr build(OperandScales scales) {
        const Origins outer = std::exchange(builder_.origins, origins_);
        const ValueId given_queries = first_->inputs[0];
        double* const scale = scales == OperandScales::Take ? &scale_ : nullptr;
        Exprs inputs{operand(given_queries, scale), with_matrices_transposed(operand(first_->inputs[1], scale)),
                     operand(values_, nullptr)};
        for (const Node* const scaling : computed_scalings_)
            inputs.front() = apply(scaling->op->name, {inputs.front(), builder_.expr(scaling->inputs[1])});
        inputs.push_back(mask());
        add_dropout(inputs);
        attributes_.set("scale", scale_);
        attributes_.set("gain", gain_);
        Expr result = apply(text("{}:FlashAttention", kTrainingDomain), inputs, attributes_);
        if (!frames_.empty()) {
            const Expr queries = builder_.expr(given_queries);
            result = reshape(result, {dim(queries, 0), dim(queries, 1), dim(result, -1)});
        }
        builder_.origins = outer;
        return result;
    }

  private:
    size_t rank(ValueId id) const { return graph_[id].type.rank(); }
    std::optional<double> number(ValueId id) const { return id == kAbsent ? std::nullopt : scalar_in(graph_, id); }
    static ValueId input_of(const Node* node, size_t input) { return node == nullptr ? kAbsent : node->inputs[input]; }

    /// Looks through casts that change nothing.
    const Node* peek(ValueId id, std::string_view op_name) const {
        const Node* node = producer_of(graph_, id);
        while (node != nullptr && node->op->name == "Cast" &&
               graph_[node->inputs[0]].type.dtype == graph_[id].type.dtype)
            node = producer_of(graph_, node->inputs[0]);
        // Before opset 7, broadcasting could start at any axis.
        const bool is_plain = node != nullptr && node->domain.empty() && !node->attributes.has("_axis");
        return is_plain && node->op->name == op_name ? node : nullptr;
    }

    const Node* take(ValueId id, std::string_view op_name) {
        const Node* const node = peek(id, op_name);
        if (node != nullptr) merge_origins(origins_, node->origins);
        return node;
    }

    bool comes_from(ValueId id, std::string_view op_name, int reach = kLongestChain) const {
        const Node* const node = producer_of(graph_, id);
        if (node == nullptr || node->op->name == op_name) return node != nullptr;
        if (reach == 0 || !(node->op->element || node->op->view)) return false;
        return std::ranges::any_of(node->inputs, [&](ValueId input) { return comes_from(input, op_name, reach - 1); });
    }

    /// Takes constant factors and divisors into `scale`.
    ValueId before_numbers(ValueId id, double& scale) {
        for (const auto& [op_name, side] : {std::pair("Mul", 1), {"Mul", 0}, {"Div", 1}}) {
            const Node* const node = peek(id, op_name);
            const double factor = number(input_of(node, side)).value_or(0);
            const double scaled = op_name == std::string_view("Mul") ? scale * factor : scale / factor;
            if (!std::isnormal(static_cast<float>(scaled)) || rank(node->inputs[1 - side]) != rank(id)) continue;
            scale = scaled;
            return before_numbers(take(id, op_name)->inputs[1 - side], scale);
        }
        return id;
    }

    /// Einsum stretches the axis that it sums over, in case that has one element, which a softmax's does not.
    ValueId before_stretching(ValueId id) {
        const Node* const spread = peek(id, "Expand");
        const std::optional<Dims> target = spread == nullptr ? std::nullopt : graph_[spread->inputs[1]].type.contents;
        const bool suits = target && !target->empty() && rank(spread->inputs[0]) == rank(id) &&
                           product(Dims(target->begin(), target->end() - 1)).is(1);
        return suits ? take(id, "Expand")->inputs[0] : id;
    }

    bool keeps_order(const Node& transposition) const {
        if (!transposition.attributes.has("perm")) return false;
        Axes order = transposition.attributes.integers("perm");
        std::erase_if(order, [&](int64_t axis) { return graph_[transposition.inputs[0]].type.dims[axis].is(1); });
        return std::ranges::is_sorted(order);
    }

    /// Passes views that keep the elements' order, as when torch folds the heads into the batch for a matmul. An Expand
    /// among them repeats nothing, since the weights turn out to have as many elements as the scores.
    ValueId before_regrouping(ValueId id) {
        for (const ValueId end = id;;) {
            const bool is_regrouped = !frames_.empty() && frames_.back() == end;
            const Node* view = peek(id, "Transpose");
            if (view != nullptr && !keeps_order(*view)) return id;
            if (view == nullptr) view = peek(id, is_regrouped && peek(id, "Expand") != nullptr ? "Expand" : "Reshape");
            if (view == nullptr) return id;
            if (!is_regrouped && (view->op->name == "Reshape" || !is_identity(*view))) frames_.push_back(end);
            id = take(id, view->op->name)->inputs[0];
        }
    }

    static bool is_identity(const Node& transposition) {
        return std::ranges::is_sorted(transposition.attributes.integers("perm"));
    }

    ValueId before_dropout(ValueId id) {
        id = before_numbers(id, gain_);
        const Node* const product = take(id, "Mul");
        if (product == nullptr) return id;
        const size_t side = comes_from(product->inputs[0], "Softmax") || comes_from(product->inputs[0], "Exp") ? 0 : 1;
        kept_ = before_numbers(product->inputs[1 - side], gain_);
        if (const ValueId flags = input_of(peek(kept_, "Cast"), 0);
            flags != kAbsent && graph_[flags].type.dtype == DType::Bool)
            kept_ = flags;
        return before_numbers(product->inputs[side], gain_);
    }

    /// The operator, or e / sum(e) where e = exp(x - max(x)).
    ValueId before_plain_softmax(ValueId id) {
        if (const Node* const softmax = take(id, "Softmax"))
            return rank(id) > 0 && Call(builder_, *softmax).axis(-1) + 1 == rank(id) ? softmax->inputs[0] : kAbsent;
        const auto with_own_total = [&](const Node* node, std::string_view reduction) {
            const Node* const total = take(input_of(node, 1), reduction);
            return total != nullptr && total->inputs[0] == node->inputs[0] && reduces_rows({builder_, *total})
                       ? node->inputs[0]
                       : kAbsent;
        };
        const Node* const exponential = take(with_own_total(take(id, "Div"), "ReduceSum"), "Exp");
        return with_own_total(take(input_of(exponential, 0), "Sub"), "ReduceMax");
    }

    /// Whether `live` is any(scores != -inf), along the last axis.
    bool tells_live_queries(ValueId live, ValueId scores) const {
        const Node* const any = peek(live, "ReduceMax");
        const Node* const test = peek(input_of(peek(input_of(any, 0), "Not"), 0), "Equal");
        return test != nullptr && test->inputs[0] == scores && number(test->inputs[1]) == -kInfinity &&
               reduces_rows({builder_, *any});
    }

    bool tells_nan(ValueId flags, ValueId x) const {
        const Node* const test = peek(input_of(peek(flags, "Not"), 0), "Equal");
        return test != nullptr ? test->inputs == std::vector{x, x} : input_of(peek(flags, "IsNaN"), 0) == x;
    }

    /// torch gives zeros to a query that sees no key. Its exporter writes Where(IsNaN(p), 0, p) for that, and ours
    /// Where(live, Softmax(Where(live, x, 0)), 0).
    ValueId before_softmax(ValueId id) {
        const Node* const choose = take(id, "Where");
        const bool zeroes_nan = choose != nullptr && number(choose->inputs[1]) == 0;
        const ValueId weights = choose == nullptr ? id : choose->inputs[zeroes_nan ? 2 : 1];
        const ValueId logits = before_plain_softmax(weights);
        if (choose == nullptr || logits == kAbsent) return logits;
        attributes_.set(zeroes_nan ? "zeroes_nan" : "zeroes_blind", 1);
        if (zeroes_nan) return tells_nan(choose->inputs[0], weights) ? logits : kAbsent;
        const Node* const guard = take(logits, "Where");
        const bool suits = guard != nullptr && guard->inputs[0] == choose->inputs[0] &&
                           number(choose->inputs[2]) == 0 && tells_live_queries(guard->inputs[0], guard->inputs[1]);
        return suits ? guard->inputs[1] : kAbsent;
    }

    /// Either masks that are added, or ones that put one negative number in the place of some scores.
    ValueId before_masks(ValueId id) {
        while (const Node* const sum = take(id, "Add")) {
            const size_t side = comes_from(sum->inputs[0], "MatMul") ? 0 : 1;
            added_masks_.push_back(sum->inputs[1 - side]);
            id = sum->inputs[side];
        }
        while (const Node* const choose = take(id, "Where")) {
            const size_t side = number(choose->inputs[1]) ? 2 : 1;
            const double fill = number(choose->inputs[3 - side]).value_or(0);
            if (!(fill < 0) || !added_masks_.empty() || (!choices_.empty() && fill != fill_)) return kAbsent;
            if (rank(choose->inputs[3 - side]) > rank(choose->inputs[side])) return kAbsent;
            fill_ = fill;
            choices_.emplace_back(choose->inputs[0], side == 2);
            id = choose->inputs[side];
        }
        return id;
    }

    /// cap * tanh(x), as in Gemma 2.
    ValueId before_cap(ValueId id) {
        double cap = 1;
        const Node* const squashing = take(before_numbers(id, cap), "Tanh");
        if (squashing == nullptr) return id;
        attributes_.set("cap", cap);
        return squashing->inputs[0];
    }

    /// A scalar that is computed, as from an open depth, or is learned, is left to scale the queries.
    ValueId before_scalings(ValueId id) {
        id = before_numbers(id, scale_);
        for (const std::string_view op_name : {"Mul", "Div"}) {
            const Node* const node = peek(id, op_name);
            if (node == nullptr || rank(node->inputs[1]) > 1 || !product(graph_[node->inputs[1]].type.dims).is(1))
                continue;
            computed_scalings_.push_back(take(id, op_name));
            return before_scalings(node->inputs[0]);
        }
        return id;
    }

    /// Names an extent, so that equal names mean equal extents. It is a constant, or the value that a Reshape was given
    /// for it, or else the axis itself.
    std::pair<ValueId, int64_t> extent_name(ValueId id, size_t axis) const {
        if (const Dim extent = graph_[id].type.dims[axis]; extent.is_constant()) return {kAbsent, extent.settle()};
        if (const Node* const turn = peek(id, "Transpose"); turn != nullptr && turn->attributes.has("perm"))
            return extent_name(turn->inputs[0], static_cast<size_t>(turn->attributes.integers("perm")[axis]));
        const Node* const reshaping = peek(id, "Reshape");
        const Node* const target = peek(input_of(reshaping, 1), "Concat");
        const auto is_one_extent = [&](ValueId part) { return product(graph_[part].type.dims).is(1); };
        if (target == nullptr || !reshaping->attributes.flag("allowzero") ||
            !std::ranges::all_of(target->inputs, is_one_extent))
            return {id, static_cast<int64_t>(axis)};
        return {target->inputs[axis], -1};
    }

    /// Whether the scores are [matrices, queries, keys] in both products, and keep their last two axes in between.
    bool only_folds_batch(const Node& first) const {
        const ValueId queries = first.inputs[0];
        const ValueId keys = first.inputs[1];
        const auto is_folded = [&](ValueId id) {
            return rank(id) == 3 && extent_name(id, 0) == extent_name(queries, 0);
        };
        const auto has_score_matrices = [&](ValueId id) {
            return rank(id) >= 3 && extent_name(id, rank(id) - 2) == extent_name(queries, 1) &&
                   extent_name(id, rank(id) - 1) == extent_name(keys, 2);
        };
        return std::ranges::all_of(std::array{queries, keys, values_, frames_.front()}, is_folded) &&
               std::ranges::all_of(frames_, has_score_matrices);
    }

    /// Takes constant factors into `scale`, even from behind views, which saves a pass over the operand.
    Expr unscaled(ValueId id, double& scale) {
        id = before_numbers(id, scale);
        const Node* const view = producer_of(graph_, id);
        if (view == nullptr || !view->op->view) return builder_.expr(id);
        Node copy = *view;
        copy.inputs[0] = builder_.id_of(unscaled(view->inputs[0], scale));
        return copy.inputs[0] == view->inputs[0] ? builder_.expr(id) : builder_.emit(std::move(copy)).front();
    }

    /// An operand with its heads unfolded. It is read from before its own folding, which would be a copy.
    Expr operand(ValueId id, double* scale) {
        const ValueId source = !frames_.empty() && peek(id, "Reshape") != nullptr ? peek(id, "Reshape")->inputs[0] : id;
        const Expr x = scale != nullptr ? unscaled(source, *scale) : builder_.expr(source);
        if (frames_.empty()) return x;
        Exprs extents = dims(builder_.expr(logits_));
        for (const int64_t axis : {-2, -1}) extents.end()[axis] = dim(builder_.expr(id), axis);
        return reshape(x, extents);
    }

    Expr flags_as_mask(Expr flags, double if_false, double if_true) {
        attributes_.set("if_false", if_false);
        attributes_.set("if_true", if_true);
        return flags;
    }

    Expr mask() {
        Expr whole;
        for (const auto& [condition, hides] : choices_) {
            const Expr hidden = hides ? builder_.expr(condition) : !builder_.expr(condition);
            whole = whole.is_absent() ? hidden : whole || hidden;
        }
        attributes_.set("mask_replaces", !whole.is_absent());
        if (!whole.is_absent()) return flags_as_mask(whole, 0, fill_);
        for (const ValueId id : added_masks_) whole = whole.is_absent() ? builder_.expr(id) : builder_.expr(id) + whole;
        // The bools are a quarter of the size of the floats that they choose.
        const Node* const choose = added_masks_.size() == 1 ? peek(added_masks_.front(), "Where") : nullptr;
        const std::optional<double> if_true = number(input_of(choose, 1));
        const std::optional<double> if_false = number(input_of(choose, 2));
        if (!if_true || !if_false || rank(choose->inputs[0]) != whole.rank()) return whole;
        return flags_as_mask(builder_.expr(choose->inputs[0]), *if_false, *if_true);
    }

    void add_dropout(Exprs& inputs) {
        const Node* const flips = producer_of(graph_, kept_);
        const bool is_seeded = flips != nullptr && flips->op == find_op(kTrainingDomain, "CoinFlips");
        const Expr yes = scalar(inputs.front(), DType::Bool, 1);
        Expr kept = is_seeded ? apply("Expand", {yes, builder_.expr(flips->inputs[1])}) : builder_.expr(kept_);
        if (kept_ != kAbsent && regrouped_weights_ != kAbsent) {
            if (!is_seeded) kept = expand(kept, dims(builder_.expr(regrouped_weights_)));
            kept = reshape(kept, dims(builder_.expr(logits_)));
        }
        // The kernel applies the gain only with a factor.
        inputs.push_back(kept_ == kAbsent && gain_ != 1 ? yes : kept);
        if (!is_seeded) return;
        inputs.push_back(builder_.expr(flips->inputs[0]));
        attributes_.set("chance", flips->attributes.real("chance", 0));
    }

    Builder& builder_;
    const Graph& graph_;
    ValueId values_;
    Origins origins_;
    Attributes attributes_;
    const Node* first_ = nullptr;          ///< The first matmul, if there is a match.
    std::vector<ValueId> frames_;          ///< The result of each regrouping, from the last back.
    ValueId logits_ = kAbsent;             ///< The masked scores. FlashAttention gets their shape.
    ValueId regrouped_weights_ = kAbsent;  ///< What dropout is applied to, if that has another shape.
    double scale_ = 1;
    std::vector<const Node*> computed_scalings_;
    std::vector<ValueId> added_masks_;
    std::vector<std::pair<ValueId, bool>> choices_;  ///< Each condition, and the value of it that hides a score.
    double fill_ = 0;
    ValueId kept_ = kAbsent;
    double gain_ = 1;
};

}  // namespace

Expr as_flash_attention(const Call& matmul, const std::function<bool(ValueId)>& is_watched, OperandScales scales) try {
    AttentionMatch match(matmul);
    return match.is_found() && !is_watched(match.kept()) ? match.build(scales) : Expr();
} catch (const Undetermined&) {
    return {};
}

}  // namespace onnxweld
