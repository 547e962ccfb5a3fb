// The geometry of a window that slides over an image, in any number of axes. Convolutions and pools all share it.
//
// The window stops at some *positions*, and at each it reads the image at its *taps*. A transposed convolution and
// Col2Im use the same geometry backwards: for them, the image is the result.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "base/shapes.h"

namespace onnxweld {

/// The integers [first, last).
struct Interval {
    int64_t first;
    int64_t last;

    int64_t size() const { return last - first; }
};

/// Those i in [0, count) for which `start + i * step` is in [0, extent).
inline Interval steps_inside(int64_t start, int64_t step, int64_t count, int64_t extent) {
    const auto steps_to = [&](int64_t bound) {
        return bound <= start ? 0 : std::min(count, (bound - start - 1) / step + 1);
    };
    return {steps_to(0), steps_to(extent)};
}

/// How the window moves along one axis, whatever the sizes.
struct Sliding {
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_before = 0;
    int64_t pad_after = 0;
    int64_t unreached = 0;  ///< Elements of the padded image after the last window: ConvTranspose's output_padding.
};

struct WindowAxis : Sliding {
    int64_t image;
    int64_t taps;
    int64_t positions;

    /// Outside [0, image), it is in the padding.
    int64_t coordinate(int64_t position, int64_t tap) const { return position * stride + tap * dilation - pad_before; }

    /// Whether each position reads just the element at its own place.
    bool is_pointwise() const { return taps == 1 && stride == 1 && positions == image && pad_before == 0; }

    /// From the first tap of the first position to the last tap of the last.
    int64_t reach() const { return (positions - 1) * stride + (taps - 1) * dilation + 1; }

    Interval taps_inside(int64_t position) const {
        return steps_inside(coordinate(position, 0), dilation, taps, image);
    }
    Interval positions_inside(int64_t tap) const { return steps_inside(coordinate(0, tap), stride, positions, image); }
};

struct Window {
    std::vector<WindowAxis> axes;
    Shape image;
    Shape taps;
    Shape positions;
};

/// A window whose sizes are still open.
struct WindowRule {
    /// The last two pad as much as the sizes need, and differ in which end gets an odd element.
    enum class Padding : uint8_t { Given, MoreAfter, MoreBefore };

    std::vector<Sliding> axes;
    Padding padding = Padding::Given;

    /// Only the last extents of each shape are read, so it may have batch and channel axes in front.
    Window place(const Shape& image, const Shape& taps, const Shape& positions) const;
};

/// Consecutive elements of a dense row that lie a stride apart in one channel of the image.
struct Run {
    int64_t in_row;
    int64_t in_image;
    int64_t count;
};

/// What each tap reads, outside the padding, at a range of positions. It is the same for every channel.
class TapRuns {
  public:
    explicit TapRuns(const Window& window);

    /// Positions and taps are numbered in row-major order. The rows of the runs start at `positions.first`.
    void select(Interval positions);

    std::span<const Run> of(int64_t tap) const {
        return {runs_.data() + starts_[tap], runs_.data() + starts_[tap + 1]};
    }
    int64_t tap_count() const { return std::ssize(starts_) - 1; }
    int64_t stride() const { return window_.axes.back().stride; }

    /// Adds a row with an element for each selected position to the places in `image` that the tap reads.
    template <class T>
    void add_to_image(T* image, int64_t tap, const T* row) const {
        const int64_t step = stride();
        for (const Run run : of(tap)) {
            for (int64_t i = 0; i < run.count; ++i) {
                T& sum = image[run.in_image + i * step];
                sum = static_cast<T>(wrapping(sum) + wrapping(row[run.in_row + i]));
            }
        }
    }

  private:
    /// Selected positions that differ only in the last axis.
    struct Line {
        Shape start;
        int64_t in_row;
        int64_t count;
    };

    template <class T>
    static auto wrapping(T x) {
        return static_cast<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(x);
    }

    void add_run(const Line& line, const Shape& tap);

    const Window& window_;
    std::vector<Interval> inside_;  ///< `positions_inside` for each tap of the last axis.
    std::vector<Line> lines_;
    std::vector<Run> runs_;
    std::vector<size_t> starts_;
};

}  // namespace onnxweld
