#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace onnxweld {

/// What follows the part of a graph whose sizes are all known.
struct Remainder {
    std::vector<Node> procedures;  ///< Those that can run straight after it.
    std::optional<Graph> rest;     ///< All else, to be specialised once their results are known.
    std::vector<ValueId> results;  ///< The inputs of `rest` if there is one, else the outputs of the whole.
};

/// Cuts a specialised graph down to the nodes that can be laid out now. Its outputs become the values that they must
/// hand on, or stay as they are if nothing remains and no output `may_alias` an input or a constant.
Remainder split_stage(Graph& graph, bool may_alias);

}  // namespace onnxweld
