#pragma once

#include <span>
#include <vector>

#include "graph/dim.h"

namespace onnxweld {

struct SymbolicPlan;

/// The sizes that a symbolic plan's steps depend on, in a few short lists. A decoder meets a new length at each token,
/// after its weights have flushed every cache, so a walk over the steps themselves would miss at each one.
class SizeIndex {
  public:
    /// An operand that is one size, as an int64. Its value alone does not make its step a changed one.
    struct Scalar {
        size_t step;
        size_t access;
        Dim value;
    };

    SizeIndex() = default;
    explicit SizeIndex(const SymbolicPlan& symbolic);

    /// The steps, in order, whose operands or buffers differ between two sets of the symbols' values.
    std::vector<size_t> changed_steps(std::span<const int64_t> before, std::span<const int64_t> after) const;

    std::span<const Scalar> scalars() const { return scalars_; }

    /// Every shape that a temporary has, with few repeats.
    std::span<const Dims> temporary_shapes() const { return temporary_shapes_; }

  private:
    void note_sizes(std::span<const Dim> sizes);
    void note_temporary(const Dims& shape);

    Dims sizes_;                ///< Those of each step in turn, without constants.
    std::vector<size_t> ends_;  ///< Where each step's end.
    std::vector<Scalar> scalars_;
    std::vector<Dims> temporary_shapes_;
};

}  // namespace onnxweld
