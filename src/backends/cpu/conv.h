// What the CPU's passes ask of a convolution.
#pragma once

#include "backends/cpu/lowering.h"
#include "cpu/conv/nhwc/conv.h"

namespace onnxweld {

/// Whether a Conv has one filter for each of several channels.
bool is_depthwise(const Call& c);

/// Returns nullopt if a Conv cannot run in NHWC.
std::optional<NhwcKernel> nhwc_conv(const Call& c, bool has_several_convolutions);

/// Whether a Conv or a ConvTranspose of float32 would be faster on this bfloat16 micro-kernel.
bool gains_from_bfloat16(const Call& c, const gemm::MicroKernel& micro);

/// For a depthwise convolution or a pool.
ImageLayouts sliding_layouts(const Call& c);

/// The cycles that NHWC saves on each image, against a stencil, for such a window of so many taps.
double sliding_saving(const WindowRule& rule, int64_t taps, const Dims& result);
nhwc::Dequantising dequantising_of(const Call& c);

/// The inputs of ExpandedDepthwise.
enum ExpandedInput : uint8_t { Images, DepthwiseWeights, ExpandingWeights, ExpandingBias };

}  // namespace onnxweld
