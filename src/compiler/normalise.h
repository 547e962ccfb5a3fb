#pragma once

#include "graph/model_data.h"

namespace onnxweld {

/// The newest version of the default domain whose operators are known.
constexpr int64_t kNewestOpset = 29;

/// What a model that imports no version of the default domain is taken to mean, and the oldest that export writes.
constexpr int64_t kDefaultOpset = 17;

/// The operator of a node as a file has it. Null if there is none, or if only the engine itself may use it.
const Op* op_for_file(const Node& node);

/// The model's graph with its functions inlined, and each node given its operator and brought to that operator's
/// newest form. Version differences end here. Every value keeps its name.
///
/// Raises UnsupportedError, naming them all, if any operators are unknown.
Graph normalise(const ModelData& model);

}  // namespace onnxweld
