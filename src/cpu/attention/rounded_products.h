#pragma once

#include "cpu/attention/inputs.h"
#include "cpu/gemm/bfloat16.h"

namespace onnxweld::attention {

/// The tiled kernel's two products with their operands in bfloat16, for one thread. The depth must be even, and each
/// block must start at an even key.
class RoundedProducts {
  public:
    RoundedProducts(const TiledProblem& problem, const gemm::bfloat16::Kernels& kernels, int64_t block_keys);

    /// Rounds a head, whose keys and values are dense rows of floats.
    void take_head(const void* keys, const void* values);

    /// Rounds a packed panel of queries.
    void take_queries(const float* panel, int64_t width);

    void score(Interval keys, float* scores) const;
    void add_values(Interval keys, const float* weights, float* results) const;

  private:
    int64_t key_pairs() const { return divide_up(problem_.keys, gemm::bfloat16::kWordDepth); }

    const TiledProblem& problem_;
    const gemm::MicroKernel& micro_;
    const gemm::bfloat16::Rounding& rounding_;
    Scratch keys_;
    Scratch values_;  ///< Transposed: a row of words for each channel.
    Scratch queries_;
    Scratch weights_;
    int64_t width_ = 0;
};

}  // namespace onnxweld::attention
