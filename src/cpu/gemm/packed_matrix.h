#pragma once

#include <memory>

#include "base/task.h"
#include "cpu/gemm/micro_kernel.h"
#include "cpu/gemm/streaming.h"

namespace onnxweld::gemm {

/// Several axes of an array, taken as one in row-major order.
struct AxisGroup {
    Shape extents;
    Shape strides;

    void push_back(int64_t extent, int64_t stride) {
        extents.push_back(extent);
        strides.push_back(stride);
    }

    int64_t offset(int64_t index) const {
        int64_t offset = 0;
        for (size_t axis = extents.size(); index != 0 && axis-- > 0; index /= extents[axis]) {
            if (index < extents[axis]) return offset + index * strides[axis];
            offset += index % extents[axis] * strides[axis];
        }
        return offset;
    }
};

/// How a stack of right operands lies in memory before it is packed.
struct WeightLayout {
    DType dtype;
    AxisGroup batch;
    AxisGroup depth;
    int64_t columns;
    int64_t column_stride;

    int64_t element_bytes() const { return static_cast<int64_t>(size_of(dtype)); }

    /// For matrices [..., depth, columns]. One that is only repeated along an axis counts once.
    static WeightLayout of_matrices(const Operand& matrices);

    /// For a convolution's weights [filters, channels / groups, taps...]: a matrix for each group, with a row for each
    /// tap and channel, and a column for each filter.
    static WeightLayout of_filters(const Operand& weights, int64_t groups);
};

/// How many of the last columns are so few that dot products along the depth are faster than a part-filled vector.
int64_t narrow_columns(const MicroKernel& micro, int64_t depth, int64_t columns);

/// A stack of right operands, as the panels that a micro-kernel reads, one after another.
class PackedMatrix {
  public:
    PackedMatrix(const Context& context, const MicroKernel& micro, const void* data, const WeightLayout& layout);

    /// One matrix for the caller to fill through `at`, padding included.
    PackedMatrix(const MicroKernel& micro, int64_t depth, int64_t columns);

    /// Whether packing rounded the elements, so that they cannot be unpacked.
    bool is_rounded() const { return micro_.b_bytes < layout_.element_bytes(); }

    /// Writes each element back to where it was packed from, given that `data` again.
    void unpack(void* data) const;

    const MicroKernel& micro() const { return micro_; }
    int64_t depth() const { return depth_; }
    int64_t columns() const { return layout_.columns; }

    /// Whether it is unlikely to be in the core's own caches when it is needed.
    bool is_large() const { return depth_ * columns() * micro_.b_bytes >= 64 << 10; }
    bool is_streamed() const { return is_streamed_; }

    /// The width, with its padding, of the panel that starts at `column`.
    int64_t width_at(int64_t column) const { return std::min(micro_.panel_width, padded_columns_ - column); }

    /// Row `k` of that panel.
    std::byte* at(int64_t k, int64_t column, int64_t matrix = 0) const {
        return static_cast<std::byte*>(panels_.get()) + (matrix * padded_columns_ + column) * column_bytes_ +
               k * width_at(column) * micro_.b_bytes;
    }

    /// A column-major copy of the `narrow_columns`. It is null unless this is a single matrix of floats.
    const std::byte* narrow() const { return static_cast<const std::byte*>(narrow_.get()); }

  private:
    PackedMatrix(const MicroKernel& micro, const WeightLayout& layout);

    void pack_panel(std::byte* to, const std::byte* from, int64_t columns) const;

    const MicroKernel& micro_;
    WeightLayout layout_;
    int64_t depth_;
    int64_t padded_columns_;
    int64_t column_bytes_;
    std::shared_ptr<void> panels_;
    bool is_streamed_ = streams_new_weights();
    std::shared_ptr<void> narrow_;
};

/// Null stands for weights that are not constant.
using PackedWeights = std::shared_ptr<const PackedMatrix>;

/// The constant weights if there are any, or else `data`, packed for this call alone.
inline PackedWeights packed_for_call(const Context& context, const PackedWeights& constant, const MicroKernel& micro,
                                     const void* data, const WeightLayout& layout) {
    return constant ? constant : std::make_shared<const PackedMatrix>(context, micro, data, layout);
}

}  // namespace onnxweld::gemm
