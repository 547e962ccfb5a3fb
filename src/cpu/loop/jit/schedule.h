// Where in the nest of a vector program each instruction of a loop program goes.
#pragma once

#include <vector>

#include "cpu/loop/jit/tile_layout.h"

namespace onnxweld::jit {

/// How often a value changes. Each is computed no more often than that.
enum class Scope : uint8_t { Call, Sweep, Row, Column };

struct Schedule {
    static constexpr int kNone = -1;

    struct Entry {
        Scope scope = Scope::Call;
        int sweeps_before = 0;
        int first_sweep = kNone;  ///< The first sweep that needs it.
        int stash = kNone;        ///< Where the first sweep leaves it for the later ones.
    };

    Schedule(const LoopProgram& program, const TileLayout& layout);

    std::vector<Entry> entries;

    /// For each sweep, the instructions of a row or a column that it needs, in order.
    std::vector<std::vector<int>> sweeps;

    std::vector<DType> stashes;

    /// As many copies of the innermost loop as fit in the registers.
    int unrolling = 1;

    /// The unrolling of the masked loop. A long chain by itself would leave the processor waiting, so an idle copy
    /// costs little.
    int tail_unrolling = 1;
};

}  // namespace onnxweld::jit
