// A narrow weight matrix, packed for GEMM in its own width.
//
// A panel is a run of blocks along the depth. A block has its values, and then a row of scales and perhaps one of zero
// points, so a GEMV reads one stream. The values are rows of *cells*, with a cell for each column: one float, or
// a word of unsigned values of that column, low bits first.
#pragma once

#include <memory>
#include <span>

#include "base/context.h"
#include "base/dtypes.h"
#include "base/shapes.h"
#include "cpu/gemm/narrow/source.h"
#include "cpu/gemm/streaming.h"

namespace onnxweld::gemm::narrow {

constexpr int64_t kLargestBlock = 128;

struct Format {
    int64_t width;  ///< Of every panel. The last is padded.
    int64_t block_size;
    int64_t bits;
    DType floats = DType::Undefined;  ///< The dtype of the values, if they are floats.
    DType scales = DType::Undefined;
    DType zero_points = DType::Undefined;  ///< UInt8 or Float32, if each block has its own.
    int64_t zero_point = 0;
    const float* codebook = nullptr;  ///< Of 16 numbers, which its matrix owns.

    int64_t cell_bits() const { return floats == DType::Undefined ? 32 : bits; }
    int64_t scales_at() const { return block_size * width * bits / 8; }
    int64_t zero_points_at() const { return scales_at() + row_bytes(scales); }
    int64_t block_bytes() const { return zero_points_at() + row_bytes(zero_points); }

    int64_t row_bytes(DType dtype) const {
        return width * (dtype == DType::Float32 ? 4 : is_half(dtype) ? 2 : dtype == DType::UInt8 ? 1 : 0);
    }
};

class Matrix {
  public:
    /// `buffers` has the address that each of the source's planes counts from.
    Matrix(const Context& context, const Source& source, std::array<const void*, kParts.size()> buffers,
           int64_t panel_width);
    Matrix(const Matrix&) = delete;
    Matrix& operator=(const Matrix&) = delete;

    const Format& format() const { return format_; }
    int64_t columns() const { return source_.columns; }
    int64_t depth() const { return source_.depth; }

    bool is_streamed() const { return is_streamed_; }

    /// The depth in whole blocks. What is added has finite values.
    int64_t padded_depth() const { return blocks_ * format_.block_size; }
    int64_t bytes() const { return divide_up(columns(), format_.width) * blocks_ * format_.block_bytes(); }

    /// The block that has row `k` of a column.
    std::byte* at(int64_t k, int64_t column) const {
        return static_cast<std::byte*>(panels_.get()) +
               (column / format_.width * blocks_ + k / format_.block_size) * format_.block_bytes();
    }

    /// Writes the values or the scales back to where they were packed from, given that buffer again.
    void unpack(Part part, void* buffer) const;

    /// The same for one column, as if it were the first and were dense.
    void unpack_column(Part part, int64_t column, void* buffer) const;

    /// The real weights of one column.
    void widen_column(int64_t column, float* weights) const;

  private:
    struct Columns;

    void pack_panel(std::array<const void*, kParts.size()> buffers, int64_t first) const;
    void unpack_columns(Part part, Columns columns, void* buffer) const;

    Source source_;
    Format format_;
    int64_t blocks_;
    std::shared_ptr<void> panels_;
    bool is_streamed_ = streams_new_weights();
};

}  // namespace onnxweld::gemm::narrow
