// Functions of one element that loop programs have an opcode for.
#include "ops/rules.h"

namespace onnxweld {
namespace {

Op unary(std::string_view name, int64_t since, Opcode opcode) {
    return {.name = name, .since = since, .infer = same_as_input, .element = opcode_rule(opcode)};
}

const Register kUnary{
    unary("Abs", 1, Opcode::Abs),         unary("Neg", 1, Opcode::Neg),     unary("Sign", 9, Opcode::Sign),
    unary("Floor", 1, Opcode::Floor),     unary("Ceil", 1, Opcode::Ceil),   unary("Round", 11, Opcode::Round),
    unary("Sqrt", 1, Opcode::Sqrt),       unary("Exp", 1, Opcode::Exp),     unary("Log", 1, Opcode::Log),
    unary("Tanh", 1, Opcode::Tanh),       unary("Erf", 9, Opcode::Erf),     unary("Sigmoid", 1, Opcode::Sigmoid),
    unary("Sin", 7, Opcode::Sin),         unary("Cos", 7, Opcode::Cos),     unary("Tan", 7, Opcode::Tan),
    unary("Asin", 7, Opcode::Asin),       unary("Acos", 7, Opcode::Acos),   unary("Atan", 7, Opcode::Atan),
    unary("Sinh", 9, Opcode::Sinh),       unary("Cosh", 9, Opcode::Cosh),   unary("Asinh", 9, Opcode::Asinh),
    unary("Acosh", 9, Opcode::Acosh),     unary("Atanh", 9, Opcode::Atanh), unary("Not", 1, Opcode::Not),
    unary("BitwiseNot", 18, Opcode::Not),
};

const Register kReciprocal(Op{
    .name = "Reciprocal",
    .decompose = [](const Call& c) { return 1 / c.in(0); },
});

// Both expansions cancel the error of rounding `u` by dividing by the same function of it.

const Register kLog1p(Op{
    .name = "Log1p",
    .since = 29,
    .infer = same_as_input,
    .expand =
        [](const Call& c) {
            const Expr x = c.in(0);
            const Expr u = 1 + x;
            return where(equal(u, 1), x, where(x > 1, log(u), log(u) * (x / (u - 1))));
        },
    .element = opcode_rule(Opcode::Log1p),
});

const Register kExpm1(Op{
    .name = "Expm1",
    .since = 29,
    .infer = same_as_input,
    .expand =
        [](const Call& c) {
            const Expr x = c.in(0);
            const Expr u = exp(x);
            return where(equal(u, 1), x, where(abs(x) > 1, u - 1, (u - 1) * (x / log(u))));
        },
    .element = opcode_rule(Opcode::Expm1),
});

}  // namespace
}  // namespace onnxweld
