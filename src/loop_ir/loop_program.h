// A loop program says what happens at each point of an iteration space, as typed SSA. It knows nothing of sizes,
// strides or processors: those come with the operands, and with the executor.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/narrow_types.h"
#include "onnxweld/dtype.h"

namespace onnxweld {

enum class Opcode : uint8_t {
    // Memory and levels.
    Load,
    Store,
    Reduce,  ///< From the full level to the kept one.
    Spread,  ///< From the kept level back along the reduced axes.
    // One argument.
    Cast,
    Neg,
    Abs,
    Sign,
    Not,  ///< Logical for bool, bitwise for integers; so too And, Or and Xor.
    Floor,
    Ceil,
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sigmoid,
    Erf,
    Gelu,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    // Two arguments of one dtype.
    Add,
    Sub,
    Mul,
    Div,
    FlooredMod,
    TruncatedMod,
    Pow,
    Min,
    Max,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
    // A condition and two choices.
    Select,
};

/// Whether it costs about as little as loading its result would.
bool is_cheap(Opcode opcode);

/// Where a value exists: at every point of the space, or once for each point of the axes that reductions keep.
enum class Level : uint8_t { Full, Kept };

struct Instruction {
    static constexpr int kNone = -1;

    Opcode opcode = Opcode::Load;
    DType dtype = DType::Undefined;  ///< Of the result.
    Level level = Level::Full;
    std::array<int, 3> arguments{kNone, kNone, kNone};  ///< Earlier instructions.
    int operand = kNone;                                ///< For Load and Store.
    Opcode combine = Opcode::Add;                       ///< For Reduce: Add, Mul, Min or Max.
    Narrowing narrowing;                                ///< For Cast.
    bool is_never_nan = false;                          ///< For Load.

    bool operator==(const Instruction&) const = default;
};

/// Each method appends an instruction, and returns its index. Loads and stores number their operands as they come.
class LoopProgram {
  public:
    int load(DType dtype, Level level, bool is_never_nan = false);
    int store(int value);
    int apply(Opcode opcode, int a, int b = Instruction::kNone, int c = Instruction::kNone);
    int cast(int value, DType dtype, Narrowing narrowing = {});
    int reduce(Opcode combine, int value);
    int spread(int value);

    bool operator==(const LoopProgram&) const = default;

    const std::vector<Instruction>& instructions() const { return instructions_; }
    const Instruction& operator[](int index) const { return instructions_[static_cast<size_t>(index)]; }
    int size() const { return static_cast<int>(instructions_.size()); }
    int operand_count() const { return operand_count_; }
    bool has(Opcode opcode) const;

    /// The operations at each point of the space.
    int flops() const;

    /// For each instruction, how many sweeps along the reduced axes must be over before it can be computed.
    std::vector<int> sweeps_before() const;
    int sweep_count() const;

    /// For a program without Spread: its kept level, with each Reduce reading an operand of partial results. Also
    /// returns, for each of its operands, the Load, Store or Reduce here that it stands for.
    std::pair<LoopProgram, std::vector<int>> kept_level() const;

    /// Whether operand `stored` may be the very memory of operand `loaded`: the last use of the one comes no later than
    /// the instruction that makes the other.
    bool may_overwrite(int loaded, int stored) const;

  private:
    int append(const Instruction& instruction);

    std::vector<Instruction> instructions_;
    int operand_count_ = 0;
};

}  // namespace onnxweld
