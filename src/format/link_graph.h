#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "format/read_tensor.h"
#include "graph/graph.h"

namespace onnxweld {

using Names = std::vector<std::string_view>;

/// A graph whose last inputs, yet to be added, are the outer values that it reads.
struct OpenGraph {
    Graph graph;
    std::map<std::string_view, ValueId> outer_values;
};

/// A node as a file has it, where values go by name.
struct NamedNode {
    Node node;
    Names inputs;
    Names outputs;
    std::map<std::string, OpenGraph> subgraphs;
};

struct NamedGraph {
    std::string name;
    std::vector<NamedNode> nodes;
    std::vector<NamedTensor> initializers;
    std::vector<Port> inputs;
    std::vector<std::pair<std::string_view, DeclaredType>> outputs;
    std::vector<std::pair<std::string_view, DeclaredType>> value_infos;
};

/// Numbers the values and puts the nodes in an order that can run. A name that nothing defines is an outer value.
/// Raises ModelError for a cycle, or a name that is defined twice.
OpenGraph link_graph(NamedGraph named);

/// Raises ModelError if the graph reads any outer value.
Graph close_graph(OpenGraph open);

}  // namespace onnxweld
