// JIT-compiled functions, and the process's LRU cache of them.
#pragma once

#include <memory>
#include <optional>

#include "base/task.h"
#include "cpu/loop/jit/tile_layout.h"

namespace onnxweld::jit {

/// A function in pages of its own, which are never writable and executable at once.
class MachineCode {
  public:
    /// `row_steps` has the bytes from one pass to the next, for each operand or stash that moves. A pass takes
    /// `group` rows. There must be at least one row and one column.
    using Function = void (*)(Addresses operands, const int64_t* row_steps, int64_t rows, int64_t columns,
                              int64_t group);

    /// Compiles the program. Returns null if the JIT does not cover it, or the system gives no executable memory.
    static std::shared_ptr<const MachineCode> emit(const LoopProgram& program, const TileLayout& layout);

    /// `emit`, through the LRU cache.
    static std::shared_ptr<const MachineCode> find_or_emit(const LoopProgram& program, const TileLayout& layout);

    static constexpr size_t kMostCached = 1024;
    static size_t cached_count();

    Function function = nullptr;
    std::vector<DType> stashes;
    int step_columns = 0;  ///< How many the unrolled code takes at a time.
    std::shared_ptr<void> pages;
};

/// The JIT's instruction set. Returns nullopt if the JIT is off, or the SIMD target is neither AVX2 nor AVX-512.
std::optional<InstructionSet> instruction_set();

/// Turns the JIT on or off for plans made from now on. It starts on, unless ONNXWELD_EMITTER is 0.
void use_jit(bool on);

}  // namespace onnxweld::jit
