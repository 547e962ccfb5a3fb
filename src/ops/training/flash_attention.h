#pragma once

#include <array>

#include "cpu/attention/attention.h"
#include "cpu/gemm/bfloat16.h"
#include "graph/op_table/call.h"

namespace onnxweld {

/// Reads the attributes of one of the engine's own attention nodes.
template <class T = float>
attention::BasicSettings<T> attention_settings(const Call& c) {
    const auto number = [&](std::string_view name, double fallback) {
        return static_cast<T>(c.attributes.real(name, fallback));
    };
    return {.scale = number("scale", 1),
            .mask_replaces = c.attributes.flag("mask_replaces"),
            .mask_values = {number("if_false", 0), number("if_true", 0)},
            .zeroes_nan = c.attributes.flag("zeroes_nan"),
            .zeroes_blind = c.attributes.flag("zeroes_blind"),
            .gain = number("gain", 1),
            .chance = c.attributes.real("chance", 0),
            .cap = number("cap", 0),
            .may_round = c.attributes.flag(gemm::bfloat16::kFlag)};
}

/// `x` with its last two axes swapped. If that is how it was made, no node is added.
Expr with_matrices_transposed(Expr x);

/// A FlashAttention, or its gradient, in standard operators. Only CoinFlips is not one.
class SpelledAttention {
  public:
    explicit SpelledAttention(const Call& c);

    /// After dropout.
    Expr weights() const { return after_dropout(softmax_); }

    /// Given the result's gradient, that of the masked scores.
    Expr of_logits(Expr seed) const;

    /// From that, the two operands of the MatMul that is the gradient of each of q, k and v.
    std::array<std::array<Expr, 2>, 3> gradient_factors(Expr seed, Expr of_logits) const;

    /// And the gradient of a mask of floats.
    Expr of_mask(Expr of_logits) const;

  private:
    Expr after_dropout(Expr x) const { return dropout_.is_absent() ? x : x * dropout_; }
    Expr scaled(Expr x) const { return settings_.scale == 1 ? x : x * settings_.scale; }

    attention::BasicSettings<double> settings_;
    Exprs inputs_;
    Expr tanh_;  ///< Of the scaled scores, if they are capped.
    Expr softmax_;
    Expr dropout_;  ///< What it multiplies the weights by.
};

}  // namespace onnxweld
