// A loop program as operations on whole vectors, each about one machine instruction, in a fixed nest of loops:
//
//     prologue
//     for each row, if rows are reduced each by itself:
//         for each sweep:
//             Start
//             for each row, otherwise:
//                 Head
//                 Whole, while enough columns are left for every unrolled copy
//                 Tail, under a mask, while any are left
//                 (Flush, after every kStepsBetweenFlushes of those two)
//             Finish
//
// or, if columns are reduced each by itself:
//
//     prologue
//     for each strip:
//         for each sweep:
//             Start, under a mask
//             for each row:
//                 Head
//                 Whole, or in a last strip that is not whole, Tail
//                 (Flush)
//             Finish, under a mask
//
// It is SSA but for variables, which hold the accumulators. A bool is a mask: a lane of all ones or all zeros.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <vector>

#include "cpu/loop/interpreter/tile_functions.h"
#include "cpu/loop/jit/tile_layout.h"

namespace onnxweld::jit {

/// Thrown for what only the interpreter does. It never leaves the JIT.
struct NotCovered : std::exception {};

enum class VectorOp : uint8_t {
    // Storage, which is in no block.
    Constant,  ///< Number `immediate` of the pool.
    Variable,
    // Copies.
    Assign,  ///< (variable, value)
    Move,    ///< Made only by the register allocator.
    // Counts, in every int32 lane.
    ColumnsLeft,
    RowsInGroup,
    // Memory. Elements of one byte are int32 in a vector.
    Broadcast,
    Load,   ///< ([mask])
    Store,  ///< (value, [mask])
    StoreFirst,
    // Arithmetic.
    Add,
    Sub,
    Mul,
    Div,
    Min,  ///< Of floats. Like Max, it gives the second argument if either is NaN.
    Max,
    Sqrt,
    MulAdd,
    Round,  ///< By the Rounding in `immediate`.
    Scale,  ///< AVX-512 only.
    FixUp,  ///< (x, table): for each class of float, the answer that a nibble of the table names; AVX-512 only.
    And,
    Or,
    Xor,
    ShiftLeft,     ///< By `immediate`.
    ShiftRight,    ///< By `immediate`, bringing in zeros.
    ShiftSigned,   ///< To the right, of int32, bringing in the sign.
    Convert,       ///< From the dtype in `immediate`. The narrower side is the low half of a vector.
    NearestInt32,  ///< Of a float32.
    // Choices.
    Compare,        ///< By the Test in `immediate`.
    Select,         ///< (mask, no, yes)
    SelectIf,       ///< (a, b, no, yes): Compare and Select in one, for AVX-512's mask registers.
    Rescue,         ///< (result, x, a, b): `result` if a and b have the same bits, and otherwise `function` of x.
    RescueClasses,  ///< (result, x): as Rescue, if x is in a float class in `immediate`; AVX-512 only.
    // Rearrangements of 32-bit words.
    Permute,  ///< (table, x)
    Pick,     ///< (table, first, second); AVX-512 only.
    Join,     ///< The low halves of two.
};

/// In x86's numbering.
enum class Rounding : uint8_t { Nearest, Down, Up, TowardZero };

/// In x86's numbering. Integers have only Equal and Greater. Only Unordered and Unequal hold for NaN.
enum class Test : uint8_t { Equal = 0, Unordered = 3, Unequal = 4, Less = 17, LessOrEqual = 18, Greater = 30 };

/// Where a vector lies, from an operand's address in this row: at `column * stride + offset` elements.
struct Element {
    int operand = 0;
    DType dtype = DType::Undefined;
    int stride = 0;
    int offset = 0;
    bool streams = false;
};

struct VectorNode {
    static constexpr int kNone = -1;

    VectorOp op = VectorOp::Constant;
    DType type = DType::Undefined;  ///< Of the lanes that it works on: float32, float64, int32 or int64.
    std::array<int, 4> arguments{kNone, kNone, kNone, kNone};
    int immediate = 0;
    Element element;
    MapFunction function = nullptr;
    int block = kNone;
};

enum class Part : uint8_t { Start, Head, Whole, Tail, Flush, Finish };

constexpr int kPrologue = 0;
constexpr int kPartsOfSweep = 6;

constexpr int block_of(int sweep, Part part) {
    return 1 + sweep * kPartsOfSweep + static_cast<int>(part);
}

/// A lane of a float32 sum takes this many terms before it is added to a float64 one.
constexpr int kStepsBetweenFlushes = 32;

/// The 32-bit words of a vector.
using Words = std::array<uint32_t, 16>;

struct VectorProgram {
    InstructionSet set = InstructionSet::Avx2;
    int lanes = 0;
    int unrolling = 1;
    int tail_unrolling = 1;
    int sweep_count = 1;
    std::vector<DType> stashes;
    bool rows_outside = false;  ///< Whether rows are reduced each by itself.
    bool has_strips = false;
    bool wrapped = false;
    std::vector<bool> moves;        ///< For each operand, the code's own included.
    std::vector<VectorNode> nodes;  ///< In the order that they run within each block. Arguments come first.
    std::vector<Words> constants;
};

/// Translates a loop program for tiles of this layout. Throws NotCovered.
VectorProgram vectorise(const LoopProgram& program, const TileLayout& layout);

}  // namespace onnxweld::jit
