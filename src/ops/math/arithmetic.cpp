#include <numeric>

#include "base/tensors.h"
#include "ops/math/binary.h"

namespace onnxweld {
namespace {

int modulo(const Call& c, LoopProgram& program, std::span<const int> arguments) {
    return program.apply(c.attributes.flag("fmod") ? Opcode::TruncatedMod : Opcode::FlooredMod, arguments[0],
                         arguments[1]);
}

int shift(const Call& c, LoopProgram& program, std::span<const int> arguments) {
    const bool left = c.attributes.choice("direction", {"LEFT", "RIGHT"}) == 0;
    return program.apply(left ? Opcode::ShiftLeft : Opcode::ShiftRight, arguments[0], arguments[1]);
}

const Register kBinary{
    binary("Add", 1, Opcode::Add),         binary("Sub", 1, Opcode::Sub),       binary("Mul", 1, Opcode::Mul),
    binary("Div", 1, Opcode::Div),         binary("Mod", 10, modulo),           binary("BitShift", 11, shift),
    binary("BitwiseAnd", 18, Opcode::And), binary("BitwiseOr", 18, Opcode::Or), binary("BitwiseXor", 18, Opcode::Xor),
};

/// Small constant powers as products, and mixed dtypes in float64.
Exprs simplify_power(const Call& c) {
    const Expr x = c.in(0);
    const Tensor* constant = c.constant(1);
    if (constant != nullptr && constant->count() == 1 && constant->rank() <= x.rank()) {
        const double exponent = to_doubles(*constant).front();
        if (exponent == 1) return {x};
        if (exponent == 2) return {x * x};
        if (exponent == 3) return {x * x * x};
        if (exponent == 0.5 && is_float(x.dtype())) return {where(equal(x, -kInfinity), kInfinity, abs(sqrt(x)))};
    }
    if (c.dtype(1) == x.dtype()) return {};
    const DType wide = is_float(x.dtype()) || is_float(c.dtype(1)) ? DType::Float64 : DType::Int64;
    return {cast(pow(cast(x, wide), cast(c.in(1), wide)), x.dtype())};
}

Op power() {
    Op op = binary("Pow", 1, Opcode::Pow);
    op.infer = [](const Call& c) { return Type{c.dtype(0), broadcast_pair(c)}; };
    op.decompose = [align = op.decompose](const Call& c) {
        Exprs aligned = align(c).items;
        return aligned.empty() ? simplify_power(c) : aligned;
    };
    return op;
}

const Register kPow(power());

Type infer_variadic(const Call& c) {
    return {common_dtype(c), broadcast_inputs(c)};
}

Expr fold_inputs(const Call& c, Expr (*combine)(Expr, Expr)) {
    const Exprs inputs = c.inputs();
    return std::accumulate(inputs.begin() + 1, inputs.end(), inputs.front(), combine);
}

Op extreme(std::string_view name, Opcode opcode, Expr (*combine)(Expr, Expr)) {
    return {
        .name = name,
        .inputs = {1, Arity::kAny},
        .infer = infer_variadic,
        .decompose =
            [combine](const Call& c) { return c.input_count() == 2 ? Exprs() : Exprs{fold_inputs(c, combine)}; },
        .element =
            [opcode](const Call&, LoopProgram& program, std::span<const int> arguments) {
                return std::accumulate(arguments.begin() + 1, arguments.end(), arguments.front(),
                                       [&](int a, int b) { return program.apply(opcode, a, b); });
            },
    };
}

const Register kExtremes{extreme("Min", Opcode::Min, min), extreme("Max", Opcode::Max, max)};

const Register kSum(Op{
    .name = "Sum",
    .inputs = {1, Arity::kAny},
    .infer = infer_variadic,
    .decompose = [](const Call& c) { return fold_inputs(c, operator+); },
});

const Register kMean(Op{
    .name = "Mean",
    .inputs = {1, Arity::kAny},
    .infer = infer_variadic,
    .decompose = [](const Call& c) { return fold_inputs(c, operator+) / c.input_count(); },
});

const Register kClip(Op{
    .name = "Clip",
    .inputs = {1, 3},
    .upgrade =
        [](const Revision& r) {
            if (r.opset >= 11) return;
            // Bounds that were attributes are float32 whatever the input is, and finite by default.
            constexpr double kLargest = std::numeric_limits<float>::max();
            Attributes& attributes = r.node.attributes;
            attributes.set("_float_bounds", 1);
            attributes.set("min", attributes.real("min", -kLargest));
            attributes.set("max", attributes.real("max", kLargest));
            r.attribute_to_input("min", 1);
            r.attribute_to_input("max", 2);
        },
    .infer = same_as_input,
    .decompose =
        [](const Call& c) {
            const auto bound = [&](size_t input) { return reshape(cast(c.in(input), c.dtype(0)), {}); };
            const Expr raised = c.has(1) ? max(c.in(0), bound(1)) : c.in(0);
            return c.has(2) ? min(raised, bound(2)) : raised;
        },
});

}  // namespace
}  // namespace onnxweld
