#include "ops/rules.h"

namespace onnxweld {
namespace {

DType target_of(const Call& c) {
    return dtype_from_code(c.attributes.integer("to"));
}

const Register kCast(Op{
    .name = "Cast",
    .keeps_half = true,
    .infer = [](const Call& c) { return Type{target_of(c), c.dims(0)}; },
    .decompose = [](const Call& c) { return target_of(c) == c.dtype(0) ? Exprs{c.in(0)} : Exprs(); },
    .element =
        [](const Call& c, LoopProgram& program, std::span<const int> arguments) {
            const auto rounding =
                static_cast<Narrowing::Rounding>(c.attributes.choice("round_mode", {"up", "down", "nearest"}));
            return program.cast(arguments[0], target_of(c), {c.attributes.flag("saturate", true), rounding});
        },
});

const Register kCastLike(Op{
    .name = "CastLike",
    .since = 15,
    .inputs = {2},
    .keeps_half = true,
    .decompose =
        [](const Call& c) {
            Attributes attributes = c.attributes;
            attributes.set("to", static_cast<int64_t>(c.dtype(1)));
            return apply("Cast", {c.in(0)}, std::move(attributes));
        },
});

}  // namespace
}  // namespace onnxweld
