#include "train/grad.h"

#include <algorithm>
#include <set>

#include "autodiff/gradient_graph.h"
#include "autodiff/parameters.h"
#include "autodiff/split.h"
#include "base/dtypes.h"
#include "compiler/passes/export.h"
#include "compiler/passes/normalise.h"
#include "compiler/passes/training/coin_flips.h"
#include "compiler/passes/training/sink_slices.h"
#include "compiler/passes/training/spelled_attention.h"
#include "graph/lookups.h"
#include "ops/control/stack_lists.h"
#include "runtime/access.h"
#include "runtime/session_cache.h"
#include "train/classifier.h"

namespace onnxweld {
namespace {

std::vector<std::string> float_inputs_and_weights(const Graph& graph, const ModelData& model) {
    std::vector<std::string> names;
    for (const auto& [id, port] : graph.inputs) {
        const bool is_tensor = port.type.kind == DeclaredType::Kind::Tensor;
        if (!graph[id].data && is_tensor && is_float(port.type.dtype)) names.push_back(port.name);
    }
    std::ranges::copy(weight_names(graph, model), std::back_inserter(names));
    return names;
}

/// Returns advice for an error if an `asked` output is a ZipMap, and else "". An empty `asked` means all outputs.
std::string advice_on_zip_map(const Graph& graph, const std::vector<std::string>& asked) {
    const std::vector<const Node*> producers = producers_in(graph);
    for (const auto& [id, port] : graph.outputs) {
        const ValueId scores = unzipped(producers, id);
        if (scores == id || (!asked.empty() && std::ranges::count(asked, port.name) == 0)) continue;
        return text("'{0}' is a ZipMap of '{1}', so differentiate extract(model, [\"{1}\"]), or convert without ZipMap",
                    port.name, graph[scores].name);
    }
    return {};
}

/// The graph to differentiate. Fills in what the request leaves open.
Graph forward_graph(const Model& model, const std::optional<std::vector<std::string>>& wrt, GradientRequest& request) {
    Graph graph = trainable_graph(model);
    request.wrt = wrt ? *wrt : float_inputs_and_weights(graph, ModelAccess::data(model));
    if (request.wrt.empty()) fail<InputError>("there is nothing to take a gradient for: no float input, and no weight");
    const std::string advice = advice_on_zip_map(graph, request.outputs);
    if (!request.outputs.empty() && !advice.empty()) fail<InputError>("only a tensor has a gradient: {}", advice);
    float_sources(graph, request.wrt);
    expose_as_parameters(graph, request.wrt, true);
    graph = optimised(graph);
    if (request.outputs.empty()) request.outputs = float_outputs(graph);
    if (request.outputs.empty()) {
        fail<InputError>("the model has no output that is a tensor of floats{}{}", advice.empty() ? "" : ": ", advice);
    }
    return graph;
}

/// A suffix that no name of the model ends in.
std::string free_suffix(const Model& model) {
    const Graph& graph = ModelAccess::data(model).graph;
    std::string suffix = "_grad";
    while (std::ranges::any_of(graph.values, [&](const Value& value) { return value.name.ends_with(suffix); })) {
        suffix += '_';
    }
    return suffix;
}

}  // namespace

Graph trainable_graph(const Model& model) {
    Graph graph = normalise(ModelAccess::data(model));
    graph.trust_declared_inputs();
    lift_linear_weights(graph);
    stack_lists_in_loops(graph);
    return graph;
}

std::vector<std::string> parameters(const Model& model) {
    return weight_names(trainable_graph(model), ModelAccess::data(model));
}

Model grad(const Model& model, const GradOptions& options) {
    GradientRequest request{.seeds = options.loss_output ? Seeds::Ones : Seeds::Inputs,
                            .suffix = options.suffix,
                            .straight_through = options.straight_through,
                            .fuses_attention = true};
    if (options.loss_output) request.outputs = {*options.loss_output};
    const ModelData& source = ModelAccess::data(model);
    const Graph forward = with_coin_flips(forward_graph(model, options.wrt, request), false);
    const Graph joint = with_attention_spelled(gradient_graph(forward, request), *new_compile_options().store);
    ModelData result = export_model(optimised(joint), source);
    // Initializers were inputs only so that nothing would be folded from them.
    std::set<std::string> inputs;
    for (const Terminal& input : source.graph.inputs) inputs.insert(input.port.name);
    result.graph.fix_parameters([&](const Port& port) { return !inputs.contains(port.name); });
    return ModelAccess::make(std::move(result));
}

SplitModel split_for_backward(const Model& model, const std::optional<std::vector<std::string>>& wrt,
                              const std::optional<std::vector<std::string>>& outputs, bool recompute,
                              std::string_view device, bool straight_through) {
    GradientRequest request{.outputs = outputs.value_or(std::vector<std::string>()),
                            .seeds = Seeds::Trusted,
                            .suffix = free_suffix(model),
                            .straight_through = straight_through,
                            .fuses_attention = device == "cpu"};
    const Graph forward = with_slices_sunk(with_coin_flips(forward_graph(model, wrt, request), false));
    const Graph joint = optimised(gradient_graph(forward, request));
    const Halves halves = split_gradient_graph(joint, request.outputs.size(), request.wrt.size(), recompute);
    const auto as_model = [&](const Graph& graph) {
        return ModelAccess::make(export_model(graph, ModelAccess::data(model), kNewestOpset, Reader::Engine));
    };
    return {as_model(halves.forward), as_model(halves.backward), request.wrt, request.outputs};
}

}  // namespace onnxweld
