// The operand sources that read a narrow matrix as GEMM's B. Each serves one thread for one call.
#pragma once

#include <optional>

#include "cpu/gemm/narrow/micro_kernels.h"
#include "cpu/gemm/operands.h"
#include "cpu/gemm/sink.h"

namespace onnxweld::gemm::narrow {

/// Results whose last axis is GEMM's columns, and whose other axes are all its rows.
inline Results results_by_row(SharedEpilogue epilogue, std::span<const Operand> arrays) {
    const AxisSet columns = AxisSet{1} << (arrays.back().shape.size() - 1);
    return {std::move(epilogue), arrays, ~columns, columns};
}

struct Method {
    const MicroKernel& micro;
    const Int8Kernels* int8 = nullptr;  ///< Null if the activations stay in float32.

    /// Null if the micro-kernel reads the weights where they lie.
    void (*widen)(void* panel, Blocks blocks, int64_t depth) = nullptr;
    bool streams = false;
};

class NarrowRight final : public RightOperand {
  public:
    NarrowRight(const Matrix& weights, const Method& method, Bytes prefetch_bounds);

    Panel panel(int64_t matrix, Interval columns, int64_t k) override;

  private:
    const Matrix& weights_;
    const Method& method_;
    int64_t k_block_ = weights_.padded_depth();
    Format widened_format_;
    std::optional<Scratch> widened_;
    Blocks blocks_;
};

/// The transpose of the weights, which a backward pass multiplies by. The method must widen to float32.
class TransposedRight final : public RightOperand {
  public:
    TransposedRight(const Matrix& weights, const Method& method);

    Panel panel(int64_t matrix, Interval columns, int64_t k) override;

  private:
    const Matrix& weights_;
    const Method& method_;
    Scratch widened_;
    Scratch turned_;
};

}  // namespace onnxweld::gemm::narrow
