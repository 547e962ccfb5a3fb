#include "ops/control/body.h"

#include "base/interrupt.h"
#include "graph/inline_graph.h"

namespace onnxweld {
namespace {

Type completed(const Type& inferred, const Port& port) {
    Type declared{port.type.dtype};
    for (const DeclaredDim& dim : port.type.shape.value_or(std::vector<DeclaredDim>())) {
        declared.dims.emplace_back(dim.size.value_or(0));
    }
    Type type = inferred.is_tensor() ? inferred : declared;
    if (!type.is_tensor()) {
        fail<ModelError>("with no iterations, the body's output '{}' must declare its type", port.name);
    }
    for (size_t axis = 0; axis < type.rank(); ++axis) {
        if (type.dims[axis].is_unknown()) type.dims[axis] = declared.rank() == type.rank() ? declared.dims[axis] : 0;
    }
    return type;
}

}  // namespace

Types output_types(const Graph& graph, std::span<const Value> inputs) try {
    Graph draft;
    Builder builder(draft);
    Exprs given;
    for (const Value& input : inputs) given.push_back(builder.expr(draft.add_value(input)));
    Types types;
    for (const Expr& output : inline_graph(builder, graph, given)) types.push_back(builder.value(output).type);
    return types;
} catch (const Error&) {
    return Types(graph.outputs.size());
}

Body::Body(const KernelCall& c, std::string_view attribute, size_t inputs, size_t outputs)
    : run_(c.subgraph(attribute)), captures_(c.node().captures), graph_(c.attributes.subgraph(attribute)) {
    const Graph& graph = *graph_;
    if (graph.inputs.size() != inputs + captures_ || graph.outputs.size() < outputs) {
        fail<ModelError>("its {} must have {} inputs and {} outputs, not {} and {}", attribute, inputs, outputs,
                         graph.inputs.size() - captures_, graph.outputs.size());
    }
}

std::vector<Datum> Body::run(std::vector<Datum> inputs, std::span<const Datum> node_inputs) const {
    allow_interrupt();
    inputs.insert(inputs.end(), node_inputs.end() - static_cast<ptrdiff_t>(captures_), node_inputs.end());
    return run_(std::move(inputs));
}

Types Body::foresee(Types inputs, std::span<const Datum> node_inputs, size_t first_output) const {
    std::ranges::copy(types_of(node_inputs.last(captures_)), std::back_inserter(inputs));
    std::vector<Value> values;
    for (Type& type : inputs) values.push_back({.type = std::move(type)});
    const Types inferred = output_types(*graph_, values);
    Types types;
    for (size_t i = first_output; i < inferred.size(); ++i) {
        types.push_back(completed(inferred[i], graph_->outputs[i].port));
    }
    return types;
}

Types types_of(std::span<const Datum> data) {
    Types types;
    for (const Datum& datum : data) types.push_back(datum.is_tensor() ? Type::of(datum.tensor()) : Type());
    return types;
}

Tensor empty_stack(const Type& item, int64_t axis) {
    Shape shape(constants_of(item.dims).value());
    shape.push_back(0);
    std::rotate(shape.begin() + resolve_axis(axis, shape.size()), shape.end() - 1, shape.end());
    return {item.dtype, shape};
}

}  // namespace onnxweld
