// Lowers the pools.
#include "backends/cpu/conv.h"
#include "ops/nn/window_attributes.h"

namespace onnxweld {
namespace {

// The cycles for each element of the images, as measured by `make bench-layers`.
constexpr double kCyclesInNhwc = 0.25;
constexpr double kCyclesInNchw = 1.5;
constexpr double kCyclesToHalveInNchw = 0.25;

WindowRule pool_rule(const Call& c) {
    return window_rule(c, spatial_rank(c));
}

std::optional<NhwcKernel> nhwc_pool(const Call& c, std::string_view op, bool halves = false) {
    if (c.output_count() != 1 || !nhwc::suits_sliding(pool_rule(c), kernel_shape(c))) return std::nullopt;
    if (c.attributes.has(kScaleAttribute)) return NhwcKernel{.op = op};
    if (c.dtype(0) != DType::Float32) return std::nullopt;
    const Dims& images = c.dims(0);
    const int64_t taps = kernel_shape(c).count();
    const double saved = (halves ? kCyclesToHalveInNchw : kCyclesInNchw) - kCyclesInNhwc * padding_factor(images[1]);
    const double saving =
        taps <= kMostStencilTaps && !halves
            ? sliding_saving(pool_rule(c), taps, c.builder().graph()[c.node().outputs.front()].type.dims)
            : saved * typical_count(std::span(images).subspan(1));
    return NhwcKernel{.saving = saving, .layouts = sliding_layouts(c), .op = op};
}

std::optional<NhwcKernel> nhwc_max(const Call& c, bool /*has_several_convolutions*/) {
    const bool halves =
        kernel_shape(c) == Shape{2, 2} && c.attributes.integers("strides") == std::vector<int64_t>{2, 2};
    return nhwc_pool(c, "NhwcMaxPool", halves);
}

/// The NHWC kernel sums in float32.
std::optional<NhwcKernel> nhwc_mean(const Call& c, bool /*has_several_convolutions*/) {
    return kernel_shape(c).count() <= kMostNarrowTerms ? nhwc_pool(c, "NhwcAveragePool") : std::nullopt;
}

bool always_by_row(const Call& /*c*/, size_t /*input*/) {
    return true;
}

Kernel pool(const KernelCall& c, Pooling pooling) {
    if (!c.attributes.flag(kNhwcFlag)) return pool_kernel(c.dtype(0), pooling, pool_rule(c), kernel_shape(c));
    return nhwc::pool_kernel(pooling, pool_rule(c), kernel_shape(c), dequantising_of(c), c.epilogue);
}

Kernel lower_max(const KernelCall& c) {
    if (c.output_count() == 1) return pool(c, Pooling::Max);
    const auto order = c.attributes.flag("storage_order") ? StorageOrder::ColumnMajor : StorageOrder::RowMajor;
    return indexed_max_pool_kernel(c.dtype(0), order, pool_rule(c), kernel_shape(c));
}

Kernel lower_mean(const KernelCall& c) {
    return pool(c, c.attributes.flag("count_include_pad") ? Pooling::PaddedMean : Pooling::Mean);
}

const RegisterLowerings kPools{
    {"MaxPool", lower_max, nhwc_max},
    {"NhwcMaxPool", lower_max, {}, always_by_row},
    {"AveragePool", lower_mean, nhwc_mean},
    {"NhwcAveragePool", lower_mean, {}, always_by_row},
    {"LpPool", [](const KernelCall& c) { return pool(c, Pooling::SumOfMagnitudes); }},
};

}  // namespace
}  // namespace onnxweld
