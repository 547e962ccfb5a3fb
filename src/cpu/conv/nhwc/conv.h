// Convolutions and pools of images in NHWC. A pixel's channels are then whole vectors, whatever the image's size.
//
// Every convolution multiplies the padding's zeros as it does other inputs, so a weight that is not finite makes a NaN
// of them. "NHWC" stands for channels last in any number of axes, and its pixels may be a slice of wider ones.
#pragma once

#include "cpu/conv/nhwc/depthwise_taps.h"
#include "cpu/conv/nhwc/sliding_loops.h"
#include "cpu/conv/problem.h"
#include "cpu/pool/pool.h"

namespace onnxweld::nhwc {

enum class Method : uint8_t {
    Im2col,      ///< GEMM of im2col by the weights. It also takes int8 with any strides, and 1 x 1 windows in NCHW.
    FirstLayer,  ///< The same for images of a few channels that are still in NCHW, through an indirection buffer.
    Winograd,    ///< F(4x4, 3x3). It takes a quarter of the multiplications, and errs by 1e-5 of the largest result.
    Depthwise,   ///< One filter for each channel, and no GEMM. It also takes bytes, and float32 in NCHW.
};

/// Whether the window and the channels are small enough for FirstLayer, given images of `kLeastFirstLayerWidth`.
bool suits_first_layer(const WindowRule& rule, const Shape& weights);
constexpr int64_t kLeastFirstLayerWidth = 16;

/// Whether Winograd would be faster than Im2col, given results of `kLeastWinogradPositions`.
bool suits_winograd(const WindowRule& rule, const Shape& weights, int64_t most_dilation = 1);

/// For constant weights. With more, the tiles that interleave would not stay in the cache.
constexpr int64_t kMostWinogradDilation = 8;
constexpr int64_t kLeastWinogradPositions = 144;

/// Whether Depthwise or a pool can take this window: its tile must be of a bounded size.
bool suits_sliding(const WindowRule& rule, const Shape& taps);

/// A larger window that is not constant is more likely a second image than a filter.
constexpr int64_t kMostTrainedTaps = 11 * 11;

/// Constant weights, in the form that their method reads. If all are null, each call packs its own.
struct Weights {
    gemm::PackedWeights matrix;
    gemm::PackedWeights transformed;  ///< For Winograd. If it is null, each call transforms `matrix` piece by piece.
    std::shared_ptr<const DepthwiseTaps> taps;
    Dequantising dequantising;  ///< Of the images, for Depthwise.
};

/// Transformed weights are so many times as large as the originals.
constexpr size_t kWinogradGrowth = 4;
gemm::PackedMatrix transform_for_winograd(const Context& context, const gemm::PackedMatrix& weights);

/// A 1 x 1 convolution with a clip, fused ahead of a depthwise one. Its weights and bias follow that one's weights
/// among the inputs.
struct Expansion {
    static constexpr size_t kBias = 3;

    gemm::PackedWeights weights;
    bool has_bias;
    float low;
    float high;
};

/// Whether each window is the one pixel at its own place.
bool is_pointwise(const WindowRule& rule, const Shape& weights);

/// Whether a convolution of one group may be an Expansion, and whether a depthwise one may follow it.
bool suits_expansion(const WindowRule& rule, const Shape& weights);
bool is_3x3(const WindowRule& rule, const Shape& weights);

/// `settings.groups` is 1, even for Depthwise, unless the method is Im2col.
///
/// With an int8 micro-kernel, Im2col gives the convolution of `x - x_zero` with `w - w_zero` in int32. After the images
/// and the weights come one zero point for the images, and one for the weights or for each filter.
Kernel conv_kernel(ConvSettings settings, Method method, Weights weights, std::optional<Expansion> expansion = {});

/// For one group. The weights are packed as a convolution's would be that has their first two axes swapped.
Kernel conv_transpose_kernel(ConvSettings settings, gemm::PackedWeights weights);

/// A maximum, or a mean that is summed in float32. It takes the same images as Depthwise.
Kernel pool_kernel(Pooling pooling, WindowRule rule, const Shape& taps, Dequantising dequantising,
                   std::optional<LoopProgram> epilogue);

/// The gradient of the weights of a convolution, whose padding is given. The operands are the images, the gradient of
/// its result, and then the weights' gradient, which is dense.
Kernel weight_gradient_kernel(WindowRule rule, bool is_depthwise);

/// The gradient of its images, which is a transposed convolution. The operands are the gradient of its result, the
/// weights, and then the images' gradient, whose extents need not be those that the window reaches.
Kernel image_gradient_kernel(WindowRule rule, bool is_depthwise);

/// The gradient of a max pool. The operands are the images, the gradient of its result, and then that of the images.
Kernel max_pool_gradient_kernel(WindowRule rule, const Shape& taps);

}  // namespace onnxweld::nhwc
