// A subgraph and a later stage are compiled as programs of their own. Weights that they were handed as a computed
// value could be neither packed nor kept narrow. So they get the constants, and a copy of the nodes that lead from
// those to the weights.
#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace onnxweld {

/// The values of a graph that follow from its constants by views and by widening alone.
class UnfoldedWeights {
  public:
    explicit UnfoldedWeights(const Graph& graph);

    bool contains(ValueId id) const { return producers_.contains(id); }

    /// Whether the value is one of those, or a constant.
    bool can_copy(ValueId id) const { return contains(id) || graph_[id].kind == Value::Kind::Constant; }

    /// Appends what makes a value to `target`. `ids` has, for each value of the graph, its copy there or kAbsent.
    ValueId copy_into(Graph& target, ValueId id, std::vector<ValueId>& ids) const;

  private:
    struct Producer {
        Node node;
        size_t depth;
    };

    const Graph& graph_;
    std::unordered_map<ValueId, Producer> producers_;
};

/// Moves the unfolded weights that a node captures into its subgraphs.
void sink_weights_into_subgraphs(Graph& graph);

/// Sets `Node::postponed` where only nodes that wait for a later stage read the widened weights.
void postpone_weights_of_later_stages(Graph& graph);

}  // namespace onnxweld
