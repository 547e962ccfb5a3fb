#include "kernels/channels_last/conv.h"

#include "kernels/channels_last/problem.h"

namespace onnxweld::channels_last {
namespace {

// With fewer channels or filters, the transforms cost more than the multiplications that they save.
constexpr int64_t kLeastWinogradChannels = 32;

constexpr int64_t kMostPlanes = 4;

// Planes copies whole lines, of which a longer stride or dilation would read little.
constexpr int64_t kLongestPlaneStep = 4;

LoopProgram plain_store() {
    LoopProgram program;
    program.store(program.load(DType::Float32, Level::Full));
    return program;
}

Task task_for(Problem problem, const Shape& taps) {
    if (!problem.recipe->weights) return slide_over_channels(std::move(problem));
    switch (problem.recipe->weights->method()) {
        case Method::Patches: return multiply_patches(std::move(problem));
        case Method::Planes: return multiply_planes(std::move(problem));
        case Method::Winograd: return multiply_frequencies(std::move(problem));
        default: break;
    }
    const bool is_small = is_small_window(problem.recipe->rule, taps);
    return is_small ? convolve_small_depthwise(std::move(problem)) : slide_over_channels(std::move(problem));
}

Kernel kernel_for(Recipe recipe, std::optional<Shape> pool_taps) {
    return [recipe = std::make_shared<const Recipe>(std::move(recipe)), pool_taps](std::span<const Operand> operands) {
        const auto count = static_cast<double>(operands.back().shape.count());
        if (count == 0) return Task{[](Addresses) {}};
        const Shape& taps = pool_taps ? *pool_taps : operands[1].shape;
        Problem problem(recipe, operands, taps);
        Task task = task_for(std::move(problem), taps);
        const auto per_result = static_cast<double>(pool_taps ? taps.count() : 2 * taps.count(1, taps.size()));
        task.flops = count * (per_result + recipe->epilogue.program().flops());
        if (recipe->expansion)
            task.flops += 2 * static_cast<double>(operands[0].shape.count()) * static_cast<double>(taps[0]);
        return task;
    };
}

}  // namespace

bool suits_planes(const WindowRule& rule, const Shape& weights) {
    const Sliding& columns = rule.axes[1];
    return weights[1] <= kMostPlanes && std::max(columns.stride, columns.dilation) <= kLongestPlaneStep &&
           weights[0] <= Epilogue::kMostColumns && is_shallow(weights.count(1, 4), weights[0]);
}

bool suits_expansion(const WindowRule& rule, const Shape& weights) {
    const auto is_plain = [](const Sliding& axis) {
        return axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0;
    };
    return weights[2] == 1 && weights[3] == 1 && weights[1] <= kMostShallowDepth &&
           std::ranges::all_of(rule.axes, is_plain);
}

bool is_small_window(const WindowRule& rule, const Shape& weights) {
    const auto suits = [&](const Sliding& axis) {
        return axis.dilation == 1 && axis.stride == rule.axes[0].stride && axis.stride <= 2;
    };
    return weights[2] == kDepthwiseSide && weights[3] == kDepthwiseSide && std::ranges::all_of(rule.axes, suits);
}

bool suits_winograd(const WindowRule& rule, const Shape& weights) {
    const auto is_plain = [](const Sliding& axis) { return axis.stride == 1 && axis.dilation == 1; };
    return weights[2] == 3 && weights[3] == 3 && std::ranges::all_of(rule.axes, is_plain) &&
           std::min(weights[0], weights[1]) >= kLeastWinogradChannels;
}

Weights::Weights(Method method, const float* data, const Operand& layout) : method_(method) {
    const int64_t filters = layout.shape[0];
    const int64_t channels = layout.shape[1];
    const int64_t width = layout.shape[3];
    const int64_t taps = layout.shape[2] * width;
    const auto weight = [&, strides = layout.strides](int64_t filter, int64_t channel, int64_t y, int64_t x) {
        return data[filter * strides[0] + channel * strides[1] + y * strides[2] + x * strides[3]];
    };
    if (method == Method::Depthwise) {
        for (int64_t i = 0; i < taps * filters; ++i)
            taps_.push_back(weight(i % filters, 0, i / filters / width, i / filters % width));
        return;
    }
    matrix_.emplace(DType::Float32, (method == Method::Winograd ? kFrequencies : taps) * channels, filters);
    // A panel's filters for one channel at a time, so that both sides are touched a cache line at a time.
    const int64_t panel = matrix_->micro().panel_width;
    std::vector<float> gathered(static_cast<size_t>(taps * panel));
    for (int64_t first = 0; first < filters; first += panel) {
        const int64_t padded = matrix_->width_at(first);
        const int64_t tap_stride = channels * padded;
        std::ranges::fill(gathered, 0);
        for (int64_t channel = 0; channel < channels; ++channel) {
            for (int64_t y = 0, tap = 0; tap < taps; ++y) {
                for (int64_t x = 0; x < width; ++x, ++tap) {
                    for (int64_t i = 0; i < std::min(panel, filters - first); ++i)
                        gathered[tap * padded + i] = weight(first + i, channel, y, x);
                }
            }
            auto* const row = static_cast<float*>(matrix_->at(channel, first));
            if (method == Method::Winograd) find_micro().transform_weights(row, tap_stride, gathered.data(), padded);
            for (int64_t tap = 0; tap < taps && method != Method::Winograd; ++tap) {
                std::copy_n(gathered.data() + tap * padded, padded, row + tap * tap_stride);
            }
        }
    }
}

Kernel conv_kernel(WindowRule rule, std::shared_ptr<const Weights> weights, std::optional<LoopProgram> epilogue,
                   std::optional<Expansion> expansion) {
    return kernel_for({std::move(rule), std::move(weights), TileProgram(std::move(epilogue).value_or(plain_store())),
                       std::move(expansion)},
                      {});
}

Kernel pool_kernel(Pooling pooling, WindowRule rule, const Shape& taps) {
    return kernel_for({std::move(rule), nullptr, TileProgram(plain_store()), {}, pooling}, taps);
}

}  // namespace onnxweld::channels_last
