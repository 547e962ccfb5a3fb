// The vectorised inner loops of a Stencil, for the SIMD target in use. Offsets count elements.
#pragma once

#include <span>

#include "loop_ir/window.h"

namespace onnxweld::stencil {

/// How a channel goes into its frame.
struct Framing {
    struct Line {
        int64_t in_frame;
        int64_t in_channel;
    };

    std::vector<Line> lines;  ///< Those that are not padding.
    WindowAxis axis;          ///< Along a line.
    int64_t phase_length;     ///< Whole vectors.
};

/// The windows, in *bands* of 8 lines of results, or 4, or 1. A band's sums stay in registers.
struct Windows {
    struct Band {
        int64_t in_frame;
        int64_t in_result;
        int64_t lines;
    };

    /// The first of `column_taps` taps that lie a line of the band apart, so that its lines share their loads.
    struct Column {
        int64_t in_frame;
        int64_t tap;
    };

    std::vector<Band> bands;
    int64_t line_length;
    int64_t frame_step;  ///< From one line of a band to the next; likewise in the result.
    int64_t result_step;
    std::vector<Column> columns;
    int64_t column_taps = 1;
    int64_t tap_step = 1;  ///< Between the weights of a column.
};

/// One channel of some dense images. All of those may be read.
struct Channel {
    const void* images;
    int64_t size_of_images;
    int64_t offset;
};

struct InnerLoops {
    int64_t lanes;

    /// Returns whether the frame may hold a NaN.
    bool (*fill)(void* frame, const Channel& channel, const Framing& framing, double padding);

    /// The `factors` of a weighted sum are a weight for each tap, and those of a mean a divisor for each result.
    using Fold = void (*)(void* result, const void* frame, const void* factors, const Windows& windows);
    Fold weighted_sum;

    // These are for float32 alone.
    Fold mean = nullptr;
    Fold max = nullptr;
    Fold max_of_numbers = nullptr;  ///< For a frame without NaN.
};

/// For float32 or float64.
const InnerLoops& inner_loops(DType dtype);

}  // namespace onnxweld::stencil
