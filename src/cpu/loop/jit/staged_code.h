// JIT code reads and writes along rows. An operand that lies transposed is *staged*: a piece of it at a time is turned
// in registers, into or out of a buffer in the first-level cache, and the code works on that.
#pragma once

#include "cpu/loop/jit/tile_code.h"

namespace onnxweld::jit {

/// A reduction needs its axis whole. A strip, or a vector's worth of rows, this long stays in the second-level cache.
constexpr int64_t kLongestHeldAxis = 2048;

/// A TileCode for operands that may be transposed.
class StagedCode {
  public:
    /// What is staged at once, unless the rows are shorter: a cache line of float32 one way, and a long run the other.
    static constexpr int64_t kRows = 16;
    static constexpr int64_t kColumns = 256;

    /// Returns nullopt as `TileCode::make` does.
    static std::optional<StagedCode> make(const LoopProgram& program, TileGeometry geometry);

    int64_t group() const { return code_.group(); }
    bool stages() const { return !operands_.empty(); }

    /// As `TileCode::Runner`.
    class Runner {
      public:
        explicit Runner(const StagedCode& code) : code_(code), inner_(code.code_) {
            if (code.stages()) scratch_.emplace(code.scratch_bytes_);
        }

        /// For a geometry that cuts columns: the distance between the rows of operand 0, which is not staged.
        void set_first_row_step(int64_t bytes) { inner_.set_row_step(0, first_row_step_ = bytes); }

        void run(Addresses operands, int64_t rows, int64_t columns) {
            scratch_ ? run_in_pieces(operands, rows, columns) : inner_.run(operands, rows, columns);
        }

      private:
        void run_in_pieces(Addresses operands, int64_t rows, int64_t columns);

        const StagedCode& code_;
        TileCode::Runner inner_;
        std::optional<Scratch> scratch_;
        int64_t first_row_step_ = 0;
    };

  private:
    struct Staging {
        TileStrides strides;
        int64_t size = 0;
        MoveFunction gather = nullptr;  ///< If the operand is staged, this or the next is set.
        MoveFunction scatter = nullptr;
        size_t offset = 0;  ///< Of its buffer in the scratch memory.
    };

    explicit StagedCode(TileCode code) : code_(std::move(code)) {}

    TileCode code_;
    std::vector<Staging> operands_;  ///< Empty if none is staged.
    int64_t rows_ = 0;               ///< Staged at once; likewise the columns.
    int64_t columns_ = 0;
    bool cuts_columns_ = false;
    size_t scratch_bytes_ = 0;
};

}  // namespace onnxweld::jit
