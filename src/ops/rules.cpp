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

bool reduces_rows(const Call& c) {
    const Node& node = c.node();
    const size_t rank = c.rank(0);
    return !node.deferred && rank > 0 && c.builder().graph()[node.outputs[0]].type.rank() == rank &&
           node.op->reduction(c).axes == AxisSet{1} << (rank - 1);
}

decltype(Op::element) opcode_rule(Opcode opcode) {
    return [opcode](const Call&, LoopProgram& program, std::span<const int> arguments) {
        const auto argument = [&](size_t i) { return i < arguments.size() ? arguments[i] : Instruction::kNone; };
        return program.apply(opcode, argument(0), argument(1), argument(2));
    };
}

}  // namespace onnxweld
