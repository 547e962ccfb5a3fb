// Operators that rescale or pick features.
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
                                          : sqrt(reduce_sum(x * x, {-1}));
            return cast(x / where(equal(norm, 0), 1, norm), DType::Float32);
        },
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
