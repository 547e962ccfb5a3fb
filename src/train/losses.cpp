#include "train/losses.h"

#include <cmath>

#include "base/dtypes.h"
#include "base/tensors.h"
#include "graph/builder.h"
#include "ops/ml/key_index.h"

namespace onnxweld {
namespace {

/// torch has the classes second, and language models have them last. The target's shape tells which.
size_t class_axis_of(const Objective& objective, const Shape& target) {
    const Dims& dims = objective.prediction().dims;
    if (objective.class_axis) return resolve_axis(*objective.class_axis, dims.size());
    if (dims.size() <= 2 || target.size() < 2) return dims.empty() ? 0 : dims.size() - 1;
    const bool is_second = dims[1].is_constant() && (!dims.back().is_constant() || !dims[1].is(target[1]));
    return is_second ? 1 : dims.size() - 1;
}

std::string describe_element(const Tensor& tensor, int64_t index) {
    if (tensor.dtype() == DType::String) return text("'{}'", tensor.values<const std::string>()[index]);
    return text("{}", to_doubles(tensor)[index]);
}

Tensor positions_among(const Tensor& labels, const Tensor& target) {
    if ((labels.dtype() == DType::String) != (target.dtype() == DType::String)) {
        fail<InputError>("the target holds {}, and the model's labels are {}", target.dtype(), labels.dtype());
    }
    Tensor positions(DType::Int64, target.shape());
    const std::span<int64_t> found = positions.values<int64_t>();
    KeyIndex(labels).find(target, found.data());
    if (const auto missing = std::ranges::find(found, KeyIndex::kMissing); missing != found.end()) {
        fail<InputError>("the target {} is not one of the model's labels",
                         describe_element(target, missing - found.begin()));
    }
    return positions;
}

Tensor whole_numbers(const Tensor& target) {
    std::vector<int64_t> classes;
    for (const double value : to_doubles(target)) {
        if (!(std::abs(value) < 0x1p53) || value != std::floor(value)) {
            fail<InputError>("the target {} is not the index of a class", value);
        }
        classes.push_back(static_cast<int64_t>(value));
    }
    return Tensor::of(target.shape(), classes);
}

Expr with_shape(Expr x, const Exprs& extents, const std::string& what) {
    return apply("ai.onnxweld:ExpectShape", {x, size_vector(x, extents)}, {{"what", what}});
}

/// A last axis of extent 1 may be on one side only. Nothing is broadcast.
Expr matched(Expr target, const TargetForm& form, const Exprs& extents) {
    if (form.rank + 1 == extents.size()) target = unsqueeze(target, {-1});
    if (form.rank == extents.size() + 1 && form.ends_in_one) target = squeeze(target, {-1});
    return with_shape(target, extents, "the target");
}

Expr classes_for(Expr prediction, Expr target, const TargetForm& form) {
    Exprs samples = dims(prediction);
    samples.erase(samples.begin() + static_cast<ptrdiff_t>(form.class_axis));
    return matched(target, form, samples);
}

/// A target for each element of the prediction. A single column stands for the second of two classes.
Expr values_for(Expr prediction, Expr target, const TargetForm& form) {
    const bool has_one_column = prediction.rank() < 2 || type_of(prediction).dims[form.class_axis].is(1);
    if (!form.holds_classes || has_one_column) return cast(matched(target, form, dims(prediction)), prediction.dtype());
    const auto axis = static_cast<int64_t>(form.class_axis);
    const Expr each = unsqueeze(iota(dim(prediction, axis)), axis_range(1, prediction.rank() - form.class_axis));
    return cast(equal(unsqueeze(classes_for(prediction, target, form), {axis}), each), prediction.dtype());
}

Expr cross_entropy(Expr logits, Expr target, const TargetForm& form) {
    const auto axis = static_cast<int64_t>(form.class_axis);
    if (!form.holds_classes) {
        const Expr chances = values_for(logits, target, form);
        const Expr terms = where(equal(chances, 0), 0, chances * apply("LogSoftmax", {logits}, {{"axis", axis}}));
        return -reduce_sum(terms, {axis}, Keep::No);
    }
    const Expr classes = classes_for(logits, target, form);
    const Attributes each_sample{{"reduction", std::string("none")}};
    if (axis == 1) return apply("SoftmaxCrossEntropyLoss", {logits, classes}, each_sample);
    Axes order = axis_range(0, logits.rank());
    std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
    const Expr rows = reshape(transpose(logits, order), {size_product(dims(classes)), dim(logits, axis)});
    return reshape(apply("SoftmaxCrossEntropyLoss", {rows, reshape(classes, {-1})}, each_sample), dims(classes));
}

Expr losses_of(Loss loss, Expr prediction, Expr target, const TargetForm& form) {
    if (loss == Loss::CrossEntropy) return cross_entropy(prediction, target, form);
    const Expr wanted = values_for(prediction, target, form);
    if (loss == Loss::Log) return apply("Softplus", {prediction}) - wanted * prediction;
    const Expr error = prediction - wanted;
    if (loss == Loss::Elastic) return 0.5 * (abs(error) + error * error);
    return loss == Loss::Square ? error * error : abs(error);
}

Expr mean_of_all(Expr x) {
    return reduce_mean(x, axis_range(0, x.rank()), Keep::No);
}

}  // namespace

TargetForm form_of(const Objective& objective, const std::optional<Tensor>& target) {
    if (objective.loss.has_value() != target.has_value()) {
        fail<InputError>("{}",
                         target ? "the model computes its own loss, so it takes no target" : "the target is missing");
    }
    if (!target) return {};
    const Shape& shape = target->shape();
    const Dims& dims = objective.prediction().dims;
    TargetForm form{target->dtype(), shape.size(), shape.size() > 0 && shape.back() == 1};
    form.class_axis = class_axis_of(objective, shape);
    const bool is_one_a_sample = form.rank < dims.size() || form.rank <= 1 || form.ends_in_one;
    form.holds_classes = is_one_a_sample && (objective.labels || objective.loss == Loss::CrossEntropy);
    if (objective.loss == Loss::CrossEntropy && (dims.size() < 2 || dims[form.class_axis].is(1))) {
        fail<InputError>(
            "cross-entropy needs a score for each class, and the output is {}; for one score, use the log loss",
            objective.prediction());
    }
    if (!form.holds_classes && form.dtype == DType::String)
        fail<InputError>("the target must hold numbers, not strings");
    return form;
}

std::optional<Tensor> encode_target(const Objective& objective, const std::optional<Tensor>& target) {
    if (!form_of(objective, target).holds_classes) return target;
    if (objective.labels) return positions_among(*objective.labels, *target);
    if (target->dtype() == DType::String) fail<InputError>("the model has no labels, so the target must hold indices");
    return target->dtype() == DType::Int64 ? *target : whole_numbers(*target);
}

Expr mean_loss(const Objective& objective, Expr prediction, Expr target, const TargetForm& form, Expr sample_weight) {
    const Expr losses = objective.loss ? losses_of(*objective.loss, prediction, target, form) : prediction;
    if (sample_weight.is_absent()) return mean_of_all(losses);
    if (losses.rank() == 0) fail<InputError>("sample weights need a loss for each row, and the model gives only one");
    const Expr weights = cast(with_shape(sample_weight, {dim(losses, 0)}, "sample_weight"), losses.dtype());
    const Expr total = mean_of_all(weights);
    // A batch in which nothing counts has no loss.
    return mean_of_all(losses * unsqueeze(weights, axis_range(1, losses.rank()))) / where(equal(total, 0), 1, total);
}

}  // namespace onnxweld
