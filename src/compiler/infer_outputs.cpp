#include "compiler/infer_outputs.h"

#include <algorithm>

#include "compiler/rewriter.h"

namespace onnxweld {
namespace {

using DeclaredShape = std::vector<DeclaredDim>;

// Each named axis is tried at its own multiple of this: a size that strides divide, and that few tables are too short
// for.
constexpr int64_t kTrialExtent = 32;

Types output_types(const Graph& graph, Types input_types) {
    Graph typed;
    Rewriter(typed, false).rewrite(graph, std::move(input_types));
    Types types;
    for (const Terminal& output : typed.outputs) types.push_back(typed[output.value].type);
    return types;
}

/// Follows each named axis of the inputs as a symbol. Only names are taken from this, since a size that it finds may
/// hold for the trial extents alone.
void name_axes(const Graph& graph, std::vector<DeclaredShape>& shapes) {
    Symbols symbols;
    std::map<std::string, Dim> named;
    Types inputs = input_types_of(graph);
    for (size_t input = 0; input < inputs.size(); ++input) {
        for (size_t axis = 0; axis < inputs[input].rank(); ++axis) {
            const DeclaredDim& dim = graph.inputs[input].port.type.shape->at(axis);
            if (dim.size || dim.name.empty()) continue;
            const Dim symbol = symbols.input_extent(input, axis, kTrialExtent * (std::ssize(named) + 1));
            inputs[input].dims[axis] = named.try_emplace(dim.name, symbol).first->second;
        }
    }
    if (named.empty()) return;
    Types outputs;
    try {
        outputs = output_types(graph, std::move(inputs));
    } catch (const Error&) {
        return;  // The trial extents do not suit this graph.
    }
    for (size_t output = 0; output < outputs.size(); ++output) {
        if (outputs[output].rank() != shapes[output].size()) continue;
        for (size_t axis = 0; axis < shapes[output].size(); ++axis) {
            for (const auto& [name, symbol] : named) {
                if (symbol.is_same(outputs[output].dims[axis])) shapes[output][axis].name = name;
            }
        }
    }
}

std::optional<DeclaredShape> merge(DeclaredShape declared, const DeclaredShape& inferred) {
    if (declared.size() != inferred.size()) return std::nullopt;
    const auto may_agree = [](const DeclaredDim& a, const DeclaredDim& b) {
        return !a.size || !b.size || a.size == b.size;
    };
    const bool is_wrong = !std::ranges::equal(declared, inferred, may_agree);
    for (size_t axis = 0; axis < declared.size(); ++axis) {
        DeclaredDim& dim = declared[axis];
        const DeclaredDim& found = inferred[axis];
        if (is_wrong) {
            if (dim.size != found.size || (!dim.size && dim.name != found.name)) dim = {};
        } else if (!dim.size && (found.size || dim.name.empty())) {
            dim = found;
        }
    }
    return declared;
}

}  // namespace

std::vector<Port> infer_outputs(const Graph& graph) {
    const Types types = output_types(graph, input_types_of(graph));
    std::vector<DeclaredShape> shapes(types.size());
    for (size_t i = 0; i < types.size(); ++i) {
        for (const Dim dim : types[i].dims) {
            shapes[i].push_back(dim.is_constant() ? DeclaredDim(dim.settle()) : DeclaredDim());
        }
    }
    name_axes(graph, shapes);

    std::vector<Port> ports;
    for (size_t i = 0; i < types.size(); ++i) {
        DeclaredType& type = ports.emplace_back(graph.outputs[i].port).type;
        if (type.kind == DeclaredType::Kind::Unknown && types[i].is_tensor()) type.kind = DeclaredType::Kind::Tensor;
        if (type.kind != DeclaredType::Kind::Tensor || !types[i].is_tensor()) continue;
        type.dtype = types[i].dtype;
        type.shape = type.shape ? merge(*type.shape, shapes[i]) : shapes[i];
    }
    return ports;
}

}  // namespace onnxweld
