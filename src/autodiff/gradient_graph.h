#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace onnxweld {

/// Where the outputs' gradients come from.
enum class Seeds : uint8_t {
    Ones,
    Inputs,   ///< One that has too few elements is an error, and is not broadcast.
    Trusted,  ///< Inputs whose shapes the caller checks.
};

struct GradientRequest {
    std::vector<std::string> wrt;      ///< Inputs of the graph.
    std::vector<std::string> outputs;  ///< Those to differentiate.
    Seeds seeds = Seeds::Inputs;
    std::string suffix = "_grad";
};

/// The names of a simplified graph's outputs that are float tensors.
std::vector<std::string> float_outputs(const Graph& graph);

/// The graph with more inputs, for the outputs' gradients, and more outputs, for those of `wrt`. Each is named after
/// its value, with the suffix. Raises InputError if such a name is taken.
Graph gradient_graph(const Graph& graph, const GradientRequest& request);

}  // namespace onnxweld
