#pragma once

#include <memory>
#include <optional>

#include "kernels/loop_program.h"
#include "kernels/matmul_micro.h"
#include "kernels/task.h"

namespace onnxweld {

/// A constant right operand, rearranged once into the panels that the micro-kernel reads in order.
class PackedMatrix {
  public:
    PackedMatrix(DType dtype, const void* data, int64_t depth, int64_t columns, TileStrides strides);

    /// For the caller to fill through `at`, padding included. It has no narrow columns.
    PackedMatrix(DType dtype, int64_t depth, int64_t columns);

    const MicroKernel& micro() const { return micro_; }

    /// Whether it is unlikely to be in the core's own caches when it is needed.
    bool is_large() const { return depth_ * columns_ * element_size_ >= 64 << 10; }

    /// Row `k` of the panel that starts at `column`.
    const void* at(int64_t k, int64_t column) const { return address(k, column); }

    void* at(int64_t k, int64_t column) { return address(k, column); }
    int64_t width_at(int64_t column) const;

    /// The last columns one after another, if they are so few that vectors lie along the depth.
    const void* columns() const { return by_column_.get(); }

  private:
    std::byte* address(int64_t k, int64_t column) const;

    const MicroKernel& micro_;
    int64_t element_size_;
    int64_t depth_;
    int64_t columns_;
    std::shared_ptr<void> data_;
    std::shared_ptr<void> by_column_;
};

/// A kernel for `a @ b` in float32 or float64, with numpy's broadcasting of the leading axes.
///
/// Its operands are a [..., m, k] and b [..., k, n], with any strides, and then the dense product. If there is an
/// `epilogue`, a program without reductions whose operand 0 is the product, that runs on each block while it is in
/// cache, and the epilogue's other operands take the product's place. If b is `packed`, operand 1 is not read.
Kernel matmul_kernel(DType dtype, std::shared_ptr<const PackedMatrix> packed, std::optional<LoopProgram> epilogue,
                     Pairing pairing = Pairing::Product);

}  // namespace onnxweld
