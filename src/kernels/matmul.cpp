// The product is cut into blocks of some rows by one panel of columns. Each block is finished, epilogue and all, by one
// thread, which walks the depth in slabs. A right operand that is not packed ahead is packed a slab at a time.
#include "kernels/matmul.h"

#include <algorithm>

#include "base/memory.h"
#include "base/shapes.h"
#include "base/thread_pool.h"
#include "kernels/iteration_space.h"
#include "kernels/tile_interpreter.h"

namespace onnxweld {
namespace {

// A slab of a 64-column float32 panel is then 32 KB, and stays near the core while the block's rows pass it.
constexpr int64_t kSlabDepth = 128;

// A multiple of every micro-kernel's rows, and enough of them to repay bringing a slab in.
constexpr int64_t kBlockRows = 96;

constexpr int64_t kEpilogueElements = 1024;

// With no more rows than this, a slab is read only once, so packing it would be a waste.
constexpr int64_t kRowsNotWorthPacking = 8;

constexpr size_t kLeft = 0;
constexpr size_t kRight = 1;
constexpr size_t kResult = 2;

/// The strides of an operand along the product's axes, with zero where it is broadcast or, like `unused`, absent.
Operand along_product(const Operand& operand, const Shape& product, size_t unused_from_end) {
    Operand aligned{operand.dtype, product, zeros(product.size())};
    for (size_t from_end = 1; from_end <= operand.shape.size(); ++from_end) {
        const size_t axis = operand.shape.size() - from_end;
        if (from_end != unused_from_end && operand.shape[axis] != 1) {
            aligned.strides[product.size() - from_end] = operand.strides[axis];
        }
    }
    return aligned;
}

struct Recipe {
    const MicroKernel* micro;
    std::shared_ptr<const PackedMatrix> packed;
    std::optional<TileProgram> epilogue;
};

class Matmul {
  public:
    Matmul(std::shared_ptr<const Recipe> recipe, std::span<const Operand> operands)
        : recipe_(std::move(recipe)), micro_(*recipe_->micro) {
        const Operand& left = operands[kLeft];
        const Operand& right = operands[kRight];
        const Shape& product = operands[kResult].shape;
        depth_ = left.shape.back();
        columns_ = product.back();

        std::vector<Operand> aligned(operands.begin(), operands.end());
        aligned[kLeft] = along_product(left, product, 1);
        aligned[kRight] = along_product(right, product, 2);
        for (Operand& operand : aligned) {
            operand.shape.back() = 1;
            sizes_.push_back(static_cast<int64_t>(size_of(operand.dtype)));
        }
        // Leading axes that share one right operand become more rows.
        batch_ = axes_of(aligned, 0);
        collapse(batch_);
        LoopAxis rows{1, false, std::vector<int64_t>(operands.size())};
        if (!batch_.empty() && batch_.back().strides[kRight] == 0) {
            rows = std::move(batch_.back());
            batch_.pop_back();
        }
        rows_ = rows.extent;
        for (size_t i = 0; i < operands.size(); ++i) strides_.push_back({rows.strides[i], aligned[i].strides.back()});
        left_depth_stride_ = left.strides.back();
        right_depth_stride_ = right.strides[right.shape.size() - 2];

        const int64_t width = std::clamp<int64_t>(columns_, 1, micro_.panel_width);
        block_rows_ = std::max(kBlockRows, kEpilogueElements / width / kBlockRows * kBlockRows);
        row_blocks_ = divide_up(rows_, block_rows_);
        panels_ = divide_up(columns_, micro_.panel_width);
        block_count_ = product.count() == 0 ? 0 : product.count() / (rows_ * columns_) * row_blocks_ * panels_;
        block_elements_ = std::min(rows_, block_rows_) * width;
    }

    void operator()(Addresses operands) const {
        const double cycles = static_cast<double>(block_elements_ * (depth_ + 1)) / static_cast<double>(micro_.lanes);
        parallel_for(block_count_, cycles, [&](int64_t first, int64_t last) { run_blocks(operands, first, last); });
    }

  private:
    /// One thread's working memory.
    struct Workspace {
        void** corners;  ///< Each operand at the block's first element.
        std::byte* slab;
        std::byte* product;
    };

    void run_blocks(Addresses operands, int64_t first, int64_t last) const {
        const auto aligned = [](int64_t bytes) { return round_up(static_cast<size_t>(bytes), kAlignment); };
        const size_t slab_bytes = recipe_->packed ? 0 : aligned(kSlabDepth * micro_.panel_width * sizes_[kLeft]);
        const size_t product_bytes = recipe_->epilogue ? aligned(block_elements_ * sizes_[kLeft]) : 0;
        const Scratch scratch(slab_bytes + product_bytes + sizes_.size() * (sizeof(void*) + sizeof(TileStrides)));
        auto* const strides = reinterpret_cast<TileStrides*>(scratch.data() + slab_bytes + product_bytes);
        const Workspace work{reinterpret_cast<void**>(strides + sizes_.size()), scratch.data(),
                             scratch.data() + slab_bytes};

        // For the epilogue, the block of the product takes the right operand's place, just ahead of its own operands.
        std::optional<TileInterpreter> tiles;
        if (recipe_->epilogue) {
            std::ranges::copy(strides_, strides);
            tiles.emplace(*recipe_->epilogue, strides + kRight, std::min(block_elements_, kEpilogueElements));
        }
        for (int64_t block = first; block < last; ++block) {
            const int64_t column = block % panels_ * micro_.panel_width;
            const int64_t row = block / panels_ % row_blocks_ * block_rows_;
            const int64_t rows = std::min(block_rows_, rows_ - row);
            const int64_t columns = std::min(micro_.panel_width, columns_ - column);
            find_corners(work.corners, operands, block / panels_ / row_blocks_, row, column);
            multiply(work, rows, column, columns);
            if (tiles) {
                strides[kRight] = {columns, 1};
                run_epilogue(*tiles, work, rows, columns);
            }
        }
    }

    void find_corners(void** corners, Addresses operands, int64_t matrix, int64_t row, int64_t column) const {
        for (size_t i = 0; i < sizes_.size(); ++i) {
            corners[i] = static_cast<std::byte*>(operands[i]) +
                         (row * strides_[i].row + column * strides_[i].column) * sizes_[i];
        }
        for (auto axis = batch_.rbegin(); matrix != 0; matrix /= axis->extent, ++axis) {
            for (size_t i = 0; i < sizes_.size(); ++i) {
                corners[i] = static_cast<std::byte*>(corners[i]) + matrix % axis->extent * axis->strides[i] * sizes_[i];
            }
        }
    }

    void multiply(const Workspace& work, int64_t rows, int64_t column, int64_t columns) const {
        const int64_t width = round_up(columns, micro_.lanes);
        const TileStrides right{right_depth_stride_, strides_[kRight].column};
        const bool in_place = right.column == 1 && columns == width && rows <= kRowsNotWorthPacking;
        MatmulBlock block{.rows = rows,
                          .columns = columns,
                          .a_strides = {strides_[kLeft].row, left_depth_stride_},
                          .b = work.slab,
                          .b_stride = width,
                          .c = recipe_->epilogue ? work.product : work.corners[kResult],
                          .c_stride = recipe_->epilogue ? columns : strides_[kResult].row};
        for (int64_t k = 0; k == 0 || k < depth_; k += kSlabDepth) {
            block.depth = std::min(kSlabDepth, depth_ - k);
            block.accumulate = k > 0;
            block.a = static_cast<const std::byte*>(work.corners[kLeft]) + k * left_depth_stride_ * sizes_[kLeft];
            const void* slab = static_cast<const std::byte*>(work.corners[kRight]) + k * right.row * sizes_[kRight];
            if (recipe_->packed) {
                block.b = recipe_->packed->at(k, column);
            } else if (in_place) {
                block.b = slab;
                block.b_stride = right.row;
            } else {
                micro_.pack(work.slab, slab, block.depth, columns, right);
            }
            micro_.multiply(block);
        }
    }

    void run_epilogue(TileInterpreter& tiles, const Workspace& work, int64_t rows, int64_t columns) const {
        const int64_t step = kEpilogueElements / columns;
        for (int64_t row = 0; row < rows; row += step) {
            work.corners[kRight] = work.product + row * columns * sizes_[kRight];
            tiles.run(recipe_->epilogue->straight(), work.corners + kRight,
                      static_cast<size_t>(std::min(step, rows - row)), static_cast<size_t>(columns));
            for (size_t i = kResult; i < sizes_.size(); ++i) {
                work.corners[i] = static_cast<std::byte*>(work.corners[i]) + step * strides_[i].row * sizes_[i];
            }
        }
    }

    std::shared_ptr<const Recipe> recipe_;
    const MicroKernel& micro_;
    std::vector<LoopAxis> batch_;
    std::vector<TileStrides> strides_;  ///< Of each operand, along the product's rows and columns.
    std::vector<int64_t> sizes_;        ///< Of each operand's elements.
    int64_t left_depth_stride_ = 0;
    int64_t right_depth_stride_ = 0;
    int64_t rows_ = 0;
    int64_t columns_ = 0;
    int64_t depth_ = 0;
    int64_t block_rows_ = 0;
    int64_t row_blocks_ = 0;
    int64_t panels_ = 0;
    int64_t block_count_ = 0;
    int64_t block_elements_ = 0;
};

}  // namespace

PackedMatrix::PackedMatrix(DType dtype, const void* data, int64_t depth, int64_t columns, TileStrides strides)
    : micro_(micro_kernel(dtype)),
      element_size_(static_cast<int64_t>(size_of(dtype))),
      depth_(depth),
      columns_(columns),
      data_(allocate(bytes_of(dtype, {depth, round_up(columns, micro_.lanes)}))) {
    if (depth == 0) return;  // An empty matrix may have any number of columns.
    for (int64_t column = 0; column < columns; column += micro_.panel_width) {
        const std::byte* panel = static_cast<const std::byte*>(data) + column * strides.column * element_size_;
        micro_.pack(address(0, column), panel, depth, std::min(micro_.panel_width, columns - column), strides);
    }
}

std::byte* PackedMatrix::address(int64_t k, int64_t column) const {
    const int64_t width = std::min(micro_.panel_width, round_up(columns_ - column, micro_.lanes));
    return static_cast<std::byte*>(data_.get()) + (column * depth_ + k * width) * element_size_;
}

Kernel matmul_kernel(DType dtype, std::shared_ptr<const PackedMatrix> packed, std::optional<LoopProgram> epilogue) {
    auto recipe = std::make_shared<Recipe>();
    recipe->micro = packed ? &packed->micro() : &micro_kernel(dtype);
    recipe->packed = std::move(packed);
    if (epilogue) recipe->epilogue.emplace(std::move(*epilogue));
    return [recipe = std::shared_ptr<const Recipe>(std::move(recipe))](std::span<const Operand> operands) {
        const auto depth = static_cast<double>(operands[kLeft].shape.back());
        const double per_element = 2 * depth + (recipe->epilogue ? recipe->epilogue->program().flops() : 0);
        return Task{Matmul(recipe, operands), per_element * static_cast<double>(operands[kResult].shape.count())};
    };
}

}  // namespace onnxweld
