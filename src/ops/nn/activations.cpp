#include <numbers>

#include "ops/rules.h"

namespace onnxweld {
namespace {

Op activation(std::string_view name, int64_t since, Expr (*formula)(Expr x, const Attributes& attributes)) {
    return {.name = name, .since = since, .infer = same_as_input, .decompose = [formula, name](const Call& c) {
                if (name != "Relu" && name != "Shrink") expect_float(c, 0);
                return formula(c.in(0), c.attributes);
            }};
}

Expr hard_sigmoid(Expr x, double alpha, double beta) {
    return min(max(alpha * x + beta, 0), 1);
}

/// Written so that large inputs do not overflow.
Expr softplus(Expr x) {
    return max(x, 0) + log1p(exp(-abs(x)));
}

Expr gelu(Expr x, const Attributes& attributes) {
    if (attributes.choice("approximate", {"none", "tanh"}) == 0) {
        return 0.5 * x * (1 + erf(x * (std::numbers::sqrt2 / 2)));
    }
    // (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its accuracy where it is small.
    const double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return x * sigmoid(x * (scale + scale * 0.044715 * (x * x)));
}

Expr selu(Expr x, const Attributes& attributes) {
    const double alpha = attributes.real("alpha", 1.67326319217681884765625);
    return attributes.real("gamma", 1.05070102214813232421875) * where(x > 0, x, alpha * expm1(x));
}

Expr celu(Expr x, const Attributes& attributes) {
    const double alpha = attributes.real("alpha", 1);
    return max(x, 0) + min(alpha * expm1(x / alpha), 0);
}

Expr shrink(Expr x, const Attributes& attributes) {
    const double bias = attributes.real("bias", 0);
    const double threshold = attributes.real("lambd", 0.5);
    const Expr wide = is_float(x.dtype()) ? x : cast(x, DType::Float64);
    return cast(where(wide < -threshold, wide + bias, where(wide > threshold, wide - bias, 0)), x.dtype());
}

using A = const Attributes&;

// Defaults are float32, as attributes are.
const Register kActivations{
    activation("Relu", 1, [](Expr x, A) { return max(x, 0); }),
    activation("LeakyRelu", 1, [](Expr x, A a) { return where(x < 0, a.real("alpha", 0.01F) * x, x); }),
    activation("ThresholdedRelu", 10, [](Expr x, A a) { return where(x > a.real("alpha", 1), x, 0); }),
    activation("Elu", 1, [](Expr x, A a) { return where(x < 0, a.real("alpha", 1) * expm1(x), x); }),
    activation("Selu", 1, selu),
    activation("Celu", 12, celu),
    activation("Gelu", 20, gelu),
    activation("HardSigmoid", 1,
               [](Expr x, A a) { return hard_sigmoid(x, a.real("alpha", 0.2F), a.real("beta", 0.5)); }),
    activation("HardSwish", 14, [](Expr x, A) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }),
    activation("Softplus", 1, [](Expr x, A) { return softplus(x); }),
    activation("Softsign", 1, [](Expr x, A) { return x / (1 + abs(x)); }),
    activation("Mish", 18, [](Expr x, A) { return x * tanh(softplus(x)); }),
    activation("Swish", 24, [](Expr x, A a) { return x * sigmoid(a.real("alpha", 1) * x); }),
    activation("Shrink", 9, shrink),
};

const Register kPRelu(Op{
    .name = "PRelu",
    .inputs = {2},
    .upgrade =
        [](const Revision& r) {
            if (r.opset < 7) r.node.attributes.set("_per_channel", 1);
        },
    .decompose =
        [](const Call& c) {
            const Expr x = c.in(0);
            const bool per_channel = c.attributes.flag("_per_channel") && c.rank(1) == 1 && x.rank() > 2;
            const Expr slope = per_channel ? unsqueeze(c.in(1), axis_range(1, x.rank() - 1)) : c.in(1);
            require_broadcast_to(type_of(slope).dims, c.dims(0));
            return where(x < 0, slope * x, x);
        },
});

}  // namespace
}  // namespace onnxweld
