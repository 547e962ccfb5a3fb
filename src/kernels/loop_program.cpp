#include "kernels/loop_program.h"

#include <algorithm>

namespace onnxweld {

bool is_cheap(Opcode opcode) {
    const bool transcendental = opcode >= Opcode::Sqrt && opcode <= Opcode::Atanh;
    const bool divides = opcode >= Opcode::Div && opcode <= Opcode::Pow;
    return !transcendental && !divides;
}

int LoopProgram::append(const Instruction& instruction) {
    instructions_.push_back(instruction);
    return size() - 1;
}

int LoopProgram::load(DType dtype, Level level) {
    return append({.opcode = Opcode::Load, .dtype = dtype, .level = level, .operand = operand_count_++});
}

int LoopProgram::store(int value) {
    const int index = apply(Opcode::Store, value);
    instructions_.back().operand = operand_count_++;
    return index;
}

int LoopProgram::apply(Opcode opcode, int a, int b, int c) {
    const bool compares = opcode == Opcode::Equal || opcode == Opcode::Less || opcode == Opcode::LessOrEqual;
    const DType dtype = compares ? DType::Bool : (*this)[opcode == Opcode::Select ? b : a].dtype;
    return append({.opcode = opcode, .dtype = dtype, .level = (*this)[a].level, .arguments = {a, b, c}});
}

int LoopProgram::cast(int value, DType dtype, Narrowing narrowing) {
    if ((*this)[value].dtype == dtype) return value;
    const int index = apply(Opcode::Cast, value);
    instructions_.back().dtype = dtype;
    instructions_.back().narrowing = narrowing;
    return index;
}

int LoopProgram::reduce(Opcode combine, int value) {
    const int index = apply(Opcode::Reduce, value);
    instructions_.back().level = Level::Kept;
    instructions_.back().combine = combine;
    return index;
}

int LoopProgram::spread(int value) {
    const int index = apply(Opcode::Spread, value);
    instructions_.back().level = Level::Full;
    return index;
}

bool LoopProgram::has(Opcode opcode) const {
    return std::ranges::find(instructions_, opcode, &Instruction::opcode) != instructions_.end();
}

int LoopProgram::flops() const {
    return static_cast<int>(std::ranges::count_if(instructions_, [](const Instruction& instruction) {
        return instruction.opcode == Opcode::Reduce ||
               (instruction.opcode >= Opcode::Cast && instruction.level == Level::Full);
    }));
}

bool LoopProgram::may_overwrite(int loaded, int stored) const {
    const auto index_of = [&](int operand) {
        return static_cast<int>(std::ranges::find(instructions_, operand, &Instruction::operand) -
                                instructions_.begin());
    };
    const int load = index_of(loaded);
    const Instruction& store = (*this)[index_of(stored)];
    // After a Spread, a long row is read a second time.
    if (has(Opcode::Spread) || (*this)[load].level != Level::Full || store.level != Level::Full) return false;
    const int written_at = std::max(store.arguments[0], load);
    if (written_at != store.arguments[0]) return false;
    for (int later = written_at + 1; later < size(); ++later) {
        const auto& arguments = (*this)[later].arguments;
        if (&(*this)[later] != &store && std::ranges::find(arguments, load) != arguments.end()) return false;
    }
    return true;
}

}  // namespace onnxweld
