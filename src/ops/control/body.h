#pragma once

#include "graph/op.h"

namespace onnxweld {

/// A node's subgraph, ready to run.
class Body {
  public:
    /// Raises ModelError unless the subgraph has `inputs` inputs of its own and at least `outputs` outputs.
    Body(const KernelCall& c, std::string_view attribute, size_t inputs, size_t outputs);

    /// `node_inputs` are all those of the node, which end with the outer values that the subgraph reads.
    std::vector<Datum> run(std::vector<Datum> inputs, std::span<const Datum> node_inputs) const;

    size_t output_count() const { return outputs_.size(); }

    /// The values that one output took, stacked along `axis`. With none, the shape follows its declared type.
    Tensor stacked(size_t output, std::span<const Datum> values, int64_t axis) const;

  private:
    Procedure run_;
    size_t captures_;
    std::vector<Port> outputs_;
};

}  // namespace onnxweld
