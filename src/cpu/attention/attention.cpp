// The online softmax of Milakov and Gimelshein, as FlashAttention uses it. A panel's worth of queries goes through the
// keys a block at a time, with a running maximum and sum for each query.
//
// Both products are transposed: scores' = k' @ q', and results' += v' @ weights'. Keys and values are then GEMM's left
// operand, which needs no packing, the scores are a packed panel as they come, and the softmax never combines lanes.
//
// A block is skipped only where that cannot change the result: the mask holds all its scores so far below their query's
// largest that their weights are exactly zero, and every key and value is finite.
#include "cpu/attention/attention.h"

#include <cmath>

#include "cpu/attention/decode.h"
#include "cpu/attention/inputs.h"
#include "cpu/attention/rounded_products.h"
#include "cpu/attention/row_products.h"
#include "cpu/attention/training.h"
#include "cpu/gemm/gemm.h"

namespace onnxweld::attention {
namespace {

using namespace gemm;

// The scores of so many keys by a panel of queries are 24 KB.
constexpr int64_t kBlockKeys = 96;

// A head's keys and values are copied to dense rows if more panels of queries read them. Where they lie, among those of
// the other heads, they would fall on few sets of the caches.
constexpr int64_t kPanelsNotWorthCopying = 2;

struct Problem : TiledProblem {
    Problem(const Settings& given, size_t count, std::span<const Operand> operands, SharedEpilogue epilogue)
        : TiledProblem(given, operands.first(count), operands.back().shape),
          block_keys(std::min(keys, round_up(even_part(keys, kBlockKeys), micro.register_rows))),
          panels(divide_up(queries, micro.panel_width)),
          sink(results_of(operands.subspan(count), std::move(epilogue)),
               {std::min(queries, micro.panel_width), channels}) {}

    double panel_flops() const {
        return 2 * static_cast<double>(micro.panel_width * (depth + channels + 8)) * static_cast<double>(keys);
    }

    MoveFunction scatter = scatter_function(DType::Float32);
    int64_t block_keys;
    int64_t panels;  ///< Of queries, in one matrix.
    Sink sink;
    std::optional<bfloat16::Kernels> rounding = settings.may_round && depth % bfloat16::kWordDepth == 0
                                                    ? std::optional(bfloat16::best_kernels())
                                                    : std::nullopt;
};

/// A matrix's keys or its values, with a row of floats for each key.
class KeyRows {
  public:
    KeyRows(const Problem& problem, Input input, TileStrides strides, int64_t columns)
        : problem_(problem),
          dtype_(problem.inputs[input].dtype),
          strides_(strides),
          columns_(columns),
          is_dense_(dtype_ == DType::Float32 && strides.column == 1 && strides.row == columns) {}

    /// Moves on to the matrix at this address. Returns whether that is another.
    bool take(const void* source) {
        if (std::exchange(source_, source) == source) return false;
        largest_.reset();
        rows_ = {source, strides_};
        if (problem_.panels > kPanelsNotWorthCopying || dtype_ != DType::Float32 || problem_.rounding) make_dense();
        return true;
    }

    Rows from(int64_t key) const {
        return {static_cast<const float*>(rows_.data) + key * rows_.strides.row, rows_.strides};
    }

    /// The largest magnitude. A NaN makes it infinite.
    float largest() {
        if (largest_) return *largest_;
        make_dense();
        const Range range = problem_.inner.range_of(static_cast<const float*>(rows_.data), problem_.keys * columns_);
        return largest_.emplace(std::max(-range.least, range.most));
    }

  private:
    void make_dense() {
        if (is_dense_ || rows_.data != source_) return;
        if (!copy_) copy_ = allocate(bytes_of(DType::Float32, {problem_.keys, columns_}) + kAlignment);
        copy_as_floats(static_cast<float*>(copy_.get()), {dtype_, source_, problem_.keys, columns_, strides_});
        rows_ = {copy_.get(), {columns_, 1}};
    }

    const Problem& problem_;
    DType dtype_;
    TileStrides strides_;
    int64_t columns_;
    bool is_dense_;
    const void* source_ = nullptr;
    Rows rows_{};
    std::optional<float> largest_;
    std::shared_ptr<void> copy_;
};

/// One thread's work on some panels.
class Worker {
  public:
    Worker(const Problem& problem, Addresses operands)
        : problem_(problem),
          operands_(operands),
          writer_(problem.sink, operands + problem.inputs.size()),
          keys_(problem, kKeys, {problem.inputs[kKeys].strides.column, problem.inputs[kKeys].strides.row},
                problem.depth),
          values_(problem, kValues, problem.inputs[kValues].strides, problem.channels),
          queries_(panel_bytes(problem.depth)),
          scores_(panel_bytes(problem.block_keys)),
          running_(panel_bytes(problem.channels + 2)) {
        const int64_t width = problem.micro.panel_width;
        if (problem.rounding) rounded_.emplace(problem, *problem.rounding, problem.block_keys);
        if (problem.inputs.has(kKept)) dropout_.emplace(problem, operands, width * problem.block_keys);
        if (problem.inputs.has(kMask)) mask_.emplace(problem, operands, width, problem.block_keys, problem.block_keys);
    }

    void run(const Context& context, int64_t matrix, Interval queries) {
        const MicroKernel& micro = problem_.micro;
        const int64_t width = micro.padded(queries.size());
        const TileStrides strides = problem_.inputs[kQueries].strides;
        micro.pack(queries_.data(), {{},
                                     at(kQueries, matrix, queries.first, 0),
                                     problem_.depth,
                                     queries.size(),
                                     {strides.column, strides.row}});
        const bool has_new_keys = keys_.take(at(kKeys, matrix, 0, 0));
        const bool has_new_values = values_.take(at(kValues, matrix, 0, 0));
        if (rounded_) {
            if (has_new_keys || has_new_values) rounded_->take_head(keys_.from(0).data, values_.from(0).data);
            rounded_->take_queries(queries_.data<float>(), width);
        }
        largest_score_.reset();

        auto* const state = running_.data<float>();
        const RunningSoftmax running{width, state, state + width, state + 2 * width, problem_.channels};
        std::fill_n(running.maxima, width, -std::numeric_limits<float>::infinity());
        std::fill_n(running.sums, (1 + problem_.channels) * width, 0.0F);
        const MaskSummary::Tile* summary = mask_ ? mask_->summary(matrix, queries.first) : nullptr;
        for (int64_t key = 0; key < problem_.keys; key += problem_.block_keys) {
            context.check_cancellation();
            const MaskSummary::Tile mask = summary != nullptr ? *summary++ : MaskSummary::Tile{0, true};
            if (vanishes(mask, width)) continue;
            add_block({matrix, queries, {key, std::min(key + problem_.block_keys, problem_.keys)}}, !mask.is_zero,
                      running);
        }
        problem_.inner.normalise(running);
        weigh_blind_queries_zero(running, queries.size());
        store({matrix, queries, {0, problem_.channels}}, running);
    }

  private:
    size_t panel_bytes(int64_t rows) const { return bytes_of(DType::Float32, {rows, problem_.micro.panel_width}); }

    const std::byte* at(Input input, int64_t matrix, int64_t row, int64_t column) const {
        return problem_.inputs[input].at(operands_[input], matrix, row, column);
    }

    bool vanishes(MaskSummary::Tile mask, int64_t width) {
        if (!mask.vanishes(0)) return false;
        if (!largest_score_) {
            const Range range = problem_.inner.range_of(queries_.data<float>(), problem_.depth * width);
            const float bound =
                std::max(-range.least, range.most) * keys_.largest() * static_cast<float>(problem_.depth);
            largest_score_ = bound * problem_.settings.steepest_slope() + 0 * values_.largest();
        }
        return mask.vanishes(*largest_score_);
    }

    void add_block(const ScoreTile& tile, bool is_masked, const RunningSoftmax& running) {
        const int64_t width = running.width;
        if (rounded_) {
            rounded_->score(tile.keys, scores_.data<float>());
        } else {
            problem_.micro.multiply({.rows = tile.keys.size(),
                                     .a = keys_.from(tile.keys.first),
                                     .b = {queries_.data(), width, problem_.depth, width},
                                     .c = {scores_.data(), width}});
        }
        ScoreBlock block = problem_.block_of(scores_.data<float>(), tile.keys.size(), width);
        if (mask_ && is_masked) mask_->load(tile, block);
        problem_.inner.weigh(block, running);
        if (dropout_) {
            dropout_->load(tile);
            dropout_->apply(block.scores);
        }
        if (rounded_) return rounded_->add_values(tile.keys, block.scores, running.results);
        const Rows values = values_.from(tile.keys.first);
        problem_.micro.multiply({.rows = problem_.channels,
                                 .a = {values.data, {values.strides.column, values.strides.row}},
                                 .b = {block.scores, width, block.keys, width},
                                 .addend = {running.results, width},
                                 .c = {running.results, width}});
    }

    /// Weights of zero give zeros, but for a NaN in each channel that has a value that is not finite.
    void weigh_blind_queries_zero(const RunningSoftmax& running, int64_t queries) {
        for (int64_t query = 0; query < queries; ++query) {
            if (!problem_.settings.zeroes_weights(running.sums[query])) continue;
            const int64_t keys = std::isfinite(values_.largest()) ? 0 : problem_.keys;
            for (int64_t channel = 0; channel < problem_.channels; ++channel) {
                float sum = 0;
                for (int64_t key = 0; key < keys; ++key) {
                    const Rows row = values_.from(key);
                    sum += 0 * static_cast<const float*>(row.data)[channel * row.strides.column];
                }
                running.results[channel * running.width + query] = sum;
            }
        }
    }

    void store(const Block& block, const RunningSoftmax& running) {
        const Output output = writer_.start(block);
        const int64_t count = block.rows.size();
        for (int64_t channel = 1; count < running.width && channel < problem_.channels; ++channel) {
            std::copy_n(running.results + channel * running.width, count, running.results + channel * count);
        }
        problem_.scatter(output.data, running.results, problem_.channels, count, {1, output.stride});
        writer_.finish(block, output.data);
    }

    const Problem& problem_;
    Addresses operands_;
    Sink::Writer writer_;
    KeyRows keys_;
    KeyRows values_;
    Scratch queries_;  ///< A packed panel; likewise the scores.
    Scratch scores_;
    Scratch running_;
    std::optional<RoundedProducts> rounded_;
    std::optional<DropoutTiles> dropout_;
    std::optional<MaskTiles> mask_;
    std::optional<float> largest_score_;  ///< A bound on the magnitude of the panel's, before the mask.
};

Task tiled_task(const std::shared_ptr<const Problem>& problem) {
    const auto run = [problem](const Context& context, Addresses addresses) {
        const int64_t width = problem->micro.panel_width;
        const auto run_pieces = [&](int64_t first, int64_t last) {
            Worker worker(*problem, addresses);
            for (int64_t piece = first; piece < last; ++piece) {
                const auto [matrix, panel] = std::div(piece, problem->panels);
                worker.run(context, matrix, {panel * width, std::min((panel + 1) * width, problem->queries)});
            }
        };
        context.parallel_for(kLayerSharing, problem->matrices * problem->panels,
                             problem->panel_flops() / 2 / kFlopsPerCycle, run_pieces);
    };
    const double pairs = static_cast<double>(problem->matrices * problem->queries) * static_cast<double>(problem->keys);
    return {run, 2 * pairs * static_cast<double>(problem->depth + problem->channels), problem->sink.executor()};
}

}  // namespace

Kernel kernel(const Settings& settings, bool has_mask, std::optional<LoopProgram> epilogue) {
    const size_t input_count = has_mask ? kMask + 1 : kMask;
    const SharedEpilogue program = share_epilogue(std::move(epilogue));
    return [=, decode = decode_kernel(settings, input_count, program)](std::span<const Operand> operands) {
        const Shape& shape = operands.back().shape;
        if (shape.count() == 0) return Task();
        if (shape.end()[-2] < kLeastTiledQueries) return decode(operands);
        return tiled_task(std::make_shared<const Problem>(settings, input_count, operands, program));
    };
}

Kernel forward_kernel(const Settings& settings, size_t input_count, std::optional<LoopProgram> epilogue) {
    return [=, program = share_epilogue(std::move(epilogue))](std::span<const Operand> given) {
        if (given.back().shape.count() == 0) return Task();
        std::vector<Operand> operands(given.begin(), given.end());
        for (Shape* each : {&operands[kKeys].shape, &operands[kKeys].strides}) std::swap(each->end()[-2], each->back());
        return tiled_task(std::make_shared<const Problem>(settings, input_count, operands, program));
    };
}

}  // namespace onnxweld::attention
