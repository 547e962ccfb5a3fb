#include "autodiff/gradient_graph.h"

#include <set>

#include "autodiff/tape.h"
#include "base/dtypes.h"
#include "graph/lookups.h"
#include "graph/op_table/custom.h"

namespace onnxweld {
namespace {

size_t position_of(const PositionsByName& positions, const std::string& name, std::string_view what) {
    const auto found = positions.find(name);
    if (found == positions.end()) fail<InputError>("the model has no {} '{}'", what, name);
    return found->second;
}

/// The declared type of a gradient: inferred extents where they are known, and otherwise the axis names in `declared`.
DeclaredType gradient_type(const Type& type, const DeclaredType& declared) {
    DeclaredType made = as_declared(type);
    if (!declared.shape || declared.shape->size() != type.rank()) return made;
    for (size_t axis = 0; axis < type.rank(); ++axis) {
        if (!(*made.shape)[axis].size) (*made.shape)[axis].name = (*declared.shape)[axis].name;
    }
    return made;
}

class GradientNames {
  public:
    GradientNames(const Graph& graph, std::string suffix) : suffix_(std::move(suffix)) {
        for (const Value& value : graph.values) taken_.insert(value.name);
        for (const Terminal& output : graph.outputs) taken_.insert(output.port.name);
    }

    Port port_for(const Port& port, const Type& type) {
        const std::string name = port.name + suffix_;
        if (!taken_.insert(name).second) {
            fail<InputError>("the name '{}' is taken, so the gradient of '{}' needs another suffix than '{}'", name,
                             port.name, suffix_);
        }
        return {name, gradient_type(type, port.type)};
    }

  private:
    std::string suffix_;
    std::set<std::string> taken_;
};

}  // namespace

std::vector<std::string> float_outputs(const Graph& graph) {
    std::vector<std::string> names;
    std::set<std::string_view> seen;
    for (const auto& [id, port] : graph.outputs) {
        const bool is_tensor = port.type.kind == DeclaredType::Kind::Tensor;
        const DType dtype = graph[id].type.is_tensor() ? graph[id].type.dtype
                            : is_tensor                ? port.type.dtype
                                                       : DType::Undefined;
        if (is_float(dtype) && seen.insert(port.name).second) names.push_back(port.name);
    }
    return names;
}

Graph gradient_graph(const Graph& graph, const GradientRequest& request) {
    const PositionsByName input_positions = positions_by_name(graph.inputs);
    const PositionsByName output_positions = positions_by_name(graph.outputs);
    Graph joint{.name = graph.name};
    Tape tape(joint, request.straight_through);
    if (request.fuses_attention) tape.fuse_attention();
    Exprs inputs;
    for (const auto& [id, port] : graph.inputs) inputs.push_back(tape.input(graph[id], port));
    Exprs wrt;
    for (const std::string& name : request.wrt) {
        tape.watch(wrt.emplace_back(inputs[position_of(input_positions, name, "input")]));
    }
    const Exprs results = inline_graph(tape, graph, inputs);
    for (size_t i = 0; i < results.size(); ++i)
        joint.outputs.push_back({tape.id_of(results[i]), graph.outputs[i].port});

    GradientNames names(graph, request.suffix);
    Exprs outputs;
    Exprs seeds;
    for (const std::string& name : request.outputs) {
        const size_t position = position_of(output_positions, name, "output");
        const Expr y = outputs.emplace_back(results[position]);
        const Type type = tape.value(y).type;
        if (!type.is_tensor()) {
            fail<UnsupportedError>("cannot differentiate '{}': its rank is not known until the model runs{}", name,
                                   advice_on_untyped_results(graph));
        }
        if (!is_float(type.dtype)) fail<InputError>("the output '{}' has no gradient: it holds {}", name, type.dtype);
        if (request.seeds == Seeds::Ones) {
            seeds.push_back(expand(scalar(y, type.dtype, 1), dims(y)));
            continue;
        }
        const Port port = names.port_for(graph.outputs[position].port, type);
        const Expr seed = tape.input({Value::Kind::Input, port.name, {type.dtype, type.dims}}, port);
        seeds.push_back(request.seeds == Seeds::Trusted ? seed : reshape(seed, dims(y)));
    }
    const Exprs gradients = tape.gradients(outputs, seeds, wrt);
    for (size_t i = 0; i < wrt.size(); ++i) {
        const Port& port = graph.inputs[input_positions.at(request.wrt[i])].port;
        joint.outputs.push_back({tape.id_of(gradients[i]), names.port_for(port, type_of(wrt[i]))});
    }
    joint.prune();
    return joint;
}

}  // namespace onnxweld
