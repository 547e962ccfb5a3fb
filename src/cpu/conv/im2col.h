// im2col: what a window reads at each position, as a matrix that GEMM can multiply. Only one block of it ever exists,
// and in NHWC often not even that: an indirection buffer says where each tap's channels lie.
//
// One walk over the window's lines serves both layouts. They differ in which way a line is copied:
//
//   NHWC  A has a row for each pixel, and vectors run along the channels     Im2colRows
//   NCHW  B has a column for each position, and vectors run along a line     TapRuns, Im2colColumns
#pragma once

#include <optional>

#include "cpu/conv/inner_loops.h"
#include "cpu/gemm/operands.h"

namespace onnxweld {

/// Images with any strides, as a row for each pixel: by tap, and then by channel.
class Im2col {
  public:
    /// `channels` is how many of the images' a row takes, which may be one group's.
    Im2col(const gemm::MicroKernel& micro, const ConvLoops& loops, Window window, const Operand& images,
           int64_t channels);

    int64_t depth() const { return window_.taps.count() * channels_; }

    /// Whether Im2colRows writes each block's rows.
    bool is_copied() const { return way_ == Way::Transposed || way_ == Way::Copied; }

    /// From one pixel to the next, if the images need no copy because each window is one pixel.
    std::optional<int64_t> stride_in_place() const {
        return way_ == Way::InPlace ? std::optional(pixel_stride_) : std::nullopt;
    }

    /// The images from one of their channels on.
    const std::byte* from_channel(const void* images, int64_t channel) const {
        return static_cast<const std::byte*>(images) + channel * channel_stride_ * element_bytes_;
    }

    /// Writes rows that are `stride` elements apart, of only `channels` channels if that is given.
    void copy_rows(void* to, int64_t stride, const std::byte* images, Interval pixels, uint8_t padding = 0,
                   std::optional<int64_t> channels = {}) const;

  private:
    friend class Im2colRows;

    /// How the rows of a block come to GEMM.
    enum class Way : uint8_t {
        InPlace,     ///< Each window is one pixel, with dense channels.
        Transposed,  ///< Each window is one pixel, in NCHW.
        Indirect,
        Copied,
    };

    const ConvLoops& loops_;
    Window window_;
    DType dtype_;
    int64_t element_bytes_;
    int64_t channels_;
    int64_t channel_stride_;
    Shape strides_;  ///< Of the batch and the spatial axes.
    int64_t all_channels_;
    Way way_ = Way::Copied;
    int64_t pixel_stride_ = 0;  ///< If the way is InPlace.
};

/// The source of A for a convolution whose matrices are its groups. The last row may be read a little past its end.
class Im2colRows final : public gemm::LeftOperand {
  public:
    Im2colRows(const Im2col& im2col, const void* images, int64_t most_rows, uint8_t padding);

    gemm::Rows rows(const gemm::Block& block) override;

  private:
    void transpose(const std::byte* images, Interval pixels);
    void point_at(Interval pixels);

    const Im2col& im2col_;
    const void* images_;
    uint8_t padding_;
    int64_t depth_;
    Scratch rows_;   ///< Or the indirection buffer.
    Scratch zeros_;  ///< A pixel of padding, for that to point at.
    gemm::Runs runs_{};
    Interval pointed_{0, 0};
};

/// What each tap reads of a dense channel at a range of positions, as runs that need no test for the border.
class TapRuns {
  public:
    /// For a window that has some positions. It takes scratch memory for each tap, and each line of `most_selected`.
    TapRuns(const Window& window, int64_t most_selected);

    /// Positions and taps are numbered in row-major order. The rows of the runs start at `positions.first`. To select
    /// the same positions again costs nothing.
    void select(Interval positions);

    std::span<const Run> of(int64_t tap) const {
        return {runs_.data<Run>() + tap * most_lines_, counts_.data<size_t>()[tap]};
    }
    int64_t tap_count() const { return tap_count_; }
    int64_t stride() const { return window_.axes.back().stride; }

    /// Writes some rows of the matrix that has a row for each channel and tap, and a column for each selected position.
    /// They are `width` long, and what no run covers becomes zero.
    void copy_rows(const ConvLoops& loops, std::span<std::byte> to, Interval rows, int64_t width, const void* channels,
                   int64_t channel_size) const;

  private:
    const Window& window_;
    int64_t tap_count_;
    int64_t most_lines_;
    Interval selected_{0, 0};
    Scratch inside_;  ///< `positions_inside` for each tap of the last axis.
    Scratch runs_;
    Scratch counts_;  ///< Of each tap's runs.
};

/// The source of B for a convolution of dense images, whose matrices are the groups of each image.
class Im2colColumns final : public gemm::RightOperand {
  public:
    Im2colColumns(const gemm::MicroKernel& micro, const ConvLoops& loops, const Window& window, const void* images,
                  int64_t channels);

    gemm::Panel panel(int64_t matrix, Interval columns, int64_t k) override;

  private:
    const gemm::MicroKernel& micro_;
    const ConvLoops& loops_;
    const std::byte* images_;
    int64_t channels_;
    int64_t channel_size_;
    TapRuns runs_;
    int64_t k_block_;
    Scratch panel_;
};

}  // namespace onnxweld
