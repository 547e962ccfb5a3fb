#pragma once

#include "graph/graph.h"

namespace onnxweld {

/// In a float64 model, skl2onnx forgets that some values are float32: the results of ai.onnx.ml's operators, and
/// constants of its own. Casts those to float64 for each node that refuses the mixture, so a valid graph is unchanged.
void promote_floats(Graph& graph);

}  // namespace onnxweld
