// Flash-decoding: attention of a few queries, whose cost is that of reading the keys and values once.
//
// The queries that share a matrix of keys and values, whichever head they belong to, are its *rows*. A *team* of rows
// goes through the keys a block at a time, with an online softmax. Where the teams are too few for threads to share,
// the keys are cut into *chunks*, whose running softmaxes are merged in order. All of this follows from the shapes
// alone, so threads never change a result.
#include "cpu/attention/decode.h"

#include <cmath>

#include "base/lru_cache.h"
#include "cpu/attention/dense.h"
#include "cpu/attention/mask_summary.h"
#include "cpu/attention/row_products.h"

namespace onnxweld::attention {
namespace {

using gemm::Matrix;

// A block's keys, or its values, stay in the first-level cache while the rows pass them. It is whole vectors.
constexpr int64_t kBlockKeys = 128;

constexpr int64_t kMostTeamRows = 32;

// Enough to share evenly among the threads that memory can feed.
constexpr int64_t kWantedPieces = 48;

// What one core reads from memory.
constexpr double kBytesPerCycle = 4;

constexpr float kEndless = std::numeric_limits<float>::infinity();

/// The queries' axis, and those of the batch along which the keys and the values both stay the same.
AxisSet row_axes_of(std::span<const Operand> operands) {
    const size_t rank = operands.back().shape.size();
    AxisSet axes = AxisSet{1} << (rank - 2);
    for (size_t from_end = 3; from_end <= rank; ++from_end) {
        const auto stays = [&](const Operand& x) {
            const size_t axis = x.shape.size() - from_end;
            return from_end > x.shape.size() || x.shape[axis] == 1 || x.strides[axis] == 0;
        };
        if (stays(operands[kKeys]) && stays(operands[kValues])) axes |= AxisSet{1} << (rank - from_end);
    }
    return axes;
}

/// Where the results go. It does not depend on the number of keys, so one serves every length of a cache.
struct Destination {
    Destination(std::span<const Operand> given, AxisSet rows, gemm::SharedEpilogue epilogue)
        : arrays(given.begin(), given.end()), row_axes(rows), sink(make_sink(std::move(epilogue))) {}

    bool serves(std::span<const Operand> others, AxisSet rows) const {
        const auto is_same = [](const Operand& a, const Operand& b) {
            return a.shape == b.shape && a.strides == b.strides;
        };
        return rows == row_axes && std::ranges::equal(arrays, others, is_same);
    }

    gemm::Sink make_sink(gemm::SharedEpilogue epilogue) const {
        const Shape& shape = arrays.back().shape;
        gemm::Results results(std::move(epilogue), arrays, row_axes, AxisSet{1} << (shape.size() - 1));
        const int64_t rows = std::min(gemm::count_of(results.rows), kMostTeamRows);
        return {std::move(results), {rows, shape.back()}};
    }

    std::vector<Operand> arrays;
    AxisSet row_axes;
    gemm::Sink sink;
};

/// One of the axes that number the matrices, or their rows, with its stride in each input.
struct Axis {
    int64_t extent;
    std::array<int64_t, kMask + 1> strides;
};

using Corners = std::array<const std::byte*, kMask + 1>;

struct Problem {
    Problem(const Settings& given, std::span<const Operand> inputs, std::shared_ptr<const Destination> to)
        : settings(given),
          input_count(inputs.size()),
          destination(std::move(to)),
          keys(inputs[kKeys].shape.back()),
          depth(inputs[kQueries].shape.back()),
          channels(inputs[kValues].shape.back()) {
        const Shape& shape = destination->arrays.back().shape;
        std::array<Shape, kMask + 1> aligned;
        for (size_t i = 0; i < input_count; ++i) {
            aligned[i] = broadcast_operand(inputs[i], shape).strides;
            dtypes[i] = inputs[i].dtype;
            element_bytes[i] = static_cast<int64_t>(size_of(dtypes[i]));
            strides[i] = {aligned[i].end()[-2], aligned[i].back()};
        }
        for (size_t index = shape.size() - 1; index-- > 0;) {
            if (shape[index] == 1) continue;
            const bool is_row = contains(destination->row_axes, index);
            Axis& axis = (is_row ? row_axes : matrix_axes).emplace_back(Axis{shape[index]});
            for (size_t i = 0; i < input_count; ++i) axis.strides[i] = aligned[i][index] * element_bytes[i];
            if (is_row) axis.strides[kKeys] = axis.strides[kValues] = 0;
            (is_row ? rows : matrices) *= axis.extent;
        }
        team_rows = std::min(rows, kMostTeamRows);
        teams_per_matrix = divide_up(rows, team_rows);
        const int64_t blocks = divide_up(keys, kBlockKeys);
        chunk_keys = divide_up(blocks, divide_up(kWantedPieces, teams())) * kBlockKeys;
        chunks = divide_up(keys, chunk_keys);
    }

    int64_t teams() const { return matrices * teams_per_matrix; }

    /// A team's running softmax has the results of each row, then the sums, then the maxima.
    int64_t state_floats() const { return team_rows * (channels + 2); }

    double piece_cycles() const {
        const auto bytes = static_cast<double>(depth * element_bytes[kKeys] + channels * element_bytes[kValues]);
        const auto flops = static_cast<double>(2 * team_rows * (depth + channels + 8));
        return static_cast<double>(std::min(keys, chunk_keys)) * (bytes / kBytesPerCycle + flops / kFlopsPerCycle);
    }

    const InnerLoops& inner = inner_loops();
    Settings settings;
    size_t input_count;
    std::shared_ptr<const Destination> destination;
    int64_t keys;
    int64_t depth;
    int64_t channels;
    std::array<DType, kMask + 1> dtypes{};
    std::array<int64_t, kMask + 1> element_bytes{};
    std::array<TileStrides, kMask + 1> strides{};
    std::vector<Axis> matrix_axes;  ///< Innermost first; likewise those of the rows.
    std::vector<Axis> row_axes;
    int64_t matrices = 1;
    int64_t rows = 1;
    int64_t team_rows;
    int64_t teams_per_matrix;
    int64_t chunk_keys;
    int64_t chunks;
};

Corners moved(Corners corners, std::span<const Axis> axes, int64_t index) {
    for (auto axis = axes.begin(); index > 0; ++axis) {
        const int64_t along = index < axis->extent ? index : index % axis->extent;
        index = index < axis->extent ? 0 : index / axis->extent;
        for (size_t i = 0; i < corners.size(); ++i) corners[i] += along * axis->strides[i];
    }
    return corners;
}

/// One thread's work on some teams.
class Worker {
  public:
    Worker(const Problem& problem, Addresses operands)
        : problem_(problem),
          operands_(operands),
          writer_(problem.destination->sink, operands + problem.input_count),
          mask_reader_({problem.dtypes[kMask], nullptr, 1, problem.keys, problem.strides[kMask]},
                       problem.settings.mask_values, kBlockKeys),
          query_copies_(floats(problem.team_rows * problem.depth)),
          scores_(floats(problem.team_rows * kBlockKeys)),
          mask_(floats(kBlockKeys)),
          copy_(floats(std::min(problem.keys, kBlockKeys) * std::max(problem.depth, problem.channels))) {
        for (int64_t row = 0; row < problem.team_rows; ++row) weights_[row] = scores_.data<float>() + row * kBlockKeys;
    }

    void take_team(int64_t team) {
        const bool is_alone = problem_.teams_per_matrix == 1;
        const int64_t first = is_alone ? 0 : team % problem_.teams_per_matrix * problem_.team_rows;
        block_ = {is_alone ? team : team / problem_.teams_per_matrix,
                  {first, std::min(first + problem_.team_rows, problem_.rows)},
                  {0, problem_.channels}};
        corners_ = corners_of(block_.matrix);
    }

    /// Starts a running softmax of the team in `state`, and takes it through one chunk.
    void attend(const Context& context, int64_t chunk, float* state) {
        load_rows();
        for (int64_t row = 0; row < rows(); ++row) {
            *row_of(state, row).sum = 0;
            *row_of(state, row).maximum = -kEndless;
        }
        const int64_t first = chunk * problem_.chunk_keys;
        const int64_t last = std::min(first + problem_.chunk_keys, problem_.keys);
        for (int64_t key = first; key < last; key += kBlockKeys) {
            if (context.cancellation != nullptr) context.check_cancellation();
            const Matrix values = values_from(key);
            score(keys_from(corners_, key), values);
            for (int64_t row = 0; row < rows(); ++row) {
                problem_.inner.weigh_row({.scores = scores_.data<float>() + row * kBlockKeys,
                                          .keys = values.rows,
                                          .scale = problem_.settings.scale,
                                          .mask = mask_of(row, key, values.rows),
                                          .mask_replaces = problem_.settings.mask_replaces},
                                         row_of(state, row));
            }
            weigh_values(rows(), values, state, key > first, keys_after(key));
        }
    }

    /// Merges the running softmaxes of the team's chunks, which lie one after another, into the first.
    void merge(float* states) const {
        const auto of_chunk = [&](int64_t chunk, int64_t row) {
            return row_of(states + chunk * problem_.state_floats(), row);
        };
        for (int64_t row = 0; row < rows(); ++row) {
            float maximum = std::numeric_limits<float>::lowest();
            for (int64_t chunk = 0; chunk < problem_.chunks; ++chunk) {
                maximum = std::max(maximum, *of_chunk(chunk, row).maximum);
            }
            const RunningRow total = of_chunk(0, row);
            for (int64_t chunk = 0; chunk < problem_.chunks; ++chunk) {
                const RunningRow part = of_chunk(chunk, row);
                const float factor = std::exp(*part.maximum - maximum);
                const auto add = [&](float so_far, float x) { return (chunk > 0 ? so_far : 0) + factor * x; };
                *total.sum = add(*total.sum, *part.sum);
                std::transform(total.results, total.results + total.channels, part.results, total.results, add);
            }
        }
    }

    void store(float* state) {
        const gemm::Output output = writer_.start(block_);
        for (int64_t row = 0; row < rows(); ++row) {
            const RunningRow running = row_of(state, row);
            if (problem_.settings.zeroes_nan && !(*running.sum > 0)) weigh_zero(running);
            std::transform(running.results, running.results + running.channels,
                           static_cast<float*>(output.data) + row * output.stride,
                           [factor = 1 / *running.sum](float x) { return x * factor; });
        }
        writer_.finish(block_, output.data);
    }

  private:
    /// With room for a gather's overrun.
    static size_t floats(int64_t count) { return static_cast<size_t>(count) * sizeof(float) + kAlignment; }

    int64_t rows() const { return block_.rows.size(); }

    RunningRow row_of(float* state, int64_t row) const {
        float* const sums = state + problem_.team_rows * problem_.channels;
        return {sums + problem_.team_rows + row, sums + row, state + row * problem_.channels, problem_.channels};
    }

    Corners corners_of(int64_t matrix) const {
        Corners corners{};
        for (size_t i = 0; i < problem_.input_count; ++i) corners[i] = static_cast<const std::byte*>(operands_[i]);
        return moved(corners, problem_.matrix_axes, matrix);
    }

    /// A block with a row for each key; likewise for the values.
    Matrix keys_from(const Corners& corners, int64_t key) const {
        const TileStrides strides = problem_.strides[kKeys];
        return transposed({problem_.dtypes[kKeys],
                           corners[kKeys] + key * strides.column * problem_.element_bytes[kKeys], problem_.depth,
                           std::min(kBlockKeys, problem_.keys - key), strides});
    }

    Matrix values_from(int64_t key) const {
        const TileStrides strides = problem_.strides[kValues];
        return {problem_.dtypes[kValues], corners_[kValues] + key * strides.row * problem_.element_bytes[kValues],
                std::min(kBlockKeys, problem_.keys - key), problem_.channels, strides};
    }

    /// The block that follows the one from `key` on, in this matrix or the next.
    Matrix keys_after(int64_t key) const {
        if (key + kBlockKeys < problem_.keys) return keys_from(corners_, key + kBlockKeys);
        return block_.matrix + 1 < problem_.matrices ? keys_from(corners_of(block_.matrix + 1), 0) : Matrix{};
    }

    void load_rows() {
        const int64_t depth = problem_.depth;
        const TileStrides strides = problem_.strides[kQueries];
        for (int64_t row = 0; row < rows(); ++row) {
            const Corners corners = moved(corners_, problem_.row_axes, block_.rows.first + row);
            masks_[row] = corners[kMask];
            queries_[row] = reinterpret_cast<const float*>(corners[kQueries]);
            if (strides.column == 1) continue;
            float* const copy = query_copies_.data<float>() + row * depth;
            copy_as_floats(copy, {DType::Float32, std::exchange(queries_[row], copy), 1, depth, strides});
        }
    }

    /// Dense floats, or null if there is no mask. The heads of a group mostly have the same.
    const float* mask_of(int64_t row, int64_t key, int64_t count) {
        if (problem_.input_count <= kMask) return nullptr;
        if (row > 0 && masks_[row] == masks_[row - 1]) return last_mask_;
        const std::byte* const corner =
            masks_[row] + key * problem_.strides[kMask].column * problem_.element_bytes[kMask];
        const gemm::Rows mask = mask_reader_.read(corner, 1, count);
        if (mask.strides.column == 1) return last_mask_ = static_cast<const float*>(mask.data);
        copy_as_floats(mask_.data<float>(), {DType::Float32, mask.data, 1, count, mask.strides});
        return last_mask_ = mask_.data<float>();
    }

    /// The block itself if its rows are dense, and else a copy.
    Matrix with_dense_rows(const Matrix& block) const {
        if (block.strides.column == 1 || block.columns == 1) return block;
        copy_as_floats(copy_.data<float>(), block);
        return {DType::Float32, copy_.data(), block.rows, block.columns, {block.columns, 1}};
    }

    const RowProducts& products_for(const Matrix& b) {
        if (std::exchange(products_dtype_, b.dtype) != b.dtype) products_ = row_products(b.dtype);
        return products_;
    }

    /// Where to prefetch while `b` is read.
    static const void* prefetch_for(const Matrix& b, const Matrix& next) {
        const bool lies_alike = next.dtype == b.dtype && next.strides.row == b.strides.row;
        return lies_alike ? next.data : b.data;
    }

    void score(const Matrix& keys, const Matrix& next) {
        const bool are_transposed = keys.strides.row == 1 && keys.strides.column != 1;
        const Matrix b = are_transposed ? transposed(keys) : with_dense_rows(keys);
        const auto product = are_transposed ? products_for(b).multiply : products_for(b).dot;
        product({std::span(queries_).first(rows()), b, scores_.data<float>(), kBlockKeys, prefetch_for(b, next)});
    }

    void weigh_values(int64_t count, const Matrix& values, float* results, bool adds, const Matrix& next) {
        const Matrix b = with_dense_rows(values);
        products_for(b).multiply(
            {std::span(weights_).first(count), b, results, problem_.channels, prefetch_for(b, next), adds});
    }

    /// Weights of zero give zeros, but for a NaN in each channel that has a value that is not finite.
    void weigh_zero(const RunningRow& running) {
        *running.sum = 1;
        std::fill_n(scores_.data<float>(), kBlockKeys, 0.0F);
        for (int64_t key = 0; key < problem_.keys; key += kBlockKeys) {
            weigh_values(1, values_from(key), running.results, key > 0, {});
        }
    }

    const Problem& problem_;
    Addresses operands_;
    gemm::Sink::Writer writer_;
    MaskReader mask_reader_;
    Scratch query_copies_;
    Scratch scores_;
    Scratch mask_;
    Scratch copy_;
    gemm::Block block_{};                                ///< The team's part of the result.
    Corners corners_{};                                  ///< Of its matrix.
    std::array<const float*, kMostTeamRows> queries_{};  ///< Of each row; likewise the next two.
    std::array<const float*, kMostTeamRows> weights_{};
    std::array<const std::byte*, kMostTeamRows> masks_{};
    const float* last_mask_ = nullptr;
    DType products_dtype_ = DType::Undefined;
    RowProducts products_{};
};

void run_whole(const Context& context, const Problem& problem, Addresses operands) {
    context.parallel_for(kLayerSharing, problem.teams(), problem.piece_cycles(), [&](int64_t first, int64_t last) {
        Worker worker(problem, operands);
        const Scratch state(bytes_of(DType::Float32, {problem.state_floats()}));
        for (int64_t team = first; team < last; ++team) {
            worker.take_team(team);
            worker.attend(context, 0, state.data<float>());
            worker.store(state.data<float>());
        }
    });
}

void run_in_chunks(const Context& context, const Problem& problem, Addresses operands) {
    const int64_t pieces = problem.teams() * problem.chunks;
    const Scratch states(bytes_of(DType::Float32, {pieces, problem.state_floats()}));
    const auto state_of = [&](int64_t piece) { return states.data<float>() + piece * problem.state_floats(); };
    context.parallel_for(kLayerSharing, pieces, problem.piece_cycles(), [&](int64_t first, int64_t last) {
        Worker worker(problem, operands);
        for (int64_t piece = first; piece < last; ++piece) {
            worker.take_team(piece / problem.chunks);
            worker.attend(context, piece % problem.chunks, state_of(piece));
        }
    });
    Worker worker(problem, operands);
    for (int64_t team = 0; team < problem.teams(); ++team) {
        worker.take_team(team);
        worker.merge(state_of(team * problem.chunks));
        worker.store(state_of(team * problem.chunks));
    }
}

}  // namespace

Kernel decode_kernel(const Settings& settings, size_t input_count, gemm::SharedEpilogue epilogue) {
    return [settings, input_count, epilogue = std::move(epilogue),
            recent = std::make_shared<LruCache<Destination>>(1)](std::span<const Operand> operands) {
        const auto arrays = operands.subspan(input_count);
        const AxisSet row_axes = row_axes_of(operands);
        auto destination = recent->find([&](const Destination& known) { return known.serves(arrays, row_axes); });
        if (!destination) destination = recent->insert(std::make_shared<const Destination>(arrays, row_axes, epilogue));
        Problem problem(settings, operands.first(input_count), std::move(destination));
        const double pairs = static_cast<double>(problem.matrices * problem.rows) * static_cast<double>(problem.keys);
        Task task{.flops = 2 * pairs * static_cast<double>(problem.depth + problem.channels),
                  .executor = problem.destination->sink.executor()};
        task.run = [problem = std::move(problem)](const Context& context, Addresses addresses) {
            (problem.chunks == 1 ? run_whole : run_in_chunks)(context, problem, addresses);
        };
        return task;
    };
}

}  // namespace onnxweld::attention
