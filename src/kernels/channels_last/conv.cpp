#include "kernels/channels_last/conv.h"

#include "kernels/channels_last/problem.h"

namespace onnxweld::channels_last {
namespace {

// With fewer channels or filters, the transforms cost more than the multiplications that they save.
constexpr int64_t kLeastWinogradChannels = 32;

LoopProgram plain_store() {
    LoopProgram program;
    program.store(program.load(DType::Float32, Level::Full));
    return program;
}

Kernel kernel_for(Recipe recipe, std::optional<Shape> pool_taps) {
    return [recipe = std::make_shared<const Recipe>(std::move(recipe)), pool_taps](std::span<const Operand> operands) {
        const auto count = static_cast<double>(operands.back().shape.count());
        if (count == 0) return Task{[](Addresses) {}};
        const Shape& taps = pool_taps ? *pool_taps : operands[1].shape;
        Problem problem(recipe, operands, taps);
        const Method method = recipe->weights ? recipe->weights->method() : Method::Depthwise;
        Task task = method == Method::Patches    ? multiply_patches(std::move(problem))
                    : method == Method::Winograd ? multiply_frequencies(std::move(problem))
                                                 : slide_over_channels(std::move(problem));
        const auto per_result = static_cast<double>(pool_taps ? taps.count() : 2 * taps.count(1, taps.size()));
        task.flops = count * (per_result + recipe->epilogue.program().flops());
        return task;
    };
}

}  // namespace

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
            for (int64_t tap = 0; tap < taps && method == Method::Patches; ++tap) {
                std::copy_n(gathered.data() + tap * padded, padded, row + tap * tap_stride);
            }
        }
    }
}

Kernel conv_kernel(WindowRule rule, std::shared_ptr<const Weights> weights, std::optional<LoopProgram> epilogue) {
    return kernel_for({std::move(rule), std::move(weights), TileProgram(std::move(epilogue).value_or(plain_store()))},
                      {});
}

Kernel max_pool_kernel(WindowRule rule, const Shape& taps) {
    return kernel_for({std::move(rule), nullptr, TileProgram(plain_store())}, taps);
}

}  // namespace onnxweld::channels_last
