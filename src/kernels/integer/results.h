// What the integer kernels are made from, and the way from their sums to the result.
#pragma once

#include <optional>

#include "kernels/epilogue.h"
#include "kernels/integer/panels.h"
#include "kernels/iteration_space.h"

namespace onnxweld::integer {

/// A kernel's operands start with the node's inputs, of which the last two may be left out or absent.
enum Input : uint8_t { Left, Right, LeftZero, RightZero };

/// All that is settled before the sizes are.
struct Recipe {
    /// `packed` is null unless the right operand is a constant.
    Recipe(size_t inputs, std::shared_ptr<const Weights> packed, std::optional<LoopProgram> program);

    bool has(std::span<const Operand> operands, Input input) const {
        return input < input_count && operands[input].dtype != DType::Undefined;
    }

    size_t input_count;
    std::shared_ptr<const Weights> weights;
    const Micro& micro;
    TileProgram epilogue;
};

/// A result that is not empty. Its *rows* are numbered through all its axes but that of the columns.
class Results {
  public:
    /// It is written in blocks of at most `rows` x `columns`, which start at multiples of `columns`.
    Results(std::shared_ptr<const Recipe> recipe, std::span<const Operand> operands, size_t column_axis, int64_t rows,
            int64_t columns);

    const Recipe& recipe() const { return *recipe_; }
    Executor executor() const { return epilogue_->executor(); }

    /// One thread's way to it, for one call.
    class Writer {
      public:
        Writer(const Results& results, Addresses operands);

        /// Runs the epilogue on dense rows of sums.
        void write(uint32_t* sums, Interval rows, Interval columns);

      private:
        const Results& results_;
        Addresses operands_;
        Scratch corners_;
        Epilogue::Runner epilogue_;
    };

  private:
    std::shared_ptr<const Recipe> recipe_;

    // Of the epilogue's operands after its first.
    std::vector<int64_t> column_strides_;
    std::vector<int64_t> element_sizes_;
    std::vector<LoopAxis> row_axes_;  ///< At least one, and only one if every operand allows.

    std::optional<Epilogue> epilogue_;
};

/// `Method` has its `results()`, the `depth()` of each sum, and a way to be called.
template <class Method, class... Settings>
Task task_of(const std::shared_ptr<const Recipe>& recipe, std::span<const Operand> operands,
             const Settings&... settings) {
    const auto count = static_cast<double>(operands.back().shape.count());
    if (count == 0) return {[](Addresses) {}};
    Method method(recipe, operands, settings...);
    const double flops = count * (2 * static_cast<double>(method.depth()) + recipe->epilogue.program().flops());
    const Executor executor = method.results().executor();
    return {std::move(method), flops, executor};
}

/// Where an operand's element lies that comes `index` places into `axes`, in row-major order.
inline int64_t offset_along(std::span<const LoopAxis> axes, int64_t index, size_t operand) {
    if (axes.empty()) return 0;
    int64_t offset = 0;
    for (size_t axis = axes.size(); --axis > 0; index /= axes[axis].extent) {
        offset += index % axes[axis].extent * axes[axis].strides[operand];
    }
    return offset + index * axes.front().strides[operand];
}

}  // namespace onnxweld::integer
