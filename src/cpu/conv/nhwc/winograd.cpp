// Winograd's F(4x4, 3x3), as in Lavin and Gray's "Fast Algorithms for Convolutional Neural Networks". Each tile of
// 4 x 4 results reads 6 x 6 inputs. Those become 36 frequencies, each of which has a GEMM of its own over the
// channels. A block is some rows of tiles, so its results are consecutive pixels. Weights that are not constant
// take F(3x3, 3x3) instead where that has fewer multiplications.
//
// With a dilation, a tile's results and inputs lie that far apart, and so many consecutive tiles interleave. A block
// has all the rows of tiles that interleave.
#include "base/cpu.h"
#include "cpu/conv/nhwc/problem.h"
#include "cpu/conv/nhwc/winograd_transforms.h"

namespace onnxweld::nhwc {
namespace {

// Tiles in a block: few enough that its frequencies stay in the second-level cache, unless the weights cannot anyway,
// and then enough to repay reading those.
constexpr int64_t kFewTiles = 24;
constexpr int64_t kManyTiles = 48;

// The channels whose weights are transformed at once, if that is not done ahead. Their 36 panels stay in the cache.
constexpr int64_t kTransformedChannels = 32;

// Keeps the frequencies' matrices from all falling on the same cache sets.
constexpr int64_t kGap = 16;

constexpr int64_t kTaps = 9;

// Weights that are not constant are transformed whole only if more blocks than this read them, and the result is small
// enough for a last-level cache.
constexpr int64_t kMostBlocksByPieces = 2;
constexpr int64_t kMostTransformedPairs = 256 * 256;

/// The weights before their transform: packed, or where they lie.
class Filters {
  public:
    explicit Filters(const gemm::PackedMatrix& packed)
        : micro_(packed.micro()), packed_(&packed), count_(packed.columns()), channels_(packed.depth() / kTaps) {}

    /// For a layout that `has_adjacent_taps`.
    Filters(const gemm::MicroKernel& micro, const void* data, const Operand& layout)
        : micro_(micro),
          data_(static_cast<const float*>(data)),
          strides_(layout.strides),
          count_(layout.shape[0]),
          channels_(layout.shape[1]) {}

    /// They may be reversed, as in the gradient of the images.
    static bool has_adjacent_taps(const Operand& layout) {
        return std::abs(layout.strides[3]) == 1 && layout.strides[2] == 3 * layout.strides[3];
    }

    float at(int64_t filter, int64_t channel, int64_t tap) const {
        if (packed_ == nullptr) return data_[filter * strides_[0] + channel * strides_[1] + tap * strides_[3]];
        const int64_t lane = filter % micro_.panel_width;
        return reinterpret_cast<const float*>(packed_->at(tap * channels_ + channel, filter - lane))[lane];
    }

    /// Transforms some channels of the panel that starts at `filter`. In `to`, each frequency has `rows` rows, from
    /// `column` on.
    void transform(const WinogradTransforms& transforms, int64_t filter, Interval channels,
                   const gemm::PackedMatrix& to, int64_t column, int64_t rows) const {
        const int64_t width = to.width_at(column);
        const auto transform_channel = [&](int64_t channel, const float* taps, int64_t tap_stride) {
            transforms.weights(reinterpret_cast<float*>(to.at(channel - channels.first, column)), rows * width, taps,
                               tap_stride, width);
        };
        if (packed_ != nullptr) {
            for (int64_t channel = channels.first; channel < channels.last; ++channel) {
                transform_channel(channel, reinterpret_cast<const float*>(packed_->at(channel, filter)),
                                  channels_ * width);
            }
            return;
        }
        // The taps of consecutive channels are transposed together if they are consecutive too.
        const int64_t run = strides_[1] == kTaps ? kTransposedChannels : 1;
        const int64_t filters = std::min(micro_.panel_width, count_ - filter);
        const Scratch turned(bytes_of(DType::Float32, {run, kTaps, width}));
        for (int64_t first = channels.first; first < channels.last; first += run) {
            const int64_t count = std::min(run, channels.last - first);
            micro_.pack(turned.data(),
                        {DType::Float32, lowest(filter, first), count * kTaps, filters, {1, strides_[0]}});
            prefetch({filter, filter + filters}, {first + kTransformedChannels, first + kTransformedChannels + count});
            for (int64_t i = 0; i < count; ++i) {
                const int64_t first_tap = i * kTaps + (strides_[3] < 0 ? kTaps - 1 : 0);
                transform_channel(first + i, turned.data<float>() + first_tap * width, strides_[3] * width);
            }
        }
    }

    gemm::PackedMatrix transformed(const Context& context, const WinogradTransforms& transforms) const {
        const int64_t width = micro_.panel_width;
        gemm::PackedMatrix all(micro_, transforms.frequencies * channels_, count_);
        const auto cycles = static_cast<double>(transforms.frequencies * channels_ * width) / 4;
        context.parallel_for(divide_up(count_, width), cycles, [&](int64_t first, int64_t last) {
            for (int64_t filter = first * width; filter < last * width; filter += width) {
                transform(transforms, filter, {0, channels_}, all, filter, channels_);
            }
        });
        return all;
    }

  private:
    /// Their taps fill whole vectors.
    static constexpr int64_t kTransposedChannels = 16;

    /// The tap that has the lowest address.
    const float* lowest(int64_t filter, int64_t channel) const {
        return data_ + filter * strides_[0] + channel * strides_[1] - (strides_[3] < 0 ? kTaps - 1 : 0);
    }

    /// Trained weights come from memory, in short runs that the processor does not foresee.
    void prefetch(Interval filters, Interval channels) const {
        constexpr int64_t kFloatsInCacheLine = 16;
        if (channels.last > channels_) return;
        const bool is_by_filter = strides_[1] == kTaps;
        const int64_t length = kTaps * (is_by_filter ? channels : filters).size();
        for (int64_t filter = filters.first; filter < (is_by_filter ? filters.last : filters.first + 1); ++filter) {
            const float* const run = lowest(filter, channels.first);
            for (int64_t i = 0; i < length; i += kFloatsInCacheLine) __builtin_prefetch(run + i, 0, 2);
        }
    }

    const gemm::MicroKernel& micro_;
    const gemm::PackedMatrix* packed_ = nullptr;
    const float* data_ = nullptr;
    Shape strides_;
    int64_t count_;
    int64_t channels_;
};

/// The tiles along one axis.
struct TileAxis {
    int64_t side;
    int64_t dilation;
    int64_t positions;
    int64_t count = divide_up(divide_up(positions, dilation), side) * dilation;

    int64_t first_position(int64_t tile) const { return tile / dilation * side * dilation + tile % dilation; }
    int64_t results_from(int64_t position) const { return steps_inside(position, dilation, side, positions).last; }
};

int64_t block_rows_for(const Problem& problem, int64_t frequencies, int64_t across, int64_t down) {
    const bool is_resident =
        problem.channels * problem.filters <= kThisCpu.l2_bytes / frequencies / problem.micro.b_bytes;
    const bool is_one_block =
        !problem.weights.matrix && !is_resident && problem.batch * down * across <= 2 * kManyTiles;
    if (is_one_block) return problem.batch * down;
    const int64_t together = problem.rows.dilation;
    return together * even_part(problem.batch * down / together,
                                divide_up(is_resident ? kFewTiles : kManyTiles, across * together));
}

bool transforms_by_pieces(const Problem& problem, int64_t row_blocks) {
    if (problem.weights.matrix) return !problem.weights.transformed;
    return row_blocks <= kMostBlocksByPieces || problem.channels * problem.filters > kMostTransformedPairs;
}

class Winograd {
  public:
    explicit Winograd(Problem problem)
        : problem_(std::move(problem)),
          transforms_(problem_.weights.matrix
                          ? winograd_transforms(kLargeTileSide)
                          : best_winograd_transforms(problem_.rows.positions, problem_.columns.positions)),
          across_{transforms_.side, problem_.columns.dilation, problem_.columns.positions},
          down_{transforms_.side, problem_.rows.dilation, problem_.rows.positions},
          block_filters_(std::min(problem_.filters, problem_.micro.panel_width)),
          block_rows_(block_rows_for(problem_, transforms_.frequencies, across_.count, down_.count)),
          is_by_pieces_(transforms_by_pieces(problem_, divide_up(problem_.batch * down_.count, block_rows_))),
          piece_channels_(is_by_pieces_ ? kTransformedChannels : round_up(problem_.channels, problem_.micro.lanes)),
          sink_(problem_.by_pixel(), {block_rows_ * transforms_.side * problem_.columns.positions, block_filters_}) {}

    LoopExecutor executor() const { return sink_.executor(); }

    void operator()(const Context& context, Addresses operands) const {
        const Operand& layout = problem_.operands[Problem::kWeights];
        const bool is_in_place = !problem_.weights.matrix && Filters::has_adjacent_taps(layout);
        const gemm::PackedWeights packed = is_in_place ? nullptr : problem_.matrix(context, operands);
        CallWeights weights{
            is_in_place ? Filters(problem_.micro, operands[Problem::kWeights], layout) : Filters(*packed),
            problem_.weights.transformed};
        if (!weights.transformed && !is_by_pieces_) {
            weights.transformed =
                std::make_shared<const gemm::PackedMatrix>(weights.given.transformed(context, transforms_));
        }
        const int64_t blocks =
            divide_up(problem_.batch * down_.count, block_rows_) * divide_up(problem_.filters, block_filters_);
        const auto cycles = static_cast<double>(block_rows_ * across_.count * block_filters_ * problem_.channels);
        context.parallel_for(kLayerSharing, blocks, cycles,
                             [&](int64_t first, int64_t last) { run_blocks(context, operands, weights, first, last); });
    }

  private:
    struct CallWeights {
        Filters given;
        gemm::PackedWeights transformed;  ///< Null if that is done by pieces.
    };

    /// The frequencies of the inputs are [piece, frequency, tile, channel], which is the order that GEMM reads them in.
    int64_t input_stride() const { return block_rows_ * across_.count * piece_channels_ + kGap; }
    int64_t piece_offset(int64_t channel) const {
        return channel / piece_channels_ * transforms_.frequencies * input_stride();
    }
    int64_t product_stride() const { return block_rows_ * across_.count * block_filters_ + kGap; }

    /// The first line of the result in a row of tiles, counted through the batch.
    int64_t line_of(int64_t row) const {
        return row / down_.count * problem_.rows.positions + down_.first_position(row % down_.count);
    }

    void run_blocks(const Context& context, Addresses operands, const CallWeights& weights, int64_t first,
                    int64_t last) const {
        const Scratch inputs(bytes_of(
            DType::Float32, {divide_up(problem_.channels, piece_channels_), transforms_.frequencies, input_stride()}));
        const Scratch products(bytes_of(DType::Float32, {transforms_.frequencies, product_stride()}));
        gemm::Sink::Writer writer(sink_, operands + problem_.input_count);
        const int64_t filter_blocks = divide_up(problem_.filters, block_filters_);
        for (int64_t block = first; block < last; ++block) {
            const int64_t row = block / filter_blocks * block_rows_;
            const int64_t filter = block % filter_blocks * block_filters_;
            const Interval rows{row, std::min(row + block_rows_, problem_.batch * down_.count)};
            const Interval filters{filter, std::min(filter + block_filters_, problem_.filters)};
            if (block == first || filter == 0) transform_inputs(operands, rows, inputs.data<float>());
            multiply(context, weights, inputs.data<float>(), {0, {0, rows.size() * across_.count}, filters},
                     products.data<float>());
            const int64_t width = problem_.columns.positions;
            const gemm::Block pixels{0, {line_of(rows.first) * width, line_of(rows.last) * width}, filters};
            const gemm::Output output = writer.start(pixels);
            transform_products(operands, weights.given, rows, filters, products.data<float>(), output);
            writer.finish(pixels, output.data);
        }
    }

    /// For each frequency, multiplies some tiles by some filters.
    void multiply(const Context& context, const CallWeights& weights, const float* inputs, gemm::Block tiles,
                  float* products) const {
        const auto over = [&](Interval channels, const gemm::PackedMatrix& transformed) {
            gemm::PackedRight::Options options{};
            gemm::PackedRight right(transformed, options);
            for (int64_t frequency = 0, rows = transformed.depth() / transforms_.frequencies;
                 frequency < transforms_.frequencies; ++frequency) {
                options.depth = {frequency * rows, frequency * rows + channels.size()};
                gemm::multiply_block(context, {problem_.micro,
                                               tiles,
                                               channels.size(),
                                               {inputs + piece_offset(channels.first) + frequency * input_stride(),
                                                {piece_channels_, 1}},
                                               right,
                                               {products + frequency * product_stride(), tiles.columns.size()},
                                               channels.first > 0});
            }
        };
        if (weights.transformed) return over({0, problem_.channels}, *weights.transformed);
        constexpr int64_t kRows = kTransformedChannels + 1;  // So that the frequencies fall on different cache sets.
        const gemm::PackedMatrix piece(problem_.micro, transforms_.frequencies * kRows, tiles.columns.size());
        const int64_t filter = std::exchange(tiles.columns, {0, tiles.columns.size()}).first;
        for (int64_t first = 0; first < problem_.channels; first += kTransformedChannels) {
            const Interval channels{first, std::min(first + kTransformedChannels, problem_.channels)};
            weights.given.transform(transforms_, filter, channels, piece, 0, kRows);
            over(channels, piece);
        }
    }

    void transform_inputs(Addresses operands, Interval rows, float* to) const {
        for (int64_t row = rows.first; row < rows.last; ++row) {
            const int64_t y = problem_.rows.coordinate(down_.first_position(row % down_.count), 0);
            for (int64_t column = 0; column < across_.count; ++column, to += piece_channels_) {
                const int64_t x = problem_.columns.coordinate(across_.first_position(column), 0);
                InputTile tile{
                    .corner = problem_.input_at(operands, row / down_.count, y, x),
                    .line_stride = down_.dilation * problem_.columns.image * problem_.pixel_stride,
                    .pixel_stride = across_.dilation * problem_.pixel_stride,
                    .lines = steps_inside(y, down_.dilation, transforms_.side + 2, problem_.rows.image),
                    .columns = steps_inside(x, across_.dilation, transforms_.side + 2, problem_.columns.image)};
                for (int64_t first = 0; first < problem_.channels;
                     first += piece_channels_, tile.corner += piece_channels_) {
                    tile.channels = std::min(piece_channels_, problem_.channels - first);
                    transforms_.inputs(to + piece_offset(first), input_stride(), tile);
                }
            }
        }
    }

    void transform_products(Addresses operands, const Filters& weights, Interval rows, Interval filters,
                            const float* from, const gemm::Output& output) const {
        const int64_t width = problem_.columns.positions;
        for (int64_t row = rows.first; row < rows.last; ++row) {
            const int64_t y = down_.first_position(row % down_.count);
            for (int64_t column = 0; column < across_.count; ++column, from += filters.size()) {
                const int64_t x = across_.first_position(column);
                if (y >= down_.positions || x >= width) continue;
                const ResultTile tile{.corner = static_cast<float*>(output.data) +
                                                ((line_of(row) - line_of(rows.first)) * width + x) * output.stride,
                                      .line_stride = down_.dilation * width * output.stride,
                                      .pixel_stride = across_.dilation * output.stride,
                                      .filters = filters.size(),
                                      .lines = down_.results_from(y),
                                      .columns = across_.results_from(x)};
                if (transforms_.products(tile, from, product_stride())) continue;
                for (int64_t i = 0; i < tile.lines * tile.columns; ++i) {
                    const auto [down, across] = std::div(i, tile.columns);
                    float* const results = tile.corner + down * tile.line_stride + across * tile.pixel_stride;
                    for (int64_t filter = filters.first; filter < filters.last; ++filter) {
                        results[filter - filters.first] =
                            sum_directly(operands, weights, row / down_.count, y + down * down_.dilation,
                                         x + across * across_.dilation, filter);
                    }
                }
            }
        }
    }

    /// The transforms spread an infinity or a NaN over their whole tile, so such a tile is computed again.
    float sum_directly(Addresses operands, const Filters& weights, int64_t image, int64_t y, int64_t x,
                       int64_t filter) const {
        const Interval lines = problem_.rows.taps_inside(y);
        const Interval columns = problem_.columns.taps_inside(x);
        double sum = 0;
        for (int64_t i = 0; i < problem_.rows.taps; ++i) {
            for (int64_t j = 0; j < problem_.columns.taps; ++j) {
                const bool is_inside = lines.contains(i) && columns.contains(j);
                const float* inputs = problem_.input_at(operands, image, problem_.rows.coordinate(y, i),
                                                        problem_.columns.coordinate(x, j));
                for (int64_t channel = 0; channel < problem_.channels; ++channel) {
                    sum +=
                        (is_inside ? inputs[channel] : 0) * weights.at(filter, channel, i * problem_.columns.taps + j);
                }
            }
        }
        return static_cast<float>(sum);
    }

    Problem problem_;
    const WinogradTransforms& transforms_;
    TileAxis across_;
    TileAxis down_;  ///< In one image.
    int64_t block_filters_;
    int64_t block_rows_;
    bool is_by_pieces_;  ///< Whether each block transforms the weights that it reads.
    int64_t piece_channels_;
    gemm::Sink sink_;
};

}  // namespace

gemm::PackedMatrix transform_for_winograd(const Context& context, const gemm::PackedMatrix& weights) {
    return Filters(weights).transformed(context, winograd_transforms(kLargeTileSide));
}

Task multiply_winograd(Problem problem) {
    return gemm::task_of(Winograd(std::move(problem)));
}

}  // namespace onnxweld::nhwc
