#include "compiler/fold.h"

#include <algorithm>
#include <set>

#include "compiler/program.h"
#include "graph/op.h"

namespace onnxweld {
namespace {

constexpr double kSmallBytes = 16 << 10;

// Enough for bytes to become float64, but not for a scalar to fill a tensor.
constexpr double kMostGrowth = 8;

// Folding a reader copies the views that it reads through. Past this many, they no longer count as constants.
constexpr size_t kMostViews = 32;

/// Infinite unless the size is a constant.
double bytes_in(const Type& type) {
    const Dim count = product(type.dims);
    if (!type.is_tensor() || !count.is_constant()) return std::numeric_limits<double>::infinity();
    return static_cast<double>(count.settle()) * static_cast<double>(size_of(type.dtype));
}

}  // namespace

bool ConstantFolder::has_constant_inputs(const Node& node) const {
    return std::ranges::all_of(node.inputs, [&](ValueId id) {
        return id == kAbsent || graph_[id].kind == Value::Kind::Constant || views_.contains(id);
    });
}

double ConstantFolder::source_bytes(const Node& node) const {
    std::set<ValueId> sources;
    double bytes = 0;
    for (ValueId id : node.inputs) {
        if (views_.contains(id)) id = views_.at(id).source;
        if (id != kAbsent && sources.insert(id).second) bytes += bytes_in(graph_[id].type);
    }
    return bytes;
}

bool ConstantFolder::stays_small(const Node& node, const Types& results) const {
    double bytes = 0;
    for (const Type& type : results) bytes += bytes_in(type);
    // A view that repeats a constant many times over is as much work to read as it would be to make.
    for (const ValueId id : node.inputs) {
        bytes = views_.contains(id) ? std::max(bytes, bytes_in(graph_[id].type)) : bytes;
    }
    return bytes <= kSmallBytes + kMostGrowth * source_bytes(node);
}

std::optional<std::vector<Tensor>> ConstantFolder::fold(const Node& node, const Types& results) const {
    if (node.op->random || node.op->procedure || !has_constant_inputs(node) || !stays_small(node, results)) {
        return std::nullopt;
    }
    if (node.op->view && bytes_in(results.front()) > kSmallBytes) return std::nullopt;
    return evaluate(node);
}

void ConstantFolder::note(const Node& node) {
    if (!node.op->view || !has_constant_inputs(node)) return;
    const ValueId viewed = node.inputs.front();
    ConstantView view{&node, views_.contains(viewed) ? views_.at(viewed).source : viewed, 1};
    for (const ValueId id : node.inputs) view.size += views_.contains(id) ? views_.at(id).size : 0;
    if (view.size <= kMostViews) views_.emplace(node.outputs.front(), view);
}

std::optional<Tensor> ConstantFolder::fold_view(ValueId view) const {
    if (!views_.contains(view) || !stays_small(*views_.at(view).node, {graph_[view].type})) return std::nullopt;
    const auto results = evaluate(*views_.at(view).node);
    return results ? std::optional(results->front()) : std::nullopt;
}

std::vector<ValueId> ConstantFolder::copy_into(Graph& graph, const Node& node) const {
    Node copy = node;
    for (ValueId& id : copy.inputs) {
        if (id == kAbsent) continue;
        id = views_.contains(id) ? copy_into(graph, *views_.at(id).node).front() : graph.add_value(graph_[id]);
    }
    for (ValueId& id : copy.outputs) id = graph.add_value({});
    return graph.nodes.emplace_back(std::move(copy)).outputs;
}

std::optional<std::vector<Tensor>> ConstantFolder::evaluate(const Node& node) const {
    try {
        Graph graph;
        for (const ValueId result : copy_into(graph, node)) graph.outputs.push_back({result});
        std::vector<Tensor> results;
        for (const Datum& result : Program(std::move(graph), {.optimize = false, .may_alias = true}).run({})) {
            results.push_back(result.tensor());
        }
        return results;
    } catch (const Error&) {
        return std::nullopt;
    }
}

}  // namespace onnxweld
