#pragma once

#include "graph/graph.h"

namespace onnxweld {

/// By the standard, TreeEnsembleClassifier and TreeEnsembleRegressor give float32 scores for float64 features. Some
/// converters take them to be float64. Makes them so in a normalised graph whose types fit together better that way,
/// which is never a valid one.
void widen_scores(Graph& graph);

}  // namespace onnxweld
