#pragma once

#include <map>
#include <unordered_map>

#include "compiler/passes/fold.h"
#include "graph/op_table/op.h"

namespace onnxweld {

/// Builds a graph from another, node by node. On the way it infers types and turns shape arithmetic that is known into
/// constants; given an `evaluator`, it also folds constants and eliminates common subexpressions (CSE). A pass says
/// what else becomes of a node by overriding `replace`, and the nodes that it builds there come through here in their
/// turn.
class Rewriter : public Builder {
  public:
    explicit Rewriter(Graph& graph, Evaluator* evaluator = nullptr)
        : Builder(graph), optimize_(evaluator != nullptr), folder_(graph, evaluator) {}

    /// Fills the graph from `source`, whose inputs have these types. Those become its first values. What no output
    /// needs is left out.
    void rewrite(const Graph& source, Types input_types);

    Exprs emit(Node node) final;
    Expr share(SharedConstant constant) final;

    /// From now on, leaves each node that widens constant weights as it is. See narrow/keep_narrow.h.
    void postpone_widening() { postpones_ = optimize_; }
    bool has_postponed() const { return has_postponed_; }

  protected:
    /// The results to use in place of a node's, or none to keep it. Its inputs' types are known.
    virtual Exprs replace(const Call& /*call*/) { return {}; }

    /// Whether `replace` is also asked about a node that needs sizes which are not known yet.
    virtual bool replaces_deferred() const { return false; }

    /// Tells which value of the graph stands for one of the source's that a node computes.
    virtual void note_result(ValueId /*original*/, Value& /*result*/) {}

    bool optimizes() const { return optimize_; }

  private:
    /// Gives a kernel that needs dense inputs real constants in place of views of them.
    void fold_views(Node& node);
    bool has_typed_inputs(const Node& node) const;
    Exprs try_replacing(Node& node);
    Exprs fold(const Node& node, const Types& types);
    Exprs append_with_cse(Node node, Types types, bool is_postponed = false);

    bool optimize_;
    bool postpones_ = false;
    bool has_postponed_ = false;
    ConstantFolder folder_;
    std::unordered_map<std::string, ValueId> small_constants_;
    std::multimap<std::pair<const Op*, std::vector<ValueId>>, Node*> nodes_;
};

/// The types that a graph's inputs have in it.
Types input_types_of(const Graph& graph);

/// A normalised graph with its types inferred and, unless `evaluator` is null, optimised as far as can be without
/// knowing sizes. Narrow weights stay narrow. Raises ModelError for a node that could never run.
Graph simplify(const Graph& graph, Evaluator* evaluator);

}  // namespace onnxweld
