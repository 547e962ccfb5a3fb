#include "runtime/engine.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/device.h"
#include "base/os.h"
#include "base/tensors.h"
#include "compiler/passes/normalise.h"
#include "compiler/passes/rewriter.h"
#include "compiler/passes/specialise.h"
#include "compiler/passes/training/spelled_attention.h"
#include "compiler/passes/use_integer_kernels.h"
#include "compiler/passes/widen_halves.h"
#include "runtime/access.h"
#include "runtime/devices.h"
#include "runtime/executor.h"

namespace onnxweld {
namespace {

// A call keeps the addresses of this many inputs and outputs on its stack.
constexpr size_t kFewTerminals = 256;

std::vector<Port> ports_of(const std::vector<Terminal>& terminals) {
    std::vector<Port> ports;
    for (const Terminal& terminal : terminals) ports.push_back(terminal.port);
    return ports;
}

std::string names_of(const std::vector<Port>& ports) {
    return ports.empty() ? "none" : join(ports, ", ", [](const Port& port) { return text("'{}'", port.name); });
}

struct TensorCaller final : Caller {
    void* next_output(const TensorShape& output) override {
        return results.emplace_back(Tensor(output.dtype, output.shape)).tensor().data();
    }
    void take_results(std::vector<Datum> given) override { results = std::move(given); }

    std::vector<Datum> results;
};

}  // namespace

bool conforms(const Datum& datum, const DeclaredType& type, bool check_shape) {
    using Kind = DeclaredType::Kind;
    const auto holds_item = [&](const Datum& item) {
        return type.contained.empty() || conforms(item, type.contained.front(), false);
    };
    switch (type.kind) {
        case Kind::Unknown: return true;
        case Kind::OptionalOf: return datum.is_none() || holds_item(datum);
        case Kind::SequenceOf:
            return datum.is_sequence() && device_among(datum.sequence()) == nullptr &&
                   std::ranges::all_of(datum.sequence(), holds_item);
        case Kind::MapOf:
            return datum.is_map() && datum.map().keys.dtype() == type.dtype && holds_item(datum.map().values);
        case Kind::Tensor: break;
    }
    if (!datum.is_tensor() || (type.dtype != DType::Undefined && datum.tensor().dtype() != type.dtype)) return false;
    const auto fits = [](const DeclaredDim& dim, int64_t extent) { return !dim.size || *dim.size == extent; };
    return !check_shape || !type.shape || std::ranges::equal(*type.shape, datum.tensor().shape(), fits);
}

int thread_count(int asked) {
    if (asked < 0) fail<InputError>("threads must be 0, for every CPU, or more; not {}", asked);
    return asked == 0 ? os::usable_cpus() : std::min(asked, os::usable_cpus());
}

Request::Request(std::vector<std::string> outputs, std::vector<std::string> fed, Graph graph,
                 const CompileOptions& options, Program::Shapes shapes)
    : output_names(std::move(outputs)),
      fed_parameters(std::move(fed)),
      inputs(ports_of(graph.inputs)),
      program(std::move(graph), options, shapes),
      decides_sizes_(inputs.size()) {}

void Request::check(std::span<const Datum> given) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
        const Device* const own = program.options().backend->device();
        if (const Device* const device = device_among(given.subspan(i, 1)); device != nullptr && device != own) {
            fail<InputError>("input '{}' is on {}, and the model runs on {}", inputs[i].name, device->name(),
                             device_name(own));
        }
        if (conforms(given[i], inputs[i].type, true)) continue;
        fail<InputError>("input '{}': expected {}, got {}", inputs[i].name, inputs[i].type, describe(given[i]));
    }
}

std::shared_ptr<const Plan> Request::plan_for_any(std::span<Datum> given) const try {
    for (size_t i = 0; i < given.size(); ++i) {
        if (decides_sizes_[i]) move_to(nullptr, given.subspan(i, 1));
    }
    return plan_for(given);
} catch (const NeedsHostInput& need) {
    decides_sizes_[need.input] = true;
    return plan_for_any(given);
}

std::vector<Datum> Request::arrange(const Feeds& feeds) const {
    std::vector<Datum> data(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
        if (const auto found = feeds.find(inputs[i].name); found != feeds.end()) data[i] = found->second;
    }
    return data;
}

Engine::Engine(Model model, const SessionOptions& options)
    : model_(std::move(model)),
      options_(new_compile_options(options.optimize, find_backend(options.device, options.precision))),
      device_(options_.backend->device()),
      threads_(thread_count(options.threads)),
      memory_limit_(options.memory_limit) {
    try {
        within_budgets([&] {
            read_graph();
            usual_ = make_request({}, {});
        });
    } catch (const InputError& error) {
        throw ModelError(error.what());  // Nothing has been fed yet.
    }
}

void Engine::read_graph() {
    graph_ = normalise(ModelAccess::data(model_));
    graph_.trust_declared_inputs();
    for (const auto& [id, port] : graph_.inputs) {
        (graph_[id].kind == Value::Kind::Parameter ? parameters_ : inputs_).push_back(port);
        input_kinds_.emplace(port.name, graph_[id].kind);
    }
    for (const auto& [id, port] : graph_.outputs) {
        outputs_.push_back(port);
        values_.emplace(port.name, id);
    }
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
        if (!graph_[id].name.empty()) values_.emplace(graph_[id].name, id);
    }
    if (outputs_.empty()) fail<ModelError>("the model has no outputs");
}

std::shared_ptr<const Request> Engine::make_request(std::vector<std::string> outputs,
                                                    std::vector<std::string> fed_parameters) const {
    const UnpackingScope unpacking;
    Graph graph = graph_;
    if (!outputs.empty()) graph.outputs.clear();
    for (const std::string& name : outputs) {
        const auto found = values_.find(name);
        if (found == values_.end()) {
            fail<InputError>("the graph has no value '{}'; its outputs are {}", name, names_of(outputs_));
        }
        graph.outputs.push_back({found->second, {name}});
    }
    graph.fix_parameters([&](const Port& port) { return !std::ranges::binary_search(fed_parameters, port.name); });
    graph.prune();
    widen_halves(graph);
    if (options_.optimize) use_integer_kernels(graph, *options_.store);
    graph = simplify(graph, options_.evaluator());
    if (options_.optimize && device_ == nullptr) graph = with_attention_fused(std::move(graph), *options_.store);
    if (options_.optimize) specialise_to_switches(graph);
    return std::make_shared<const Request>(std::move(outputs), std::move(fed_parameters), std::move(graph), options_);
}

std::shared_ptr<const Request> Engine::request(const std::vector<std::string>& outputs,
                                               const std::vector<std::string>& fed) const {
    std::vector<std::string> fed_parameters;
    for (const std::string& name : fed) {
        const auto found = input_kinds_.find(name);
        if (found == input_kinds_.end()) {
            fail<InputError>("the model has no input '{}'; its inputs are {}", name, names_of(inputs_));
        }
        if (found->second == Value::Kind::Parameter) fed_parameters.push_back(name);
    }
    const std::unordered_set<std::string_view> fed_names(fed.begin(), fed.end());
    for (const Port& port : inputs_) {
        if (port.type.kind == DeclaredType::Kind::OptionalOf || fed_names.contains(port.name)) continue;
        fail<InputError>("input '{}' is missing: expected {}", port.name, port.type);
    }
    std::ranges::sort(fed_parameters);
    const bool usual_outputs = outputs.empty() || std::ranges::equal(outputs, outputs_, {}, {}, &Port::name);
    if (usual_outputs && fed_parameters.empty()) return usual_;
    std::shared_ptr<const Request> found = requests_.find([&](const Request& request) {
        return request.output_names == outputs && request.fed_parameters == fed_parameters;
    });
    if (found) return found;
    return requests_.insert(within_budgets([&] { return make_request(outputs, std::move(fed_parameters)); }));
}

std::shared_ptr<const Request> Engine::request(const std::vector<std::string>& outputs, const Feeds& feeds) const {
    const auto is_fed = [&](const Port& port) { return feeds.contains(port.name); };
    if (outputs.empty() && feeds.size() == inputs_.size() && std::ranges::all_of(inputs_, is_fed)) return usual_;
    std::vector<std::string> fed;
    for (const auto& [name, datum] : feeds) fed.push_back(name);
    return request(outputs, fed);
}

void Engine::run(const Request& request, std::span<const Datum> inputs, Caller& caller) const {
    within_budgets([&] {
        if (device_ != nullptr) {
            std::vector<Datum> results;
            caller.wait_for([&] { results = run_on_device(request, {inputs.begin(), inputs.end()}); });
            return caller.take_results(std::move(results));
        }
        const Plan* plan = request.program.find_pinned_plan(inputs);
        std::shared_ptr<const Plan> held;
        if (plan == nullptr) {
            held = request.program.find_plan(inputs);
            if (!held) caller.wait_for([&] { held = request.plan_for(inputs); });
            plan = held.get();
        }
        if (!plan->symbolic->is_direct) {
            std::vector<Datum> results;
            caller.wait_for([&] {
                request.check(inputs);  // A plan says nothing of what is inside a sequence.
                results = request.program.run({inputs.begin(), inputs.end()});
                for (Datum& result : results) result = owning(result);
            });
            return caller.take_results(std::move(results));
        }
        std::array<void*, kFewTerminals> few;
        const size_t count = inputs.size() + plan->outputs.size();
        std::vector<void*> many(count > few.size() ? count : 0);
        void** const terminals = many.empty() ? few.data() : many.data();
        void** next = terminals;
        for (const Datum& input : inputs) *next++ = input.tensor().data();
        for (const TensorShape& output : plan->outputs) *next++ = caller.next_output(output);
        const auto run_steps = [&] { execute(Context::current(), *plan, terminals); };
        plan->cycles < kLongCallCycles ? run_steps() : caller.wait_for(std::cref(run_steps));
    });
}

std::vector<Datum> Engine::run_on_device(const Request& request, std::vector<Datum> inputs) const {
    const Device* const home = device_among(inputs);
    const std::shared_ptr<const Plan> plan = request.plan_for_any(inputs);
    std::vector<Datum> results;
    if (!plan->symbolic->is_direct) {
        request.check(inputs);
        results = request.program.run(std::move(inputs));
        for (Datum& result : results) result = owning(result);
        move_to(home, results);
        return results;
    }
    std::vector<Tensor> terminals = tensors_in(inputs);
    for (const TensorShape& output : plan->outputs)
        results.emplace_back(terminals.emplace_back(output.dtype, output.shape, home));
    execute_on_device(Context::current(), *plan, terminals, false);
    return results;
}

std::vector<Datum> Engine::run(const Request& request, std::span<const Datum> inputs) const {
    TensorCaller caller;
    run(request, inputs, caller);
    return std::move(caller.results);
}

}  // namespace onnxweld
