#include "compiler/passes/specialise.h"

#include "base/tensors.h"
#include "compiler/passes/keep_sparse.h"
#include "compiler/passes/narrow/unfolded_weights.h"
#include "compiler/passes/rewriter.h"

namespace onnxweld {
namespace {

// Each doubles the number of plans.
constexpr int kMostSwitches = 2;

class Decomposer : public Rewriter {
  public:
    using Rewriter::Rewriter;

  protected:
    Exprs replace(const Call& call) override {
        const Op& op = *call.node().op;
        // Control flow is inlined or vectorised only for speed.
        if (op.dynamic && !optimizes()) return {};
        return op.decompose ? decompose(call) : widen_half(call);
    }
};

class Specialiser final : public Decomposer {
  public:
    Specialiser(Graph& graph, Evaluator* evaluator, std::span<const Datum> inputs, Symbols& symbols)
        : Decomposer(graph, evaluator), inputs_(inputs), symbols_(symbols) {}

    /// The type of an input. `known` gives its fixed extents and whether its contents matter; symbols stand for the
    /// rest.
    Type input_type(size_t input, const Type& known) {
        if (!inputs_[input].is_tensor()) return {};
        const Tensor& tensor = inputs_[input].tensor();
        Type type{tensor.dtype()};
        for (size_t axis = 0; axis < tensor.rank(); ++axis) {
            const bool fixed = known.rank() == tensor.rank() && known.dims[axis].is_constant();
            type.dims.push_back(fixed ? known.dims[axis] : symbols_.input_extent(input, axis, tensor.shape()[axis]));
        }
        if (known.contents) type.contents = elements_of(input);
        return type;
    }

    // What these two learn goes into the graph, since later passes ask the same rules again.

    std::optional<Dims> read_input(ValueId id) override {
        const std::optional<size_t> input = index_of(id);
        return graph()[id].type.contents = input ? std::optional(elements_of(*input)) : std::nullopt;
    }

    std::optional<Tensor> pin_input(ValueId id) override {
        const std::optional<size_t> input = index_of(id);
        if (!input) return std::nullopt;
        Tensor value = contents_of(*input).clone();
        symbols_.pin(*input, value);
        graph()[id] = {Value::Kind::Constant, graph()[id].name, Type::of(value), make_constant(value)};
        return value;
    }

  private:
    Exprs replace(const Call& call) override {
        // A node that must wait for its inputs' sizes is better decomposed once they are known.
        for (size_t i = 0; i < call.input_count(); ++i) {
            if (call.has(i) && !call.type(i).is_complete()) return {};
        }
        return Decomposer::replace(call);
    }

    std::optional<size_t> index_of(ValueId id) const {
        return id < std::ssize(inputs_) ? std::optional<size_t>(id) : std::nullopt;
    }

    const Tensor& contents_of(size_t input) const {
        if (inputs_[input].tensor().device() != nullptr) throw NeedsHostInput(input);
        return inputs_[input].tensor();
    }

    Dims elements_of(size_t input) {
        Dims elements;
        for (const int64_t hint : to_integers(contents_of(input))) {
            elements.push_back(symbols_.input_element(input, elements.size(), hint));
        }
        return elements;
    }

    std::span<const Datum> inputs_;
    Symbols& symbols_;
};

/// Shape arithmetic is evaluated for each plan, so its nodes never run.
void drop_shape_arithmetic(Graph& graph) {
    std::erase_if(graph.nodes, [&](const Node& node) {
        Value& result = graph[node.outputs.front()];
        if (node.outputs.size() > 1 || !result.type.has_known_contents() || !result.type.is_complete()) return false;
        result.kind = Value::Kind::Sizes;
        return true;
    });
    graph.prune();
}

}  // namespace

Graph specialise(const Graph& graph, std::span<const Datum> inputs, Symbols& symbols, Evaluator* evaluator,
                 NarrowKernels narrow) {
    Graph special;
    Specialiser specialiser(special, evaluator, inputs, symbols);
    Types types = input_types_of(graph);
    for (size_t input = 0; input < types.size(); ++input) types[input] = specialiser.input_type(input, types[input]);
    if (narrow != NarrowKernels::None) specialiser.postpone_widening();
    specialiser.rewrite(graph, std::move(types));
    const auto specialise_again = [&] {
        const Graph changed = std::exchange(special, {});
        Specialiser(special, evaluator, inputs, symbols).rewrite(changed, input_types_of(changed));
    };
    if (evaluator != nullptr) sink_weights_into_subgraphs(special);
    if (specialiser.has_postponed() && keep_narrow(special, narrow)) {
        postpone_weights_of_later_stages(special);
        specialise_again();
    }
    if (evaluator != nullptr && keep_sparse(special, *evaluator)) specialise_again();
    drop_shape_arithmetic(special);
    return special;
}

void specialise_to_switches(Graph& graph) {
    int switches = 0;
    for (const Node& node : graph.nodes) {
        if (node.op->name != "If") continue;
        Value& condition = graph[node.inputs[0]];
        Type& type = condition.type;
        const bool is_switch = condition.kind == Value::Kind::Input && type.dtype == DType::Bool &&
                               product(type.dims).is(1) && !type.contents;
        if (is_switch && switches++ < kMostSwitches) type.contents = Dims{Dim::unknown()};
    }
}

Graph decompose_all(const Graph& graph, Evaluator& evaluator) {
    Graph decomposed;
    Decomposer(decomposed, &evaluator).rewrite(graph, input_types_of(graph));
    return decomposed;
}

}  // namespace onnxweld
