#include "compiler/plan.h"

#include <bit>

#include "base/memory.h"
#include "base/tensors.h"
#include "compiler/step_observer.h"

namespace onnxweld {
namespace {

/// The step's nodes, and the shapes of what it reads.
std::string describe_step(const Plan& plan, size_t index) {
    const StepSketch& step = plan.structure->steps[index];
    std::vector<std::string> inputs;
    for (const Access& access : step.accesses) {
        if (access.writes || access.buffer == kAbsent) continue;
        const DType dtype = plan.structure->buffers[access.buffer].type.dtype;
        inputs.push_back(text("{}{}", dtype, evaluate(access.view.dims, plan.symbol_values)));
    }
    return text("{} on ({})", step.info->origins, join(inputs, ", "));
}

}  // namespace

bool Plan::fits(std::span<const Datum> given) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
        if (!given[i].is_tensor()) {
            if (inputs[i].dtype != DType::Undefined) return false;
        } else if (given[i].tensor().shape() != inputs[i].shape || given[i].tensor().dtype() != inputs[i].dtype) {
            return false;
        }
    }
    return std::ranges::all_of(inputs_read,
                               [&](const auto& read) { return identical(given[read.first].tensor(), read.second); });
}

void Plan::run(Addresses terminals, void* arena) const {
    const size_t own_bytes = arena == nullptr ? arena_bytes : 0;
    const size_t terminal_count = inputs.size() + outputs.size();
    const size_t base_count = Place::kFirstTerminal + terminal_count + string_temporaries.size();
    const Scratch scratch(own_bytes + (base_count + places.size()) * sizeof(void*));

    auto** const bases = reinterpret_cast<void**>(scratch.data() + own_bytes);
    bases[Place::kAbsolute] = nullptr;
    bases[Place::kArena] = arena == nullptr ? scratch.data() : arena;
    void** next_base = bases + Place::kFirstTerminal;
    for (size_t i = 0; i < terminal_count; ++i) *next_base++ = terminals[i];
    std::vector<Tensor> strings;
    for (const Shape& shape : string_temporaries) *next_base++ = strings.emplace_back(DType::String, shape).data();

    void** const addresses = bases + base_count;
    for (size_t i = 0; i < places.size(); ++i) {
        addresses[i] = std::bit_cast<void*>(std::bit_cast<uintptr_t>(bases[places[i].base]) + places[i].offset);
    }

    StepObserver* const observer = StepObserver::current();
    size_t index = 0;
    try {
        for (; index < steps.size(); ++index) {
            const Step& step = steps[index];
            if (observer != nullptr) observer->enter(structure->steps[index].info, step.task.flops, step.bytes);
            step.task.run(addresses + step.first_place);
            if (observer != nullptr) observer->leave();
        }
    } catch (Error& error) {
        error.add_context(describe_step(*this, index));
        throw;
    }
}

}  // namespace onnxweld
