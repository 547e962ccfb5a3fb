// An exported gradient is in standard operators. Its attention has one spelling there, so that the engine can give it
// back to the kernels that never hold the scores.
#pragma once

#include "compiler/passes/fold.h"

namespace onnxweld {

/// The graph with each FlashAttention, each of their gradients and all CoinFlips in standard operators.
Graph with_attention_spelled(Graph graph, Evaluator& evaluator);

/// The reverse, for a simplified graph. One without a gradient of attention is left as it is.
Graph with_attention_fused(Graph graph, Evaluator& evaluator);

}  // namespace onnxweld
