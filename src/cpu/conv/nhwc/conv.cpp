#include "cpu/conv/nhwc/conv.h"

#include "cpu/conv/nhwc/problem.h"

namespace onnxweld::nhwc {
namespace {

// With fewer channels or filters, the transforms cost more than the multiplications that they save.
constexpr int64_t kLeastWinogradChannels = 16;

constexpr int64_t kMostFirstLayerChannels = 4;

// FirstLayer copies whole lines, of which a longer stride or dilation would read little.
constexpr int64_t kLongestFirstLayerStep = 4;

// A GEMM of this depth is one K block, and finishes its sums in registers.
constexpr int64_t kMostShallowDepth = 192;

// These keep a sliding window's tile within a few megabytes.
constexpr int64_t kMostSlidingTaps = 1024;
constexpr int64_t kLongestSlidingStride = 32;

}  // namespace

bool suits_sliding(const WindowRule& rule, const Shape& taps) {
    const auto is_short = [](const Sliding& axis) { return axis.stride <= kLongestSlidingStride; };
    return taps.size() <= 3 && taps.count() <= kMostSlidingTaps && std::ranges::all_of(rule.axes, is_short);
}

bool suits_first_layer(const WindowRule& rule, const Shape& weights) {
    const Sliding& columns = rule.axes.back();
    return weights.size() == 4 && weights[1] <= kMostFirstLayerChannels && weights.count(1, 4) <= kMostShallowDepth &&
           std::max(columns.stride, columns.dilation) <= kLongestFirstLayerStep;
}

bool is_pointwise(const WindowRule& rule, const Shape& weights) {
    const auto is_plain = [](const Sliding& axis) {
        return axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0;
    };
    return weights.count(2, weights.size()) == 1 && std::ranges::all_of(rule.axes, is_plain);
}

bool suits_expansion(const WindowRule& rule, const Shape& weights) {
    return is_pointwise(rule, weights) && weights[1] <= kMostShallowDepth;
}

bool is_3x3(const WindowRule& rule, const Shape& weights) {
    const auto suits = [&](const Sliding& axis) {
        return axis.dilation == 1 && axis.stride == rule.axes[0].stride && axis.stride <= 2;
    };
    return weights.size() == 4 && weights[2] == kDepthwiseSide && weights[3] == kDepthwiseSide &&
           std::ranges::all_of(rule.axes, suits);
}

bool suits_winograd(const WindowRule& rule, const Shape& weights, int64_t most_dilation) {
    const auto is_plain = [=](const Sliding& axis) { return axis.stride == 1 && axis.dilation <= most_dilation; };
    return weights.size() == 4 && weights[2] == 3 && weights[3] == 3 && std::ranges::all_of(rule.axes, is_plain) &&
           std::min(weights[0], weights[1]) >= kLeastWinogradChannels;
}

Kernel conv_kernel(ConvSettings settings, Method method, Weights weights, std::optional<Expansion> expansion) {
    auto choose = [method, weights = std::move(weights), expansion = std::move(expansion),
                   &inner = inner_loops()](ConvProblem sized) {
        Problem problem{std::move(sized), inner, weights};
        switch (method) {
            case Method::Im2col: return multiply_im2col(std::move(problem));
            case Method::FirstLayer: return multiply_first_layer(std::move(problem));
            case Method::Winograd: return multiply_winograd(std::move(problem));
            default: break;
        }
        const Operand& images = problem.operands[Problem::kImages];
        const bool is_usual = is_3x3(problem.window, problem.operands[Problem::kWeights].shape) &&
                              images.dtype == DType::Float32 && images.strides[1] == 1;
        return is_usual || expansion ? convolve_3x3_depthwise(std::move(problem), expansion)
                                     : slide_over_channels(std::move(problem), {}, weights.dequantising);
    };
    return kernel_from_method(std::move(settings), ConvDirection::Forward, std::move(choose));
}

Kernel pool_kernel(Pooling pooling, WindowRule rule, const Shape& taps, Dequantising dequantising,
                   std::optional<LoopProgram> epilogue) {
    const ConvSettings settings{gemm::float_micro_kernel(DType::Float32), std::move(rule), 1, 1,
                                gemm::share_epilogue(std::move(epilogue))};
    return [settings, pooling, taps, dequantising, &inner = inner_loops()](std::span<const Operand> operands) {
        const Shape& result = operands.back().shape;
        if (result.count() == 0) return Task();
        Task task =
            slide_over_channels({{settings, operands, settings.window.place(operands[0].shape, taps, result)}, inner},
                                pooling, dequantising);
        task.flops = static_cast<double>(result.count()) * static_cast<double>(taps.count());
        return task;
    };
}

}  // namespace onnxweld::nhwc
