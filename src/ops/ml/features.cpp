// Operators that rescale, fill in, pick or join features.
#include <cmath>

#include "ops/gradient_pieces.h"
#include "ops/ml/scores.h"

namespace onnxweld {
namespace {

Expr as_real(Expr x) {
    return x.dtype() == DType::Float64 ? x : cast(x, DType::Float32);
}

const Register kScaler(Op{
    .name = "Scaler",
    .domain = kMlDomain,
    .decompose =
        [](const Call& c) {
            Expr x = as_real(c.in(0));
            const std::vector<float>& offset = c.attributes.reals("offset");
            const std::vector<float>& scale = c.attributes.reals("scale");
            require_broadcast_to({std::max({offset.size(), scale.size(), size_t{1}})}, c.dims(0));
            if (!offset.empty()) x = x - reals_like(x, offset);
            if (!scale.empty()) x = x * reals_like(x, scale);
            return cast(x, DType::Float32);
        },
});

const Register kNormalizer(Op{
    .name = "Normalizer",
    .domain = kMlDomain,
    .decompose =
        [](const Call& c) {
            expect_rank(c, 0, 1, 2);
            const Expr x = as_real(c.in(0));
            const size_t kind = c.attributes.choice("norm", {"MAX", "L1", "L2"});
            const Expr norm = kind == 0   ? reduce_max(x, {-1})
                              : kind == 1 ? reduce_sum(abs(x), {-1})
                                          : apply("ReduceL2", {x, integers(x, {-1})});
            return cast(x / where(equal(norm, 0), 1, norm), DType::Float32);
        },
});

const Register kBinarizer(Op{
    .name = "Binarizer",
    .domain = kMlDomain,
    .decompose =
        [](const Call& c) {
            const Expr x = is_float(c.dtype(0)) ? c.in(0) : cast(c.in(0), DType::Float64);
            return cast(x > c.attributes.real("threshold", 0), c.dtype(0));
        },
    .gradient = refuse_gradient,
});

Expr impute(const Call& c) {
    const Expr x = c.in(0);
    const Attributes& attributes = c.attributes;
    const auto in_kind = [&](Tensor tensor) { return cast(constant(x, std::move(tensor)), x.dtype()); };
    const Tensor values = is_float(x.dtype()) ? Tensor::vector(attributes.reals("imputed_value_floats"))
                                              : Tensor::vector(attributes.integers("imputed_value_int64s"));
    if (values.count() == 0) fail<ModelError>("it has no values to fill in for {}", x.dtype());
    require_broadcast_to({values.count()}, c.dims(0));
    if (!is_float(x.dtype())) {
        return where(equal(x, in_kind(Tensor::scalar(attributes.integer("replaced_value_int64", 0)))), in_kind(values),
                     x);
    }
    const double replaced = attributes.real("replaced_value_float", 0);
    return where(std::isnan(replaced) ? !equal(x, x) : equal(x, replaced), in_kind(values), x);
}

const Register kImputer(Op{.name = "Imputer", .domain = kMlDomain, .decompose = impute});

/// Each input's rows are cut, or padded with zeros, to their stated width.
Expr join_features(const Call& c) {
    const std::vector<int64_t>& widths = c.attributes.integers("inputdimensions");
    if (widths.size() != c.input_count() || std::ranges::min(widths) < 0) {
        fail<ModelError>("it needs a width, of 0 or more, for each of its {} inputs", c.input_count());
    }
    Exprs parts;
    for (size_t i = 0; i < widths.size(); ++i) {
        const Expr rows = apply("Flatten", {cast(c.in(i), DType::Float32)}, {{"axis", c.rank(i) > 1}});
        const Expr cut = slice(rows, 1, 0, widths[i]);
        parts.push_back(cut);
        parts.push_back(expand(scalar(cut, DType::Float32, 0), {dim(cut, 0), widths[i] - dim(cut, 1)}));
    }
    return concat(parts, 1);
}

const Register kFeatureVectorizer(Op{
    .name = "FeatureVectorizer",
    .domain = kMlDomain,
    .inputs = {1, Arity::kAny},
    .decompose = join_features,
});

const Register kArrayFeatureExtractor(Op{
    .name = "ArrayFeatureExtractor",
    .domain = kMlDomain,
    .inputs = {2},
    .keeps_half = true,
    .decompose =
        [](const Call& c) {
            const Expr picked = gather(c.in(0), reshape(c.in(1), {-1}), -1);
            return picked.rank() == 1 ? unsqueeze(picked, {0}) : picked;
        },
});

}  // namespace
}  // namespace onnxweld
