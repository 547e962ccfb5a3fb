#include "cpu/loop/jit/vector_program.h"

#include <map>

#include "cpu/loop/jit/accumulator.h"
#include "cpu/loop/jit/schedule.h"

namespace onnxweld::jit {
namespace {

constexpr int kNone = Instruction::kNone;

class Vectoriser {
  public:
    Vectoriser(const LoopProgram& program, const TileLayout& layout, VectorProgram& result)
        : program_(program),
          layout_(layout),
          schedule_(program, layout),
          result_(result),
          recorder_(result),
          values_(static_cast<size_t>(program.size())) {}

    void run() {
        describe();
        for (int value = 0; value < program_.size(); ++value) {
            if (scope_of(value) == Scope::Call) compute(value);
        }
        for (int sweep = 0; sweep < result_.sweep_count; ++sweep) record_sweep(sweep);
    }

  private:
    Scope scope_of(int value) const { return schedule_.entries[value].scope; }
    bool has_columns(Scope scope) const {
        return scope == Scope::Column || (scope == Scope::Sweep && layout_.has_strips());
    }

    void describe() {
        constexpr size_t kNodesAnInstruction = 32;
        result_.nodes.reserve(kNodesAnInstruction * values_.size());
        result_.set = layout_.set;
        result_.lanes = lanes_for(program_, layout_.set);
        result_.unrolling = schedule_.unrolling;
        result_.tail_unrolling = schedule_.tail_unrolling;
        result_.sweep_count = static_cast<int>(schedule_.sweeps.size());
        result_.stashes = schedule_.stashes;
        result_.has_strips = layout_.has_strips();
        result_.rows_outside = layout_.reduced == Reduced::Columns;
        result_.wrapped = layout_.wrapped;
        for (const OperandLayout& operand : layout_.operands) result_.moves.push_back(operand.moves);
        first_own_operand_ = program_.operand_count();
        for (int value = 0; value < program_.size() && layout_.partial; ++value) {
            if (program_[value].opcode == Opcode::Reduce) partial_operands_[value] = first_own_operand_++;
        }
        const size_t own_count = layout_.wrapped ? 1 : schedule_.stashes.size();
        result_.moves.resize(static_cast<size_t>(first_own_operand_) + own_count, layout_.has_strips());
    }

    /// Whether the terms of a reduction are added to a row of sums in memory.
    bool sums_in_memory() const { return layout_.reduced == Reduced::Rows && layout_.partial; }

    /// Opens a block that works on the kept level. That has one value for a row, and one for each column of a strip.
    void open_kept(int block) {
        if (!layout_.has_strips()) return recorder_.open(block);
        recorder_.open(block, schedule_.unrolling);
        recorder_.limit_to(VectorOp::ColumnsLeft);
    }

    void record_sweep(int sweep) {
        const std::vector<int>& needed = schedule_.sweeps[sweep];
        open_kept(block_of(sweep, Part::Start));
        if (sweep == 0) compute_between_sweeps(0);
        recorder_.open(block_of(sweep, Part::Start), schedule_.unrolling);
        accumulators_.clear();
        for (const int value : needed) {
            if (scope_of(value) != Scope::Sweep || sums_in_memory()) continue;
            const Instruction& reduce = program_[value];
            accumulators_.try_emplace(value, recorder_, reduce.combine, reduce.dtype, layout_.has_strips());
        }

        recorder_.open(block_of(sweep, Part::Head));
        if (layout_.wrapped) recorder_.limit_to(VectorOp::RowsInGroup);
        for (const int value : needed) {
            if (scope_of(value) == Scope::Row) compute(value);
        }

        recorder_.open(block_of(sweep, Part::Whole), schedule_.unrolling);
        record_columns(sweep);
        recorder_.open(block_of(sweep, Part::Tail), schedule_.tail_unrolling);
        recorder_.limit_to(VectorOp::ColumnsLeft);
        record_columns(sweep);

        recorder_.open(block_of(sweep, Part::Flush), layout_.has_strips() ? schedule_.unrolling : 1);
        for (auto& [value, accumulator] : accumulators_) accumulator.flush();

        open_kept(block_of(sweep, Part::Finish));
        for (const auto& [value, accumulator] : accumulators_) {
            const Lanes total = accumulator.finish();
            values_[value] = is_negated_last(value) ? record(VectorOp::Sub, total.number(0), total) : total;
            if (layout_.partial) store_one(values_[value], {partial_operands_.at(value), program_[value].dtype});
        }
        compute_between_sweeps(sweep + 1);
    }

    void compute_between_sweeps(int sweeps_before) {
        for (int value = 0; value < program_.size() && !layout_.partial; ++value) {
            const bool is_due =
                scope_of(value) == Scope::Sweep && schedule_.entries[value].sweeps_before == sweeps_before;
            if (is_due && program_[value].opcode != Opcode::Reduce) compute(value);
        }
    }

    void record_columns(int sweep) {
        spread_.clear();
        for (const int value : schedule_.sweeps[sweep]) {
            const Schedule::Entry& entry = schedule_.entries[value];
            if (entry.scope == Scope::Row) continue;
            Run stash = own_row(first_own_operand_ + entry.stash, program_[value].dtype);
            stash.ignores_column = layout_.has_strips();
            if (entry.scope == Scope::Sweep) {
                accumulate(value);
            } else if (entry.stash != kNone && entry.first_sweep < sweep) {
                values_[value] = load(recorder_, stash);
            } else {
                compute(value);
                if (entry.stash != kNone) store(values_[value], stash);
            }
        }
    }

    static Run own_row(int operand, DType dtype) { return {.element = {operand, dtype, 1}, .padded = true}; }

    /// A sum of negated terms, such as a log loss, is negated once at its end.
    bool is_negated_last(int value) const {
        const int terms = program_[value].arguments[0];
        return program_[value].combine == Opcode::Add && program_[terms].opcode == Opcode::Neg &&
               scope_of(terms) == Scope::Column && !sums_in_memory();
    }

    void accumulate(int value) {
        const Instruction& reduce = program_[value];
        const Lanes& terms = in_columns((is_negated_last(value) ? program_[reduce.arguments[0]] : reduce).arguments[0]);
        if (!sums_in_memory()) return accumulators_.at(value).take(terms);
        if (reduce.combine != Opcode::Add || reduce.dtype != terms.type) throw NotCovered();
        const Run sums = own_row(partial_operands_.at(value), reduce.dtype);
        store(record(VectorOp::Add, recorder_.or_past_limit(terms, terms.number(0)), load(recorder_, sums)), sums);
    }

    /// A value as the columns see it. One of a group of wrapped rows has a lane for each row, and must be spread.
    const Lanes& in_columns(int value) {
        if (!layout_.wrapped || scope_of(value) != Scope::Row) return values_[value];
        if (const auto known = spread_.find(value); known != spread_.end()) return known->second;
        const DType index = result_.lanes == recorder_.lanes_in_vector(DType::Int32) ? DType::Int32 : DType::Int64;
        Lanes rows = program_[value].dtype == DType::Bool ? mask_for(values_[value], index) : values_[value];
        if (rows.parts.size() > 1) throw NotCovered();
        rows.uniform = true;  // So that its one part serves every part of the table.
        const Lanes table = load(recorder_, own_row(first_own_operand_, index));
        return spread_[value] = record(VectorOp::Permute, table.as(rows.type), rows);
    }

    void compute(int value) {
        const Instruction& instruction = program_[value];
        if (instruction.opcode == Opcode::Load) {
            values_[value] = load_operand(instruction, scope_of(value));
            values_[value].is_never_nan = instruction.is_never_nan;
            return;
        }
        const auto argument = [&](size_t position) -> const Lanes& {
            const int given = instruction.arguments[instruction.arguments[position] == kNone ? 0 : position];
            return scope_of(value) == Scope::Column ? in_columns(given) : values_[given];
        };
        const DType first_dtype = program_[instruction.arguments[0]].dtype;
        switch (instruction.opcode) {
            case Opcode::Store:
                if (has_columns(scope_of(value))) return store(argument(0), {element_of(instruction)});
                return store_one(argument(0), element_of(instruction));
            case Opcode::Reduce:  // Of one element.
            case Opcode::Spread: values_[value] = argument(0); return;
            case Opcode::Cast: values_[value] = cast(argument(0), first_dtype, instruction.dtype); return;
            default:
                const DType dtype = instruction.opcode == Opcode::Select ? instruction.dtype : first_dtype;
                values_[value] = apply(instruction.opcode, dtype, argument(0), argument(1), argument(2));
        }
    }

    Element element_of(const Instruction& access) const {
        const OperandLayout& operand = layout_.operands[access.operand];
        return {.operand = access.operand,
                .dtype = access.dtype,
                .stride = operand.column_stride,
                .streams = operand.streams};
    }

    Lanes load_operand(const Instruction& instruction, Scope scope) {
        if (has_columns(scope)) return load(recorder_, {element_of(instruction)});
        if (scope != Scope::Row || !layout_.wrapped) return load_one(recorder_, element_of(instruction));
        return load(recorder_, {.element = {instruction.operand, instruction.dtype, 1}, .ignores_column = true});
    }

    const LoopProgram& program_;
    const TileLayout& layout_;
    const Schedule schedule_;
    VectorProgram& result_;
    Recorder recorder_;
    std::vector<Lanes> values_;
    std::map<int, Lanes> spread_;
    std::map<int, Accumulator> accumulators_;
    std::map<int, int> partial_operands_;
    int first_own_operand_ = 0;  ///< The table, or the first stash.
};

}  // namespace

VectorProgram vectorise(const LoopProgram& program, const TileLayout& layout) {
    VectorProgram result;
    Vectoriser(program, layout, result).run();
    return result;
}

}  // namespace onnxweld::jit
