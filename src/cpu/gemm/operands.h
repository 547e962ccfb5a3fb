// The operand sources of GEMM: how the driver gets at A and B. These are the sources for matrices; those for images
// are in cpu/conv/im2col.h. Each source serves one thread for one call.
#pragma once

#include "base/memory.h"
#include "cpu/gemm/packed_matrix.h"
#include "loop_ir/window.h"

namespace onnxweld::gemm {

/// Some rows by some columns of one matrix of the result.
struct Block {
    int64_t matrix;
    Interval rows;
    Interval columns;
};

class LeftOperand {
  public:
    virtual ~LeftOperand() = default;

    /// The block's rows over the whole depth. They are good until the next call.
    virtual Rows rows(const Block& block) = 0;
};

class RightOperand {
  public:
    virtual ~RightOperand() = default;

    /// The panel that starts at the first of `columns` and at row `k`, as wide and as deep as the source likes. It is
    /// good until the next call.
    virtual Panel panel(int64_t matrix, Interval columns, int64_t k) = 0;

    /// What the sums of that panel start from, if it is the first K block.
    virtual Addend initial_sums(int64_t /*matrix*/, int64_t /*column*/, const Panel& /*panel*/) { return {}; }
};

/// Where the matrices of an operand lie.
struct MatrixStack {
    DType dtype = DType::Undefined;
    AxisGroup batch;
    TileStrides strides;

    const std::byte* at(const void* data, int64_t matrix, int64_t row, int64_t column) const {
        const int64_t offset = batch.offset(matrix) + row * strides.row + column * strides.column;
        return static_cast<const std::byte*>(data) + offset * static_cast<int64_t>(size_of(dtype));
    }
};

/// A, read where it lies.
class StridedLeft final : public LeftOperand {
  public:
    StridedLeft(const MatrixStack& layout, const void* data) : layout_(layout), data_(data) {}

    Rows rows(const Block& block) override {
        return {layout_.at(data_, block.matrix, block.rows.first, 0), layout_.strides};
    }

  private:
    const MatrixStack& layout_;
    const void* data_;
};

/// A transposed A, copied a block at a time, because its own far-apart lines would share a few sets of the cache.
class CopiedLeft final : public LeftOperand {
  public:
    CopiedLeft(const MicroKernel& micro, LeftOperand& source, int64_t depth, int64_t most_rows);

    Rows rows(const Block& block) override;

  private:
    const MicroKernel& micro_;
    LeftOperand& source_;
    int64_t depth_;
    Scratch copy_;
};

/// An A whose rows are not dense, gathered a block at a time for a micro-kernel that takes words.
class GatheredLeft final : public LeftOperand {
  public:
    GatheredLeft(DType dtype, LeftOperand& source, int64_t depth, int64_t most_rows);

    Rows rows(const Block& block) override;

  private:
    MoveFunction gather_;
    LeftOperand& source_;
    int64_t depth_;
    Scratch copy_;
};

/// B, packed ahead.
class PackedRight final : public RightOperand {
  public:
    struct Options {
        Interval depth;       ///< The rows of the packed matrix that take part.
        AxisGroup numbering;  ///< Gives the packed matrix for each matrix of the result.
        int64_t k_blocks_at_once = 1;
        int64_t narrow_columns = 0;  ///< How many of the last columns are read as dot products.
        bool streams = false;
    };

    PackedRight(const PackedMatrix& packed, const Options& options) : packed_(packed), options_(options) {}

    Panel panel(int64_t matrix, Interval columns, int64_t k) override;

  private:
    const PackedMatrix& packed_;
    const Options& options_;
    bool is_large_ = packed_.is_large();
};

/// B with any strides, packed as it is needed.
class StridedRight final : public RightOperand {
  public:
    enum class Packing : uint8_t {
        Never,       ///< Its rows are dense, and the caller has padded them to whole vectors.
        LastRow,     ///< Its rows are dense. Only the last is packed, and only if it ends within a vector.
        EachKBlock,  ///< For a panel that one block reads.
        WholePanel,  ///< For a panel that several blocks in a row read.
    };

    struct Options {
        MatrixStack layout;
        int64_t depth;
        int64_t k_block;
        Packing packing;
        int64_t first_narrow_column = std::numeric_limits<int64_t>::max();  ///< From there on, its columns are dense.

        /// If its columns lie end to end and come from memory: how many elements ahead they are prefetched.
        int64_t prefetch_distance = 0;
    };

    StridedRight(const MicroKernel& micro, const Options& options, const void* data);

    Panel panel(int64_t matrix, Interval columns, int64_t k) override;

  private:
    const MicroKernel& micro_;
    const Options& options_;
    const void* data_;
    Scratch packed_;
    std::pair<const void*, int64_t> kept_;  ///< The source and width of the whole panel that `packed_` holds.
};

}  // namespace onnxweld::gemm
