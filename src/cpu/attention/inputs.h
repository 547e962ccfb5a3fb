// What the tiled kernels, forward and backward, share in reading their inputs.
#pragma once

#include "cpu/attention/attention.h"
#include "cpu/attention/mask_summary.h"

namespace onnxweld::attention {

/// An operand as a stack of matrices, broadcast to the batch of a result of some shape.
gemm::MatrixStack broadcast_stack(const Operand& operand, const Shape& result);

/// Where the result goes: `arrays` are itself, or the epilogue's operands after its first.
gemm::Results results_of(std::span<const Operand> arrays, gemm::SharedEpilogue epilogue);

/// The inputs as such stacks. Seeded flips have the strides of a dense array, so that an offset tells which flip is
/// meant.
class Inputs {
  public:
    Inputs(std::span<const Operand> operands, const Shape& result);

    bool has(Input input) const { return input < stacks_.size() && stacks_[input].dtype != DType::Undefined; }
    const gemm::MatrixStack& operator[](Input input) const { return stacks_[input]; }
    size_t size() const { return stacks_.size(); }

    /// The row of the seeded flips that a query has.
    int64_t row_of_flips(int64_t matrix, int64_t query) const {
        return (stacks_[kKept].batch.offset(matrix) + query * stacks_[kKept].strides.row) / flips_in_row_;
    }

  private:
    std::vector<gemm::MatrixStack> stacks_;
    int64_t flips_in_row_ = 1;
};

/// An attention's inputs, and the sizes that follow from them and from the shape of its result.
struct Sizes {
    Sizes(std::span<const Operand> operands, const Shape& result);

    /// Some rows of an input other than the mask.
    gemm::Matrix rows_of(Addresses operands, Input input, int64_t matrix, Interval rows) const {
        const gemm::MatrixStack& layout = inputs[input];
        return {layout.dtype, layout.at(operands[input], matrix, rows.first, 0), rows.size(),
                input <= kKeys ? depth : channels, layout.strides};
    }

    Inputs inputs;
    int64_t queries;
    int64_t keys;
    int64_t depth;
    int64_t channels;
    int64_t matrices;
};

struct TiledProblem : Sizes {
    TiledProblem(const Settings& given, std::span<const Operand> operands, const Shape& result)
        : Sizes(operands, result), settings(given) {}

    /// Starts a block from the products of some keys and `width` queries. `slopes` gets those of the cap, if any.
    ScoreBlock block_of(float* products, int64_t key_count, int64_t width, float* slopes = nullptr) const;

    const gemm::MicroKernel& micro = gemm::float_micro_kernel(DType::Float32);
    const InnerLoops& inner = inner_loops();
    Settings settings;
};

/// Some queries by some keys of one matrix of the scores.
struct ScoreTile {
    int64_t matrix;
    Interval queries;
    Interval keys;
};

/// One thread's view of the mask, for tiles of at most `most_queries` x `most_keys`.
class MaskTiles {
  public:
    MaskTiles(const TiledProblem& problem, Addresses operands, int64_t most_queries, int64_t most_keys,
              int64_t summary_keys);
    MaskTiles(const MaskTiles&) = delete;
    MaskTiles& operator=(const MaskTiles&) = delete;

    /// What the mask does to each `summary_keys` keys of the queries from `first_query` on.
    const MaskSummary::Tile* summary(int64_t matrix, int64_t first_query) {
        return summary_.tiles_of(layout_.at(reader_.layout.data, matrix, 0, 0), first_query);
    }

    /// Gives a block of scores its mask, which lasts until the next.
    void load(const ScoreTile& tile, ScoreBlock& block) const;

  private:
    bool replaces_;
    const gemm::MatrixStack& layout_;
    MaskReader reader_;
    MaskSummary summary_;
    Scratch panel_;
};

/// One thread's view of what dropout multiplies the weights by, for tiles of at most `most_scores`, when padded.
class DropoutTiles {
  public:
    DropoutTiles(const TiledProblem& problem, Addresses operands, int64_t most_scores);

    /// Finds the factors of a tile.
    void load(const ScoreTile& tile);

    /// Multiplies what lies as that tile's scores do by its factors.
    void apply(float* scores) const { inner_loops().multiply(scores, factors_.data<float>(), gain_, count_); }

  private:
    float gain_;
    double chance_;
    const Inputs& inputs_;
    Addresses operands_;
    MaskReader reader_;
    Scratch factors_;
    int64_t count_ = 0;
};

}  // namespace onnxweld::attention
