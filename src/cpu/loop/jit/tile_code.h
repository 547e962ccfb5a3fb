#pragma once

#include <optional>

#include "base/memory.h"
#include "cpu/loop/interpreter/tile_functions.h"
#include "cpu/loop/jit/machine_code.h"

namespace onnxweld::jit {

/// Tiles of rows x columns, which for JIT code may be of any size.
struct TileGeometry {
    int64_t rows = 1;  ///< The most rows, and below the most columns, of any tile.
    int64_t columns = 1;
    std::vector<TileStrides> strides;  ///< For each of the program's operands.
    Reduced reduced = Reduced::Nothing;
    bool partial = false;         ///< As in TileLayout.
    bool cuts_columns = false;    ///< Whether some tiles have fewer columns.
    std::vector<bool> is_staged;  ///< As in OperandLayout, for each operand. It is empty if none is.

    bool has_strips() const { return reduced == Reduced::Rows && !partial; }
};

/// Machine code for one program and one geometry.
class TileCode {
  public:
    /// Returns nullopt if the JIT cannot compile the program, or the interpreter would be faster.
    static std::optional<TileCode> make(const LoopProgram& program, TileGeometry geometry);

    /// The rows that the code takes as one.
    int64_t group() const { return group_; }

    /// Runs the code on one thread, for one call.
    class Runner {
      public:
        explicit Runner(const TileCode& code) : code_(code) {
            if (code.scratch_bytes_ > 0) prepare();
        }

        /// For a geometry that cuts columns: another distance between the rows of an operand that had one.
        void set_row_step(size_t operand, int64_t bytes) { row_steps_[operand] = bytes; }

        /// `operands` has the address of the tile's first element in each operand, and then of any partial results.
        void run(Addresses operands, int64_t rows, int64_t columns) {
            if (code_.is_column_) std::swap(rows, columns);
            if (!scratch_) return code_.function_(operands, code_.row_steps_.data(), rows, columns, code_.group_);
            take(operands);
            code_.function_(addresses_, row_steps_, rows, columns, code_.group_);
        }

      private:
        void prepare();
        void take(Addresses operands);

        const TileCode& code_;
        std::optional<Scratch> scratch_;
        void** addresses_ = nullptr;
        int64_t* row_steps_ = nullptr;
        const void** repeated_from_ = nullptr;
    };

  private:
    /// An operand that is the same in every row, and so is repeated to the length of a group.
    struct Repeated {
        size_t operand;
        int64_t column_stride;
        MoveFunction gather;
        size_t offset;  ///< In the scratch memory.
    };

    TileCode() = default;
    static std::optional<TileCode> make_in_groups(const LoopProgram& program, const TileGeometry& geometry,
                                                  InstructionSet set, int64_t group);
    void plan_scratch(const LoopProgram& program, const TileGeometry& geometry, int lanes);

    std::shared_ptr<const MachineCode> machine_code_;
    MachineCode::Function function_ = nullptr;
    int64_t group_ = 1;
    int64_t columns_ = 1;
    bool is_column_ = false;  ///< A single column is run as a single row.
    size_t given_count_ = 0;  ///< How many addresses the caller gives.
    std::vector<int64_t> row_steps_;
    std::vector<Repeated> repeated_;
    std::vector<uint32_t> row_table_;
    std::vector<size_t> stash_offsets_;
    size_t scratch_bytes_ = 0;
};

}  // namespace onnxweld::jit
