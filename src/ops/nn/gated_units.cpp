#include "ops/rules.h"

namespace onnxweld {
namespace {

/// An activation of input 0, which takes the node's attributes, times input 1.
Op gated_unit(std::string_view name, int64_t since, std::string_view activation) {
    return {
        .name = name,
        .since = since,
        .inputs = {2},
        .infer =
            [](const Call& c) {
                expect_float(c, 0);
                expect_shape(c, 1, c.dims(0));
                return Type{common_dtype(c), c.dims(0)};
            },
        .decompose = [activation](const Call& c) { return apply(activation, {c.in(0)}, c.attributes) * c.in(1); },
    };
}

const Register kGatedUnits{gated_unit("SwiGLU", 28, "Swish"), gated_unit("GeGLU", 29, "Gelu")};

}  // namespace
}  // namespace onnxweld
