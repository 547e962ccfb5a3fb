#pragma once

#include "graph/graph.h"

namespace onnxweld {

/// The float32 matrix that a DequantizePacked gives, or its transpose.
struct GgufWeights {
    const Node* dequantiser;
    bool is_transposed;

    /// Turns a MatMul by the matrix into one that reads the blocks.
    void take_over_matmul(Node& node) const;

    /// The same for a Gather of rows. The matrix must not be transposed.
    void take_over_gather(Node& node) const;
};

}  // namespace onnxweld
