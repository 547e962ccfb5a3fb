#pragma once

#include <optional>

#include "kernels/iteration_space.h"
#include "kernels/tile_program.h"

namespace onnxweld {

/// Runs a program over a space as machine code. Nothing if that is not possible, or if the interpreter would be faster.
/// `axes` are in memory order, and collapsed.
std::optional<Task> emitted_loop(const TileProgram& program, std::vector<LoopAxis> axes,
                                 std::span<const Operand> operands);

}  // namespace onnxweld
