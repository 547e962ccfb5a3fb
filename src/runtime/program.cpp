#include "runtime/program.h"

#include "base/context.h"
#include "base/float_mode.h"
#include "base/memory.h"
#include "base/memory/undo_log.h"
#include "base/tensors.h"
#include "base/threads/sole_owner.h"
#include "compiler/passes/error_context.h"
#include "runtime/executor.h"

namespace onnxweld {
namespace {

bool has_same_kinds(const SymbolicPlan& symbolic, std::span<const Datum> inputs) {
    return std::ranges::equal(symbolic.inputs, inputs, [](const auto& kind, const Datum& input) {
        if (!input.is_tensor()) return kind.first == DType::Undefined;
        return kind.first == input.tensor().dtype() && kind.second == input.tensor().rank();
    });
}

std::vector<Datum> follow(const std::vector<Wire>& wires, std::vector<Datum>& slots) {
    std::vector<Datum> data;
    data.reserve(wires.size());
    for (const Wire& wire : wires) {
        if (wire.is_last) {
            data.push_back(std::move(slots[wire.slot]));
        } else {
            data.push_back(wire.slot == kAbsent ? wire.constant : slots[wire.slot]);
        }
    }
    return data;
}

double tensor_bytes(const std::vector<Datum>& data) {
    double bytes = 0;
    for (const Datum& datum : data) bytes += datum.is_tensor() ? static_cast<double>(datum.tensor().bytes()) : 0;
    return bytes;
}

/// Runs a dynamic op, and reports it to the observer if there is one.
std::vector<Datum> results_of(const DynamicStep& step, std::vector<Datum> inputs) {
    StepObserver* const observer = StepObserver::current();
    const bool counts = observer != nullptr && observer->counts;
    const double bytes_read = counts ? tensor_bytes(inputs) : 0;
    if (observer != nullptr) observer->enter(step.info);
    std::vector<Datum> results = step.run(std::move(inputs));
    if (observer != nullptr) observer->leave();
    if (counts) observer->count_work(step.info, 0, bytes_read + tensor_bytes(results), LoopExecutor::None);
    if (results.size() < step.output_count) {
        fail<ModelError>("it has {} outputs, but only {} can be computed", step.output_count, results.size());
    }
    return results;
}

void run_dynamic_step(const DynamicStep& step, std::vector<Datum>& slots) {
    std::vector<Datum> results =
        step.info ? in_context_of(step.info->origins, [&] { return results_of(step, follow(step.inputs, slots)); })
                  : step.run(follow(step.inputs, slots));
    std::ranges::move(std::span(results).first(step.output_count), std::back_inserter(slots));
}

/// New memory for an output, or that of the input which it updates, if nothing else holds that.
Tensor room_for(const Plan& plan, size_t output, const std::vector<Datum>& slots) {
    const auto& [dtype, shape, bytes] = plan.outputs[output];
    for (const auto& [input, updated] : plan.symbolic->updates) {
        const Tensor& old = slots[input].tensor();
        if (updated == output && old.device() == nullptr && old.count() == shape.count() &&
            is_sole_owner(old.owner()) && plan.may_overwrite(input, output) &&
            (UndoLog::of(old.data()) == nullptr || plan.writes_rows(input, output))) {
            return old.reshaped(shape);
        }
    }
    return {dtype, shape};
}

/// A kernel's strings are counted once it has made them, since a loop may keep any number of its results.
void charge_for_strings(std::span<Datum> outputs) {
    for (Datum& output : outputs) {
        const Tensor& tensor = output.tensor();
        if (tensor.dtype() == DType::String) output = charged_for(count_characters(tensor), tensor);
    }
}

}  // namespace

std::vector<Datum> run_stage(const Plan& plan, std::vector<Datum> slots) {
    const size_t input_count = slots.size();
    slots.reserve(input_count + plan.outputs.size());
    for (size_t output = 0; output < plan.outputs.size(); ++output) slots.emplace_back(room_for(plan, output, slots));
    if (plan.device != nullptr) {
        execute_on_device(Context::current(), plan, tensors_in(slots), false);
    } else if (!plan.steps.empty()) {
        const Scratch terminals(slots.size() * sizeof(void*));
        for (size_t i = 0; i < slots.size(); ++i) {
            terminals.data<void*>()[i] = slots[i].is_tensor() ? slots[i].tensor().data() : nullptr;
        }
        execute(Context::current(), plan, terminals.data<void*>());
    }
    const SymbolicPlan& symbolic = *plan.symbolic;
    if (symbolic.is_direct) {
        slots.erase(slots.begin(), slots.begin() + static_cast<ptrdiff_t>(input_count));
        return slots;
    }
    for (const size_t input : symbolic.spent_inputs) slots[input] = {};
    if (plan.device != nullptr) move_to(nullptr, std::span(slots).first(input_count));
    if (MemoryBudget::current() != nullptr) charge_for_strings(std::span(slots).subspan(input_count));
    for (const DynamicStep& step : symbolic.dynamic_ops) run_dynamic_step(step, slots);
    return follow(symbolic.results, slots);
}

std::vector<Datum> run_stages(const Plan& first, std::vector<Datum> inputs) {
    std::vector<Datum> results = run_stage(first, std::move(inputs));
    return first.symbolic->rest ? first.symbolic->rest->run(std::move(results)) : std::move(results);
}

std::shared_ptr<const Plan> Program::plan_for(std::span<const Datum> inputs) const {
    if (inputs.size() != graph_.inputs.size()) {
        fail<ModelError>("graph '{}' has {} inputs, and is given {}", graph_.name, graph_.inputs.size(), inputs.size());
    }
    if (std::shared_ptr<const Plan> found = find_plan(inputs)) return found;
    const FloatMode standard_mode;
    std::optional<std::vector<int64_t>> values;
    std::shared_ptr<const SymbolicPlan> symbolic = symbolic_plans_.find([&](const SymbolicPlan& candidate) {
        if (has_same_kinds(candidate, inputs)) values = candidate.symbols.evaluate(inputs);
        return values.has_value();
    });
    if (!symbolic) {
        symbolic = symbolic_plans_.insert(compile_symbolic_plan(graph_, inputs, options_));
        values = symbolic->symbols.evaluate(inputs);
    }
    if (!values) fail<InputError>("an input changed while it was being read");
    std::shared_ptr<const Plan> recent = plans_.find([&](const Plan& plan) { return plan.symbolic == symbolic; });
    std::shared_ptr<const Plan> plan = lay_out(std::move(symbolic), std::move(*values), inputs, std::move(recent));
    if (shapes_ == Shapes::Pass && plan->base) return plan;
    plans_.insert(plan);
    for (Pinned& pinned : pinned_) {
        if (const Plan* none = nullptr; !pinned.plan.compare_exchange_strong(none, plan.get())) continue;
        pinned.owner = plan;
        break;
    }
    return plan;
}

std::vector<Datum> Program::run(std::vector<Datum> inputs) const {
    Context::current().check_cancellation();
    const std::shared_ptr<const Plan> plan = plan_for(inputs);
    return run_stages(*plan, std::move(inputs));
}

}  // namespace onnxweld
