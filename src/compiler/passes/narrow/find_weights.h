// Reads the ways in which files spell a narrow weight matrix.
#pragma once

#include <optional>

#include "graph/builder.h"
#include "graph/view.h"
#include "ops/quantise/dequantise_packed.h"
#include "ops/quantise/narrow_weights.h"

namespace onnxweld {

/// A smaller matrix stays in the cache in float32 too.
constexpr int64_t kLeastNarrowElements = 16 << 10;

bool dequantises(const Node& node);

/// Whether the node is a Cast from 16-bit floats to float32, or one that does nothing.
bool casts_exactly(const Graph& graph, const Node& node, DType result);

/// Some elements of a constant, or of the result of a node that dequantises.
struct Located {
    ValueId root;
    const Node* dequantiser;  ///< Null for a constant.
    DType dtype;
    int64_t offset;
    Shape shape;
    Shape strides;

    bool is_dense() const;
    gemm::narrow::Plane plane(size_t column_axis) const {
        return {dtype, offset, strides[column_axis], strides[1 - column_axis]};
    }
};

class WeightFinder {
  public:
    explicit WeightFinder(Graph& graph);

    /// Looks through views, and through casts that change no number.
    std::optional<Located> locate(ValueId id);

    /// Returns nullopt unless there is a kernel for a matrix of this size, stored in this way.
    std::optional<NarrowWeights> weights_of(const Located& matrix, size_t column_axis);

    /// Returns nullopt unless the matrix is in GGUF's blocks, of any format.
    std::optional<GgufWeights> gguf_weights_of(const Located& matrix);

  private:
    using Source = gemm::narrow::Source;

    std::optional<std::pair<ValueId, View>> view_of(ValueId id);

    /// Whether a matrix is the transpose of its root. Returns nullopt unless it is that, or all of the root itself.
    std::optional<bool> is_transposed(const Located& matrix) const;

    /// An input of a node that dequantises. Returns nullopt unless it is constant.
    std::optional<Located> stored(const Node& node, size_t input);

    std::optional<NarrowWeights> linear(const Node& node, const Source& source, size_t column_axis);
    std::optional<NarrowWeights> packed_blocks(const Node& node, Source source);
    std::optional<NarrowWeights> gguf(const Node& node, Source source);

    Graph& graph_;
    Builder builder_;
    std::vector<const Node*> producers_;
};

}  // namespace onnxweld
