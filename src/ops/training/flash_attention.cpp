// Attention and its gradient as one operator each, so that nothing as large as the scores passes between them. Their
// inputs are those of attention::Input, with the keys as rows.
#include "ops/training/flash_attention.h"

#include "cpu/attention/training.h"
#include "graph/lookups.h"
#include "ops/gradient_pieces.h"
#include "ops/rules.h"
#include "ops/training/own_operators.h"

namespace onnxweld {

using enum attention::Input;

namespace {

/// The extents of the scores, to which every input broadcasts.
Dims score_dims(const Call& c) {
    for (const size_t input : {kQueries, kKeys, kValues}) expect_rank(c, input, 2, Shape::kMaxRank);
    const DType dtype = c.dtype(kQueries);
    if (dtype != DType::Float32 && dtype != DType::Float64) fail<ModelError>("the queries may not be {}", dtype);
    for (const size_t input : {kKeys, kValues, kMask, kKept, kResultGradient}) {
        const bool may_be_bool = input == kMask || input == kKept;
        if (c.has(input) && c.dtype(input) != dtype && !(may_be_bool && c.dtype(input) == DType::Bool))
            fail<ModelError>("input {} may not be {}", input, c.dtype(input));
    }
    if (c.has(kSeed)) check_flips(c, kSeed);
    require(c.dims(kQueries).back() == c.dims(kKeys).back(), "queries {} do not suit keys {}", c.dims(kQueries),
            c.dims(kKeys));
    Dims scores;
    for (const size_t input : {kQueries, kKeys, kMask, kKept}) {
        Dims own = c.has(input) ? c.dims(input) : Dims();
        if (input <= kKeys) own.back() = 1;
        if (input == kKeys) std::swap(own.end()[-2], own.back());
        scores = broadcast(scores, own);
    }
    Dims values = c.dims(kValues);
    require(scores.back() == values.end()[-2], "weights {} do not suit values {}", scores, values);
    values.back() = values.end()[-2] = 1;
    return broadcast(scores, values);
}

/// The type of an input once it is broadcast. The result is like its gradient.
Type broadcast_type(const Call& c, attention::Input input) {
    Dims dims = score_dims(c);
    if (input == kKeys || input == kValues) dims.end()[-2] = dims.back();
    dims.back() = c.dims(input == kResultGradient ? kValues : input).back();
    return {c.dtype(kQueries), dims};
}

/// The kernel needs a key. With none, any weights of the right shape give zeros.
Exprs attend_to_no_keys(const Call& c) {
    if (!holds(c.dims(kValues).end()[-2] == 0)) return {};
    Expr weights = matmul(c.in(kQueries), transpose_matrices(c.in(kKeys)));
    for (const size_t input : {kMask, kKept}) {
        if (c.has(input)) weights = weights * cast(c.in(input), weights.dtype());
    }
    return {matmul(weights, c.in(kValues))};
}

Exprs flash_attention_gradient(const Backward& b) {
    if (b.wants(kKept)) refuse_gradient(b);
    Exprs inputs = b.inputs();
    inputs.resize(kResultGradient);
    inputs.push_back(b.grad());
    const size_t count = b.has(kMask) && b.wants(kMask) ? kMask + 1 : kMask;
    Exprs gradients = apply_many(text("{}:FlashAttentionGradient", kTrainingDomain), count, inputs, b.attributes);
    for (size_t i = 0; i < kMask; ++i) gradients[i] = sum_to(gradients[i], b.in(i), {gradients[i]}, 1);
    return gradients;
}

Types infer_gradients(const Call& c) {
    if (!c.has(kResultGradient)) fail<ModelError>("the result's gradient may not be left out");
    expect_shape(c, kResultGradient, broadcast_type(c, kResultGradient).dims);
    Types types{broadcast_type(c, kQueries), broadcast_type(c, kKeys), broadcast_type(c, kValues)};
    if (c.node().outputs.size() <= kMask) return types;
    if (!c.has(kMask) || c.dtype(kMask) == DType::Bool) fail<ModelError>("only a mask of floats has a gradient");
    types.push_back({c.dtype(kMask), c.dims(kMask)});
    return types;
}

Exprs spell_gradients(const Call& c) {
    const SpelledAttention spelled(c);
    const Expr of_logits = spelled.of_logits(c.in(kResultGradient));
    // This comes first, so that a session knows of it when it meets the others.
    const Expr of_mask = c.node().outputs.size() > kMask ? spelled.of_mask(of_logits) : Expr();
    Exprs gradients;
    for (const auto& [left, right] : spelled.gradient_factors(c.in(kResultGradient), of_logits))
        gradients.push_back(matmul(left, right));
    if (!of_mask.is_absent()) gradients.push_back(of_mask);
    return gradients;
}

/// What the kernel would draw for itself. With a seed, `kept` only has their shape.
Expr flips_of(const Call& c) {
    const Node* const maker = producer_of(c.builder().graph(), c.node().inputs[kKept]);
    const bool is_given_shape = maker != nullptr && maker->op->name == "Expand";
    const Expr shape = is_given_shape ? c.builder().expr(maker->inputs[1]) : apply("Shape", {c.in(kKept)});
    return apply(text("{}:CoinFlips", kTrainingDomain), {c.in(kSeed), shape},
                 {{"chance", c.attributes.real("chance", 0)}});
}

const Register kFlashAttention{
    Op{.name = "FlashAttention",
       .domain = kTrainingDomain,
       .inputs = {3, kSeed + 1},
       .strided = true,
       .takes_epilogue = true,
       .infer = [](const Call& c) { return broadcast_type(c, kResultGradient); },
       .decompose = attend_to_no_keys,
       .expand = [](const Call& c) { return matmul(SpelledAttention(c).weights(), c.in(kValues)); },
       .gradient = flash_attention_gradient,
       .kernel =
           [](const KernelCall& c) {
               return with_float_type(c.dtype(kQueries), [&]<class T>() {
                   return attention::forward_kernel(attention_settings<T>(c), c.input_count(), c.epilogue);
               });
           }},

    Op{.name = "FlashAttentionGradient",
       .domain = kTrainingDomain,
       .inputs = {3, kResultGradient + 1},
       .outputs = {kMask, kMask + 1},
       .strided = true,
       .infer = infer_gradients,
       .expand = spell_gradients,
       .kernel =
           [](const KernelCall& c) {
               return with_float_type(c.dtype(kQueries),
                                      [&]<class T>() { return attention::backward_kernel(attention_settings<T>(c)); });
           }},
};

}  // namespace

Expr with_matrices_transposed(Expr x) {
    Builder& builder = Builder::of({&x, 1});
    const Node* const node = producer_of(builder.graph(), builder.id_of(x));
    Axes order = axis_range(0, x.rank());
    std::swap(order.end()[-2], order.back());
    const bool cancels = node != nullptr && node->op->name == "Transpose" && node->attributes.has("perm") &&
                         node->attributes.integers("perm") == order;
    return cancels ? builder.expr(node->inputs[0]) : transpose(x, order);
}

SpelledAttention::SpelledAttention(const Call& c) : settings_(attention_settings<double>(c)), inputs_(c.inputs()) {
    inputs_.resize(kSeed);
    Expr logits = scaled(matmul(c.in(kQueries), with_matrices_transposed(c.in(kKeys))));
    if (settings_.cap != 0) {
        tanh_ = tanh(logits);
        logits = tanh_ * settings_.cap;
    }
    if (const Expr mask = c.in(kMask); c.has(kMask)) {
        const auto [if_false, if_true] = settings_.mask_values;
        logits = settings_.mask_replaces       ? where(mask, if_true, logits)
                 : mask.dtype() == DType::Bool ? logits + where(mask, scalar(mask, logits.dtype(), if_true), if_false)
                                               : logits + mask;
    }
    if (settings_.zeroes_blind) {
        const Expr is_live = reduce_max(!equal(logits, -kInfinity), {-1});
        softmax_ = where(is_live, softmax(where(is_live, logits, 0), -1), 0);
    } else {
        softmax_ = softmax(logits, -1);
        if (settings_.zeroes_nan) softmax_ = where(apply("IsNaN", {softmax_}), 0, softmax_);
    }
    if (c.has(kKept)) dropout_ = cast(c.has(kSeed) ? flips_of(c) : c.in(kKept), logits.dtype());
    if (c.has(kKept) && settings_.gain != 1) dropout_ = dropout_ * settings_.gain;
}

Expr SpelledAttention::of_logits(Expr seed) const {
    const Expr of_softmax = after_dropout(matmul(seed, with_matrices_transposed(inputs_[kValues])));
    return softmax_ * (of_softmax - reduce_sum(of_softmax * softmax_, {-1}));
}

Expr SpelledAttention::of_mask(Expr of_logits) const {
    return sum_to(of_logits, inputs_[kMask], {of_logits});
}

std::array<std::array<Expr, 2>, 3> SpelledAttention::gradient_factors(Expr seed, Expr of_logits) const {
    Expr of_scores = scaled(of_logits);
    if (settings_.cap != 0) of_scores = of_scores * ((1 - tanh_ * tanh_) * settings_.cap);
    if (settings_.mask_replaces) of_scores = where(inputs_[kMask], 0, of_scores);
    // A mask may have stretched one query, or one key.
    const auto rows = [&](attention::Input input, int64_t axis) {
        const bool is_long = type_of(inputs_[input]).dims.end()[-2].is_same(type_of(of_scores).dims.end()[axis]);
        return is_long ? inputs_[input] : expand(inputs_[input], {dim(of_scores, axis), 1});
    };
    return {{{of_scores, rows(kKeys, -1)},
             {transpose_matrices(of_scores), rows(kQueries, -2)},
             {transpose_matrices(weights()), seed}}};
}

}  // namespace onnxweld
