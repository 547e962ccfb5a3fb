#include "ops/rules.h"
#include "ops/simple_kernel.h"

namespace onnxweld {
namespace {

enum Input : uint8_t { kScores, kLabels, kWeights };
enum class Summary : uint8_t { Mean, Sum, None };

constexpr int64_t kClassAxis = 1;

Summary summary_of(const Call& c) {
    return static_cast<Summary>(c.attributes.choice("reduction", {"mean", "sum", "none"}));
}

/// The loss, and then the log-probabilities.
Types infer_loss(const Call& c) {
    expect_float(c, kScores);
    expect_indices(c, kLabels);
    expect_rank(c, kScores, 2, Shape::kMaxRank);
    Dims samples = c.dims(kScores);
    samples.erase(samples.begin() + kClassAxis);
    expect_shape(c, kLabels, samples);
    expect_shape(c, kWeights, {c.dims(kScores)[kClassAxis]});
    return {{c.dtype(kScores), summary_of(c) == Summary::None ? samples : Dims()}, same_as_input(c)};
}

/// Which samples do not count. Absent if all do.
Expr ignored_samples(const Call& c, Expr labels) {
    if (!c.attributes.has("ignore_index")) return {};
    return equal(labels, constant(labels, Tensor::scalar(c.attributes.integer("ignore_index"))));
}

/// A gather would count a negative label from the end. This moves it to where the gather refuses it.
Expr without_wrapping(Expr labels, Expr class_count) {
    return where(labels < 0, min(labels, -1 - class_count), labels);
}

Expr negative_log_likelihood(const Call& c, Expr log_probabilities) {
    const Expr labels = cast(c.in(kLabels), DType::Int64);
    const Expr ignored = ignored_samples(c, labels);
    const auto zero_if_ignored = [&](Expr x) { return ignored.is_absent() ? x : where(ignored, 0, x); };
    const Expr classes = without_wrapping(zero_if_ignored(labels), dim(log_probabilities, kClassAxis));
    const Expr picked =
        apply("GatherElements", {log_probabilities, unsqueeze(classes, {kClassAxis})}, {{"axis", kClassAxis}});
    const Expr weights =
        c.has(kWeights) ? gather(c.in(kWeights), classes, 0) : expand(scalar(picked, picked.dtype(), 1), dims(labels));
    const Expr losses = zero_if_ignored(-squeeze(picked, {kClassAxis}) * weights);
    if (summary_of(c) == Summary::None) return losses;
    const auto total = [](Expr x) { return reduce_sum(x, axis_range(0, x.rank()), Keep::No); };
    return summary_of(c) == Summary::Sum ? total(losses) : total(losses) / total(zero_if_ignored(weights));
}

const Register kNegativeLogLikelihoodLoss(Op{
    .name = "NegativeLogLikelihoodLoss",
    .since = 12,
    .inputs = {2, 3},
    .infer = infer_loss,
    .decompose = [](const Call& c) { return negative_log_likelihood(c, c.in(kScores)); },
});

const Register kSoftmaxCrossEntropyLoss(Op{
    .name = "SoftmaxCrossEntropyLoss",
    .since = 12,
    .inputs = {2, 3},
    .outputs = {1, 2},
    .infer = infer_loss,
    .decompose =
        [](const Call& c) {
            const Expr log_probabilities = apply("LogSoftmax", {c.in(kScores)}, {{"axis", kClassAxis}});
            return Exprs{negative_log_likelihood(c, log_probabilities), log_probabilities};
        },
});

}  // namespace
}  // namespace onnxweld
