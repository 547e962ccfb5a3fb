#include "cpu/loop/jit/schedule.h"

#include <algorithm>
#include <span>

namespace onnxweld::jit {
namespace {

constexpr int kNone = Schedule::kNone;

// A longer body gains nothing from unrolling, and soon outgrows the cache of decoded instructions.
constexpr int kMostUnrolledInstructions = 768;

// About what a function of math-inl.h takes.
constexpr int kInstructionsInFunction = 24;
constexpr int kRegistersInFunction = 3;

bool is_function(const Instruction& instruction) {
    return instruction.opcode >= Opcode::Exp && instruction.opcode <= Opcode::Atanh;
}

Scope scope_of(const Instruction& instruction, const TileLayout& layout, std::span<const Schedule::Entry> earlier) {
    const bool reduces = layout.reduced != Reduced::Nothing;
    if (reduces && instruction.opcode == Opcode::Reduce) return Scope::Sweep;
    const bool is_kept = reduces && instruction.level == Level::Kept;
    if (is_kept && (layout.partial || instruction.opcode == Opcode::Store)) return Scope::Sweep;
    if (instruction.opcode == Opcode::Store) return Scope::Column;
    if (instruction.opcode == Opcode::Load) {
        const OperandLayout& operand = layout.operands[instruction.operand];
        if (operand.column_stride != 0) return is_kept && layout.has_strips() ? Scope::Sweep : Scope::Column;
        return !operand.moves ? Scope::Call : layout.reduced == Reduced::Columns ? Scope::Sweep : Scope::Row;
    }
    Scope scope = Scope::Call;
    for (const int argument : instruction.arguments) {
        if (argument == kNone) continue;
        const auto [low, high] = std::minmax({scope, earlier[argument].scope});
        // In a strip, what lasts for a sweep differs from column to column.
        scope = layout.has_strips() && low == Scope::Sweep && high == Scope::Row ? Scope::Column : high;
    }
    return scope;
}

/// A strip's rows may lie a power of two apart, and then they evict each other from every cache.
bool is_worth_stashing(const Instruction& instruction, Scope scope, const TileLayout& layout) {
    if (scope != Scope::Column) return false;
    if (instruction.opcode != Opcode::Load) return !is_cheap(instruction.opcode);
    const OperandLayout& operand = layout.operands[instruction.operand];
    return layout.has_strips() && operand.moves && !operand.is_staged;
}

std::vector<int> needed_by_sweep(const LoopProgram& program, const TileLayout& layout, int sweep, Schedule& schedule) {
    std::vector<bool> is_read(schedule.entries.size());
    std::vector<int> needed;
    for (int value = program.size(); value-- > 0;) {
        const Instruction& instruction = program[value];
        Schedule::Entry& entry = schedule.entries[value];
        const bool accumulates =
            instruction.opcode == Opcode::Reduce && entry.scope == Scope::Sweep && entry.sweeps_before == sweep + 1;
        const bool stores = instruction.opcode == Opcode::Store && entry.sweeps_before == sweep;
        if (!accumulates && (entry.scope < Scope::Row || !(stores || is_read[value]))) continue;
        needed.push_back(value);
        if (entry.first_sweep == kNone) entry.first_sweep = sweep;
        if (layout.stashes && entry.first_sweep < sweep && is_worth_stashing(instruction, entry.scope, layout)) {
            if (entry.stash == kNone) {
                entry.stash = static_cast<int>(schedule.stashes.size());
                schedule.stashes.push_back(instruction.dtype);
            }
            continue;
        }
        for (const int argument : instruction.arguments) {
            if (argument != kNone) is_read[argument] = true;
        }
    }
    std::ranges::reverse(needed);
    return needed;
}

int unrolling_for(const LoopProgram& program, InstructionSet set, const Schedule& schedule,
                  std::span<const int> sweep) {
    const int lanes = lanes_for(program, set);
    std::vector<bool> is_live(schedule.entries.size());
    const auto vectors_of = [&](int value) {
        return std::max(lanes * static_cast<int>(size_of(program[value].dtype)) / vector_bytes(set), 1);
    };
    int accumulators = 0;
    int live = 0;
    int most_live = 1;
    int instructions = 1;
    for (auto value = sweep.rbegin(); value != sweep.rend(); ++value) {
        const Instruction& instruction = program[*value];
        if (schedule.entries[*value].scope == Scope::Row) continue;
        if (instruction.opcode == Opcode::Reduce) accumulators += vectors_of(*value);
        if (is_live[*value]) live -= vectors_of(*value);
        for (const int argument : instruction.arguments) {
            if (argument == kNone || schedule.entries[argument].scope != Scope::Column || is_live[argument]) continue;
            is_live[argument] = true;
            live += vectors_of(argument);
        }
        most_live =
            std::max(most_live, live + (is_function(instruction) ? kRegistersInFunction * vectors_of(*value) : 0));
        instructions += (is_function(instruction) ? kInstructionsInFunction : 1) * vectors_of(*value);
    }
    int unrolling = kMostUnrolling;
    while (unrolling > 1 && (unrolling * (most_live + accumulators) > register_count(set) ||
                             unrolling * instructions > kMostUnrolledInstructions)) {
        unrolling /= 2;
    }
    return unrolling;
}

}  // namespace

int lanes_for(const LoopProgram& program, InstructionSet set) {
    const bool is_narrow = std::ranges::any_of(program.instructions(), [](const Instruction& instruction) {
        return instruction.dtype == DType::Bool ? instruction.operand != kNone : size_of(instruction.dtype) < 8;
    });
    return vector_bytes(set) / (is_narrow ? 4 : 8);
}

Schedule::Schedule(const LoopProgram& program, const TileLayout& layout) : unrolling(layout.most_unrolling) {
    const bool reduces = layout.reduced != Reduced::Nothing;
    const std::vector<int> sweeps_before = program.sweeps_before();
    for (int value = 0; value < program.size(); ++value) {
        entries.push_back({scope_of(program[value], layout, entries), reduces ? sweeps_before[value] : 0});
    }
    for (int sweep = 0; sweep < (reduces ? program.sweep_count() : 1); ++sweep) {
        sweeps.push_back(needed_by_sweep(program, layout, sweep, *this));
        unrolling = std::min(unrolling, unrolling_for(program, layout.set, *this, sweeps.back()));
    }
    if (std::ranges::any_of(program.instructions(), is_function)) tail_unrolling = std::max(unrolling / 2, 1);
    if (layout.has_strips()) tail_unrolling = unrolling;
}

}  // namespace onnxweld::jit
