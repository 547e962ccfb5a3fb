#include "ops/rules.h"

namespace onnxweld {

Type same_as_input(const Call& c) {
    return {c.dtype(0), c.dims(0)};
}

DType common_dtype(const Call& c, size_t first) {
    for (size_t i = first + 1; i < c.input_count(); ++i) {
        if (c.has(i) && c.dtype(i) != c.dtype(first)) {
            fail<ModelError>("its inputs must have one dtype, not {} and {}", c.dtype(first), c.dtype(i));
        }
    }
    return c.dtype(first);
}

Dims broadcast_inputs(const Call& c) {
    Dims dims = c.dims(0);
    for (size_t i = 1; i < c.input_count(); ++i) dims = broadcast(dims, c.dims(i));
    return dims;
}

void require_broadcast_to(const Dims& small, const Dims& whole) {
    Dim fits = small.size() <= whole.size();
    for (size_t back = 1; back <= std::min(small.size(), whole.size()); ++back) {
        const Dim extent = small[small.size() - back];
        if (!extent.is(1)) fits = fits && (extent == 1 || extent == whole[whole.size() - back]);
    }
    require(fits, "shape {} does not broadcast to {}", small, whole);
}

void expect_float(const Call& c, size_t input) {
    if (!is_float(c.dtype(input))) fail<ModelError>("input {} must have a float dtype, not {}", input, c.dtype(input));
}

void expect_rank(const Call& c, size_t input, size_t least, size_t most) {
    const size_t rank = c.rank(input);
    if (rank >= least && rank <= most) return;
    const std::string_view bound = least == most ? "" : rank < least ? "at least " : "at most ";
    fail<ModelError>("input {} must have rank {}{}, not {}", input, bound, rank < least ? least : most, rank);
}

decltype(Op::element) opcode_rule(Opcode opcode) {
    return [opcode](const Call&, LoopProgram& program, std::span<const int> arguments) {
        const auto argument = [&](size_t i) { return i < arguments.size() ? arguments[i] : Instruction::kNone; };
        return program.apply(opcode, argument(0), argument(1), argument(2));
    };
}

}  // namespace onnxweld
