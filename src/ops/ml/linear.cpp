#include "ops/ml/scores.h"

namespace onnxweld {
namespace {

/// `count` scores for each row.
Expr linear_scores(const Call& c, int64_t count) {
    const Expr x = feature_rows(c);
    const std::vector<float>& coefficients = c.attributes.reals("coefficients");
    const std::vector<float>& intercepts = c.attributes.reals("intercepts");
    if (count < 1 || std::ssize(coefficients) % count != 0 ||
        (!intercepts.empty() && std::ssize(intercepts) != count)) {
        fail<ModelError>("{} coefficients and {} intercepts do not make {} scores", coefficients.size(),
                         intercepts.size(), count);
    }
    // To be trained, the same values are given as inputs.
    const auto given = [&](size_t input, const std::vector<float>& values) {
        return c.has(input) ? cast(c.in(input), x.dtype()) : reals_like(x, values);
    };
    const Expr weights = reshape(given(1, coefficients), {count, std::ssize(coefficients) / count});
    const Expr scores = matmul(x, transpose(weights, {1, 0}));
    return intercepts.empty() ? scores : scores + given(2, intercepts);
}

const Register kLinearRegressor(Op{
    .name = "LinearRegressor",
    .domain = kMlDomain,
    .decompose =
        [](const Call& c) {
            const Expr scores = linear_scores(c, c.attributes.integer("targets", 1));
            return cast(post_transform(scores, post_transform_of(c.attributes)), DType::Float32);
        },
});

Exprs classify(const Call& c) {
    const Tensor labels = class_labels(c.attributes, "classlabels_ints");
    const std::vector<float>& intercepts = c.attributes.reals("intercepts");
    const int64_t count = intercepts.empty() ? labels.count() : std::ssize(intercepts);
    if (labels.count() != count && (count != 1 || labels.count() != 2)) {
        fail<ModelError>("it has {} labels for {} scores", labels.count(), count);
    }
    Expr scores = linear_scores(c, count);
    const PostTransform transform = post_transform_of(c.attributes);
    // One score for two classes is that of the second.
    const bool single = labels.count() != count;
    const Expr winner = single ? cast(squeeze(scores, {1}) > 0, DType::Int64) : argmax(scores, 1, Keep::No);
    if (single) scores = concat({transform == PostTransform::None ? 1 - scores : -scores, scores}, 1);
    return {gather(constant(scores, labels), winner, 0), cast(post_transform(scores, transform), DType::Float32)};
}

const Register kLinearClassifier(Op{
    .name = "LinearClassifier", .domain = kMlDomain, .outputs = {1, 2}, .decompose = classify});

}  // namespace
}  // namespace onnxweld
