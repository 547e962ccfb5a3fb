#include "autodiff/parameters.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "base/dtypes.h"
#include "base/tensors.h"
#include "graph/known_types.h"
#include "graph/lookups.h"
#include "graph/op.h"

namespace onnxweld {
namespace {

constexpr std::array<std::string_view, 2> kLinearWeights{"coefficients", "intercepts"};

bool is_linear(const Node& node) {
    return node.domain == kMlDomain && (node.op_type == "LinearClassifier" || node.op_type == "LinearRegressor");
}

std::string lifted_name(const Node& node, std::string_view attribute) {
    return text("{}.{}", node.origins.front()->name, attribute);
}

/// The inputs of an operator from `first` on.
struct Slots {
    std::string_view op_type;
    size_t first;
};

/// What is read here is a statistic, a setting or a table, whatever its size.
constexpr std::array<Slots, 14> kNotWeights{{
    {"ArrayFeatureExtractor", 0},
    {"Attention", 3},
    {"BatchNormalization", 3},
    {"Clip", 1},
    {"DequantizeLinear", 1},
    {"Dropout", 1},
    {"NegativeLogLikelihoodLoss", 2},
    {"Pad", 1},
    {"Pow", 1},
    {"QuantizeLinear", 1},
    {"Resize", 1},
    {"RotaryEmbedding", 1},
    {"SoftmaxCrossEntropyLoss", 2},
    {"Upsample", 1},
}};

/// What is read here is a weight, even if it has only one element.
constexpr std::array<Slots, 12> kWeights{{
    {"BatchNormalization", 1},
    {"Conv", 1},
    {"ConvTranspose", 1},
    {"Gemm", 0},
    {"GroupNormalization", 1},
    {"InstanceNormalization", 1},
    {"LayerNormalization", 1},
    {"LinearClassifier", 1},
    {"LinearRegressor", 1},
    {"MatMul", 0},
    {"PRelu", 1},
    {"RMSNormalization", 1},
}};

/// What reads the result of one of these counts as reading its input.
constexpr std::array<std::string_view, 5> kRearranging{"Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"};

bool is_among(std::span<const Slots> slots, const Node& node, size_t input) {
    return std::ranges::any_of(slots, [&](const Slots& s) { return s.op_type == node.op_type && input >= s.first; });
}

/// An attention mask shuts places out with minus infinity, or with the lowest float.
bool is_mask(const Value& value) {
    constexpr double kBeyondAnyWeight = -1e30;
    if (!value.data || !is_float(value.data->dtype())) return false;
    return std::ranges::any_of(to_doubles(*value.data), [](double element) { return element < kBeyondAnyWeight; });
}

/// How the nodes of a graph use each of its values.
struct Uses {
    explicit Uses(const Graph& graph) {
        std::vector<ValueId> sources(graph.values.size());
        std::iota(sources.begin(), sources.end(), 0);
        std::set<ValueId> products;
        for (const Node& node : graph.nodes) {
            if (std::ranges::count(kRearranging, node.op_type) > 0)
                sources[node.outputs.front()] = sources[node.inputs.front()];
            if (node.op_type == "MatMul" || node.op_type == "Conv") products.insert(node.outputs.front());
            for (size_t i = 0; i < node.inputs.size(); ++i) {
                if (node.inputs[i] == kAbsent) continue;
                const ValueId id = sources[node.inputs[i]];
                const bool is_bias = node.op_type == "Add" && products.contains(sources[node.inputs[1 - i]]);
                read.insert(id);
                if (is_among(kNotWeights, node, i) || (node.op_type == "Add" && is_mask(graph[id])))
                    not_as_weight.insert(id);
                if (is_bias || is_among(kWeights, node, i)) as_weight.insert(id);
            }
        }
    }

    std::set<ValueId> read;
    std::set<ValueId> as_weight;
    std::set<ValueId> not_as_weight;
};

}  // namespace

void lift_linear_weights(Graph& graph) {
    std::set<std::string> taken;
    for (const Value& value : graph.values) taken.insert(value.name);
    for (Node& node : graph.nodes) {
        for (size_t i = 0; is_linear(node) && i < kLinearWeights.size(); ++i) {
            const std::vector<float>& values = node.attributes.reals(kLinearWeights[i]);
            const std::string name = lifted_name(node, kLinearWeights[i]);
            if (values.empty()) continue;
            if (!taken.insert(name).second) fail<ModelError>("two weights would both be called '{}'", name);
            Revision{graph, node}.set_input(1 + i, graph.add_constant(Tensor::vector(values), name));
            node.attributes.set("_weights_are_inputs", 1);
        }
    }
}

bool set_linear_weights(Graph& written, const std::string& name, const Tensor& value) {
    for (Node& node : written.nodes) {
        for (const std::string_view attribute : kLinearWeights) {
            if (!is_linear(node) || lifted_name(node, attribute) != name) continue;
            const std::span<const float> values = value.values<const float>();
            node.attributes.set(std::string(attribute), std::vector(values.begin(), values.end()));
            return true;
        }
    }
    return false;
}

std::vector<std::string> weight_names(const Graph& graph) {
    const Uses uses(graph);
    std::vector<std::string> names;
    for (const ValueId id : uses.read) {
        const Value& value = graph[id];
        if (!value.data || value.name.empty() || !is_float(value.data->dtype()) || uses.not_as_weight.contains(id)) {
            continue;
        }
        if (value.data->count() > 1 || (value.data->rank() > 0 && uses.as_weight.contains(id))) {
            names.push_back(value.name);
        }
    }
    return names;
}

std::vector<ValueId> float_sources(const Graph& graph, const std::vector<std::string>& names) {
    const ValuesByName values = values_by_name(graph);
    std::vector<ValueId> ids;
    for (const std::string& name : names) {
        if (!values.contains(name) || graph[values.at(name)].kind == Value::Kind::Computed) {
            fail<InputError>("the model has no input or initializer '{}'", name);
        }
        const Value& value = graph[ids.emplace_back(values.at(name))];
        const DType dtype = value.data ? value.data->dtype() : value.type.dtype;
        if (dtype == DType::Undefined) {
            fail<InputError>("'{}' has no gradient: its dtype and rank are not declared", name);
        }
        if (!is_float(dtype)) fail<InputError>("'{}' has no gradient: it holds {}", name, dtype);
    }
    return ids;
}

void expose_as_parameters(Graph& graph, const std::vector<std::string>& names, bool keep_other_parameters) {
    const std::set<std::string> listed(names.begin(), names.end());
    if (listed.size() != names.size()) fail<InputError>("a name is listed twice among {}", join(names, ", "));
    if (!keep_other_parameters) graph.fix_parameters([&](const Port& port) { return !listed.contains(port.name); });
    for (const ValueId id : float_sources(graph, names)) {
        Value& value = graph[id];
        if (value.data) value.type = Type::of(*value.data);
        if (value.kind != Value::Kind::Constant) continue;
        value.kind = Value::Kind::Parameter;
        graph.inputs.push_back({id, {value.name, as_declared(value.type)}});
    }
}

}  // namespace onnxweld
