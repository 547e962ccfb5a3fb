#include <numeric>

#include "ops/rules.h"

namespace onnxweld {
namespace {

// A narrow window is a term for each channel in it. The limit keeps an attribute from setting the size of the graph.
constexpr int64_t kWidestUnrolled = 16;

/// The channels on each side of the one that a window is for.
struct Reach {
    int64_t before;
    int64_t after;
};

Expr square_sums_by_shifting(Expr x, Reach reach) {
    const auto zero_channels = [&](int64_t count) {
        Exprs extents = dims(x);
        extents[1] = count;
        return expand(scalar(x, x.dtype(), 0), extents);
    };
    const Expr padded = concat({zero_channels(reach.before), x, zero_channels(reach.after)}, 1);
    Exprs squares;
    for (int64_t shift = 0; shift <= reach.before + reach.after; ++shift) {
        const Expr shifted = slice(padded, 1, shift, dim(x, 1) + shift);
        squares.push_back(shifted * shifted);
    }
    return std::accumulate(squares.begin() + 1, squares.end(), squares.front());
}

Expr square_sums_by_masking(Expr x, Reach reach) {
    const Expr channel = iota(dim(x, 1));
    const Expr distance = channel - unsqueeze(channel, {1});
    const Expr inside = distance >= integers(x, {-reach.before}) && distance <= integers(x, {reach.after});
    return reduce_sum(where(unsqueeze(inside, axis_range(2, x.rank())), unsqueeze(x * x, {1}), 0), {2}, Keep::No);
}

/// The usual exponent needs only square roots, which cost far less than a power.
Expr power(Expr base, double exponent) {
    if (exponent != 0.75) return pow(base, exponent);
    const Expr root = sqrt(base);
    return root * sqrt(root);
}

const Register kLocalResponseNormalization(Op{
    .name = "LRN",
    .infer =
        [](const Call& c) {
            expect_float(c, 0);
            expect_rank(c, 0, 2, Shape::kMaxRank);
            return same_as_input(c);
        },
    .decompose =
        [](const Call& c) {
            const Expr x = c.in(0);
            const int64_t size = positive_attribute(c, "size");
            const Reach reach{(size - 1) / 2, size / 2};
            const Expr sums =
                size <= kWidestUnrolled ? square_sums_by_shifting(x, reach) : square_sums_by_masking(x, reach);
            const double weight = c.attributes.real("alpha", 1e-4F) / static_cast<double>(size);
            return x / power(c.attributes.real("bias", 1) + weight * sums, c.attributes.real("beta", 0.75));
        },
});

}  // namespace
}  // namespace onnxweld
