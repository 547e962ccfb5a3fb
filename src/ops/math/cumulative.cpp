// Running totals along an axis.
#include "base/tensors.h"
#include "kernels/scan.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"

namespace onnxweld {
namespace {

void scan_input(const Arrays& a, Scan scan) {
    run_scan(scan, a.in(0).dtype, a.in(0).shape, a.in(0).address, a.out(0).address);
}

Type infer_cumulative(const Call& c) {
    expect_rank(c, 0, 1, Shape::kMaxRank);
    expect_indices(c, 1);
    require(product(c.dims(1)) == 1, "its axis must be one number, not of shape {}", c.dims(1));
    if (const Tensor* axis = c.constant(1)) resolve_axis(to_integers(*axis).front(), c.rank(0));
    return same_as_input(c);
}

/// The axis changes no shape, so it is read when the kernel runs.
size_t given_axis(const Arrays& a) {
    const int64_t axis = a.in(1).integer(0);
    const int64_t rank = std::ssize(a.in(0).shape);
    if (axis < -rank || axis >= rank) fail<InputError>("axis {} is out of range for a tensor of rank {}", axis, rank);
    return resolve_axis(axis, a.in(0).shape.size());
}

Expr sum_the_other_way(const Backward& b) {
    Attributes attributes = b.attributes;
    attributes.set("reverse", !b.attributes.flag("reverse"));
    return apply("CumSum", {b.grad(), b.in(1)}, std::move(attributes));
}

Op cumulative(std::string_view name, int64_t since, Scan::Total total, decltype(Op::gradient) gradient = {}) {
    return {
        .name = name,
        .since = since,
        .inputs = {2},
        .infer = infer_cumulative,
        .gradient = std::move(gradient),
        .kernel =
            [total](const KernelCall& c) {
                const bool exclusive = c.attributes.flag("exclusive");
                const bool reverse = c.attributes.flag("reverse");
                return simple_kernel(
                    c, [=](const Arrays& a) { scan_input(a, {total, given_axis(a), exclusive, reverse}); });
            },
    };
}

const Register kCumulative{cumulative("CumSum", 11, Scan::Total::Sum, sum_the_other_way),
                           cumulative("CumProd", 26, Scan::Total::Product)};

const Register kLogCumSumExp(Op{
    .name = "LogCumSumExp",
    .since = 29,
    .infer =
        [](const Call& c) {
            expect_float(c, 0);
            return same_as_input(c);
        },
    .kernel =
        [](const KernelCall& c) {
            const Scan scan{Scan::Total::LogSumExp, c.axis(0)};
            return simple_kernel(c, [scan](const Arrays& a) { scan_input(a, scan); });
        },
});

}  // namespace
}  // namespace onnxweld
