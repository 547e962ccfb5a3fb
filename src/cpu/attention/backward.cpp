// Attention's backward pass. As in FlashAttention's, the weights are computed again, and five products follow:
//
//   scores' = k @ q'      dweights' = v @ dresult'      dv += weights' @ dresult
//   dk += dscores' @ q    dq = dscores @ k
//
// A thread goes through a matrix's queries a *band* at a time, with all the keys that the band sees. Each softmax is
// then whole, so the forward pass need save neither its result nor its maxima and sums, and the memory is still linear
// in the length.
#include "cpu/attention/gradients.h"
#include "cpu/attention/training.h"

namespace onnxweld::attention {
namespace {

using namespace gemm;

// A band is the depth of two products, which this many queries repay. Its rows of scores are then not a power of two
// apart on AVX2, so they use all the sets of the cache.
constexpr int64_t kBandQueries = 48;

// Keys that the mask hides from a whole band are skipped so many at a time.
constexpr int64_t kSkippedKeys = 16;

// The mask's gradient is turned so many keys at a time.
constexpr int64_t kTurnedKeys = 64;

struct Problem : TiledProblem {
    Problem(const Settings& given, std::span<const Operand> operands)
        : TiledProblem(given, operands.first(kOfQueries), operands[kResultGradient].shape),
          band(std::min(micro.padded(queries), round_up(kBandQueries, micro.panel_width))),
          of_mask(mask_gradient_among(operands)) {}

    int64_t band;
    std::optional<MatrixStack> of_mask;
};

using Dense = DenseRows<float>;

/// One thread's work on some matrices.
class Worker : DenseProducts<float> {
  public:
    Worker(const Problem& problem, Addresses operands)
        : problem_(problem),
          operands_(operands),
          keys_(bytes(problem.keys, problem.depth)),
          values_(bytes(problem.keys, problem.channels)),
          band_(bytes(problem.band, std::max(problem.depth, problem.channels))),
          weights_(bytes(problem.keys, problem.band)),
          gradients_(bytes(problem.keys, problem.band)),
          slopes_(problem.settings.cap == 0 ? 0 : bytes(problem.keys, problem.band)),
          of_mask_(problem.of_mask ? bytes(problem.keys, problem.band) : 0),
          softmax_(bytes(2, problem.band)) {
        if (problem.inputs.has(kKept)) dropout_.emplace(problem, operands, problem.band * problem.keys);
        if (problem.inputs.has(kMask)) mask_.emplace(problem, operands, problem.band, problem.keys, kSkippedKeys);
    }

    void differentiate(const Context& context, int64_t matrix) {
        const Dense keys = packed(keys_, problem_.rows_of(operands_, kKeys, matrix, {0, problem_.keys}));
        const Dense values = packed(values_, problem_.rows_of(operands_, kValues, matrix, {0, problem_.keys}));
        largest_key_ = mask_ ? largest(keys) + 0 * largest(values) : 0;
        for (const Dense& sums : {result(kOfKeys, matrix), result(kOfValues, matrix)})
            std::fill_n(sums.data, sums.rows * sums.columns, 0.0F);
        for (int64_t first = 0; first < problem_.queries; first += problem_.band) {
            context.check_cancellation();
            run_band({matrix, {first, std::min(first + problem_.band, problem_.queries)}, {0, problem_.keys}}, keys,
                     values);
        }
    }

  private:
    void run_band(ScoreTile tile, const Dense& all_keys, const Dense& all_values) {
        const Matrix queries = problem_.rows_of(operands_, kQueries, tile.matrix, tile.queries);
        const Matrix seeds = problem_.rows_of(operands_, kResultGradient, tile.matrix, tile.queries);
        const Dense query_columns = packed(band_, transposed(queries));
        const bool is_masked = narrow_to_seen_keys(tile, query_columns);
        const Dense keys = all_keys.part(tile.keys);
        const int64_t width = query_columns.stride;
        const Dense weights{weights_.data<float>(), keys.rows, width, width};
        const Dense gradients{gradients_.data<float>(), keys.rows, width, width};

        multiply(keys.as_left(), query_columns, weights);
        float* const slopes = problem_.settings.cap == 0 ? nullptr : slopes_.data<float>();
        ScoreBlock block = problem_.block_of(weights.data, keys.rows, width, slopes);
        if (mask_ && is_masked) mask_->load(tile, block);
        const RunningSoftmax softmax = weigh(block, width);

        multiply(all_values.part(tile.keys).as_left(), packed(band_, transposed(seeds)), gradients);
        if (dropout_) {
            dropout_->load(tile);
            dropout_->apply(gradients.data);
        }
        problem_.inner.differentiate(block, softmax,
                                     {gradients.data, slopes, problem_.of_mask ? of_mask_.data<float>() : nullptr});
        if (problem_.of_mask) add_to_mask_gradient(*problem_.of_mask, tile, width);
        if (dropout_) dropout_->apply(weights.data);

        multiply(weights.as_left(), packed(band_, seeds), result(kOfValues, tile.matrix).part(tile.keys), true);
        multiply(gradients.as_left(), packed(band_, queries), result(kOfKeys, tile.matrix).part(tile.keys), true);
        multiply(gradients.transposed(), keys, result(kOfQueries, tile.matrix).part(tile.queries));
    }

    /// Some keys at a time are turned into rows of queries, as the mask has them.
    void add_to_mask_gradient(const MatrixStack& layout, const ScoreTile& tile, int64_t width) const {
        const auto [row_stride, key_stride] = layout.strides;
        float* const corner = static_cast<float*>(operands_[kOfMask]) + layout.batch.offset(tile.matrix) +
                              tile.queries.first * row_stride + tile.keys.first * key_stride;
        const Scratch memory(bytes(tile.queries.size(), kTurnedKeys));
        for (int64_t first = 0; first < tile.keys.size(); first += kTurnedKeys) {
            const int64_t count = std::min(kTurnedKeys, tile.keys.size() - first);
            const Dense turned = packed(
                memory,
                {DType::Float32, of_mask_.data<float>() + first * width, tile.queries.size(), count, {1, width}});
            for (int64_t query = 0; query < turned.rows; ++query) {
                float* const sums = corner + query * row_stride + first * key_stride;
                for (int64_t key = 0; key < count; ++key)
                    sums[key * key_stride] += turned.data[query * turned.stride + key];
            }
        }
    }

    /// Leaves out the keys at either end whose weights are all zero. Returns whether the rest need the mask.
    bool narrow_to_seen_keys(ScoreTile& tile, const Dense& queries) {
        if (!mask_) return false;
        const float bound =
            largest(queries) * largest_key_ * static_cast<float>(problem_.depth) * problem_.settings.steepest_slope();
        const MaskSummary::Tile* const summary = mask_->summary(tile.matrix, tile.queries.first);
        int64_t first = 0;
        int64_t last = divide_up(problem_.keys, kSkippedKeys);
        while (last - first > 1 && summary[first].vanishes(bound)) ++first;
        while (last - first > 1 && summary[last - 1].vanishes(bound)) --last;
        tile.keys = {first * kSkippedKeys, std::min(last * kSkippedKeys, problem_.keys)};
        return !std::all_of(summary + first, summary + last, [](MaskSummary::Tile each) { return each.is_zero; });
    }

    /// A query that the forward pass gave weights of zero gets an infinite sum.
    RunningSoftmax weigh(const ScoreBlock& block, int64_t width) const {
        constexpr float kEndless = std::numeric_limits<float>::infinity();
        const RunningSoftmax softmax{width, softmax_.data<float>(), softmax_.data<float>() + width, nullptr, 0};
        std::fill_n(softmax.maxima, width, -kEndless);
        std::fill_n(softmax.sums, width, 0.0F);
        problem_.inner.weigh(block, softmax);
        for (float& sum : std::span(softmax.sums, static_cast<size_t>(width))) {
            if (problem_.settings.zeroes_weights(sum)) sum = kEndless;
        }
        return softmax;
    }

    Dense result(Gradient which, int64_t matrix) const {
        return gradient_of<float>(problem_, operands_, which, matrix);
    }

    /// The largest magnitude. A NaN makes it infinite.
    float largest(const Dense& matrix) const {
        const Range range = problem_.inner.range_of(matrix.data, matrix.rows * matrix.stride);
        return std::max({0.0F, -range.least, range.most});
    }

    const Problem& problem_;
    Addresses operands_;
    Scratch keys_;
    Scratch values_;
    Scratch band_;  ///< The band's queries or its result's gradient, as the product at hand wants them.
    Scratch weights_;
    Scratch gradients_;  ///< Of the weights, and then of the scores.
    Scratch slopes_;
    Scratch of_mask_;
    Scratch softmax_;
    std::optional<DropoutTiles> dropout_;
    std::optional<MaskTiles> mask_;
    float largest_key_ = 0;  ///< NaN if a value is not finite.
};

}  // namespace

Kernel backward_kernel(const Settings& settings) {
    return [settings](std::span<const Operand> operands) {
        return backward_task<Worker>(std::make_shared<const Problem>(settings, operands), operands);
    };
}

}  // namespace onnxweld::attention
