// Attention's backward pass. As in FlashAttention's, the weights are computed again, and five products follow:
//
//   scores' = k @ q'      dweights' = v @ dresult'      dv += weights' @ dresult
//   dk += dscores' @ q    dq = dscores @ k
//
// A thread takes a whole matrix, so the sums over its queries have one order. It goes through them a *band* at a time,
// with all the keys that the band sees. Each softmax is then whole, so the forward pass need save neither its result
// nor its maxima and sums, and the memory is still linear in the length. Matrices that share a mask add to
// the same gradient of it, so one thread takes them all, in order.
#include <algorithm>
#include <numeric>

#include "cpu/attention/inputs.h"
#include "cpu/attention/training.h"
#include "cpu/gemm/gemm.h"

namespace onnxweld::attention {
namespace {

using namespace gemm;

// A band is the depth of two products, which this many queries repay. Its rows of scores are then not a power of two
// apart on AVX2, so they use all the sets of the cache.
constexpr int64_t kBandQueries = 48;

// Keys that the mask hides from a whole band are skipped so many at a time.
constexpr int64_t kSkippedKeys = 16;

// A panel of this depth stays in the first-level cache, though its rows are not next to each other.
constexpr int64_t kKBlock = 64;

enum Gradient : uint8_t { kOfQueries = kResultGradient + 1, kOfKeys, kOfValues, kOfMask };

struct Problem : TiledProblem {
    Problem(const Settings& given, std::span<const Operand> operands)
        : TiledProblem(given, operands.first(kOfQueries), operands[kResultGradient].shape),
          band(std::min(micro.padded(queries), round_up(kBandQueries, micro.panel_width))),
          order(static_cast<size_t>(matrices)) {
        std::iota(order.begin(), order.end(), 0);
        if (operands.size() <= kOfMask || matrices == 0) return;
        of_mask = broadcast_stack(operands[kOfMask], operands[kResultGradient].shape);
        const auto place = [&](int64_t matrix) { return of_mask->batch.offset(matrix); };
        std::ranges::stable_sort(order, {}, place);
        sharing = std::ranges::count(order, 0, place);
    }

    double matrix_flops() const {
        return 2 * static_cast<double>(queries * (3 * depth + 2 * channels)) * static_cast<double>(keys);
    }

    int64_t band;
    std::optional<MatrixStack> of_mask;
    std::vector<int64_t> order;  ///< Of the matrices.
    int64_t sharing = 1;         ///< So many in a row of those go to one thread.
};

/// Dense rows of floats.
struct Dense {
    float* data;
    int64_t rows;
    int64_t columns;
    int64_t stride;

    Dense part(Interval some) const { return {data + some.first * stride, some.size(), columns, stride}; }
    Rows as_left() const { return {data, {stride, 1}}; }
    Rows transposed() const { return {data, {1, stride}}; }
};

/// One thread's work on some matrices.
class Worker {
  public:
    Worker(const Problem& problem, Addresses operands)
        : problem_(problem),
          micro_(problem.micro),
          operands_(operands),
          keys_(floats(problem.keys, problem.depth)),
          values_(floats(problem.keys, problem.channels)),
          band_(floats(problem.band, std::max(problem.depth, problem.channels))),
          weights_(floats(problem.keys, problem.band)),
          gradients_(floats(problem.keys, problem.band)),
          slopes_(problem.settings.cap == 0 ? 0 : floats(problem.keys, problem.band)),
          of_mask_(problem.of_mask ? floats(problem.keys, problem.band) : 0),
          softmax_(floats(2, problem.band)) {
        if (problem.inputs.has(kKept)) dropout_.emplace(problem, operands, problem.band * problem.keys);
        if (problem.inputs.has(kMask)) mask_.emplace(problem, operands, problem.band, problem.keys, kSkippedKeys);
    }

    void run(const Context& context, int64_t matrix) {
        const Dense keys = packed(keys_, matrix_of(kKeys, matrix, {0, problem_.keys}, problem_.depth));
        const Dense values = packed(values_, matrix_of(kValues, matrix, {0, problem_.keys}, problem_.channels));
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
        const Matrix queries = matrix_of(kQueries, tile.matrix, tile.queries, problem_.depth);
        const Matrix seeds = matrix_of(kResultGradient, tile.matrix, tile.queries, problem_.channels);
        const Dense query_columns = packed_transposed(queries);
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

        multiply(all_values.part(tile.keys).as_left(), packed_transposed(seeds), gradients);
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
        const Scratch memory(floats(tile.queries.size(), kKBlock));
        for (int64_t first = 0; first < tile.keys.size(); first += kKBlock) {
            const int64_t count = std::min(kKBlock, tile.keys.size() - first);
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

    /// c = a @ b, or c += a @ b. The rows of `b` are padded to whole vectors.
    void multiply(Rows a, const Dense& b, const Dense& c, bool accumulates = false) const {
        for (int64_t column = 0; column < c.columns; column += micro_.panel_width) {
            const int64_t count = std::min(micro_.panel_width, c.columns - column);
            float* const sums = c.data + column;
            for (int64_t k = 0; k == 0 || k < b.rows; k += kKBlock) {
                micro_.multiply({.rows = c.rows,
                                 .a = a.from(k, sizeof(float)),
                                 .b = {b.data + k * b.stride + column, b.stride, std::min(kKBlock, b.rows - k), count},
                                 .addend = {accumulates || k > 0 ? sums : nullptr, c.stride},
                                 .c = {sums, c.stride}});
            }
        }
    }

    size_t floats(int64_t rows, int64_t columns) const {
        return bytes_of(DType::Float32, {rows, micro_.padded(columns)});
    }

    Matrix matrix_of(Input input, int64_t matrix, Interval rows, int64_t columns) const {
        const MatrixStack& layout = problem_.inputs[input];
        return {layout.dtype, layout.at(operands_[input], matrix, rows.first, 0), rows.size(), columns, layout.strides};
    }

    Dense result(Gradient which, int64_t matrix) const {
        const int64_t rows = which == kOfQueries ? problem_.queries : problem_.keys;
        const int64_t columns = which == kOfValues ? problem_.channels : problem_.depth;
        return {static_cast<float*>(operands_[which]) + matrix * rows * columns, rows, columns, columns};
    }

    Dense packed(const Scratch& memory, const Matrix& from) const {
        if (from.columns > 0) micro_.pack(memory.data(), from);
        return {memory.data<float>(), from.rows, from.columns, micro_.padded(from.columns)};
    }

    Dense packed_transposed(const Matrix& from) const {
        return packed(band_, {from.dtype, from.data, from.columns, from.rows, {from.strides.column, from.strides.row}});
    }

    /// The largest magnitude. A NaN makes it infinite.
    float largest(const Dense& matrix) const {
        const Range range = problem_.inner.range_of(matrix.data, matrix.rows * matrix.stride);
        return std::max({0.0F, -range.least, range.most});
    }

    const Problem& problem_;
    const MicroKernel& micro_;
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
        const auto problem = std::make_shared<const Problem>(settings, operands);
        const bool is_empty = problem->queries == 0 || problem->keys == 0;
        std::vector<int64_t> zeroed(operands.size());  // How many elements of each.
        for (size_t i = is_empty ? kOfQueries : kOfMask; i < operands.size(); ++i)
            zeroed[i] = operands[i].shape.count();
        const auto run = [problem, is_empty, zeroed](const Context& context, Addresses addresses) {
            for (size_t i = kOfQueries; i < zeroed.size(); ++i)
                std::fill_n(static_cast<float*>(addresses[i]), zeroed[i], 0.0F);
            if (is_empty) return;
            const int64_t sharing = problem->sharing;
            const double cycles = static_cast<double>(sharing) * problem->matrix_flops() / 2 / kFlopsPerCycle;
            context.parallel_for(kLayerSharing, problem->matrices / sharing, cycles, [&](int64_t first, int64_t last) {
                Worker worker(*problem, addresses);
                for (int64_t i = first * sharing; i < last * sharing; ++i) worker.run(context, problem->order[i]);
            });
        };
        return Task{run, static_cast<double>(problem->matrices) * problem->matrix_flops()};
    };
}

}  // namespace onnxweld::attention
