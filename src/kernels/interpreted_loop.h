#pragma once

#include <memory>

#include "kernels/iteration_space.h"
#include "kernels/tile_program.h"

namespace onnxweld {

/// Runs a program over a space on the tile interpreter.
Task interpreted_loop(std::shared_ptr<const TileProgram> program, std::span<const Operand> operands, AxisSet reduced);

}  // namespace onnxweld
