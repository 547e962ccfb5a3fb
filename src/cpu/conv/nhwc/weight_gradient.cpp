// The gradient of the weights is the transposed gradient of the result times im2col, with the pixels as its depth.
// A block is some filters and some channels, summed over one part of the pixels, one K block at a time. The parts
// depend only on the sizes, and are added in order, so threads change nothing. A depthwise convolution needs no
// im2col, and its sums are those of a single filter.
#include <cmath>

#include "cpu/conv/im2col.h"
#include "cpu/conv/nhwc/problem.h"
#include "cpu/conv/nhwc/winograd_transforms.h"

namespace onnxweld::nhwc {
namespace {

// A panel of one K block stays in the first-level cache while the filters pass it.
constexpr int64_t kKBlockPixels = 96;

// A block's sums and its im2col then stay in the second-level cache.
constexpr int64_t kMostBlockColumns = 576;
constexpr int64_t kMostBlockFilters = 192;

// Pixels are cut into parts until there are this many blocks for threads to share, or a part would not repay its sums.
constexpr int64_t kEnoughBlocks = 16;
constexpr int64_t kLeastPartPixels = 8 * kKBlockPixels;

// With this many, a K block of the result's gradient is read from a copy, since its own rows may share few cache sets.
constexpr int64_t kLeastCopiedFilters = 128;

constexpr int64_t kCacheLineElements = 16;

/// An odd number of cache lines, so that rows this far apart fall on every cache set.
int64_t spread_stride(int64_t count) {
    return (divide_up(count, kCacheLineElements) | 1) * kCacheLineElements;
}

/// Unless the taps can step over the whole image, a window that misses it lies at one end.
bool may_have_window_of_padding(const WindowAxis& axis) {
    return axis.dilation > axis.image || axis.taps_inside(0).size() == 0 ||
           axis.taps_inside(axis.positions - 1).size() == 0;
}

class WeightGradient {
  public:
    WeightGradient(const WindowRule& rule, bool is_depthwise, std::span<const Operand> operands)
        : window_(rule.place(operands[0].shape, operands[2].shape, operands[1].shape)),
          channels_(operands[0].shape[1]),
          im2col_(gemm::float_micro_kernel(DType::Float32), conv_loops(DType::Float32), window_, operands[0],
                  channels_),
          is_depthwise_(is_depthwise),
          may_skip_values_(is_depthwise && std::ranges::any_of(window_.axes, may_have_window_of_padding)),
          filters_(is_depthwise ? 1 : operands[1].shape[1]),
          taps_(window_.taps.count()),
          pixels_(operands[1].shape[0] * window_.positions.count()),
          block_filters_(even_part(filters_, kMostBlockFilters)) {
        const int64_t most = divide_up(kMostBlockColumns, taps_);
        block_channels_ = std::min(channels_, most < kCacheLineElements ? most : most - most % kCacheLineElements);
        blocks_ = {1, divide_up(channels_, block_channels_), divide_up(filters_, block_filters_)};
        blocks_[0] = std::clamp<int64_t>(pixels_ / kLeastPartPixels, 1, divide_up(kEnoughBlocks, blocks_.count()));
        if (blocks_[0] > 1 && blocks_.count() % 2 == 1) ++blocks_[0];  // For two threads to share.
        value_stride_ = filters_ < kLeastCopiedFilters ? filters_ : spread_stride(block_filters_);
        stride_ = spread_stride(block_channels_ * taps_);
    }

    void operator()(const Context& context, Addresses operands) const {
        const int64_t count = filters_ * channels_ * taps_;
        const Scratch later_parts(bytes_of(DType::Float32, {blocks_[0] - 1, count}));
        auto* const result = static_cast<float*>(operands[2]);
        const double cycles = static_cast<double>(count) * static_cast<double>(pixels_) /
                              static_cast<double>(2 * micro_.lanes * blocks_.count());
        context.parallel_for(blocks_.count(), cycles, [&](int64_t first, int64_t last) {
            for (int64_t block = first; block < last; ++block) {
                const Shape index = index_at(block, blocks_);
                run_block(context, operands, index,
                          index[0] == 0 ? result : later_parts.data<float>() + (index[0] - 1) * count);
            }
        });
        for (int64_t part = 0; part < blocks_[0] - 1; ++part) {
            std::transform(result, result + count, later_parts.data<float>() + part * count, result, std::plus());
        }
    }

  private:
    void run_block(const Context& context, Addresses operands, const Shape& index, float* result) const {
        const Interval part{index[0] * pixels_ / blocks_[0], (index[0] + 1) * pixels_ / blocks_[0]};
        const Interval channels{index[1] * block_channels_, std::min((index[1] + 1) * block_channels_, channels_)};
        const Interval filters{index[2] * block_filters_, std::min((index[2] + 1) * block_filters_, filters_)};
        const Scratch sums(bytes_of(DType::Float32, {block_filters_, stride_}));
        is_depthwise_ ? sum_depthwise(sums.data<float>(), operands, part, channels)
                      : multiply(context, sums.data<float>(), operands, part, channels, filters);
        store(sums.data<float>(), filters, channels, result);
    }

    void sum_depthwise(float* sums, Addresses operands, Interval part, Interval channels) const {
        const WindowAxis& rows = window_.axes[0];
        const WindowAxis& columns = window_.axes[1];
        std::fill_n(sums, channels.size() * taps_, 0.0F);
        // A line belongs to the part that has its last pixel.
        for (int64_t line = part.first / columns.positions; line < part.last / columns.positions; ++line) {
            const Interval reached = rows.taps_inside(line % rows.positions);
            for (int64_t j = 0; j < columns.taps; ++j) {
                const Interval inside = columns.positions_inside(j);
                for (int64_t i = reached.first; i < reached.last && inside.size() > 0; ++i) {
                    const int64_t y = line / rows.positions * rows.image + rows.coordinate(line % rows.positions, i);
                    const int64_t input = y * columns.image + columns.coordinate(inside.first, j);
                    const int64_t pixel = line * columns.positions + inside.first;
                    inner_.add_to_weights(sums + (i * columns.taps + j) * channels.size(),
                                          static_cast<const float*>(operands[0]) + input * channels_ + channels.first,
                                          static_cast<const float*>(operands[1]) + pixel * channels_ + channels.first,
                                          {inside.size(), channels.size(), columns.stride * channels_, channels_});
                }
            }
        }
        const bool is_finite =
            std::all_of(sums, sums + channels.size() * taps_, [](float x) { return std::isfinite(x); });
        if (!is_finite || may_skip_values_) add_padding(sums, operands, part, channels);
    }

    /// The zeros of the padding add nothing, but for a NaN where they meet a value that is not finite.
    void add_padding(float* sums, Addresses operands, Interval part, Interval channels) const {
        const WindowAxis& rows = window_.axes[0];
        const WindowAxis& columns = window_.axes[1];
        const Scratch zeros(bytes_of(DType::Float32, {channels.size()}));
        std::fill_n(zeros.data<float>(), channels.size(), 0.0F);
        const float* const values = static_cast<const float*>(operands[1]) + channels.first;
        for (int64_t line = part.first / columns.positions; line < part.last / columns.positions; ++line) {
            for (int64_t tap = 0; tap < taps_; ++tap) {
                const int64_t y = rows.coordinate(line % rows.positions, tap / columns.taps);
                const Interval inside =
                    y >= 0 && y < rows.image ? columns.positions_inside(tap % columns.taps) : Interval{0, 0};
                for (const Interval outside : {Interval{0, inside.first}, Interval{inside.last, columns.positions}}) {
                    inner_.add_to_weights(sums + tap * channels.size(), zeros.data<float>(),
                                          values + (line * columns.positions + outside.first) * channels_,
                                          {outside.size(), channels.size(), 0, channels_});
                }
            }
        }
    }

    void multiply(const Context& context, float* sums, Addresses operands, Interval part, Interval channels,
                  Interval filters) const {
        const int64_t columns = channels.size() * taps_;
        const Scratch gathered(bytes_of(DType::Float32, {kKBlockPixels, stride_}));
        // The micro-kernel reads to the end of a row's last vector.
        for (int64_t row = 0; row < kKBlockPixels; ++row) {
            std::fill_n(gathered.data<float>() + row * stride_ + columns, round_up(columns, micro_.lanes) - columns,
                        0.0F);
        }
        const Scratch values(bytes_of(DType::Float32, {kKBlockPixels, value_stride_}));
        gemm::StridedRight::Options options{
            {DType::Float32, {}, {stride_, 1}}, 0, kKBlockPixels, gemm::StridedRight::Packing::Never};
        gemm::StridedRight right(micro_, options, gathered.data());
        for (int64_t pixel = part.first; pixel < part.last; pixel += kKBlockPixels) {
            const Interval pixels{pixel, std::min(pixel + kKBlockPixels, part.last)};
            im2col_.copy_rows(gathered.data(), stride_, im2col_.from_channel(operands[0], channels.first), pixels, 0,
                              channels.size());
            const float* left = static_cast<const float*>(operands[1]) + pixel * filters_ + filters.first;
            if (value_stride_ != filters_) {
                for (int64_t i = 0; i < pixels.size(); ++i)
                    std::copy_n(left + i * filters_, filters.size(), values.data<float>() + i * value_stride_);
                left = values.data<float>();
            }
            options.depth = pixels.size();
            gemm::multiply_block(context, {micro_,
                                           {0, {0, filters.size()}, {0, columns}},
                                           pixels.size(),
                                           {left, {1, value_stride_}},
                                           right,
                                           {sums, stride_},
                                           pixel > part.first});
        }
    }

    /// A row of im2col has its channels last, and the weights have their taps last.
    void store(const float* sums, Interval filters, Interval channels, float* result) const {
        for (int64_t filter = filters.first; filter < filters.last; ++filter, sums += stride_) {
            float* const to = result + (filter * channels_ + channels.first) * taps_;
            for (int64_t tap = 0; tap < taps_; ++tap) {
                for (int64_t i = 0; i < channels.size(); ++i) to[i * taps_ + tap] = sums[tap * channels.size() + i];
            }
        }
    }

    const gemm::MicroKernel& micro_ = gemm::float_micro_kernel(DType::Float32);
    const InnerLoops& inner_ = inner_loops();
    Window window_;
    int64_t channels_;
    Im2col im2col_;
    bool is_depthwise_;
    bool may_skip_values_;  ///< Whether some of the result's gradient may meet nothing but padding.
    int64_t filters_;
    int64_t taps_;
    int64_t pixels_;
    int64_t block_filters_;
    int64_t block_channels_;
    Shape blocks_;    ///< How many there are along the pixels, the channels and the filters.
    int64_t stride_;  ///< Of the rows of a block's im2col and sums.
    int64_t value_stride_;
};

}  // namespace

Kernel weight_gradient_kernel(WindowRule rule, bool is_depthwise) {
    return [rule = std::move(rule), is_depthwise](std::span<const Operand> operands) {
        const int64_t count = operands[2].shape.count();
        if (count == 0 || operands[1].shape.count() == 0) return zero_gradient(count);
        const auto per_filter = static_cast<double>(2 * operands[2].shape.count(1, 4));
        const Shape& values = operands[1].shape;
        const Shape& weights = operands[2].shape;
        Task direct{WeightGradient(rule, is_depthwise, operands), per_filter * static_cast<double>(values.count())};
        if (is_depthwise || !suits_winograd(rule, weights) ||
            !repays_winograd_in_training(values[0], values[2], values[3], std::identity())) {
            return direct;
        }
        return winograd_weight_gradient(rule.place(operands[0].shape, weights, values), weights, values[0],
                                        std::move(direct));
    };
}

}  // namespace onnxweld::nhwc
