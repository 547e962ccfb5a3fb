#include "onnxweld/trainer.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "autodiff/parameters.h"
#include "base/context.h"
#include "base/dtypes.h"
#include "base/memory.h"
#include "base/tensors.h"
#include "compiler/passes/export.h"
#include "graph/lookups.h"
#include "runtime/access.h"
#include "runtime/devices.h"
#include "runtime/executor.h"
#include "train/optimizers.h"
#include "train/trainer_state.h"

namespace onnxweld {
namespace {

// Between a step's batch and its state: the coefficients, and the key.
constexpr size_t kSettingInputs = 2;

TrainerOptions checked(TrainerOptions options) {
    check(options.optimizer);
    if (!(options.l1 >= 0 && options.l2 >= 0 && std::isfinite(options.l1 + options.l2))) {
        fail<InputError>("a penalty's l1 and l2 must be at least 0, not {} and {}", options.l1, options.l2);
    }
    if (options.clip_norm && !(*options.clip_norm > 0 && std::isfinite(*options.clip_norm))) {
        fail<InputError>("clip_norm must be positive and finite, not {}", *options.clip_norm);
    }
    if (options.accumulate < 1) fail<InputError>("accumulate must be at least 1, not {}", options.accumulate);
    return options;
}

Tensor zeros_like(const Tensor& tensor) {
    Tensor zeros(tensor.dtype(), tensor.shape());
    std::memset(zeros.data(), 0, zeros.bytes());
    return zeros;
}

bool is_large(std::span<const Tensor> tensors) {
    constexpr size_t kLargeBytes = size_t{16} << 20;
    return std::transform_reduce(tensors.begin(), tensors.end(), size_t{0}, std::plus(), std::mem_fn(&Tensor::bytes)) >=
           kLargeBytes;
}

void check_sample_weights(const Tensor& weights) {
    if (weights.rank() != 1 || weights.dtype() == DType::String) {
        fail<InputError>("sample_weight must be a vector of numbers, not {}", describe(weights));
    }
    for (const double weight : to_doubles(weights.to(nullptr))) {
        if (!(weight >= 0 && std::isfinite(weight))) fail<InputError>("a sample weight may not be {}", weight);
    }
}

void set_weight(Graph& written, const ValuesByName& ids, const std::string& name, const Tensor& value) {
    if (ids.contains(name)) {
        written[ids.at(name)].data = make_constant(value);
    } else if (!set_linear_weights(written, name, value)) {
        fail<UnsupportedError>("'{}' cannot be trained, since it is inside a function", name);
    }
}

/// The model, with what `take` gives for each of the trainer's tensors.
Model with_weights(const Trainer::State& state, Tensor (*take)(const Tensor&)) {
    ModelData data = ModelAccess::data(state.model);
    const ValuesByName ids = values_by_name(data.graph);
    for (size_t i = 0; i < state.model_tensor_count(); ++i)
        set_weight(data.graph, ids, state.names[i], take(state.tensors[i]));
    return ModelAccess::make(std::move(data));
}

}  // namespace

uint64_t derive_seed(uint64_t seed, uint64_t count) {
    // SplitMix64's constants.
    uint64_t bits = seed * 0xd1342543de82ef95 + (count + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

Trainer::State::State(Model given_model, TrainerOptions given_options)
    : model(std::move(given_model)),
      options(checked(std::move(given_options))),
      objective(make_objective(model, options)),
      threads_(thread_count(options.threads)),
      compile_options_(new_compile_options(true, find_backend(options.device))) {
    for (const auto& [id, port] : std::span(objective.training.inputs).subspan(objective.data.size())) {
        tensors.push_back(objective.training[id].data->tensor().clone());
        names.push_back(port.name);
    }
    for (Graph* const graph : {&objective.training, &objective.evaluation}) {
        for (const Terminal& input : std::span(graph->inputs).subspan(objective.data.size()))
            (*graph)[input.value] = {Value::Kind::Input, (*graph)[input.value].name, (*graph)[input.value].type};
    }
    for (size_t i = 0; i < objective.weights.size(); ++i) {
        for (const std::string_view slot : slot_names(options)) {
            tensors.push_back(zeros_like(tensors[i]));
            names.push_back(text("{}.{}", names[i], slot));
        }
    }
    for (Tensor& tensor : tensors) tensor = tensor.to(compile_options_.backend->device());
    spares_.resize(tensors.size());
    coefficients_ = Tensor(tensors.front().dtype(), {static_cast<int64_t>(coefficient_count(options))});
}

Batch Trainer::State::prepare(const Examples& examples) const {
    const std::vector<Terminal>& declared = ModelAccess::data(model).graph.inputs;
    for (const auto& [name, datum] : examples.inputs) {
        const auto is_it = [&name](const Terminal& input) { return input.port.name == name; };
        const auto found = std::ranges::find_if(declared, is_it);
        if (found == declared.end() || ModelAccess::data(model).graph[found->value].data) {
            fail<InputError>("the model has no input '{}'; it takes {}", name,
                             join(objective.data, ", ", [](const Port& port) { return text("'{}'", port.name); }));
        }
    }
    Batch batch{.target = encode_target(objective, examples.target), .sample_weight = examples.sample_weight};
    for (const Port& port : objective.data) {
        if (!examples.inputs.contains(port.name))
            fail<InputError>("input '{}' is missing: expected {}", port.name, port.type);
        batch.inputs.push_back(examples.inputs.at(port.name));
    }
    if (batch.sample_weight) check_sample_weights(*batch.sample_weight);
    return batch;
}

StepForm Trainer::State::form_of(const Batch& batch, bool updates) const {
    return {.target = form_of_encoded(objective, batch.target),
            .sample_weight = batch.sample_weight ? batch.sample_weight->dtype() : DType::Undefined,
            .updates = updates,
            .only_accumulates = updates && counts.pending + 1 < options.accumulate};
}

void Trainer::State::gather_inputs(const Batch& batch, std::vector<Datum>& inputs) const {
    const Coefficients values = coefficients_at(options.optimizer, counts.steps);
    with_float_type(coefficients_.dtype(), [&]<class T>() {
        T* const share = std::ranges::copy(values, static_cast<T*>(coefficients_.data())).out;
        if (options.accumulate == 1) return;
        const double weight = weight_of(objective, batch);
        *share = static_cast<T>(counts.pending_weight > 0 ? weight / (counts.pending_weight + weight) : 1);
    });
    constexpr int kSpareBits = 12;  // So that a float64 holds it, with a stream's number added.
    const uint64_t batches = static_cast<uint64_t>(counts.steps) * static_cast<uint64_t>(options.accumulate) +
                             static_cast<uint64_t>(counts.pending);
    *static_cast<double*>(key_.data()) = static_cast<double>(derive_seed(options.seed, batches) >> kSpareBits);

    const size_t given = batch.inputs.size() + (batch.target ? 1 : 0) + (batch.sample_weight ? 1 : 0);
    if (inputs.size() != given + kSettingInputs + tensors.size()) {
        inputs.assign(given, Datum());
        inputs.insert(inputs.end(), {coefficients_, key_});
        inputs.insert(inputs.end(), tensors.begin(), tensors.end());
    }
    auto next = std::ranges::copy(batch.inputs, inputs.begin()).out;
    if (batch.target) *next++ = *batch.target;
    if (batch.sample_weight) *next = *batch.sample_weight;
}

Trainer::State::Runner& Trainer::State::runner_for(const StepForm& form) {
    if (const auto found = std::ranges::find(runners_, form, &Runner::form); found != runners_.end()) return *found;
    if (runners_.empty() && is_large(tensors)) release_free_memory();  // The initial weights wait in the pool.
    Graph graph = step_graph(objective, options, form, own_operators_on(options.device));
    seed_from_key(graph);
    using Names = std::vector<std::string>;
    auto request = std::make_unique<const Request>(Names(), Names(), std::move(graph), compile_options_);
    return runners_.emplace_back(Runner{form, std::move(request), written_state(objective, options, form)});
}

void Trainer::State::adopt_plan(Runner& runner) {
    const std::shared_ptr<const Plan> plan = runner.request->plan_for_any(inputs_);
    if (plan == runner.plan) return;
    std::vector<bool> is_in_place;
    for (size_t i = 0; plan->symbolic->is_direct && i < runner.written.size(); ++i) {
        const size_t place = runner.written[i];
        is_in_place.push_back(plan->may_overwrite(inputs_.size() - tensors.size() + place, 1 + i));
        if (is_in_place.back() || spares_[place].dtype() != DType::Undefined) continue;
        spares_[place] = Tensor(tensors[place].dtype(), tensors[place].shape(), tensors[place].device());
    }
    runner.plan = plan;
    runner.is_in_place = std::move(is_in_place);
}

const Tensor& Trainer::State::target_of(const Runner& runner, size_t output) const {
    return (runner.is_in_place[output] ? tensors : spares_)[runner.written[output]];
}

void Trainer::State::execute_step(const Runner& runner, double& loss) {
    if (runner.plan->device != nullptr) {
        std::vector<Tensor> terminals = tensors_in(inputs_);
        terminals.push_back(Tensor::borrow(DType::Float64, {}, &loss));
        for (size_t i = 0; i < runner.written.size(); ++i) terminals.push_back(target_of(runner, i));
        return execute_on_device(Context::current(), *runner.plan, terminals, true);
    }
    terminals_.clear();
    for (const Datum& input : inputs_) terminals_.push_back(input.tensor().data());
    terminals_.push_back(&loss);
    for (size_t i = 0; i < runner.written.size(); ++i) terminals_.push_back(target_of(runner, i).data());
    execute(Context::current(), *runner.plan, terminals_.data());
}

double Trainer::State::run_in_place(const Runner& runner) {
    double loss = 0;
    execute_step(runner, loss);
    for (size_t i = 0; i < runner.written.size(); ++i) {
        if (runner.is_in_place[i]) continue;
        const size_t place = runner.written[i];
        std::swap(tensors[place], spares_[place]);
        inputs_[inputs_.size() - tensors.size() + place] = tensors[place];
    }
    return loss;
}

double Trainer::State::run_and_copy(const Runner& runner) {
    const std::vector<Datum> results = runner.request->program.run(inputs_);
    for (size_t i = 1; i < results.size(); ++i) {
        Tensor& tensor = tensors[runner.written[i - 1]];
        if (results[i].tensor().data() != tensor.data()) copy_into(tensor, results[i].tensor());
    }
    return results.front().tensor().values<const double>().front();
}

Shape Trainer::State::prediction_shape(const Batch& batch) const {
    std::vector<Datum> inputs = batch.inputs;
    inputs.insert(inputs.end(), tensors.begin(), tensors.begin() + static_cast<ptrdiff_t>(model_tensor_count()));
    const Request forward({}, {}, objective.evaluation, compile_options_);
    forward.plan_for_any(inputs);
    return forward.program.run(inputs).front().tensor().shape();
}

double Trainer::State::run(const Batch& batch, const StepForm& form) {
    const ContextScope scope(threads_);
    try {
        return run_step(batch, form);
    } catch (const InputError&) {
        // The step graph's own message would be about nodes that the user never wrote.
        explain_mismatch(objective, prediction_shape(batch), batch.target, batch.sample_weight);
        throw;
    }
}

double Trainer::State::run_step(const Batch& batch, const StepForm& form) {
    Runner& runner = runner_for(form);
    gather_inputs(batch, inputs_);
    if (!runner.plan || !runner.plan->fits(inputs_)) adopt_plan(runner);
    const bool is_direct = runner.plan->symbolic->is_direct;
    const double loss = is_direct ? run_in_place(runner) : run_and_copy(runner);
    cycles_ = is_direct ? runner.plan->cycles : std::numeric_limits<double>::infinity();
    std::fill_n(inputs_.begin(), inputs_.size() - tensors.size() - kSettingInputs, Datum());
    if (!form.updates) return loss;
    if (!std::isfinite(loss)) {
        fail<TrainingError>(
            "the loss is {} at step {}, so the weights are left as they were; check the data for NaN and empty "
            "batches, or lower the learning rate",
            std::abs(loss), counts.steps + 1);
    }
    count_step(batch, form);
    return loss;
}

void Trainer::State::count_step(const Batch& batch, const StepForm& form) {
    if (form.only_accumulates) {
        ++counts.pending;
        counts.pending_weight += weight_of(objective, batch);
    } else {
        counts = {.steps = counts.steps + 1};
    }
}

Trainer::Trainer(const Model& model, TrainerOptions options)
    : state_(std::make_unique<State>(without_checkpoint(model), std::move(options))) {
    // Nothing reads the initial weights again, so the model gets the trainer's own tensors in their place. This also
    // refuses a weight that cannot be written back, which is better done now than after it is trained.
    state_->model = with_weights(*state_, [](const Tensor& tensor) { return tensor.to(nullptr); });
}

Trainer::~Trainer() = default;
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;

double Trainer::step(const Examples& batch) {
    return state_->run(state_->prepare(batch), true);
}

double Trainer::evaluate(const Examples& examples) {
    return state_->run(state_->prepare(examples), false);
}

std::map<std::string, Tensor> Trainer::weights() const {
    std::map<std::string, Tensor> copies;
    for (size_t i = 0; i < state_->model_tensor_count(); ++i) copies[state_->names[i]] = host_copy(state_->tensors[i]);
    return copies;
}

const std::vector<Epoch>& Trainer::history() const {
    return state_->history;
}

Model Trainer::to_model() const {
    return with_weights(*state_, host_copy);
}

std::pair<Model, Feeds> Trainer::State::step_model(const Examples& examples, OwnOperators own) const {
    const Batch batch = prepare(examples);
    StepForm form = form_of(batch, true);
    form.only_accumulates = false;
    const Graph graph = step_graph(objective, options, form, own);
    std::vector<Datum> inputs;
    gather_inputs(batch, inputs);
    Feeds feeds;
    for (size_t i = 0; i < inputs.size(); ++i) feeds[graph.inputs[i].port.name] = owning(inputs[i]);
    const Reader reader = own == OwnOperators::None ? Reader::AnyRuntime : Reader::Engine;
    return {ModelAccess::make(export_model(graph, ModelAccess::data(model), std::nullopt, reader)), std::move(feeds)};
}

std::pair<Model, Feeds> Trainer::step_model(const Examples& batch) const {
    return state_->step_model(batch, OwnOperators::None);
}

}  // namespace onnxweld
