// Cuts an iteration space into large tiles for JIT code.
//
// All that a reduction combines must lie within a tile's two axes. Tiles are then independent, and go to threads. Where
// that leaves one tile for much work, its rows or columns are cut into *parts*, and the interpreter combines their
// partial results and does the kept level. All of this follows from the shapes alone, so threads never change a result.
#include <algorithm>
#include <cstring>

#include "base/context.h"
#include "base/shapes.h"
#include "cpu/loop/executors.h"
#include "cpu/loop/jit/staged_code.h"
#include "cpu/loop/tile_grid.h"

namespace onnxweld {
namespace {

using jit::Reduced;
using jit::StagedCode;
using jit::TileGeometry;

// Some microseconds of work: enough to hide a call, and little enough to share evenly among threads.
constexpr int64_t kTileElements = 1 << 15;

constexpr int64_t kMostPartsOfTotal = 32;

// A sum along the rows takes this many terms in a row, in its own precision.
constexpr int64_t kPassesInPart = 32;

// With fewer rows or elements, writing and reading partial sums costs more than the JIT gains.
constexpr int64_t kLeastSummedRows = 16;
constexpr int64_t kLeastSummedElements = 512;

// Partial sums grow with the space, which broadcasting can make far larger than any operand. Beyond the operands' own
// size and this many bytes, the interpreter does the sum, since it needs none.
constexpr double kMostPartialBytes = 64 << 20;

// From this many vectors on, combining a row's lanes in each of several sweeps costs less than transposing it.
constexpr int64_t kVectorsInTurnedRow = 7;

// JIT code takes about this share of the interpreter's time.
constexpr double kShareOfCycles = 0.5;

bool has_far_columns(const LoopAxis& columns) {
    return std::ranges::max(columns.strides) > jit::kLongestColumnStride;
}

/// Makes the last two axes those of a tile. Returns nullopt if the reduced axes do not fit in one.
std::optional<Reduced> arrange(std::vector<LoopAxis>& axes, size_t operand_count) {
    const LoopAxis single{1, false, std::vector<int64_t>(operand_count)};
    if (axes.empty()) axes.push_back({1, false, std::vector<int64_t>(operand_count, 1)});
    if (axes.size() == 1) axes.insert(axes.begin(), single);
    std::stable_partition(axes.begin(), axes.end() - 1, [](const LoopAxis& axis) { return !axis.reduced; });
    if (axes.size() > 2 && axes[axes.size() - 3].reduced) return std::nullopt;
    const bool rows = axes[axes.size() - 2].reduced;
    if (!rows && has_far_columns(axes.back())) turn_for_transpose(axes);
    if (axes.back().reduced) return rows ? Reduced::Both : Reduced::Columns;
    return rows ? Reduced::Rows : Reduced::Nothing;
}

/// The tiles of a space, and the code for them.
class Tiles {
  public:
    /// `cycles` is for one element.
    Tiles(StagedCode code, std::span<const LoopAxis> axes, std::span<const Operand> operands, int64_t rows,
          int64_t columns, double cycles)
        : code_(std::move(code)),
          grid_(axes, operands, rows, columns, [](const LoopAxis& /*axis*/) { return true; }),
          operand_count_(operands.size()),
          rows_(static_cast<size_t>(rows)),
          columns_(static_cast<size_t>(columns)),
          tile_cycles_(cycles * static_cast<double>(rows * columns)) {}

    int64_t count() const { return grid_.counts().count(); }
    int64_t group() const { return code_.group(); }

    /// Runs every tile. `prepare(position, more)` is called before each, and gives `more_count` further addresses.
    template <class Prepare>
    void run(const Context& context, Addresses operands, size_t more_count, Prepare prepare) const {
        context.parallel_for(count(), tile_cycles_, [&](int64_t first, int64_t last) {
            const Scratch addresses((operand_count_ + more_count) * sizeof(void*));
            Tile tile{addresses.data<void*>(), rows_, columns_};
            StagedCode::Runner runner(code_);
            Shape index = index_at(first, grid_.counts());
            for (int64_t position = first; position < last; ++position, advance(index, grid_.counts())) {
                grid_.place(tile, operands, index);
                prepare(position, tile.addresses + operand_count_);
                runner.run(tile.addresses, static_cast<int64_t>(tile.rows), static_cast<int64_t>(tile.columns));
            }
        });
    }

  private:
    StagedCode code_;
    TileGrid grid_;
    size_t operand_count_;
    size_t rows_;
    size_t columns_;
    double tile_cycles_;
};

/// A reduction in two stages: parts of the space give a matrix of partial results, whose rows are then combined.
class TwoStages {
  public:
    TwoStages(const LoopProgram& program, Tiles parts, const TileGeometry& geometry) : parts_(std::move(parts)) {
        // Each part gives `rows` x `columns` partial results for each reduction.
        const bool by_column = geometry.reduced == Reduced::Rows;
        const int64_t rows = by_column ? parts_.group() : 1;
        const int64_t columns = by_column ? geometry.columns : 1;
        // A wrapped row is whole vectors already, and any other is padded to them.
        const int64_t row_stride = by_column && rows == 1 ? round_up<int64_t>(columns, kAlignment / 4) : columns;
        const Shape shape{parts_.count() * rows, columns};

        auto [finish, sources] = program.kept_level();
        std::vector<Operand> operands;
        for (const int source : sources) {
            const Instruction& instruction = program[source];
            if (instruction.opcode != Opcode::Reduce) {
                operands.push_back({instruction.dtype, shape, {0, geometry.strides[instruction.operand].column}});
                finish_operands_.push_back(instruction.operand);
                continue;
            }
            operands.push_back({instruction.dtype, shape, {row_stride, 1}});
            finish_operands_.push_back(Instruction::kNone);
            const size_t part_bytes = static_cast<size_t>(rows * row_stride) * size_of(instruction.dtype);
            partials_.push_back({bytes_, part_bytes});
            bytes_ += round_up(part_bytes * static_cast<size_t>(parts_.count()), kAlignment);
        }
        finish_ = interpreted_loop(std::make_shared<const TileProgram>(std::move(finish)), operands, 1);
    }

    void operator()(const Context& context, Addresses operands) const {
        const Scratch scratch(bytes_ + finish_operands_.size() * sizeof(void*));
        parts_.run(context, operands, partials_.size(), [&](int64_t part, void** addresses) {
            for (const Partial& partial : partials_) {
                std::byte* const start =
                    scratch.data() + partial.offset + static_cast<size_t>(part) * partial.part_bytes;
                *addresses++ = std::memset(start, 0, partial.part_bytes);
            }
        });
        auto** const addresses = reinterpret_cast<void**>(scratch.data() + bytes_);
        auto partial = partials_.begin();
        std::ranges::transform(finish_operands_, addresses, [&](int operand) -> void* {
            return operand != Instruction::kNone ? operands[operand] : scratch.data() + partial++->offset;
        });
        finish_.run(context, addresses);
    }

  private:
    struct Partial {
        size_t offset;
        size_t part_bytes;
    };

    Tiles parts_;
    std::vector<Partial> partials_;
    size_t bytes_ = 0;
    std::vector<int> finish_operands_;  ///< The loop's own, or none for the next partial results.
    Task finish_;
};

bool is_worth_summing_rows(const LoopProgram& program, int64_t rows, std::span<const Operand> operands) {
    const int64_t count = operands.front().shape.count();
    if (rows < kLeastSummedRows || count < kLeastSummedElements) return false;
    double partial_bytes = 0;
    for (const Instruction& instruction : program.instructions()) {
        if (instruction.opcode != Opcode::Reduce) continue;
        if (instruction.combine != Opcode::Add) return false;
        partial_bytes += static_cast<double>(count) / kPassesInPart * static_cast<double>(size_of(instruction.dtype));
    }
    return partial_bytes <= std::max(kMostPartialBytes, bytes_touched(operands));
}

/// The extents of a tile, or of a part. They are within the space's own.
std::pair<int64_t, int64_t> cut(const TileGeometry& geometry, const StagedCode& code) {
    const auto [rows, columns] = std::pair(geometry.rows, geometry.columns);
    const int64_t group = code.group();
    if (geometry.has_strips())
        return {rows, std::min(columns, round_up(divide_up(kTileElements, rows), jit::kStripColumns))};
    if (code.stages()) {
        const int64_t width =
            geometry.reduced == Reduced::Nothing ? std::min(columns, 4 * StagedCode::kColumns) : columns;
        return {std::min(rows, round_up(divide_up(kTileElements, width), StagedCode::kRows)), width};
    }
    if (geometry.reduced == Reduced::Rows) return {std::min(rows, kPassesInPart * group), columns};
    if (geometry.reduced == Reduced::Both && !geometry.partial) return {rows, columns};
    const int64_t elements =
        geometry.partial ? std::max(kTileElements, rows * columns / kMostPartsOfTotal) : kTileElements;
    if (columns > elements && geometry.reduced != Reduced::Columns && rows < kMostPartsOfTotal) {
        return {1, std::min(columns, round_up<int64_t>(elements, kAlignment))};
    }
    return {std::min(rows, round_up(divide_up(elements, columns), group)), columns};
}

/// Whether rows that are reduced are so many and so short that they are better *turned* into columns, and staged. No
/// lanes are then combined, and a kept value such as a square root is computed for a vector of rows at once.
bool is_worth_turning(const TileProgram& program, std::span<const LoopAxis> axes) {
    const std::optional<jit::InstructionSet> set = jit::instruction_set();
    if (!set) return false;
    const int64_t lanes = jit::lanes_for(program.program(), *set);
    const int64_t vectors = program.has_one_sweep() ? kVectorsInTurnedRow / 2 : kVectorsInTurnedRow;
    return axes.end()[-2].extent >= lanes && axes.back().extent < vectors * lanes;
}

/// For axes that have been arranged.
std::optional<Task> in_tiles(const TileProgram& program, std::span<const LoopAxis> axes, Reduced reduced,
                             std::span<const Operand> operands) {
    const LoopAxis& rows = axes[axes.size() - 2];
    TileGeometry geometry{.rows = rows.extent, .columns = axes.back().extent, .reduced = reduced};
    for (size_t i = 0; i < operands.size(); ++i) geometry.strides.push_back({rows.strides[i], axes.back().strides[i]});

    const bool may_be_cut = axes.size() == 2 && program.has_one_sweep();
    const bool is_total = reduced == Reduced::Both || (reduced == Reduced::Columns && geometry.rows == 1);
    if (reduced == Reduced::Rows) {
        geometry.partial = may_be_cut && !has_far_columns(axes.back()) &&
                           is_worth_summing_rows(program.program(), geometry.rows, operands);
        if (!geometry.partial && geometry.rows > jit::kLongestHeldAxis) return std::nullopt;
    } else if (is_total && may_be_cut && operands.front().shape.count() > 2 * kTileElements) {
        geometry.reduced = Reduced::Both;
        geometry.partial = true;
    }

    std::optional<StagedCode> code = StagedCode::make(program.program(), geometry);
    if (!code) return std::nullopt;
    const auto [tile_rows, tile_columns] = cut(geometry, *code);
    Task task{.executor = LoopExecutor::Jit};
    if (!geometry.partial && axes.size() == 2 && tile_rows == geometry.rows && tile_columns == geometry.columns) {
        task.run = [code = *std::move(code), rows = geometry.rows, columns = geometry.columns](
                       const Context& /*context*/, Addresses addresses) {
            StagedCode::Runner(code).run(addresses, rows, columns);
        };
        return task;
    }
    Tiles tiles(*std::move(code), axes, operands, tile_rows, tile_columns, kShareOfCycles * program.cycles());
    if (geometry.partial) {
        task.run = TwoStages(program.program(), std::move(tiles), geometry);
    } else {
        task.run = [tiles = std::move(tiles)](const Context& context, Addresses addresses) {
            tiles.run(context, addresses, 0, [](int64_t /*position*/, void** /*more*/) {});
        };
    }
    return task;
}

}  // namespace

std::optional<Task> jit_loop(const TileProgram& program, std::vector<LoopAxis> axes,
                             std::span<const Operand> operands) {
    const std::optional<Reduced> reduced = arrange(axes, operands.size());
    if (!reduced || operands.front().shape.count() == 0) return std::nullopt;
    if (*reduced == Reduced::Columns && is_worth_turning(program, axes)) {
        std::vector<LoopAxis> turned = axes;
        std::swap(turned.back(), turned.end()[-2]);
        if (std::optional<Task> task = in_tiles(program, turned, Reduced::Rows, operands)) return task;
    }
    return in_tiles(program, axes, *reduced, operands);
}

}  // namespace onnxweld
