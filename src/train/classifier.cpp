#include "train/classifier.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ops/ml/scores.h"

namespace onnxweld {
namespace {

std::vector<const Node*> producers_in(const Graph& graph) {
    std::vector<const Node*> producers(graph.values.size());
    for (const Node& node : graph.nodes) {
        for (const ValueId id : node.outputs) producers[id] = &node;
    }
    return producers;
}

bool is_one_of(const Node* node, std::initializer_list<std::string_view> op_types) {
    return node != nullptr && std::ranges::count(op_types, node->op_type) > 0;
}

const Node* producer_behind(const std::vector<const Node*>& producers, ValueId id,
                            std::initializer_list<std::string_view> skipped) {
    while (is_one_of(producers[id], skipped)) id = producers[id]->inputs.front();
    return producers[id];
}

bool is_activation(const Node* node) {
    return is_one_of(node, {"Softmax", "LogSoftmax", "Sigmoid", "LinearClassifier"});
}

/// The one activation that all of a value comes from. Null if it comes from none.
const Node* only_activation_behind(const Graph& graph, ValueId output) {
    std::vector<bool> reached(graph.values.size());
    reached[output] = true;
    std::set<const Node*> activations;
    bool has_bare_scores = false;
    for (const Node& node : std::views::reverse(graph.nodes)) {
        if (std::ranges::none_of(node.outputs, [&](ValueId id) { return reached[id]; })) continue;
        if (is_activation(&node)) {
            activations.insert(&node);
        } else if (is_one_of(&node, {"MatMul", "Gemm", "Conv", "Einsum"})) {
            has_bare_scores = true;
        } else {
            for (const ValueId id : node.inputs) {
                if (id != kAbsent) reached[id] = true;
            }
        }
    }
    if (activations.size() + (has_bare_scores ? 1 : 0) > 1) {
        fail<UnsupportedError>("'{}' comes from several sets of scores; name the logits as the output",
                               graph[output].name);
    }
    return activations.empty() ? nullptr : *activations.begin();
}

/// Makes the node give its scores as they are.
Logits expose_linear_scores(Graph& graph, Node& node) {
    const PostTransform transform = post_transform_of(node.attributes);
    const bool has_one_score = node.attributes.reals("intercepts").size() == 1;
    const bool is_known = transform == PostTransform::None || transform == PostTransform::Logistic ||
                          (transform == PostTransform::Softmax && !has_one_score);
    if (!is_known) fail<UnsupportedError>("{}: its post_transform has no loss to go with it", node.origins);
    node.attributes.erase("post_transform");
    if (has_one_score) {
        node.attributes.erase("classlabels_strings");
        node.attributes.set("classlabels_ints", std::vector<int64_t>{1});
    }
    if (node.outputs.size() == 1) node.outputs.push_back(graph.add_value({}));
    using enum Logits::Activation;
    return {node.outputs[1], transform == PostTransform::Softmax                  ? Softmax
                             : transform == PostTransform::None && !has_one_score ? None
                                                                                  : Sigmoid};
}

}  // namespace

std::optional<Tensor> find_class_labels(const Graph& graph) {
    const std::vector<const Node*> producers = producers_in(graph);
    for (const Node& node : std::views::reverse(graph.nodes)) {
        if (node.op_type == "ZipMap") return class_labels(node.attributes, "classlabels_int64s");
        if (node.op_type == "LinearClassifier") return class_labels(node.attributes, "classlabels_ints");
        if (!is_one_of(&node, {"ArrayFeatureExtractor", "Gather"})) continue;
        const auto& table = graph[node.inputs[0]].data;
        const Node* chooser = producer_behind(producers, node.inputs[1], {"Identity", "Cast", "Reshape"});
        if (table && table->rank() == 1 && is_one_of(chooser, {"ArgMax"})) return *table;
    }
    return std::nullopt;
}

ValueId unzipped(const Graph& graph, ValueId id) {
    const Node* node = producer_behind(producers_in(graph), id, {"Identity"});
    return is_one_of(node, {"ZipMap"}) ? node->inputs.front() : id;
}

Logits find_logits(Graph& graph, ValueId output, bool is_classifier) {
    const Node* found = is_classifier ? only_activation_behind(graph, output)
                                      : producer_behind(producers_in(graph), output, {"Identity", "Cast"});
    if (!is_activation(found)) return {output};
    Node& node = *std::ranges::find(graph.nodes, found, [](const Node& each) { return &each; });
    if (node.op_type == "LinearClassifier") return expose_linear_scores(graph, node);
    if (node.op_type == "Sigmoid") return {node.inputs.front(), Logits::Activation::Sigmoid};
    return {node.inputs.front(), Logits::Activation::Softmax, node.attributes.integer("axis", -1)};
}

}  // namespace onnxweld
