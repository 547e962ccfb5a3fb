// The contract between a plan and the arithmetic that it calls.
#pragma once

#include <functional>
#include <span>

#include "base/context.h"
#include "base/shapes.h"

namespace onnxweld {

/// How an array lies in memory, without its address. Strides count elements, and may be zero or negative.
struct Operand {
    DType dtype = DType::Undefined;  ///< Undefined for an optional input or output that is left out.
    Shape shape;
    Shape strides;

    bool operator==(const Operand&) const = default;
};

/// The bytes that the operands span, counting a repeated element once.
inline double bytes_touched(std::span<const Operand> operands) {
    double total = 0;
    for (const Operand& operand : operands) {
        auto bytes = static_cast<double>(size_of(operand.dtype));
        for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
            if (operand.strides[axis] != 0) bytes *= static_cast<double>(operand.shape[axis]);
        }
        total += bytes;
    }
    return total;
}

/// The operand in `shape`, whose axes line up with its own from the end, with a stride of zero where it is broadcast.
/// An axis that is longer than the one in `shape`, such as the K axis of a matmul's operand, keeps its stride.
inline Operand broadcast_operand(const Operand& operand, const Shape& shape) {
    Operand aligned{operand.dtype, shape, zeros(shape.size())};
    for (size_t from_end = 1; from_end <= operand.shape.size(); ++from_end) {
        const size_t axis = operand.shape.size() - from_end;
        if (operand.shape[axis] != 1) aligned.strides[shape.size() - from_end] = operand.strides[axis];
    }
    return aligned;
}

/// The address of each operand's first element.
using Addresses = void* const*;

/// What runs a task's loop program, if it has one.
enum class LoopExecutor : uint8_t { None, Interpreter, Jit };

/// A plan counts this many of a task's flops as one cycle. It is rough, and only tells a short call from a long one.
constexpr double kFlopsPerCycle = 16;

/// Work whose sizes are fixed. It may be run from many threads at once. By default it does nothing.
struct Task {
    std::function<void(const Context&, Addresses)> run = [](const Context&, Addresses) {};
    double flops = 0;
    LoopExecutor executor = LoopExecutor::None;

    /// Whether `run` only puts work on the context's queue, and so takes the device's addresses.
    bool is_on_device = false;
    bool may_fault = false;  ///< Whether that work can meet bad data, which is known only once the queue has finished.
};

/// Work whose sizes are still open: given its operands, inputs first, it makes the choices that depend on size.
using Kernel = std::function<Task(std::span<const Operand>)>;

}  // namespace onnxweld
