// A thread takes one window, and visits only its taps that are inside the image.
#include "cuda/kernels/windows.h"

namespace onnxweld::cuda {
namespace {

constexpr double kMostTaps = 1 << 16;

constexpr std::string_view kWindow = R"cuda(
    // How many steps of `step` from `start` it takes to reach `bound`, up to `most`.
    const auto steps_to = [](Index bound, Index start, Index step, Index most) {
        return bound <= start ? 0 : min(most, (bound - start - 1) / step + 1);
    };
    FOR_EACH_IN_GRID(i, count) {
        const Index channel = i / position_count;
        const Coordinates position(i % position_count, positions);
        Index corner[kRank], inside[kRank], inside_count = 1;
        double padded_count = 1;
#pragma unroll
        for (int axis = 0; axis < kRank; ++axis) {
            const Index start = position[axis] * stride[axis] - pad[axis];
            const Index skipped = steps_to(0, start, dilation[axis], taps[axis]);
            corner[axis] = start + skipped * dilation[axis];
            inside[axis] = steps_to(image[axis], start, dilation[axis], taps[axis]) - skipped;
            inside_count *= inside[axis];
            padded_count *= steps_to(image[axis] + pad_after[axis], start, dilation[axis], taps[axis]);
        }
        const auto for_each_tap = [&](auto visit) {
            for (Index k = 0; k < inside_count; ++k) {
                Coordinates point(k, inside);
#pragma unroll
                for (int axis = 0; axis < kRank; ++axis) point.on[axis] = corner[axis] + point[axis] * dilation[axis];
                visit(images[channel * image_count + point.dot(image_strides)], point);
            }
        };)cuda";

// The first largest element, or the first NaN.
constexpr std::string_view kMaximum = R"cuda(
        T best = lowest<T>();
        Index found = -1;
        for_each_tap([&](T x, const auto& point) {
            if (found >= 0 && (x <= best || best != best)) return;
            best = x;
            found = channel * image_count + point.dot(numbering);
        });
        result[i] = best;)cuda";

constexpr std::string_view kSum = R"cuda(
        Sum sum = 0;
        for_each_tap([&](T x, const auto&) { sum += kAddsMagnitudes ? op::Abs(x) : x; });)cuda";

}  // namespace

std::optional<Task> pool_task(const Gpu& gpu, const Pool& pool, Operands operands) {
    const Shape& result = operands[1].shape;
    const Window window = pool.rule.place(operands[0].shape, pool.taps, result);
    double most_inside = 1;
    for (const WindowAxis& axis : window.axes) most_inside *= static_cast<double>(axis.most_taps_inside());
    if (most_inside > kMostTaps) return std::nullopt;
    std::vector<int64_t> pads_after;
    for (const WindowAxis& axis : window.axes) pads_after.push_back(axis.pad_after);

    Launch launch(gpu, "pool", operands);
    declare_window(launch, window);
    launch.type("T", operands[0].dtype).operand("images", 0).operand("result", 1).sizes("pad_after", pads_after);
    launch.sizes("image_strides", dense_strides(window.image)).size("image_count", window.image.count());
    launch.divisor("position_count", window.positions.count()).size("count", result.count());
    if (pool.pooling == Pooling::Max) {
        Shape numbering = dense_strides(window.image);
        for (size_t i = 0; pool.order == StorageOrder::ColumnMajor && i < numbering.size(); ++i) {
            numbering[i] = window.image.count(0, i);
        }
        launch.sizes("numbering", numbering).code(kWindow).code(kMaximum);
        if (operands.size() > 2 && operands[2].dtype != DType::Undefined) {
            launch.operand("indices", 2).code("indices[i] = found;");
        }
    } else {
        launch.type("Sum", window.taps.count() > kMostNarrowTerms ? DType::Float64 : operands[0].dtype);
        launch.constant("kAddsMagnitudes", int{pool.pooling == Pooling::SumOfMagnitudes}).code(kWindow).code(kSum);
        const char* const divisor = pool.pooling == Pooling::Mean         ? "inside_count"
                                    : pool.pooling == Pooling::PaddedMean ? "padded_count"
                                                                          : "1";
        launch.code(text("result[i] = T(sum / Sum({}));", divisor));
    }
    Task task = launch.code("}").in_threads(result.count());
    task.flops = static_cast<double>(result.count()) * most_inside;
    return task;
}

}  // namespace onnxweld::cuda
