// What products and convolutions of 8-bit codes share: a block of rows times a panel, and the way to the result.
#pragma once

#include <array>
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

    size_t input_count;
    std::shared_ptr<const Weights> weights;
    const Micro& micro;
    TileProgram epilogue;
};

/// The right operand for one call: the recipe's weights, or else what a packer makes of `data` now.
class PackedRight {
  public:
    template <class Packer>
    PackedRight(const Recipe& recipe, const Packer& packer, const void* data)
        : scratch_(recipe.weights ? 0 : packer.bytes()),
          stack_(recipe.weights ? recipe.weights->stack.get() : scratch_.data()) {
        if (!recipe.weights) packer.pack(scratch_.data<uint8_t>(), data);
    }

    const uint8_t* stack() const { return static_cast<const uint8_t*>(stack_); }

  private:
    Scratch scratch_;
    const void* stack_;
};

/// Those of some rows or columns, as they are given. Null stands for zeros.
struct ZeroPoints {
    const uint8_t* data = nullptr;
    int64_t stride = 0;
};

/// A result that is not empty, cut into blocks. Its *rows* are numbered through all its axes but that of the columns.
class Product {
  public:
    /// Each matrix has `rows` rows.
    Product(std::shared_ptr<const Recipe> recipe, std::span<const Operand> operands, const Panels& panels, int64_t rows,
            size_t column_axis);

    const Recipe& recipe() const { return *recipe_; }
    const Panels& panels() const { return panels_; }
    bool has(Input input) const { return has_input_[input]; }

    /// Of one matrix.
    int64_t row_blocks() const { return divide_up(rows_, block_rows_); }
    Interval rows_of(int64_t block) const { return {block * block_rows_, std::min((block + 1) * block_rows_, rows_)}; }

    /// A rough cost of a block of rows times a panel.
    double block_cycles() const;

    double flops() const { return flops_; }
    Executor executor() const { return epilogue_->executor(); }

    /// One thread's work on it, for one call.
    class Worker {
      public:
        Worker(const Product& product, Addresses operands);

        /// Where to gather a block's rows one after another, unless they are dense where they lie.
        uint8_t* gathered() const { return gathered_; }

        /// The left operand of what follows: dense rows, which make those of the result from `first_row` on.
        void take_rows(const uint8_t* codes, int64_t stride, int64_t count, ZeroPoints zero_points, int64_t first_row);

        /// Finishes the rows' results for one panel, which are those of the result from `first_column` on.
        void multiply(const uint8_t* stack, int64_t panel, ZeroPoints zero_points, int64_t first_column);

      private:
        bool start_with_offsets(const uint32_t* column_sums, int64_t columns, ZeroPoints zero_points);
        void finish(int64_t first_column, int64_t columns);

        const Product& product_;
        const Micro& micro_;
        Addresses results_;
        Scratch scratch_;
        Epilogue::Runner epilogue_;
        uint32_t* sums_;
        uint32_t* shared_offsets_;
        uint32_t* row_zero_points_;
        uint32_t* row_sums_;
        void** corners_;
        uint8_t* gathered_;
        uint8_t* packed_;

        Codes codes_{};
        Interval rows_{};
        const uint8_t* words_ = nullptr;
        int64_t words_stride_ = 0;
        bool has_one_zero_point_ = true;
        bool has_row_sums_ = false;
    };

  private:
    /// The parts of a worker's scratch memory, in order.
    enum Part : uint8_t { Sums, SharedOffsets, RowZeroPoints, RowSums, Corners, Gathered, Packed, End };

    void cut();
    void find_row_axes(size_t column_axis);
    void plan_scratch();

    std::shared_ptr<const Recipe> recipe_;
    Panels panels_;
    int64_t rows_;
    uint8_t left_flip_;
    uint8_t right_flip_;
    std::array<bool, RightZero + 1> has_input_{};
    std::vector<Operand> results_;  ///< The epilogue's operands after its first.
    std::vector<int64_t> column_strides_;
    std::vector<LoopAxis> row_axes_;  ///< At least one, and only one if every operand allows.
    int64_t block_rows_ = 0;
    int64_t slab_words_ = 0;
    std::array<size_t, End + 1> offsets_{};
    double flops_;
    std::optional<Epilogue> epilogue_;
};

/// `Method` has a `product()`, and runs it.
template <class Method, class... Settings>
Task task_of(const std::shared_ptr<const Recipe>& recipe, std::span<const Operand> operands,
             const Settings&... settings) {
    if (operands.back().shape.count() == 0) return {[](Addresses) {}};
    Method method(recipe, operands, settings...);
    const double flops = method.product().flops();
    const Executor executor = method.product().executor();
    return {std::move(method), flops, executor};
}

/// Where an operand's element lies that comes `index` places into `axes`, in row-major order.
int64_t offset_along(std::span<const LoopAxis> axes, int64_t index, size_t operand);

}  // namespace onnxweld::integer
