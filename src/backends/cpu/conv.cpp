// Lowers the convolutions: chooses each one's layout and method, and packs its constant weights. The methods themselves
// are in cpu/conv, and all but the depthwise ones run on the GEMM driver of cpu/gemm/gemm.h.
#include "backends/cpu/conv.h"

#include "backends/cpu/passes.h"
#include "cpu/conv/nchw/conv.h"
#include "cpu/conv/nhwc/winograd_transforms.h"
#include "cpu/gemm/bfloat16.h"
#include "cpu/gemm/int8/micro_kernel.h"
#include "ops/nn/conv_shapes.h"
#include "ops/packed_weights.h"
#include "ops/rules.h"

namespace onnxweld {
namespace {

using nhwc::Method;

/// A trained convolution of so many filters starts NHWC, since the kernels for its gradients need that.
constexpr int64_t kLeastTrainedFilters = 12;

// What a core does in a cycle, as measured on AVX-512 by `make bench-layers`.
constexpr double kProductsInNhwc = 28;
constexpr double kProductsInNchw = 24;
constexpr double kProductsByWinograd = 50;
constexpr double kSlidingTaps = 22;
constexpr double kTiledElements = 4;   ///< Into a sliding window's tile, in NHWC.
constexpr double kFramedElements = 2;  ///< Into a stencil's frame, in NCHW, at a stride of up to 2.
constexpr double kPackedElements = 6;
constexpr double kIm2colElements = 3;
constexpr double kSpacedIm2colElements = 1;  ///< At a stride of over 2.
constexpr double kScatteredElements = 1;

constexpr double kCyclesToStartStencil = 170;

/// A sliding window transposes NCHW a line at a time. Images with shorter lines are better transposed whole.
constexpr int64_t kLeastTransposedLine = 48;

/// Each phase of a transposed convolution is a GEMM of its own.
constexpr int64_t kMostPhases = 64;

/// Weights that are not constant are packed at each call, which takes this many pixels to repay.
constexpr int64_t kLeastPixelsToPack = 32;

/// What a stage may hold of Winograd's transformed weights. More would not stay in any last-level cache.
constexpr size_t kMostTransformedBytes = size_t{48} << 20;
constexpr std::string_view kTransformAheadFlag = "_transform_ahead";

Shape weights_shape(const Call& c) {
    return Shape(constants_of(c.dims(1)).value());
}

WindowRule rule_of(const Call& c) {
    return window_rule(c, spatial_rank(c));
}

bool repays_packing(const Call& c) {
    const Dims result = convolved_dims(c, 1);
    return c.rank(0) == 4 && weights_shape(c).count(2, 4) <= nhwc::kMostTrainedTaps &&
           holds(result[0] * result[2] * result[3] >= kLeastPixelsToPack);
}

bool is_first_layer(const Call& c) {
    return c.dtype(0) == DType::Float32 && group_count(c) == 1 &&
           nhwc::suits_first_layer(rule_of(c), weights_shape(c)) && holds(c.dims(0)[3] >= nhwc::kLeastFirstLayerWidth);
}

bool may_take_winograd(const Call& c) {
    return c.dtype(0) == DType::Float32 && group_count(c) == 1 &&
           nhwc::suits_winograd(rule_of(c), weights_shape(c), c.is_constant(1) ? nhwc::kMostWinogradDilation : 1);
}

/// Tiles that interleave cover a long stretch, much of which may lie beyond the result. Two fifths must be used.
bool fills_dilated_tiles(const WindowRule& rule, const Dims& result) {
    const auto covered = [&](size_t axis) {
        const int64_t stretch = nhwc::kLargeTileSide * rule.axes[axis].dilation;
        return (result[2 + axis] + (stretch - 1)) / stretch * stretch;
    };
    return (rule.axes[0].dilation == 1 && rule.axes[1].dilation == 1) ||
           holds(2 * covered(0) * covered(1) <= 5 * result[2] * result[3]);
}

Method nhwc_method(const Call& c) {
    if (is_depthwise(c)) return Method::Depthwise;
    if (is_first_layer(c)) return Method::FirstLayer;
    if (!may_take_winograd(c)) return Method::Im2col;
    const Dims result = convolved_dims(c, 1);
    if (!fills_dilated_tiles(rule_of(c), result)) return Method::Im2col;
    const Dim positions = product(spatial_dims(result));
    if (holds(positions >= nhwc::kLeastWinogradPositions)) return Method::Winograd;
    // With constant weights, an image's results do not depend on the size of its batch.
    if (c.is_constant(1)) return Method::Im2col;
    const auto settle = [](const auto& condition) { return holds(condition); };
    return nhwc::repays_winograd_in_training(result[0], result[2], result[3], settle) ? Method::Winograd
                                                                                      : Method::Im2col;
}

const gemm::MicroKernel& micro_kernel_of(const Call& c) {
    if (c.dtype(0) == DType::BFloat16) return *gemm::bfloat16::best_micro_kernel();
    return is_float(c.dtype(1)) ? gemm::float_micro_kernel(c.dtype(1)) : gemm::int8::best_micro_kernel();
}

ConvSettings settings_of(const KernelCall& c, WindowRule rule, int64_t groups) {
    return {micro_kernel_of(c), std::move(rule), groups, c.input_count(), gemm::share_epilogue(c.epilogue)};
}

ConvSettings settings_of(const KernelCall& c, int64_t groups) {
    return settings_of(c, rule_of(c), groups);
}

gemm::PackedWeights pack_filters(const KernelCall& c, size_t input, const ConvSettings& settings) {
    return pack_weights(c, input, settings.micro, [&](const Operand& weights) {
        return gemm::WeightLayout::of_filters(weights, settings.groups);
    });
}

nhwc::Weights pack_for(const KernelCall& c, Method method, const ConvSettings& settings) {
    nhwc::Weights weights{.dequantising = dequantising_of(c)};
    if (method == Method::Depthwise) {
        if (!c.is_constant(1)) return weights;
        const ConstantOperand given = c.constant_operand(1).value();
        weights.taps = c.shared<nhwc::DepthwiseTaps>(given.buffer, "depthwise", [&] {
            return nhwc::DepthwiseTaps(given.buffer->tensor().data(), given.layout);
        });
        return weights;
    }
    weights.matrix = pack_filters(c, 1, settings);
    if (method == Method::Winograd && c.attributes.flag(kTransformAheadFlag)) {
        weights.transformed = c.shared<gemm::PackedMatrix>(weights.matrix, "Winograd", [&] {
            return nhwc::transform_for_winograd(Context::current(), *weights.matrix);
        });
    }
    return weights;
}

Kernel lower_conv(const KernelCall& c) {
    if (!c.attributes.flag(kNhwcFlag)) return nchw::conv_kernel(settings_of(c, group_count(c)));
    const Method method = nhwc_method(c);
    const ConvSettings settings = settings_of(c, method == Method::Im2col ? group_count(c) : 1);
    return nhwc::conv_kernel(settings, method, pack_for(c, method, settings));
}

Kernel lower_int8(const KernelCall& c) {
    const ConvSettings settings = settings_of(c, group_count(c));
    return nhwc::conv_kernel(settings, Method::Im2col, {pack_filters(c, 1, settings)});
}

Kernel lower_transposed(const KernelCall& c) {
    const ConvSettings settings = settings_of(c, transposed_rule(c), group_count(c));
    if (!c.attributes.flag(kNhwcFlag)) return nchw::conv_transpose_kernel(settings);
    return nhwc::conv_transpose_kernel(settings, pack_weights(c, 1, settings.micro, [](Operand weights) {
                                           std::swap(weights.shape[0], weights.shape[1]);
                                           std::swap(weights.strides[0], weights.strides[1]);
                                           return gemm::WeightLayout::of_filters(weights, 1);
                                       }));
}

Kernel lower_expanded(const KernelCall& c) {
    const ConvSettings settings = settings_of(c, 1);
    nhwc::Expansion expansion{.weights = pack_filters(c, ExpandingWeights, settings),
                              .has_bias = c.has(ExpandingBias),
                              .low = static_cast<float>(c.attributes.real("_low", -kInfinity)),
                              .high = static_cast<float>(c.attributes.real("_high", kInfinity))};
    return nhwc::conv_kernel(settings, Method::Depthwise, pack_for(c, Method::Depthwise, settings),
                             std::move(expansion));
}

/// Row tiling may split the batch only in NHWC with constant weights. Others would be packed again for each block.
bool images_by_row(const Call& c, size_t input) {
    return input == 0 && c.attributes.flag(kNhwcFlag) && c.is_constant(1);
}

/// The cycles that NHWC saves on a GEMM of each pixel. Its vectors lie along the filters, and NCHW's along the pixels.
double gemm_saving(const Dims& images, int64_t depth, int64_t filters, double products_in_nhwc, double copied_in_nchw) {
    const Dims pixels = spatial_dims(images);
    const auto width = static_cast<double>(filters);
    const double in_nchw = (width / kProductsInNchw + 1 / copied_in_nchw) * padding_factor(product(pixels));
    const double in_nhwc = width * padding_factor(filters) / products_in_nhwc;
    return (in_nchw - in_nhwc) * static_cast<double>(depth) * typical_count(pixels);
}

double saving_of(const Call& c, Method method) {
    const Shape weights = weights_shape(c);
    const Dims result = convolved_dims(c, 1);
    const int64_t depth = weights.count(1, weights.size());
    if (method == Method::Depthwise) return sliding_saving(rule_of(c), depth, result);
    const int64_t groups = group_count(c);
    const bool is_spaced = rule_of(c).axes.back().stride > 2;
    const double copied = is_spaced ? kSpacedIm2colElements : depth == weights[1] ? kPackedElements : kIm2colElements;
    return static_cast<double>(groups) * gemm_saving(result, depth, weights[0] / groups,
                                                     method == Method::Winograd ? kProductsByWinograd : kProductsInNhwc,
                                                     copied);
}

std::optional<NhwcKernel> nhwc_transposed(const Call& c, bool /*has_several_convolutions*/) {
    if (c.dtype(1) != DType::Float32 || !c.is_constant(1) || group_count(c) != 1) return std::nullopt;
    double phases = 1;
    for (const Sliding& axis : transposed_rule(c).axes) phases *= static_cast<double>(axis.stride);
    const Shape weights = weights_shape(c);
    if (phases > kMostPhases || weights.count() == 0) return std::nullopt;
    if (c.dtype(0) == DType::BFloat16) return NhwcKernel();
    const int64_t taps = weights.count(2, weights.size());
    const double scattered = static_cast<double>(taps * weights[1]) * typical_count(spatial_dims(c.dims(0)));
    return NhwcKernel{gemm_saving(c.dims(0), taps * weights[0], weights[1], kProductsInNhwc, kPackedElements) +
                      scattered / kScatteredElements};
}

decltype(Lowering::nhwc) always(NhwcKernel kernel) {
    return [kernel](const Call&, bool) { return kernel; };
}

const RegisterLowerings kConvolutions{
    {"Conv", lower_conv, nhwc_conv, images_by_row},
    {"ConvInteger", lower_int8, always({})},
    {"ExpandedDepthwise", lower_expanded, always({}), images_by_row},
    {"ConvTranspose", lower_transposed, nhwc_transposed, images_by_row},
    {"DeformConv",
     [](const KernelCall& c) {
         return nchw::deformable_conv_kernel(settings_of(c, group_count(c)), group_count(c, "offset_group"));
     }},
    {"WeightGradient",
     [](const KernelCall& c) { return nhwc::weight_gradient_kernel(window_rule(c, 2), group_count(c) > 1); },
     always({.layouts = ImageLayouts::Nhwc, .inputs = 2, .has_nhwc_result = false})},
    {"ImageGradient",
     [](const KernelCall& c) { return nhwc::image_gradient_kernel(window_rule(c, 2), group_count(c) > 1); },
     always({.layouts = ImageLayouts::Nhwc})},
    {"MaxPoolGradient",
     [](const KernelCall& c) { return nhwc::max_pool_gradient_kernel(window_rule(c, 2), kernel_shape(c)); },
     always({.layouts = ImageLayouts::Nhwc, .inputs = 2})},
};

}  // namespace

bool is_depthwise(const Call& c) {
    return group_count(c) > 1 && c.dims(1)[0].is(group_count(c)) && c.dims(1)[1].is(1);
}

void budget_winograd(Graph& graph) {
    Builder builder(graph);
    std::multimap<size_t, Node*> by_size;
    for (Node& node : graph.nodes) {
        if (node.op->name != "Conv") continue;
        const Call c(builder, node);
        if (!c.is_constant(1) || !may_take_winograd(c)) continue;
        by_size.emplace(nhwc::kWinogradGrowth * bytes_of(c.dtype(1), weights_shape(c)), &node);
    }
    for (size_t total = 0; const auto& [bytes, node] : by_size) {
        total += bytes;
        if (total <= kMostTransformedBytes) node->attributes.set(std::string(kTransformAheadFlag), 1);
    }
}

std::optional<NhwcKernel> nhwc_conv(const Call& c, bool has_several_convolutions) {
    if (c.dtype(1) != DType::Float32 || !constants_of(c.dims(1))) return std::nullopt;
    const Shape weights = weights_shape(c);
    const Shape taps(std::span(weights.begin() + 2, weights.end()));
    if (weights.count() == 0 || (is_depthwise(c) && !nhwc::suits_sliding(rule_of(c), taps))) return std::nullopt;
    if (c.dtype(0) != DType::Float32) return NhwcKernel();
    const bool is_trained = !c.is_constant(1);
    if (is_trained && !(has_several_convolutions && (is_depthwise(c) || group_count(c) == 1) && repays_packing(c))) {
        return std::nullopt;
    }
    const Method method = nhwc_method(c);
    NhwcKernel kernel{.layouts = method == Method::FirstLayer ? ImageLayouts::Nchw : ImageLayouts::SliceOfNhwc};
    if (is_trained) {
        if (is_depthwise(c) || weights[0] < kLeastTrainedFilters) kernel.saving = 0;
        return kernel;
    }
    kernel.saving = saving_of(c, method);
    if (method == Method::Depthwise) kernel.layouts = sliding_layouts(c);
    if (method == Method::Im2col && nhwc::is_pointwise(rule_of(c), weights)) kernel.layouts = ImageLayouts::Either;
    return kernel;
}

bool gains_from_bfloat16(const Call& c, const gemm::MicroKernel& micro) {
    if (c.dtype(0) != DType::Float32 || !c.is_constant(1)) return false;
    const bool is_transposed = c.node().op->name == "ConvTranspose";
    if (!(is_transposed ? nhwc_transposed : nhwc_conv)(c, false)) return false;
    const Shape weights = weights_shape(c);
    const int64_t channels = weights[is_transposed ? 0 : 1];
    const int64_t filters = is_transposed ? weights[1] : weights[0] / group_count(c);
    const int64_t depth = is_transposed ? channels : weights.count(1, weights.size());
    if (channels % micro.k_step != 0 || !gemm::bfloat16::repays(depth, filters)) return false;
    return is_transposed || static_cast<double>(micro.products_per_cycle) > kProductsByWinograd ||
           nhwc_method(c) != Method::Winograd;
}

double sliding_saving(const WindowRule& rule, int64_t taps, const Dims& result) {
    double read = 1;  // The elements of the images for each result.
    for (const Sliding& axis : rule.axes) read *= static_cast<double>(axis.stride);
    const double folding = static_cast<double>(taps) / kSlidingTaps;
    // A stencil's lines share their loads only at a stride of 1.
    const bool shares_loads = rule.axes.size() >= 2 && rule.axes.end()[-2].stride == 1;
    const double framed = rule.axes.back().stride > 2 ? kSpacedIm2colElements : kFramedElements;
    const double in_nchw = (read / framed + folding * (shares_loads ? 1 : 2)) * padding_factor(result.back());
    const double in_nhwc = (read / kTiledElements + folding) * padding_factor(result[1]);
    return ((in_nchw - in_nhwc) * typical_count(spatial_dims(result)) + kCyclesToStartStencil) *
           typical_count({&result[1], 1});
}

ImageLayouts sliding_layouts(const Call& c) {
    const Dim width = c.dims(0).back();
    return width.is_constant() && width.settle() < kLeastTransposedLine ? ImageLayouts::SliceOfNhwc
                                                                        : ImageLayouts::Either;
}

nhwc::Dequantising dequantising_of(const Call& c) {
    return {static_cast<float>(c.attributes.real(kZeroPointAttribute, 0)),
            static_cast<float>(c.attributes.real(kScaleAttribute, 1))};
}

}  // namespace onnxweld
