#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace onnxweld {

/// Where the outputs' gradients come from.
enum class Seeds : uint8_t {
    Ones,
    Inputs,   ///< Graph inputs. One with too few elements is an error, and is not broadcast.
    Trusted,  ///< Graph inputs whose shapes the caller checks.
};

struct GradientRequest {
    std::vector<std::string> wrt;      ///< Inputs of the graph.
    std::vector<std::string> outputs;  ///< The outputs to differentiate.
    Seeds seeds = Seeds::Inputs;
    std::string suffix = "_grad";
    bool straight_through = false;
    bool fuses_attention = false;
};

/// The names of a simplified graph's outputs that are float tensors.
std::vector<std::string> float_outputs(const Graph& graph);

/// Returns the graph with extra inputs for the outputs' gradients, and extra outputs for the gradients of `wrt`. Each
/// is named after its value, with the suffix. Raises InputError if such a name is taken.
Graph gradient_graph(const Graph& graph, const GradientRequest& request);

}  // namespace onnxweld
