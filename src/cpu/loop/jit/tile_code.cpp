#include "cpu/loop/jit/tile_code.h"

#include <algorithm>
#include <numeric>

#include "base/shapes.h"

namespace onnxweld::jit {
namespace {

// From this many vectors on, a row's tail and set-up no longer matter.
constexpr int64_t kVectorsInLongRow = 8;

// A longer stash would leave the second-level cache, and then recomputing is as fast.
constexpr int64_t kLongestStash = 1 << 15;

// A strip reads more rows at once than the processor follows by itself. Fewer elements than this are in the cache.
constexpr int64_t kLeastPrefetchedStrips = 1 << 19;

// With more rows than this, of less than half a vector each, the interpreter's full vectors win.
constexpr int64_t kFewRows = 16;

// Combining the lanes of one row at a time takes long. With more rows than this, of fewer vectors than this, the
// interpreter wins by doing eight at once.
constexpr int64_t kFewReducedRows = 4;
constexpr int64_t kVectorsInReducedRow = 4;

bool is_per_row(TileStrides strides) {
    return strides.column == 0 && strides.row != 0;
}

bool is_per_column(TileStrides strides) {
    return strides.row == 0 && strides.column != 0;
}

/// Whether the code touches an operand at all.
bool is_touched(const Instruction& instruction, const TileGeometry& geometry) {
    return instruction.operand != Instruction::kNone && !(geometry.partial && instruction.level == Level::Kept);
}

bool streams(TileStrides strides, const TileGeometry& geometry) {
    if (geometry.has_strips()) return geometry.rows * geometry.columns >= kLeastPrefetchedStrips;
    return !geometry.cuts_columns && (geometry.rows == 1 || strides.row == geometry.columns * strides.column);
}

bool has_many_short_rows(const TileGeometry& geometry, int64_t lanes) {
    if (geometry.has_strips()) return geometry.columns < lanes / 2;
    if (geometry.reduced != Reduced::Columns) return geometry.rows > kFewRows && geometry.columns < lanes / 2;
    return geometry.rows > kFewReducedRows && geometry.columns < kVectorsInReducedRow * lanes;
}

/// The rows to wrap into one, so that they fill whole vectors: 1 if that is impossible or not worth it.
int64_t group_for(const LoopProgram& program, const TileGeometry& geometry, int64_t lanes) {
    const int64_t columns = geometry.columns;
    const int64_t long_row = kVectorsInLongRow * lanes;
    const bool keeps_rows_apart = geometry.reduced == Reduced::Columns || geometry.has_strips();
    if (keeps_rows_apart || geometry.cuts_columns || columns >= long_row) return 1;
    bool spreads = false;
    bool repeats = geometry.reduced == Reduced::Rows;
    for (const Instruction& instruction : program.instructions()) {
        if (!is_touched(instruction, geometry)) continue;
        const TileStrides strides = geometry.strides[instruction.operand];
        const bool fits = is_per_row(strides) ? strides.row == 1 : strides.row == columns * strides.column;
        if (!fits && !is_per_column(strides)) return 1;
        spreads = spreads || is_per_row(strides);
        repeats = repeats || is_per_column(strides);
    }
    const int64_t least = lanes / std::gcd(lanes, columns);
    const int64_t group = spreads ? lanes : round_up(divide_up(long_row, columns), least);
    const bool is_worth_repeating = geometry.rows >= 2 * group && columns % (long_row / 2) != 0;
    return geometry.rows > 1 && (!repeats || is_worth_repeating) ? group : 1;
}

}  // namespace

std::optional<TileCode> TileCode::make(const LoopProgram& program, TileGeometry geometry) {
    const std::optional<InstructionSet> set = instruction_set();
    if (!set || geometry.rows == 0 || geometry.columns == 0) return std::nullopt;
    const bool is_column = geometry.columns == 1 && geometry.reduced == Reduced::Nothing && !geometry.cuts_columns;
    if (is_column) {
        std::swap(geometry.rows, geometry.columns);
        for (TileStrides& strides : geometry.strides) strides = {0, geometry.columns == 1 ? 1 : strides.row};
    }
    const int64_t lanes = lanes_for(program, *set);
    if (const int64_t group = group_for(program, geometry, lanes); group > 1) {
        if (auto code = make_in_groups(program, geometry, *set, group)) return code;
    }
    if (has_many_short_rows(geometry, lanes)) return std::nullopt;
    std::optional<TileCode> code = make_in_groups(program, geometry, *set, 1);
    if (code) code->is_column_ = is_column;
    return code;
}

std::optional<TileCode> TileCode::make_in_groups(const LoopProgram& program, const TileGeometry& geometry,
                                                 InstructionSet set, int64_t group) {
    TileLayout layout{
        .set = set,
        .reduced = geometry.reduced,
        .partial = geometry.partial,
        .wrapped = group > 1,
        .stashes = geometry.has_strips() || (geometry.reduced == Reduced::Columns && geometry.columns <= kLongestStash),
        .operands = std::vector<OperandLayout>(geometry.strides.size())};
    while (geometry.has_strips() && geometry.columns <= layout.most_unrolling / 2 * lanes_for(program, set)) {
        layout.most_unrolling /= 2;
    }
    TileCode code;
    code.row_steps_.resize(geometry.strides.size());
    for (const Instruction& instruction : program.instructions()) {
        if (!is_touched(instruction, geometry)) continue;
        const TileStrides strides = geometry.strides[instruction.operand];
        const int64_t column_stride = layout.wrapped && is_per_column(strides) ? 1 : strides.column;
        if (column_stride < 0 || column_stride > kLongestColumnStride) return std::nullopt;
        const bool is_staged = !geometry.is_staged.empty() && geometry.is_staged[instruction.operand];
        layout.operands[instruction.operand] = {static_cast<uint8_t>(column_stride), strides.row != 0,
                                                !is_staged && streams(strides, geometry), is_staged};
        code.row_steps_[instruction.operand] = strides.row * group * static_cast<int64_t>(size_of(instruction.dtype));
    }
    code.machine_code_ = MachineCode::find_or_emit(program, layout);
    if (!code.machine_code_) return std::nullopt;
    code.function_ = code.machine_code_->function;
    code.group_ = group;
    code.columns_ = geometry.columns;
    code.plan_scratch(program, geometry, lanes_for(program, set));
    if (group > 1 && std::ranges::any_of(geometry.strides, is_per_row)) {
        // Lanes of eight bytes are permuted as two words each.
        const int words = vector_bytes(set) / 4 / lanes_for(program, set);
        for (int64_t word = 0; word < group * geometry.columns * words; ++word) {
            code.row_table_.push_back(static_cast<uint32_t>(word / words / geometry.columns * words + word % words));
        }
    }
    return code;
}

/// Scratch memory has the row steps, the sources of what is repeated and the addresses, and then the buffers.
void TileCode::plan_scratch(const LoopProgram& program, const TileGeometry& geometry, int lanes) {
    const auto reductions = std::ranges::count(program.instructions(), Opcode::Reduce, &Instruction::opcode);
    given_count_ = geometry.strides.size() + (geometry.partial ? static_cast<size_t>(reductions) : 0);
    const auto stash_count = machine_code_->stashes.size();
    if (group_ == 1 && stash_count == 0 && !geometry.cuts_columns) return;
    scratch_bytes_ = round_up((3 * given_count_ + 2 * stash_count + 1) * sizeof(void*), kAlignment);
    const auto reserve = [&](int64_t elements, size_t size) {
        // The extra cache line takes a gather's overrun.
        const size_t bytes = round_up(static_cast<size_t>(round_up<int64_t>(elements, lanes)) * size, kAlignment);
        return std::exchange(scratch_bytes_, scratch_bytes_ + bytes + kAlignment);
    };
    for (const DType dtype : machine_code_->stashes) {
        const int64_t strip = machine_code_->step_columns;
        stash_offsets_.push_back(reserve(geometry.has_strips() ? geometry.rows * strip : columns_, size_of(dtype)));
        row_steps_.push_back(strip * static_cast<int64_t>(size_of(dtype)));
    }
    for (const Instruction& instruction : program.instructions()) {
        if (group_ == 1 || !is_touched(instruction, geometry)) continue;
        const TileStrides strides = geometry.strides[instruction.operand];
        if (!is_per_column(strides)) continue;
        repeated_.push_back({static_cast<size_t>(instruction.operand), strides.column,
                             gather_function(instruction.dtype),
                             reserve(group_ * columns_, size_of(instruction.dtype))});
    }
}

void TileCode::Runner::prepare() {
    std::byte* const scratch = scratch_.emplace(code_.scratch_bytes_).data();
    row_steps_ = reinterpret_cast<int64_t*>(scratch);
    repeated_from_ = reinterpret_cast<const void**>(std::ranges::copy(code_.row_steps_, row_steps_).out);
    addresses_ = const_cast<void**>(std::fill_n(repeated_from_, code_.repeated_.size(), nullptr));
    void** own = addresses_ + code_.given_count_;
    if (code_.group_ > 1) *own = const_cast<uint32_t*>(code_.row_table_.data());
    for (const size_t offset : code_.stash_offsets_) *own++ = scratch + offset;
}

void TileCode::Runner::take(Addresses operands) {
    std::copy_n(operands, code_.given_count_, addresses_);
    const void** last_source = repeated_from_;
    for (const Repeated& repeated : code_.repeated_) {
        const void* const source = operands[repeated.operand];
        addresses_[repeated.operand] = scratch_->data() + repeated.offset;
        if (std::exchange(*last_source++, source) == source) continue;
        repeated.gather(addresses_[repeated.operand], source, static_cast<size_t>(code_.group_),
                        static_cast<size_t>(code_.columns_), {0, repeated.column_stride});
    }
}

}  // namespace onnxweld::jit
