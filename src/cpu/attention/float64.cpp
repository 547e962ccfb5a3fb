// Attention's forward and backward passes in float64, which people use to check gradients and rarely for speed. Both
// take a band of queries at a time, as backward.cpp does. The products are the micro-kernel's, and the rest is plain
// loops over a row of scores.
#include <algorithm>
#include <limits>

#include "cpu/attention/gradients.h"
#include "cpu/attention/training.h"
#include "cpu/coin_flips.h"

namespace onnxweld::attention {
namespace {

using namespace gemm;
using Dense = DenseRows<double>;

// The depth of two products, which this many queries repay.
constexpr int64_t kBandQueries = 48;

// Mostly those of its exponential.
constexpr double kCyclesPerScore = 32;

struct Problem : Sizes {
    BasicSettings<double> settings;
    std::optional<MatrixStack> of_mask;
};

/// One thread's weights of a band, with a row for each query.
class Band : protected DenseProducts<double> {
  protected:
    Band(const Problem& problem, Addresses operands)
        : problem_(problem),
          operands_(operands),
          key_columns_(bytes(problem.depth, problem.keys)),
          weights_(band_bytes()),
          slopes_(band_bytes()),
          factors_(band_bytes()) {}

    size_t band_bytes() const { return bytes(kBandQueries, problem_.keys); }
    Dense band_in(const Scratch& memory, Interval queries) const { return in(memory, queries.size(), problem_.keys); }

    Matrix all_of(Input input, int64_t matrix) const {
        return problem_.rows_of(operands_, input, matrix, {0, problem_.keys});
    }

    /// Calls `visit(queries, weights, slopes, factors)` for each band of a matrix. A slope is a logit's derivative by
    /// the product of its query and key, and a factor is what dropout multiplies its weight by.
    template <class Visit>
    void for_each_band(const Context& context, int64_t matrix, Visit visit) const {
        const Dense key_columns = packed(key_columns_, transposed(all_of(kKeys, matrix)));
        for (int64_t first = 0; first < problem_.queries; first += kBandQueries) {
            context.check_cancellation();
            const Interval queries{first, std::min(first + kBandQueries, problem_.queries)};
            const Matrix rows = problem_.rows_of(operands_, kQueries, matrix, queries);
            const Dense weights = band_in(weights_, queries);
            const Dense slopes = band_in(slopes_, queries);
            const Dense factors = band_in(factors_, queries);
            multiply({rows.data, rows.strides}, key_columns, weights);
            for (int64_t i = 0; i < queries.size(); ++i) {
                make_logits(matrix, first + i, weights.row(i), slopes.row(i));
                apply_softmax({weights.row(i), static_cast<size_t>(problem_.keys)});
                find_factors(matrix, first + i, factors.row(i));
            }
            visit(queries, weights, slopes, factors);
        }
    }

    static void apply_dropout(const Dense& weights, const Dense& factors) {
        for (int64_t i = 0; i < weights.rows; ++i) {
            for (int64_t key = 0; key < weights.columns; ++key) weights.row(i)[key] *= factors.row(i)[key];
        }
    }

    const Problem& problem_;
    Addresses operands_;

  private:
    /// Returns a function from a key to its element, for one query. False and true stand for the `meanings`.
    auto reader_of(Input input, int64_t matrix, int64_t query, std::array<double, 2> meanings) const {
        const MatrixStack& layout = problem_.inputs[input];
        return [=, row = layout.at(operands_[input], matrix, query, 0), step = layout.strides.column,
                is_bool = layout.dtype == DType::Bool](int64_t key) {
            return is_bool ? meanings[row[key * step] == std::byte{0} ? 0 : 1]
                           : reinterpret_cast<const double*>(row)[key * step];
        };
    }

    void make_logits(int64_t matrix, int64_t query, double* scores, double* slopes) const {
        const BasicSettings<double>& settings = problem_.settings;
        for (int64_t key = 0; key < problem_.keys; ++key) {
            scores[key] *= settings.scale;
            slopes[key] = settings.scale;
            if (settings.cap == 0) continue;
            const double squashed = std::tanh(scores[key]);
            scores[key] = settings.cap * squashed;
            slopes[key] *= settings.cap * (1 - squashed * squashed);
        }
        if (!problem_.inputs.has(kMask)) return;
        const auto mask_at = reader_of(kMask, matrix, query, settings.mask_values);
        for (int64_t key = 0; key < problem_.keys; ++key) {
            const double mask = mask_at(key);
            const bool replaces = settings.mask_replaces && mask != 0;
            scores[key] = replaces ? mask : scores[key] + mask;
            if (replaces) slopes[key] = 0;
        }
    }

    void apply_softmax(std::span<double> logits) const {
        const double most = std::ranges::max(logits);
        const double shift = most == -std::numeric_limits<double>::infinity() ? 0 : most;
        double sum = 0;
        for (double& logit : logits) sum += logit = std::exp(logit - shift);
        const bool is_zeroed = problem_.settings.zeroes_weights(sum);
        for (double& weight : logits) weight = is_zeroed ? 0 : weight / sum;
    }

    void find_factors(int64_t matrix, int64_t query, double* factors) const {
        const Inputs& inputs = problem_.inputs;
        const double gain = problem_.settings.gain;
        if (!inputs.has(kKept)) {
            std::fill_n(factors, problem_.keys, 1.0);
        } else if (inputs.has(kSeed)) {
            const CoinFlips coin(*static_cast<const double*>(operands_[kSeed]), problem_.settings.chance);
            const CoinFlips::Row row = coin.row_at(inputs.row_of_flips(matrix, query));
            for (int64_t key = 0; key < problem_.keys; ++key)
                factors[key] = coin.flip(row, static_cast<uint32_t>(key * inputs[kKept].strides.column)) ? gain : 0;
        } else {
            const auto kept_at = reader_of(kKept, matrix, query, {0, 1});
            for (int64_t key = 0; key < problem_.keys; ++key) factors[key] = kept_at(key) * gain;
        }
    }

    Scratch key_columns_;
    Scratch weights_;
    Scratch slopes_;
    Scratch factors_;
};

class Forward : Band {
  public:
    Forward(const Problem& problem, const Sink& sink, Addresses operands)
        : Band(problem, operands),
          writer_(sink, operands + problem.inputs.size()),
          values_(bytes(problem.keys, problem.channels)) {}

    void attend(const Context& context, int64_t matrix) {
        const Dense values = packed(values_, all_of(kValues, matrix));
        for_each_band(context, matrix, [&](Interval queries, Dense weights, Dense /*slopes*/, Dense factors) {
            apply_dropout(weights, factors);
            const Block block{matrix, queries, {0, problem_.channels}};
            const Output output = writer_.start(block);
            multiply(weights.as_left(), values,
                     {static_cast<double*>(output.data), queries.size(), problem_.channels, output.stride});
            writer_.finish(block, output.data);
        });
    }

  private:
    Sink::Writer writer_;
    Scratch values_;
};

class Backward : Band {
  public:
    Backward(const Problem& problem, Addresses operands)
        : Band(problem, operands),
          keys_(bytes(problem.keys, problem.depth)),
          value_columns_(bytes(problem.channels, problem.keys)),
          rows_(bytes(kBandQueries, std::max(problem.depth, problem.channels))),
          gradients_(band_bytes()) {}

    void differentiate(const Context& context, int64_t matrix) const {
        const auto result = [&](Gradient which) { return gradient_of<double>(problem_, operands_, which, matrix); };
        for (const Dense& sums : {result(kOfKeys), result(kOfValues)})
            std::fill_n(sums.data, sums.rows * sums.columns, 0.0);
        const Dense keys = packed(keys_, all_of(kKeys, matrix));
        const Dense value_columns = packed(value_columns_, transposed(all_of(kValues, matrix)));
        for_each_band(context, matrix, [&](Interval queries, Dense weights, Dense slopes, Dense factors) {
            const auto rows_of = [&](Input input) {
                return packed(rows_, problem_.rows_of(operands_, input, matrix, queries));
            };
            const Dense seeds = rows_of(kResultGradient);
            const Dense gradients = band_in(gradients_, queries);
            multiply(seeds.as_left(), value_columns, gradients);
            apply_dropout(gradients, factors);
            for (int64_t i = 0; i < queries.size(); ++i)
                through_softmax(matrix, queries.first + i, gradients.row(i), weights.row(i), slopes.row(i));
            apply_dropout(weights, factors);
            multiply(weights.transposed(), seeds, result(kOfValues), true);
            multiply(gradients.transposed(), rows_of(kQueries), result(kOfKeys), true);
            multiply(gradients.as_left(), keys, result(kOfQueries).part(queries));
        });
    }

  private:
    /// Turns the gradients of one query's weights into those of its products with the keys.
    void through_softmax(int64_t matrix, int64_t query, double* gradients, const double* weights,
                         const double* slopes) const {
        const double expected = std::inner_product(weights, weights + problem_.keys, gradients, 0.0);
        for (int64_t key = 0; key < problem_.keys; ++key) gradients[key] = weights[key] * (gradients[key] - expected);
        if (const std::optional<MatrixStack>& layout = problem_.of_mask) {
            double* const sums =
                static_cast<double*>(operands_[kOfMask]) + layout->batch.offset(matrix) + query * layout->strides.row;
            for (int64_t key = 0; key < problem_.keys; ++key) sums[key * layout->strides.column] += gradients[key];
        }
        // Not even a NaN passes a score that the mask replaces.
        for (int64_t key = 0; key < problem_.keys; ++key)
            gradients[key] = slopes[key] == 0 ? 0 : gradients[key] * slopes[key];
    }

    Scratch keys_;
    Scratch value_columns_;
    Scratch rows_;  ///< The band's queries, or its result's gradient.
    Scratch gradients_;
};

}  // namespace

Kernel forward_kernel(const BasicSettings<double>& settings, size_t input_count, std::optional<LoopProgram> epilogue) {
    return [=, program = share_epilogue(std::move(epilogue))](std::span<const Operand> operands) {
        if (operands.back().shape.count() == 0) return Task();
        const Problem problem{{operands.first(input_count), operands.back().shape}, settings};
        const auto sink =
            std::make_shared<const Sink>(results_of(operands.subspan(input_count), program),
                                         Sink::Options{std::min(problem.queries, kBandQueries), problem.channels});
        const double scores = static_cast<double>(problem.queries) * static_cast<double>(problem.keys);
        const auto run = [=](const Context& context, Addresses addresses) {
            context.parallel_for(problem.matrices, scores * kCyclesPerScore, [&](int64_t first, int64_t last) {
                Forward worker(problem, *sink, addresses);
                for (int64_t matrix = first; matrix < last; ++matrix) worker.attend(context, matrix);
            });
        };
        return Task{run, 2 * scores * static_cast<double>(problem.matrices * (problem.depth + problem.channels)),
                    sink->executor()};
    };
}

Kernel backward_kernel(const BasicSettings<double>& settings) {
    return [settings](std::span<const Operand> operands) {
        const Sizes sizes(operands.first(kOfQueries), operands[kResultGradient].shape);
        return backward_task<Backward>(
            std::make_shared<const Problem>(Problem{sizes, settings, mask_gradient_among(operands)}), operands);
    };
}

}  // namespace onnxweld::attention
