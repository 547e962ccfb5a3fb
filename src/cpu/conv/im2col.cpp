#include "cpu/conv/im2col.h"

#include "loop_ir/iteration_space.h"

namespace onnxweld {
namespace {

// With fewer channels, a window's dense lines are copied faster than each tap's pointers are loaded.
constexpr int64_t kLeastIndirectChannels = 4;

/// Some consecutive pixels that differ only in the last axis, and one line of their window's taps.
struct Line {
    int64_t in_range;    ///< How many pixels of the range come before them.
    Interval positions;  ///< Along the last axis.
    int64_t first_tap;
    std::optional<int64_t> offset;  ///< Of the line of the image that those taps read, unless it is in the padding.
};

/// Visits each Line of some pixels. `strides` are those of the batch, and then of the spatial axes.
template <class Visit>
void for_each_line(const Window& window, const Shape& strides, Interval pixels, Visit visit) {
    const size_t last = window.axes.size() - 1;
    const int64_t width = window.positions.back();
    const Shape lines(std::span(window.positions.begin(), last));
    const Shape tap_lines(std::span(window.taps.begin(), last));
    const auto [line_number, first_x] = std::div(pixels.first, width);
    int64_t image = line_number / lines.count();
    Shape position = index_at(line_number, lines);
    Shape tap = zeros(last);
    for (int64_t done = 0, x = first_x; done < pixels.size(); done += width - x, x = 0) {
        Line line{done, {x, std::min(width, x + pixels.size() - done)}, 0};
        do {
            line.offset = image * strides[0];
            for (size_t axis = 0; axis < last && line.offset; ++axis) {
                const int64_t at = window.axes[axis].coordinate(position[axis], tap[axis]);
                const bool is_inside = at >= 0 && at < window.image[axis];
                line.offset = is_inside ? std::optional(*line.offset + at * strides[1 + axis]) : std::nullopt;
            }
            visit(line);
            line.first_tap += window.taps.back();
        } while (advance(tap, tap_lines));
        if (!advance(position, lines)) ++image;
    }
}

template <class T>
size_t bytes_for(int64_t count) {
    return static_cast<size_t>(checked_product(count, sizeof(T)));
}

}  // namespace

Im2col::Im2col(const gemm::MicroKernel& micro, const ConvLoops& loops, Window window, const Operand& images,
               int64_t channels)
    : loops_(loops),
      window_(std::move(window)),
      dtype_(images.dtype),
      element_bytes_(static_cast<int64_t>(size_of(images.dtype))),
      channels_(channels),
      channel_stride_(images.strides[1]),
      all_channels_(images.shape[1]) {
    Operand pixels = images;
    pixels.shape[1] = 1;
    for (size_t axis = 0; axis < images.strides.size(); ++axis) {
        if (axis != 1) strides_.push_back(images.strides[axis]);
    }
    std::vector<LoopAxis> axes = axes_of({&pixels, 1}, 0);
    collapse(axes);
    const bool is_dense = channels == 1 || channel_stride_ == 1;
    const bool is_pointwise = std::ranges::all_of(window_.axes, &WindowAxis::is_pointwise);
    if (is_pointwise && is_dense && axes.size() <= 1) {
        way_ = Way::InPlace;
        pixel_stride_ = axes.empty() ? 0 : axes.front().strides.front();
    } else if (is_pointwise && !axes.empty() && axes.back().strides.front() == 1 &&
               axes.back().extent == window_.image.count()) {
        way_ = Way::Transposed;
    } else if (micro.takes_runs && is_dense && channels >= kLeastIndirectChannels * micro.k_step) {
        way_ = Way::Indirect;
    }
}

void Im2col::copy_rows(void* to, int64_t stride, const std::byte* images, Interval pixels, uint8_t padding,
                       std::optional<int64_t> channels) const {
    const int64_t pixel_bytes = channels.value_or(channels_) * element_bytes_;
    if (pixel_bytes == 0) return;  // There may then be any number of taps.
    const int64_t row_bytes = stride * element_bytes_;
    for_each_line(window_, strides_, pixels, [&](const Line& line) {
        loops_.copy_windows(
            static_cast<std::byte*>(to) + line.in_range * row_bytes + line.first_tap * pixel_bytes, row_bytes,
            {line.offset ? images + *line.offset * element_bytes_ : nullptr, strides_.back() * element_bytes_,
             pixel_bytes, channels_ == 1 ? 1 : channel_stride_, padding, window_.axes.back(), line.positions});
    });
}

Im2colRows::Im2colRows(const Im2col& im2col, const void* images, int64_t most_rows, uint8_t padding)
    : im2col_(im2col),
      images_(images),
      padding_(padding),
      depth_(im2col.depth()),
      rows_(im2col.way_ == Im2col::Way::InPlace ? 0
            : im2col.way_ == Im2col::Way::Indirect
                ? bytes_for<const float*>(checked_product(most_rows, im2col.window_.taps.count()))
                : bytes_of(im2col.dtype_, {most_rows, depth_}) + kAlignment),
      zeros_(im2col.way_ == Im2col::Way::Indirect ? bytes_for<float>(im2col.all_channels_) : 0) {
    if (im2col.way_ == Im2col::Way::Indirect) std::fill_n(zeros_.data<float>(), im2col.all_channels_, 0.0F);
}

gemm::Rows Im2colRows::rows(const gemm::Block& block) {
    if (depth_ == 0) return {rows_.data(), {0, 1}};
    const int64_t channel = block.matrix * im2col_.channels_;
    const std::byte* const images = im2col_.from_channel(images_, channel);
    const int64_t stride = im2col_.pixel_stride_;
    switch (im2col_.way_) {
        case Im2col::Way::InPlace: return {images + block.rows.first * stride * im2col_.element_bytes_, {stride, 1}};
        case Im2col::Way::Transposed: transpose(images, block.rows); break;
        case Im2col::Way::Copied: im2col_.copy_rows(rows_.data(), depth_, images, block.rows, padding_); break;
        case Im2col::Way::Indirect:
            if (std::exchange(pointed_, block.rows) != block.rows) point_at(block.rows);
            runs_ = {rows_.data<const float*>(), block.rows.size(),
                     im2col_.channels_ * im2col_.element_bytes_ / gemm::kWordBytes,
                     channel * im2col_.element_bytes_ / gemm::kWordBytes};
            return {.data = images, .runs = &runs_};
    }
    return {rows_.data(), {depth_, 1}};
}

void Im2colRows::transpose(const std::byte* images, Interval pixels) {
    const MoveFunction gather = gather_function(im2col_.dtype_);
    const int64_t size = im2col_.window_.image.count();
    for (int64_t pixel = pixels.first, count = 0; pixel < pixels.last; pixel += count) {
        const auto [image, position] = std::div(pixel, size);
        count = std::min(pixels.last - pixel, size - position);
        gather(rows_.data() + (pixel - pixels.first) * depth_ * im2col_.element_bytes_,
               images + (image * im2col_.strides_[0] + position) * im2col_.element_bytes_, count, depth_,
               {1, im2col_.channel_stride_});
    }
}

void Im2colRows::point_at(Interval pixels) {
    const WindowAxis axis = im2col_.window_.axes.back();
    const int64_t stride = im2col_.strides_.back() * im2col_.element_bytes_;
    const float* const zeros = zeros_.data<float>();
    for_each_line(im2col_.window_, im2col_.strides_, pixels, [&](const Line& line) {
        const std::byte* const first =
            static_cast<const std::byte*>(images_) + line.offset.value_or(0) * im2col_.element_bytes_;
        const auto width = static_cast<uint64_t>(line.offset ? axis.image : 0);
        for (int64_t tap = 0; tap < axis.taps; ++tap) {
            const float** to = rows_.data<const float*>() + (line.first_tap + tap) * pixels.size() + line.in_range;
            int64_t x = axis.coordinate(line.positions.first, tap);
            for (int64_t left = line.positions.size(); left > 0; --left, x += axis.stride) {
                *to++ = static_cast<uint64_t>(x) < width ? reinterpret_cast<const float*>(first + x * stride) : zeros;
            }
        }
    });
}

TapRuns::TapRuns(const Window& window, int64_t most_selected)
    : window_(window),
      tap_count_(window.taps.count()),
      most_lines_(1 + divide_up(most_selected - 1, window.positions.back())),
      inside_(bytes_for<Interval>(window.taps.back())),
      runs_(bytes_for<Run>(checked_product(tap_count_, most_lines_))),
      counts_(bytes_for<size_t>(tap_count_)) {
    const WindowAxis& last = window.axes.back();
    for (int64_t tap = 0; tap < last.taps; ++tap) inside_.data<Interval>()[tap] = last.positions_inside(tap);
}

void TapRuns::select(Interval positions) {
    if (std::exchange(selected_, positions) == positions) return;
    auto* const counts = counts_.data<size_t>();
    std::fill_n(counts, tap_count_, 0);
    Shape strides{0};
    for (const int64_t stride : dense_strides(window_.image)) strides.push_back(stride);
    const WindowAxis& last = window_.axes.back();
    for_each_line(window_, strides, positions, [&](const Line& line) {
        for (int64_t i = 0, tap = line.first_tap; line.offset && i < last.taps; ++i, ++tap) {
            const int64_t first = std::max(line.positions.first, inside_.data<Interval>()[i].first);
            const int64_t count = std::min(line.positions.last, inside_.data<Interval>()[i].last) - first;
            if (count <= 0) continue;
            (runs_.data<Run>() + tap * most_lines_)[counts[tap]++] = {line.in_range + first - line.positions.first,
                                                                      *line.offset + last.coordinate(first, i), count};
        }
    });
}

void TapRuns::copy_rows(const ConvLoops& loops, std::span<std::byte> to, Interval rows, int64_t width,
                        const void* channels, int64_t channel_size) const {
    std::ranges::fill(to, std::byte{0});
    const int64_t size = std::ssize(to) / (rows.size() * width);
    for (int64_t row = rows.first; row < std::min(rows.last, rows.first + tap_count_); ++row) {
        const auto [channel, tap] = std::div(row, tap_count_);
        loops.copy_runs(to.data() + (row - rows.first) * width * size, tap_count_ * width,
                        static_cast<const std::byte*>(channels) + channel * channel_size * size, channel_size,
                        divide_up(rows.last - row, tap_count_), of(tap), stride());
    }
}

Im2colColumns::Im2colColumns(const gemm::MicroKernel& micro, const ConvLoops& loops, const Window& window,
                             const void* images, int64_t channels)
    : micro_(micro),
      loops_(loops),
      images_(static_cast<const std::byte*>(images)),
      channels_(channels),
      channel_size_(window.image.count()),
      runs_(window, micro.panel_width),
      k_block_(micro.k_block_for(channels * runs_.tap_count())),
      panel_(static_cast<size_t>(micro.panel_width * micro.column_bytes(k_block_))) {}

gemm::Panel Im2colColumns::panel(int64_t matrix, Interval columns, int64_t k) {
    const int64_t count = std::min(micro_.panel_width, columns.size());
    const int64_t width = micro_.padded(count);
    const int64_t depth = std::min(k_block_, channels_ * runs_.tap_count() - k);
    runs_.select({columns.first, columns.first + count});
    runs_.copy_rows(loops_, {panel_.data(), static_cast<size_t>(depth * width * micro_.b_bytes)}, {k, k + depth}, width,
                    images_ + matrix * channels_ * channel_size_ * micro_.b_bytes, channel_size_);
    return {panel_.data(), width, depth, count};
}

}  // namespace onnxweld
