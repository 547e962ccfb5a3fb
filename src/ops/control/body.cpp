#include "ops/control/body.h"

#include "base/interrupt.h"
#include "ops/control/pieces.h"

namespace onnxweld {

Body::Body(const KernelCall& c, std::string_view attribute, size_t inputs, size_t outputs)
    : run_(c.subgraph(attribute)), captures_(c.node().captures) {
    const Graph& graph = *c.attributes.subgraph(attribute);
    if (graph.inputs.size() != inputs + captures_ || graph.outputs.size() < outputs) {
        fail<ModelError>("its {} must have {} inputs and {} outputs, not {} and {}", attribute, inputs, outputs,
                         graph.inputs.size() - captures_, graph.outputs.size());
    }
    for (const Terminal& output : graph.outputs) outputs_.push_back(output.port);
}

std::vector<Datum> Body::run(std::vector<Datum> inputs, std::span<const Datum> node_inputs) const {
    allow_interrupt();
    inputs.insert(inputs.end(), node_inputs.end() - static_cast<ptrdiff_t>(captures_), node_inputs.end());
    return run_(std::move(inputs));
}

Tensor Body::stacked(size_t output, std::span<const Datum> values, int64_t axis) const {
    if (!values.empty()) return stack(values, axis);
    const DeclaredType& type = outputs_[output].type;
    if (type.dtype == DType::Undefined) {
        fail<ModelError>("with no iterations, the body's output '{}' must declare its type", outputs_[output].name);
    }
    Shape shape;
    for (const DeclaredDim& dim : type.shape.value_or(std::vector<DeclaredDim>()))
        shape.push_back(dim.size.value_or(0));
    shape.push_back(0);
    std::rotate(shape.begin() + (type.shape ? resolve_axis(axis, shape.size()) : 0), shape.end() - 1, shape.end());
    return {type.dtype, shape};
}

}  // namespace onnxweld
