#include "cpu/loop/jit/staged_code.h"

#include <algorithm>

namespace onnxweld::jit {
namespace {

bool needs_staging(const Instruction& access, const TileGeometry& geometry) {
    if (access.operand == Instruction::kNone) return false;
    const TileStrides strides = geometry.strides[access.operand];
    const int64_t longest = access.opcode == Opcode::Store ? 1 : kLongestColumnStride;
    return strides.row == 1 && strides.column > longest && std::min(geometry.rows, geometry.columns) > 1;
}

}  // namespace

std::optional<StagedCode> StagedCode::make(const LoopProgram& program, TileGeometry geometry) {
    const bool reduces = geometry.reduced != Reduced::Nothing;
    const bool may_stage = !reduces || geometry.has_strips() ||
                           (geometry.reduced == Reduced::Columns && geometry.columns <= kLongestHeldAxis);
    const auto is_staged = [&](const Instruction& access) { return needs_staging(access, geometry); };
    if (!may_stage || std::ranges::none_of(program.instructions(), is_staged)) {
        std::optional<TileCode> code = TileCode::make(program, std::move(geometry));
        return code ? std::optional(StagedCode(*std::move(code))) : std::nullopt;
    }

    TileGeometry pieces = geometry;
    if (geometry.has_strips()) {
        pieces.columns = round_up(divide_up(kRows * kColumns, geometry.rows), kStripColumns);
    } else {
        if (!reduces) pieces.columns = std::min(geometry.columns, kColumns);
        pieces.rows = std::min(geometry.rows, round_up(divide_up(kRows * kColumns, pieces.columns), kRows));
    }
    pieces.cuts_columns = geometry.cuts_columns || geometry.has_strips() || pieces.columns < geometry.columns;
    pieces.is_staged.resize(geometry.strides.size());
    std::vector<Staging> operands(geometry.strides.size());
    size_t bytes = round_up(operands.size() * sizeof(void*), kAlignment);
    for (const Instruction& access : program.instructions()) {
        if (access.operand == Instruction::kNone) continue;
        Staging& staging = operands[access.operand];
        staging = {geometry.strides[access.operand], static_cast<int64_t>(size_of(access.dtype))};
        if (!is_staged(access)) continue;
        access.opcode == Opcode::Load ? staging.gather = gather_function(access.dtype)
                                      : staging.scatter = scatter_function(access.dtype);
        // The extra cache line takes a gather's overrun.
        const size_t own = round_up(bytes_of(access.dtype, {pieces.rows, pieces.columns}), kAlignment) + kAlignment;
        staging.offset = std::exchange(bytes, bytes + own);
        pieces.strides[access.operand] = {pieces.columns, 1};
        pieces.is_staged[access.operand] = true;
    }
    std::optional<TileCode> inner = TileCode::make(program, pieces);
    if (!inner) return std::nullopt;
    StagedCode code(*std::move(inner));
    code.operands_ = std::move(operands);
    code.rows_ = pieces.rows;
    code.columns_ = pieces.columns;
    code.cuts_columns_ = pieces.cuts_columns;
    code.scratch_bytes_ = bytes;
    return code;
}

void StagedCode::Runner::run_in_pieces(Addresses operands, int64_t rows, int64_t columns) {
    void** const corners = scratch_->data<void*>();
    for (int64_t row = 0; row < rows; row += code_.rows_) {
        const int64_t height = std::min(code_.rows_, rows - row);
        for (int64_t column = 0; column < columns; column += code_.columns_) {
            const int64_t width = std::min(code_.columns_, columns - column);
            const auto corner_of = [&](size_t i) {
                const Staging& operand = code_.operands_[i];
                const int64_t row_step =
                    i == 0 && first_row_step_ != 0 ? first_row_step_ : operand.strides.row * operand.size;
                return static_cast<std::byte*>(operands[i]) + row * row_step +
                       column * operand.strides.column * operand.size;
            };
            for (size_t i = 0; i < code_.operands_.size(); ++i) {
                const Staging& operand = code_.operands_[i];
                const bool is_staged = operand.gather != nullptr || operand.scatter != nullptr;
                corners[i] = is_staged ? scratch_->data() + operand.offset : corner_of(i);
                if (is_staged && code_.cuts_columns_) inner_.set_row_step(i, width * operand.size);
                if (operand.gather != nullptr) operand.gather(corners[i], corner_of(i), height, width, operand.strides);
            }
            inner_.run(corners, height, width);
            for (size_t i = 0; i < code_.operands_.size(); ++i) {
                const Staging& operand = code_.operands_[i];
                if (operand.scatter != nullptr)
                    operand.scatter(corner_of(i), corners[i], height, width, operand.strides);
            }
        }
    }
}

}  // namespace onnxweld::jit
