#pragma once

#include "graph/builder.h"

namespace onnxweld {

/// Builds the nodes of a normalised graph where `builder` is, on `inputs`, and gives its outputs. The nodes keep their
/// own origins.
Exprs inline_graph(Builder& builder, const Graph& graph, const Exprs& inputs);

}  // namespace onnxweld
