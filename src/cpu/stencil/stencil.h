// A window over one channel of NCHW images, with vectors along a line: a depthwise convolution, or a small pool.
//
// The channel is copied into a *frame* that holds its padding, with the last axis dealt into one row for each phase of
// the stride. Every tap then reads consecutive elements, and none needs a test for the border.
#pragma once

#include "base/memory.h"
#include "cpu/stencil/inner_loops.h"

namespace onnxweld::stencil {

/// Whether the frame and the tables are small enough. Strides, dilations and pads can make them any size.
bool suits(const Window& window);

class Stencil {
  public:
    /// For float32 or float64, and a window that `suits`.
    Stencil(DType dtype, const Window& window);

    const InnerLoops& loops;

  private:
    friend class Frame;

    void list_lines(const Window& window);
    void list_bands(const Window& window);
    void list_columns(const Window& window);

    DType dtype_;
    Framing framing_;
    Shape strides_;  ///< Of the frame.
    int64_t size_;
    Windows windows_;
};

/// One thread's frame.
class Frame {
  public:
    Frame(const Stencil& stencil, double padding);

    /// Returns whether the channel may hold a NaN.
    bool load(const Channel& channel) const {
        return stencil_.loops.fill(memory_.data(), channel, stencil_.framing_, padding_);
    }

    /// Writes the channel's dense results.
    void fold(InnerLoops::Fold run, void* result, const void* factors) const {
        run(result, memory_.data(), factors, stencil_.windows_);
    }

  private:
    const Stencil& stencil_;
    double padding_;
    Scratch memory_;
};

}  // namespace onnxweld::stencil
