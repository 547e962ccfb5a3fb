#include "ops/ml/scores.h"

namespace onnxweld {
namespace {

/// `count` scores for each row.
Expr linear_scores(const Call& c, int64_t count) {
    const Expr x = feature_rows(c);
    const std::vector<float>& coefficients = c.attributes.reals("coefficients");
    const std::vector<float>& intercepts = c.attributes.reals("intercepts");
    if (count < 1 || std::ssize(coefficients) % count != 0 || (!intercepts.empty() && std::ssize(intercepts) != count)) {
        fail<ModelError>("{} coefficients and {} intercepts do not make {} scores", coefficients.size(), intercepts.size(), count);
    }
    const Expr weights = reshape(reals_like(x, coefficients), {count, std::ssize(coefficients) / count});
    const Expr scores = matmul(x, transpose(weights, {1, 0}));
    return intercepts.empty() ? scores : scores + reals_like(x, intercepts);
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
    // One score for two classes is that of the second.
    if (labels.count() != count) scores = concat({-scores, scores}, 1);
    const Expr label = gather(constant(scores, labels), argmax(scores, 1, Keep::No), 0);
    return {label, cast(post_transform(scores, post_transform_of(c.attributes)), DType::Float32)};
}

const Register kLinearClassifier(Op{.name = "LinearClassifier", .domain = kMlDomain, .outputs = {1, 2}, .decompose = classify});

}  // namespace
}  // namespace onnxweld
