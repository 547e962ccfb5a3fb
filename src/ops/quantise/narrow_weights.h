// The internal operators that read a narrow weight matrix in its packed form. After its first input, each has the
// constants that hold the matrix's values, scales and zero points, which its attributes describe.
#pragma once

#include <optional>

#include "cpu/gemm/narrow/source.h"
#include "graph/graph.h"
#include "graph/op_table/call.h"

namespace onnxweld {

struct NarrowWeights {
    gemm::narrow::Source source;
    std::array<ValueId, gemm::narrow::kParts.size()> constants{kAbsent, kAbsent, kAbsent};

    bool operator==(const NarrowWeights&) const = default;

    /// Turns a MatMul by the real weights into one by these.
    void take_over_matmul(Node& node, gemm::narrow::Product product) const;

    /// Turns a Gather of whole columns into one that reads them from the packed matrix. It gives the real weights, or
    /// else one `part` of them as it was stored.
    void take_over_gather(Node& node, const Type& table, std::optional<gemm::narrow::Part> part) const;
};

/// The type of float32 rows, which are input 0, times a matrix of this size.
Type narrow_product_type(const Call& c, int64_t depth, int64_t columns);

/// Gives a node one of the engine's own operators. Its outputs and origins stay.
void become_internal(Node& node, std::string_view op_name, std::vector<ValueId> inputs, Attributes attributes);

}  // namespace onnxweld
