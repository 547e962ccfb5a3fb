#include "runtime/stream/stream_request.h"

#include <algorithm>

#include "graph/lookups.h"
#include "ops/tensor/cache.h"

namespace onnxweld {
namespace {

/// A GPU copies a cache in little time, and a session that does not optimise runs the graph as written.
bool has_spare_capacity(const Engine& engine, const StatePort& port) {
    return port.axis && port.is_replaced && port.input.type.dtype != DType::String && engine.optimizes() &&
           engine.device() == nullptr;
}

/// Turns the caches of a request's graph into buffers with lengths.
void add_spare_capacity(Graph& graph, std::span<const StatePort> ports, std::span<StreamRequest::Slots> slots,
                        const Engine& engine) {
    Builder builder(graph);
    Exprs lengths;
    for (size_t i = 0; i < ports.size(); ++i) {
        const std::optional<size_t> axis = ports[i].axis;
        const std::optional<size_t> output = slots[i].output;
        if (!axis || !output || !has_spare_capacity(engine, ports[i])) continue;
        const ValueId past = graph.inputs[slots[i].input].value;
        const ValueId buffer = graph.add_value({Value::Kind::Input, graph[past].name, graph[past].type});
        graph.inputs[slots[i].input].value = buffer;
        slots[i].length = graph.inputs.size();
        const Expr length = builder.input({.kind = Value::Kind::Input, .type = {DType::Int64}});

        // The view takes the input's place, ahead of all its readers.
        first_rows(builder.expr(buffer), length, *axis);
        graph.nodes.back().outputs = {past};
        graph[past] = {.type = graph[past].type};
        graph.nodes.push_front(std::move(graph.nodes.back()));
        graph.nodes.pop_back();

        const Expr present = builder.expr(graph.outputs[*output].value);
        const auto earlier_nodes = std::ssize(graph.nodes);
        graph.outputs[*output].value = builder.id_of(with_spare_rows(present, *axis));
        lengths.push_back(apply("Shape", {present}, {{"start", *axis}, {"end", *axis + 1}}));
        // These go right after the node that makes the cache, so that one part of a long graph has them all.
        const auto makes_it = [&](const Node& node) {
            return std::ranges::count(node.outputs, builder.id_of(present)) > 0;
        };
        const auto added = graph.nodes.begin() + earlier_nodes;
        const auto maker = std::find_if(graph.nodes.begin(), added, makes_it);
        if (maker != added) std::rotate(maker + 1, added, graph.nodes.end());
    }
    graph.outputs.push_back({builder.id_of(concat(lengths, 0))});
}

std::vector<std::string> outputs_but_state(const Engine& engine, std::span<const StatePort> ports) {
    std::vector<std::string> names;
    for (const Port& output : engine.outputs()) {
        if (std::ranges::count(ports, output.name, &StatePort::output) == 0) names.push_back(output.name);
    }
    return names;
}

void build(StreamRequest& made, const Engine& engine, std::span<const StatePort> ports) {
    std::vector<std::string> outputs = made.asked.empty() ? outputs_but_state(engine, ports) : made.asked;
    std::vector<std::string> inputs = made.fed;
    made.result_count = outputs.size();
    for (const StatePort& port : ports) {
        if (std::ranges::count(made.fed, port.input.name) > 0) {
            fail<InputError>("input '{}' is the stream's state, and cannot be fed; if it is not state, give the pairs",
                             port.input.name);
        }
        inputs.push_back(port.input.name);
        StreamRequest::Slots& slots = made.slots.emplace_back();
        if (port.is_replaced) {
            slots.output = outputs.size();
            outputs.push_back(port.output);
        }
    }
    made.request = engine.request(outputs, inputs);
    const PositionsByName positions = positions_by_name(made.request->program.graph().inputs);
    for (size_t i = 0; i < ports.size(); ++i) made.slots[i].input = positions.at(ports[i].input.name);

    if (std::ranges::none_of(ports, [&](const StatePort& port) { return has_spare_capacity(engine, port); })) return;
    Graph graph = made.request->program.graph();
    add_spare_capacity(graph, ports, made.slots, engine);
    made.request = std::make_shared<const Request>(std::move(outputs), made.request->fed_parameters, std::move(graph),
                                                   made.request->program.options(), Program::Shapes::Pass);
}

}  // namespace

std::shared_ptr<const StreamRequest> StreamRequest::find(const Engine& engine, std::span<const StatePort> ports,
                                                         const std::vector<std::string>& outputs, const Feeds& feeds) {
    StreamRequest made{.asked = outputs};
    for (const StatePort& port : ports) made.pairs.emplace_back(port.input.name, port.output);
    std::shared_ptr<const StreamRequest> found = engine.stream_requests().find(
        [&](const StreamRequest& known) { return known.pairs == made.pairs && known.serves(outputs, feeds); });
    if (found) return found;
    for (const auto& [name, datum] : feeds) made.fed.push_back(name);
    build(made, engine, ports);
    return engine.stream_requests().insert(std::make_shared<const StreamRequest>(std::move(made)));
}

bool StreamRequest::serves(const std::vector<std::string>& outputs, const Feeds& feeds) const {
    return asked == outputs && std::ranges::equal(fed, feeds, {}, {}, &Feeds::value_type::first);
}

}  // namespace onnxweld
