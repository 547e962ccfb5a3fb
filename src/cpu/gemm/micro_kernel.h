// The innermost part of GEMM: a few rows of sums stay in registers while the depth, K, is walked.
#pragma once

#include <limits>
#include <span>

#include "base/shapes.h"
#include "cpu/loop/interpreter/tile_functions.h"

namespace onnxweld::gemm {

/// An indirection buffer for an A whose rows are made of dense runs, such as a pixel's channels for each tap. It counts
/// floats, or words of narrower values. B must be packed ahead.
struct Runs {
    const float* const* starts;  ///< For each run, where each row has it.
    int64_t rows;
    int64_t length;
    int64_t shift;  ///< Added to every start.
};

/// Some rows of the left operand, A. They are read where they lie, so they need no packing.
struct Rows {
    const void* data;
    TileStrides strides;

    /// If it is not null, where each element of a row lies, in place of the column stride.
    const int64_t* offsets = nullptr;

    /// If it is not null, it stands for all the above.
    const Runs* runs = nullptr;
    int64_t first_column = 0;

    /// The part from column `k` on.
    Rows from(int64_t k, int64_t element_bytes) const {
        return {static_cast<const std::byte*>(data) + k * strides.column * element_bytes, strides,
                offsets == nullptr ? nullptr : offsets + k, runs, first_column + k};
    }
};

/// One K block of a panel: a few vectors' worth of columns of the right operand, B.
struct Panel {
    const void* data;  ///< Its rows are dense, and readable to the end of their last vector.
    int64_t stride;
    int64_t depth;
    int64_t columns;

    /// Whether its columns are dense instead, `stride` apart. Each sum is then a dot product, which suits columns that
    /// are too few to fill a vector. The rows of A must be dense, and the Output plain.
    bool is_column_major = false;

    /// Weights that will be read soon after it, and are unlikely to be in the cache.
    std::span<const std::byte> ahead;

    /// Whether it is one of a run that a few rows read once, as streaming.h says.
    bool is_streamed = false;

    /// Says that the next panel is of the same size, and follows it in memory.
    void prefetch_next(int64_t element_bytes) {
        const int64_t bytes = depth * stride * element_bytes;
        ahead = {static_cast<const std::byte*>(data) + bytes, static_cast<size_t>(bytes)};
    }
};

/// Dense rows of values that are added to the sums. A null `data` stands for zeros.
struct Addend {
    const void* data = nullptr;
    int64_t stride = 0;
};

/// Dense rows of results. In float32, each is stored as `min(max(sum + bias + residual, low), high)`.
struct Output {
    void* data;
    int64_t stride;
    const float* bias = nullptr;
    const float* residual = nullptr;  ///< It has the results' stride.
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();

    bool clips() const { return low > Output().low || high < Output().high; }

    /// The part from a row and a column on.
    Output from(int64_t row, int64_t column, int64_t element_bytes) const {
        Output part = *this;
        part.data = static_cast<std::byte*>(data) + (row * stride + column) * element_bytes;
        if (bias != nullptr) part.bias += column;
        if (residual != nullptr) part.residual += row * stride + column;
        return part;
    }
};

/// One call of a micro-kernel: c = a @ b + addend.
struct Tile {
    int64_t rows;
    Rows a;
    Panel b;
    Addend addend;  ///< It may be `c` itself.
    Output c;

    /// Memory to bring into the second-level cache meanwhile, a little at each step.
    std::span<const std::byte> prefetch;

    /// How many bytes of that a group of rows asks for at each of its `steps`. It is at most two cache lines.
    int64_t prefetch_share(int64_t register_rows, int64_t steps) const {
        return std::min<int64_t>(divide_up(std::ssize(prefetch) * register_rows, std::max<int64_t>(rows * steps, 1)),
                                 128);
    }
};

/// A matrix with any strides.
struct Matrix {
    DType dtype;
    const void* data;
    int64_t rows;
    int64_t columns;
    TileStrides strides;
};

/// A *word* is four bytes of a row of A, whose narrow values one instruction multiplies and sums.
constexpr int64_t kWordBytes = 4;

struct MicroKernel {
    int64_t a_bytes;  ///< Of an element, as it reads A; likewise for B, and for the sums.
    int64_t b_bytes;
    int64_t c_bytes;
    int64_t lanes;
    int64_t panel_width;    ///< NR: the most columns of a panel.
    int64_t register_rows;  ///< MR: the rows that it takes at once.
    int64_t k_block;        ///< KC: a panel of this depth stays in the first-level cache while a block's rows pass it.
    int64_t k_step;         ///< How many elements of a column lie side by side in a panel: 1, or a word's.
    int64_t products_per_cycle;
    int64_t flops_per_pair = 2;
    bool takes_runs = false;

    void (*multiply)(const Tile& tile);

    /// Makes a panel of a matrix, whose rows it pads with zeros to whole vectors.
    void (*pack)(void* panel, const Matrix& from);

    bool takes_words() const { return k_step > 1; }
    bool is_int8() const { return b_bytes == 1; }

    /// Rounds some columns up to whole vectors. `lanes` is a power of two.
    int64_t padded(int64_t columns) const { return (columns + lanes - 1) & -lanes; }

    /// What `pack` writes for each column of the padded panel. In int8, the columns' sums follow the last row.
    int64_t column_bytes(int64_t depth) const { return round_up(depth, k_step) * b_bytes + (is_int8() ? c_bytes : 0); }

    /// The depth of a K block. A short remainder would not repay loading and storing the sums.
    int64_t k_block_for(int64_t depth) const { return 2 * depth <= 3 * k_block ? depth : k_block; }
};

/// What is summed along the depth, of an element of each operand. Differences are taken first, so that the distance
/// between near-equal points loses nothing.
enum class Pairing : uint8_t { Product, SquaredDifference, AbsoluteDifference };

/// The micro-kernel for float32 or float64, on the SIMD target in use. The others are in bfloat16.h and int8/.
const MicroKernel& float_micro_kernel(DType dtype, Pairing pairing = Pairing::Product);

}  // namespace onnxweld::gemm
