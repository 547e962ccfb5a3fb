// Reverse-mode automatic differentiation. A gradient is more nodes in the same graph, so it fuses, exports and
// differentiates like any other.
#pragma once

#include <map>

#include "autodiff/straight_through.h"
#include "graph/op_table/backward.h"

namespace onnxweld {

/// A builder that records which values depend on the watched ones. A node that depends on one is decomposed until its
/// parts have gradient rules. Other nodes are left as they are.
class Tape final : public Builder {
  public:
    /// With `straight_through`, QuantizeLinear has a gradient.
    explicit Tape(Graph& graph, bool straight_through = false) : Builder(graph), straight_through_(straight_through) {}

    /// From now on, builds attention as FlashAttention, whose gradient has no gradient itself.
    void fuse_attention() { fuses_attention_ = true; }

    /// Call this before building on `x`.
    void watch(Expr x);

    Exprs emit(Node node) override;

    /// The gradient of the sum of `outputs` times `seeds`, for each of `wrt`; zeros for one that they do not depend on.
    /// What is built from then on is not watched. Raises UnsupportedError, with the user's node, if the backward pass
    /// reaches an operator with no gradient rule.
    Exprs gradients(const Exprs& outputs, const Exprs& seeds, const Exprs& wrt);

    /// After `gradients`: whether the outputs depend on `x` at all.
    bool is_reached(Expr x) { return !gradients_[id_of(x)].is_absent(); }

  private:
    class Step;

    bool is_watched(ValueId id) const { return id != kAbsent && id < std::ssize(watched_) && watched_[id]; }
    bool is_on_path(const Node& node) const;
    Exprs record(Node node);
    void add_gradient(ValueId id, Expr gradient);
    void step_back(const Node& node);
    Origins backward_origins(const Origins& forward);

    bool straight_through_;
    QuantisedTwins twins_;
    std::vector<bool> watched_;
    bool is_recording_ = true;
    bool fuses_attention_ = false;
    Exprs gradients_;  ///< By ValueId.
    std::map<size_t, std::shared_ptr<const Origin>> backward_origins_;
};

}  // namespace onnxweld
