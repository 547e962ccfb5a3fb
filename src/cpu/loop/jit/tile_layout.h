// All that JIT code knows of the tiles that it runs on. It knows no extent and no stride between rows.
#pragma once

#include <cstdint>
#include <vector>

#include "loop_ir/loop_program.h"

namespace onnxweld::jit {

enum class InstructionSet : uint8_t { Avx2, Avx512 };

constexpr int vector_bytes(InstructionSet set) {
    return set == InstructionSet::Avx512 ? 64 : 32;
}

constexpr int register_count(InstructionSet set) {
    return set == InstructionSet::Avx512 ? 32 : 16;
}

/// The elements that one step of the code takes: a vector of the narrowest values, or two of those twice as wide.
int lanes_for(const LoopProgram& program, InstructionSet set);

/// The axes of a tile that the program's reductions run along.
enum class Reduced : uint8_t { Nothing, Rows, Columns, Both };

/// Beyond this, picking elements out of whole vectors is slower than the interpreter's gather.
constexpr int kLongestColumnStride = 4;

/// Four chains cover the latency of a floating-point operation on one port, and the processor overlaps iterations too.
constexpr int kMostUnrolling = 4;

/// Every strip's width divides this.
constexpr int64_t kStripColumns = kMostUnrolling * 16;

struct OperandLayout {
    uint8_t column_stride = 0;
    bool moves = false;      ///< Whether its address changes from one row to the next.
    bool streams = false;    ///< Whether what follows a row in memory is the next to be used.
    bool is_staged = false;  ///< Whether it is a buffer in the first-level cache.
};

/// After the program's operands, the code takes one for each reduction if `partial`, and then either the table of
/// wrapped rows or the stashes.
struct TileLayout {
    InstructionSet set = InstructionSet::Avx2;
    Reduced reduced = Reduced::Nothing;

    /// The kept level is left out. A reduction along both axes is stored as it is, and one along the rows is added to a
    /// row of sums, which is padded to whole vectors.
    bool partial = false;

    /// Each pass takes a group of short rows as one long one. An operand with an element for each row is then dense, is
    /// loaded once a group, and is spread through a table that has the row of each element of the group.
    bool wrapped = false;

    /// Costly values that two sweeps of a row need are kept in between, each in a row of scratch memory.
    bool stashes = false;

    /// Fewer copies are enough for a strip of few columns.
    uint8_t most_unrolling = kMostUnrolling;

    std::vector<OperandLayout> operands;

    /// Whether each column is reduced by itself. The code then takes a *strip* of a few vectors of columns through all
    /// the sweeps, with a reduction in each lane. A stash has one strip of each row.
    bool has_strips() const { return reduced == Reduced::Rows && !partial; }
};

}  // namespace onnxweld::jit
