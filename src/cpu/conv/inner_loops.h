// The vectorised copies of im2col, and the inner loops of the NCHW methods, for the SIMD target in use.
#pragma once

#include <span>

#include "loop_ir/window.h"

namespace onnxweld {

/// Consecutive elements of a dense row that lie a stride apart in one channel of the image.
struct Run {
    int64_t in_row;
    int64_t in_image;
    int64_t count;
};

/// One line of an image, and the positions along it whose windows are to be copied. Sizes and strides are in bytes.
struct ImageLine {
    const std::byte* pixels;  ///< Null for a line of padding.
    int64_t pixel_stride;
    int64_t pixel_bytes;
    int64_t byte_stride;  ///< Between a pixel's channels. It is 1 if they are dense, as all but single bytes must be.
    uint8_t padding;      ///< What each byte outside the image is taken to be.
    const WindowAxis& axis;
    Interval positions;
};

struct ConvLoops {
    /// For each position, copies the pixels that the window reads of the line to a row. It takes any dtype.
    void (*copy_windows)(std::byte* to, int64_t row_bytes, const ImageLine& line);

    /// Copies the same runs of `count` channels, `channel_size` apart, to as many rows.
    void (*copy_runs)(void* to, int64_t row_stride, const void* channels, int64_t channel_size, int64_t count,
                      std::span<const Run> runs, int64_t stride);

    /// The reverse, for one channel: adds the row, times the one number at `factor`, to the image.
    void (*add_runs)(void* image, const void* row, std::span<const Run> runs, int64_t stride, const void* factor);
};

/// For float32 or float64.
const ConvLoops& conv_loops(DType dtype);

}  // namespace onnxweld
