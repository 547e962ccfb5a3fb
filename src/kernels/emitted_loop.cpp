// Cuts an iteration space into large tiles for emitted code.
//
// All that a reduction combines must lie within a tile's two axes. Tiles are then independent, and go to threads. Where
// that leaves one tile for much work, its rows or columns are cut into *parts*, and the interpreter combines their
// partial results and does the kept level. All of this follows from the shapes alone, so threads never change a result.
#include "kernels/emitted_loop.h"

#include <algorithm>
#include <cstring>

#include "base/shapes.h"
#include "base/thread_pool.h"
#include "kernels/emitter/tile_code.h"
#include "kernels/interpreted_loop.h"

namespace onnxweld {
namespace {

using emitter::Reduced;
using emitter::TileCode;
using emitter::TileGeometry;

// Some microseconds of work: enough to hide a call, and little enough to share evenly among threads.
constexpr int64_t kTileElements = 1 << 15;

constexpr int64_t kMostPartsOfTotal = 32;

// A sum along the rows takes this many terms in a row, in its own precision.
constexpr int64_t kPassesInPart = 32;

// With fewer rows or elements, writing and reading partial sums costs more than emitted code gains.
constexpr int64_t kLeastSummedRows = 16;
constexpr int64_t kLeastSummedElements = 512;

// Emitted code takes about this share of the interpreter's time.
constexpr double kShareOfCycles = 0.5;

/// Makes the last two axes those of a tile. Nothing if the reduced axes do not fit in one.
std::optional<Reduced> arrange(std::vector<LoopAxis>& axes, size_t operand_count) {
    const LoopAxis single{1, false, std::vector<int64_t>(operand_count)};
    if (axes.empty()) axes.push_back({1, false, std::vector<int64_t>(operand_count, 1)});
    if (axes.size() == 1) axes.insert(axes.begin(), single);
    std::stable_partition(axes.begin(), axes.end() - 1, [](const LoopAxis& axis) { return !axis.reduced; });
    if (axes.size() > 2 && axes[axes.size() - 3].reduced) return std::nullopt;
    const bool rows = axes[axes.size() - 2].reduced;
    if (axes.back().reduced) return rows ? Reduced::Both : Reduced::Columns;
    return rows ? Reduced::Rows : Reduced::Nothing;
}

/// The tiles of a space.
class Tiles {
  public:
    Tiles(std::span<const LoopAxis> axes, std::span<const Operand> operands, int64_t rows, int64_t columns)
        : operand_count_(operands.size()),
          row_extent_(axes[axes.size() - 2].extent),
          column_extent_(axes.back().extent),
          rows_(std::min(rows, row_extent_)),
          columns_(std::min(columns, column_extent_)) {
        for (size_t axis = 0; axis < axes.size(); ++axis) {
            const int64_t span = axis + 1 == axes.size() ? columns_ : axis + 2 == axes.size() ? rows_ : 1;
            counts_.push_back(divide_up(axes[axis].extent, span));
            for (size_t i = 0; i < operand_count_; ++i) {
                steps_.push_back(axes[axis].strides[i] * span * static_cast<int64_t>(size_of(operands[i].dtype)));
            }
        }
    }

    int64_t count() const { return counts_.count(); }
    int64_t elements() const { return rows_ * columns_; }

    /// Runs every tile. `prepare(tile, more)` is called before each, and gives `more_count` further addresses.
    template <class Prepare>
    void run(const TileCode& code, Addresses operands, double cycles, size_t more_count, Prepare prepare) const {
        parallel_for(count(), cycles * static_cast<double>(elements()), [&](int64_t first, int64_t last) {
            const Scratch scratch((operand_count_ + more_count) * sizeof(void*));
            void** const corners = scratch.data<void*>();
            TileCode::Runner runner(code);
            Shape index = index_at(first, counts_);
            for (int64_t tile = first; tile < last; ++tile, advance(index, counts_)) {
                find_corners(corners, operands, index);
                prepare(tile, corners + operand_count_);
                runner.run(corners, std::min(rows_, row_extent_ - index[index.size() - 2] * rows_),
                           std::min(columns_, column_extent_ - index.back() * columns_));
            }
        });
    }

  private:
    void find_corners(void** corners, Addresses operands, const Shape& index) const {
        for (size_t operand = 0; operand < operand_count_; ++operand) {
            int64_t offset = 0;
            for (size_t axis = 0; axis < index.size(); ++axis) {
                offset += index[axis] * steps_[axis * operand_count_ + operand];
            }
            corners[operand] = static_cast<std::byte*>(operands[operand]) + offset;
        }
    }

    size_t operand_count_;
    int64_t row_extent_;
    int64_t column_extent_;
    int64_t rows_;
    int64_t columns_;
    Shape counts_;
    std::vector<int64_t> steps_;  ///< In bytes, by axis and then by operand.
};

/// A reduction in two stages: parts of the space give a matrix of partial results, whose rows are then combined.
class TwoStages {
  public:
    /// Each part gives `rows` x `columns` partial results for each reduction.
    TwoStages(const LoopProgram& program, TileCode code, Tiles parts, const TileGeometry& geometry, double cycles)
        : code_(std::move(code)), parts_(std::move(parts)), cycles_(cycles) {
        const bool by_column = geometry.reduced == Reduced::Rows;
        const int64_t rows = by_column ? code_.group() : 1;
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

    void operator()(Addresses operands) const {
        const Scratch scratch(bytes_ + finish_operands_.size() * sizeof(void*));
        parts_.run(code_, operands, cycles_, partials_.size(), [&](int64_t part, void** addresses) {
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
        finish_.run(addresses);
    }

  private:
    struct Partial {
        size_t offset;
        size_t part_bytes;
    };

    TileCode code_;
    Tiles parts_;
    double cycles_;
    std::vector<Partial> partials_;
    size_t bytes_ = 0;
    std::vector<int> finish_operands_;  ///< The loop's own, or none for the next partial results.
    Task finish_;
};

/// The extents of a tile, or of a part.
std::pair<int64_t, int64_t> cut(const TileGeometry& geometry, int64_t group) {
    const auto [rows, columns] = std::pair(geometry.rows, geometry.columns);
    if (geometry.reduced == Reduced::Rows) return {kPassesInPart * group, columns};
    if (geometry.reduced == Reduced::Both && !geometry.partial) return {rows, columns};
    const int64_t elements =
        geometry.partial ? std::max(kTileElements, rows * columns / kMostPartsOfTotal) : kTileElements;
    if (columns > elements && geometry.reduced != Reduced::Columns && rows < kMostPartsOfTotal) {
        return {1, round_up<int64_t>(elements, kAlignment)};
    }
    return {round_up(divide_up(elements, columns), group), columns};
}

}  // namespace

std::optional<Task> emitted_loop(const TileProgram& program, std::vector<LoopAxis> axes,
                                 std::span<const Operand> operands) {
    const std::optional<Reduced> reduced = arrange(axes, operands.size());
    const int64_t count = operands.front().shape.count();
    if (!reduced || count == 0) return std::nullopt;
    const LoopAxis& rows = axes[axes.size() - 2];
    TileGeometry geometry{.rows = rows.extent, .columns = axes.back().extent, .reduced = *reduced};
    for (size_t i = 0; i < operands.size(); ++i) geometry.strides.push_back({rows.strides[i], axes.back().strides[i]});

    const bool may_be_cut = axes.size() == 2 && program.has_one_sweep();
    const bool is_total = *reduced == Reduced::Both || (*reduced == Reduced::Columns && geometry.rows == 1);
    if (*reduced == Reduced::Rows) {
        if (!may_be_cut || geometry.rows < kLeastSummedRows || count < kLeastSummedElements) return std::nullopt;
        geometry.partial = true;
    } else if (is_total && may_be_cut && count > 2 * kTileElements) {
        geometry.reduced = Reduced::Both;
        geometry.partial = true;
    }

    std::optional<TileCode> code = TileCode::make(program.program(), geometry);
    if (!code) return std::nullopt;
    const auto [tile_rows, tile_columns] = cut(geometry, code->group());
    const double cycles = kShareOfCycles * program.cycles();
    Task task{.executor = Executor::Emitter};
    if (!geometry.partial && axes.size() == 2 && tile_rows >= geometry.rows && tile_columns >= geometry.columns) {
        task.run = [code = *std::move(code), rows = geometry.rows, columns = geometry.columns](Addresses addresses) {
            TileCode::Runner(code).run(addresses, rows, columns);
        };
    } else if (Tiles tiles(axes, operands, tile_rows, tile_columns); geometry.partial) {
        task.run = TwoStages(program.program(), *std::move(code), std::move(tiles), geometry, cycles);
    } else {
        task.run = [code = *std::move(code), tiles = std::move(tiles), cycles](Addresses addresses) {
            tiles.run(code, addresses, cycles, 0, [](int64_t /*tile*/, void** /*more*/) {});
        };
    }
    return task;
}

}  // namespace onnxweld
