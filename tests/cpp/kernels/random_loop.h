// Random loop programs, with operands that end at a page that cannot be touched.
#pragma once

#include <sys/mman.h>

#include <cmath>
#include <cstring>
#include <random>

#include "base/dtypes.h"
#include "base/shapes.h"
#include "kernels/iteration_space.h"
#include "kernels/loop_program.h"

namespace onnxweld {

class GuardedBuffer {
  public:
    explicit GuardedBuffer(size_t bytes) : bytes_(bytes), length_(round_up(bytes, kPage) + kPage) {
        start_ =
            static_cast<std::byte*>(mmap(nullptr, length_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        mprotect(start_ + length_ - kPage, kPage, PROT_NONE);
    }
    ~GuardedBuffer() { munmap(start_, length_); }
    GuardedBuffer(const GuardedBuffer&) = delete;
    GuardedBuffer& operator=(const GuardedBuffer&) = delete;

    std::byte* data() const { return start_ + length_ - kPage - bytes_; }
    size_t size() const { return bytes_; }

  private:
    static constexpr size_t kPage = 4096;

    size_t bytes_;
    size_t length_;
    std::byte* start_;
};

/// A program over rows x columns. Only small whole numbers are summed, so that every order gives the same bits.
class RandomLoop {
  public:
    explicit RandomLoop(unsigned seed) : random_(seed), reduced(choose({0, 0, 0, 1, 2, 2, 3})) {
        using enum DType;
        dtypes_ = choose<std::vector<DType>>({{Float32},
                                              {Float64},
                                              {Float64, Int64},
                                              {Float32, Float64, Int64, Int32, Bool},
                                              {Float32, Int8, UInt8, Int32}});
        const int length = choose({2, 6, 12, 24, 90});
        spreads_ = below(2) == 0;
        values_.push_back(load(Level::Full, Pattern::Dense));
        for (int i = 0; i < length; ++i) values_.push_back(next_value());
        // In a long program, many values live to the end, and so are spilled.
        for (int i = 0; i < (length > 24 ? 40 : 1 + below(3)); ++i) store(i == 0 ? values_.back() : choose(values_));
        if (!program.has(Opcode::Reduce)) reduced = 0;
    }

    std::vector<Operand> operands(int64_t rows, int64_t columns) const {
        std::vector<Operand> all;
        for (const Instruction& instruction : program.instructions()) {
            if (instruction.operand == Instruction::kNone) continue;
            Shape strides = strides_of(patterns_[instruction.operand], columns);
            if (instruction.level == Level::Kept)
                strides = {contains(reduced, 0) ? 0 : 1, contains(reduced, 1) ? 0 : 1};
            all.push_back({instruction.dtype, {rows, columns}, strides});
        }
        return all;
    }

    void fill(DType dtype, const GuardedBuffer& buffer) {
        constexpr double kInfinity = std::numeric_limits<double>::infinity();
        const std::vector<double> special{0.0,    -0.0, NAN,  kInfinity, -kInfinity, 1e-40, 3e38, -88.5,
                                          0x1p31, -3e9, 1e16, 0x1p63,    -1e19,      255,   -128, 0x1p51};
        const int rarity = choose({3, 200});
        with_native_type(dtype, [&]<class T>() {
            using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
            for (Stored& x : std::span(reinterpret_cast<Stored*>(buffer.data()), buffer.size() / sizeof(T))) {
                const double number =
                    below(rarity) == 0 ? choose(special) : std::normal_distribution(0.0, 3.0)(random_);
                x = convert_number<Stored>(number);
                if (std::is_same_v<T, int64_t> && below(rarity) == 0) x = static_cast<Stored>(random_());
            }
        });
    }

  private:
    enum class Pattern : uint8_t { Dense, Padded, Scalar, PerRow, PerColumn, Strided2, Strided3, Strided4 };

    static Shape strides_of(Pattern pattern, int64_t columns) {
        switch (pattern) {
            case Pattern::Dense: return {columns, 1};
            case Pattern::Padded: return {columns + 3, 1};
            case Pattern::Scalar: return {0, 0};
            case Pattern::PerRow: return {1, 0};
            case Pattern::PerColumn: return {0, 1};
            default:
                const int64_t stride = 2 + static_cast<int>(pattern) - static_cast<int>(Pattern::Strided2);
                return {stride * columns, stride};
        }
    }

    int below(int count) { return static_cast<int>(random_() % static_cast<unsigned>(count)); }

    template <class T>
    T choose(const std::vector<T>& choices) {
        return choices[below(static_cast<int>(choices.size()))];
    }

    template <class T>
    T choose(std::initializer_list<T> choices) {
        return choose(std::vector(choices));
    }

    int load(Level level, Pattern pattern) {
        patterns_.push_back(pattern);
        return program.load(choose(dtypes_), level);
    }

    void store(int value) {
        patterns_.push_back(below(8) == 0 ? Pattern::Padded : Pattern::Dense);
        program.store(value);
    }

    /// A value of that dtype and level.
    int like(DType dtype, Level level) {
        int value = choose(values_);
        if (program[value].level != level || below(3) == 0) {
            const bool spreads = spreads_ && level == Level::Full && program[value].level == Level::Kept;
            value = spreads ? program.spread(value)
                            : load(level, static_cast<Pattern>(below(2) == 0 ? below(5) : below(8)));
        }
        return program.cast(value, dtype);
    }

    int reduction_of(int x) {
        const DType dtype = choose({program[values_.front()].dtype, DType::Int32, DType::Float32, DType::Float64});
        if (size_of(dtype) == 1) return x;
        const Opcode combine = choose({Opcode::Add, Opcode::Add, Opcode::Min, Opcode::Max});
        int whole = program.cast(program.cast(x, below(2) == 0 ? DType::Bool : DType::Int8), dtype);
        if (below(2) == 0)
            whole = program.apply(Opcode::Mul, whole, program.cast(like(DType::Bool, Level::Full), dtype));
        // Zeros of both signs would make the result depend on the order.
        return program.reduce(combine, program.apply(Opcode::Abs, whole));
    }

    int next_value() {
        using enum Opcode;
        const int x = below(3) == 0 ? choose(values_) : values_.back();
        const DType dtype = program[x].dtype;
        const Level level = program[x].level;
        switch (below(8)) {
            case 0: return program.cast(x, choose(dtypes_));
            case 1: {
                const int condition = like(DType::Bool, level);
                return program.apply(Select, condition, x, like(dtype, level));
            }
            case 2:
                if (reduced != 0 && level == Level::Full) return reduction_of(x);
                [[fallthrough]];
            case 3:
                if (dtype == DType::Bool) return program.apply(Not, x);
                if (!is_float(dtype)) return program.apply(choose({Neg, Abs, Sign, Not}), x);
                return program.apply(choose({Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Exp, Log, Sigmoid, Tanh, Sin,
                                             Cos, dtype == DType::Float32 ? Erf : Exp}),
                                     x);
            default:
                const Opcode opcode = dtype == DType::Bool ? choose({And, Or, Xor, Equal, Min, Max})
                                      : below(4) == 0      ? choose({Equal, Less, LessOrEqual})
                                      : is_float(dtype)    ? choose({Add, Sub, Mul, Div, Min, Max})
                                                           : choose({Add, Sub, Mul, Min, Max, And, Or, Xor});
                return program.apply(opcode, x, like(dtype, level));
        }
    }

    std::mt19937_64 random_;
    std::vector<DType> dtypes_;
    bool spreads_ = false;
    std::vector<int> values_;
    std::vector<Pattern> patterns_;  ///< By operand.

  public:
    AxisSet reduced;
    LoopProgram program;
};

}  // namespace onnxweld
