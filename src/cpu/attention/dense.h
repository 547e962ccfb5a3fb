// Products of small matrices in scratch memory, straight on the micro-kernel.
#pragma once

#include "base/memory.h"
#include "base/tensors.h"
#include "cpu/gemm/micro_kernel.h"
#include "loop_ir/window.h"

namespace onnxweld::attention {

template <class T>
struct DenseRows {
    T* data;
    int64_t rows;
    int64_t columns;
    int64_t stride;

    T* row(int64_t index) const { return data + index * stride; }
    DenseRows part(Interval some) const { return {row(some.first), some.size(), columns, stride}; }
    gemm::Rows as_left() const { return {data, {stride, 1}}; }
    gemm::Rows transposed() const { return {data, {1, stride}}; }
};

inline gemm::Matrix transposed(const gemm::Matrix& matrix) {
    return {matrix.dtype, matrix.data, matrix.columns, matrix.rows, {matrix.strides.column, matrix.strides.row}};
}

template <class T>
class DenseProducts {
  public:
    /// A panel of this depth stays in the first-level cache, though its rows are not next to each other.
    static constexpr int64_t kKBlock = 64;

    /// Of a matrix whose rows are padded to whole vectors.
    size_t bytes(int64_t rows, int64_t columns) const {
        return bytes_of(dtype_of<T>(), {rows, micro_.padded(columns)});
    }

    DenseRows<T> in(const Scratch& memory, int64_t rows, int64_t columns) const {
        return {memory.data<T>(), rows, columns, micro_.padded(columns)};
    }

    DenseRows<T> packed(const Scratch& memory, const gemm::Matrix& from) const {
        if (from.columns > 0) micro_.pack(memory.data(), from);
        return in(memory, from.rows, from.columns);
    }

    /// c = a @ b, or c += a @ b. The rows of `b` are padded.
    void multiply(gemm::Rows a, const DenseRows<T>& b, const DenseRows<T>& c, bool accumulates = false) const {
        for (int64_t column = 0; column < c.columns; column += micro_.panel_width) {
            const int64_t count = std::min(micro_.panel_width, c.columns - column);
            T* const sums = c.data + column;
            for (int64_t k = 0; k == 0 || k < b.rows; k += kKBlock) {
                micro_.multiply({.rows = c.rows,
                                 .a = a.from(k, sizeof(T)),
                                 .b = {b.row(k) + column, b.stride, std::min(kKBlock, b.rows - k), count},
                                 .addend = {accumulates || k > 0 ? sums : nullptr, c.stride},
                                 .c = {sums, c.stride}});
            }
        }
    }

  private:
    const gemm::MicroKernel& micro_ = gemm::float_micro_kernel(dtype_of<T>());
};

}  // namespace onnxweld::attention
