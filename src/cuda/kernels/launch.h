// Writing a kernel and its launch together, so that each parameter is declared where its argument is given.
//
// Sizes are arguments, so a new shape seldom makes new text. All that reaches the text is fixed in the engine or is a
// number: no name or string of a model does.
#pragma once

#include "base/errors.h"
#include "base/shapes.h"
#include "base/task.h"
#include "cuda/driver/gpu.h"

namespace onnxweld::cuda {

using Operands = std::span<const Operand>;

/// Whether the prelude can compute in this dtype, or convert it.
bool has_arithmetic(DType dtype);

/// The dtype's name in the prelude. One without arithmetic is bytes.
std::string_view type_of(DType dtype);

constexpr int64_t kWarpThreads = 32;

/// How a block is cut into teams: see `Team` in the prelude.
struct Teams {
    /// For `jobs` that each go through `length` elements. If `is_along_memory`, a job's elements are next to each
    /// other; otherwise the jobs are.
    Teams(int64_t jobs, int64_t length, bool is_along_memory, int64_t most_in_block = kBlockThreads);

    int64_t lanes;
    int64_t pitch;
    int64_t blocks;
};

/// Enough to fill any GPU. What decides the order of a sum follows from this, and not from the GPU at hand.
constexpr int64_t kEnoughBlocks = 1024;

class Launch {
  public:
    /// The parameters of a kernel may take 4 KB.
    static constexpr size_t kMostArguments = 500;

    Launch(const Gpu& gpu, std::string_view family, Operands operands);

    // Each of these declares `name` in the kernel.

    /// A pointer to an operand's first element, or to the one `offset` elements on.
    Launch& operand(std::string_view name, size_t index, int64_t offset = 0);
    /// A pointer to the stream's workspace.
    Launch& workspace(std::string_view name, std::string_view type, int64_t offset_bytes = 0);
    /// A pointer to memory on the device, which the task keeps alive.
    Launch& table(std::string_view name, std::string_view type, const Tensor& memory);
    /// A value of the type `Index`, which is 32 bits wide if every size and offset allows.
    Launch& size(std::string_view name, int64_t value);
    /// An array of those, which is never empty.
    Launch& sizes(std::string_view name, std::span<const int64_t> values);
    /// The same two, for sizes that indices are often divided by.
    Launch& divisor(std::string_view name, int64_t value);
    Launch& divisors(std::string_view name, std::span<const int64_t> values);
    Launch& real(std::string_view name, float value);
    Launch& type(std::string_view name, DType dtype);
    /// An int that is part of the text.
    Launch& constant(std::string_view name, int64_t value);
    /// Declares `team`.
    Launch& teams(const Teams& teams);
    /// Declares `faults`.
    Launch& faults();

    /// Says that `Index` must hold this too.
    Launch& reaches(int64_t value);
    Launch& code(std::string_view statements);

    bool fits() const { return arguments_.size() <= kMostArguments; }

    /// The kernel must stride over its grid, which may have fewer blocks than are asked for.
    Task in_blocks(int64_t blocks, int64_t most_per_multiprocessor = 32) const;
    Task in_threads(int64_t threads) const { return in_blocks(divide_up(threads, kBlockThreads)); }

  private:
    struct Argument {
        enum Kind : uint8_t { kValue, kOperand, kWorkspace, kFaultRecord, kStep };

        Kind kind;
        uint64_t bits = 0;  ///< The value, or an offset in bytes.
        size_t operand = 0;
    };

    Launch& add(std::string_view type, std::string_view name, Argument argument);

    /// Adds the parameters of a Divisor, and returns its initialiser.
    std::string add_divisor(std::string_view name, int64_t value);

    const Gpu& gpu_;
    std::string_view family_;
    Operands operands_;
    std::vector<std::string> parameters_;
    std::vector<Argument> arguments_;
    std::vector<Tensor> tables_;
    std::string body_;
    int64_t largest_ = 0;
    bool may_fault_ = false;
};

/// The tasks one after another, on the same operands.
Task in_order(std::vector<Task> tasks);

/// A copy of the items on the GPU.
template <class T>
Tensor upload(const Gpu& gpu, const std::vector<T>& items) {
    const Shape shape{static_cast<int64_t>(items.size() * sizeof(T))};
    return Tensor::borrow(DType::UInt8, shape, const_cast<T*>(items.data())).to(&gpu);
}

}  // namespace onnxweld::cuda
