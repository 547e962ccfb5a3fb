#include "kernels/pool.h"

#include "ops/nn/window_attributes.h"
#include "ops/rules.h"

namespace onnxweld {
namespace {

Type infer_pooled(const Call& c) {
    const Dims taps = dims_of(kernel_shape(c));
    const Dims& x = c.dims(0);
    // The specification's formulas for auto_pad come to the same with and without ceil_mode.
    const bool ceil_mode = c.attributes.flag("ceil_mode") && c.attributes.string("auto_pad", "") != "VALID";
    return {c.dtype(0),
            image_dims(x[0], x[1], window_positions(window_rule(c, taps.size()), spatial_dims(x), taps, ceil_mode))};
}

Kernel pool(const Call& c, Pooling pooling) {
    return pool_kernel(c.dtype(0), pooling, window_rule(c, spatial_rank(c)), kernel_shape(c));
}

const Register kMaxPool(Op{
    .name = "MaxPool",
    .outputs = {1, 2},
    .infer =
        [](const Call& c) {
            const Type pooled = infer_pooled(c);
            return Types{pooled, {DType::Int64, pooled.dims}};
        },
    .kernel =
        [](const KernelCall& c) {
            if (c.output_count() == 1) return pool(c, Pooling::Max);
            const auto order = c.attributes.flag("storage_order") ? StorageOrder::ColumnMajor : StorageOrder::RowMajor;
            return indexed_max_pool_kernel(c.dtype(0), order, window_rule(c, spatial_rank(c)), kernel_shape(c));
        },
});

const Register kAveragePool(Op{
    .name = "AveragePool",
    .infer = infer_pooled,
    .kernel =
        [](const KernelCall& c) {
            return pool(c, c.attributes.flag("count_include_pad") ? Pooling::PaddedMean : Pooling::Mean);
        },
});

/// In opset 1, p was a float.
void upgrade_order(const Revision& r) {
    Attributes& attributes = r.node.attributes;
    if (!attributes.has("p") || attributes.at("p").as<double>() == nullptr) return;
    attributes.set("_p", attributes.real("p", 2));
    attributes.erase("p");
}

double order_of(const Call& c) {
    const double p = c.attributes.real("_p", static_cast<double>(c.attributes.integer("p", 2)));
    if (!(p > 0)) fail<ModelError>("'p' must be positive, not {}", p);
    return p;
}

/// The p-norm of input 0, over whatever `sum` adds up.
Expr norm(const Call& c, const std::function<Expr(Expr)>& sum) {
    expect_float(c, 0);
    const Expr x = c.in(0);
    const double p = order_of(c);
    if (p == 1) return sum(abs(x));
    return p == 2 ? sqrt(sum(x * x)) : pow(sum(pow(abs(x), p)), 1 / p);
}

/// The kernel is for p = 1.
Exprs through_first_order(const Call& c) {
    if (order_of(c) == 1 && !c.attributes.has("_p")) return {};
    Attributes summing = c.attributes;
    summing.erase("_p");
    summing.set("p", 1);
    return {norm(c, [&](Expr powers) { return apply("LpPool", {powers}, summing); })};
}

const Register kLpPool(Op{
    .name = "LpPool",
    .upgrade = upgrade_order,
    .infer = infer_pooled,
    .decompose = through_first_order,
    .kernel = [](const KernelCall& c) { return pool(c, Pooling::SumOfMagnitudes); },
});

Axes spatial_axes(const Call& c) {
    expect_rank(c, 0, 2, Shape::kMaxRank);
    return axis_range(2, c.rank(0));
}

const Register kGlobalPools{
    Op{.name = "GlobalMaxPool", .decompose = [](const Call& c) { return reduce_max(c.in(0), spatial_axes(c)); }},
    Op{.name = "GlobalAveragePool", .decompose = [](const Call& c) { return reduce_mean(c.in(0), spatial_axes(c)); }},
    Op{.name = "GlobalLpPool",
       .upgrade = upgrade_order,
       .decompose =
           [](const Call& c) { return norm(c, [&](Expr powers) { return reduce_sum(powers, spatial_axes(c)); }); }},
};

}  // namespace
}  // namespace onnxweld
