#include "compiler/plan/adapt_plan.h"

#include <algorithm>
#include <map>

#include "base/memory.h"
#include "compiler/plan/step_layout.h"

namespace onnxweld {
namespace {

// A temporary may shrink by this much, whatever its size, and keep its home.
constexpr size_t kSpareBytes = 1024;

// An int64 for each of a thousand more tokens.
constexpr size_t kLeastHeadroom = 8 << 10;

template <class T>
void prefetch(std::span<const T> items) {
    const auto bytes = std::as_bytes(items);
    for (size_t at = 0; at < bytes.size(); at += kAlignment) __builtin_prefetch(&bytes[at], 0, 2);
    if (!bytes.empty()) __builtin_prefetch(&bytes.back(), 0, 2);
    asm volatile("");  // GCC takes a function that only prefetches to have no effect, and removes the calls.
}

/// A call has flushed the caches since these steps were last read. Going through them one level of pointers at a time
/// lets the misses overlap.
void prefetch_steps(const SymbolicPlan& symbolic, std::span<const size_t> steps) {
    const auto for_each_access = [&](auto visit) {
        for (const size_t step : steps) {
            for (const Access& access : symbolic.steps[step].accesses) {
                if (access.buffer != kAbsent) visit(access, symbolic.buffers[access.buffer]);
            }
        }
    };
    for (const size_t step : steps) prefetch<Access>(symbolic.steps[step].accesses);
    for_each_access([](const Access& access, const Buffer& buffer) {
        prefetch<Dim>(access.view.dims);
        prefetch<Dim>(access.view.strides);
        prefetch<Buffer::Kind>({&buffer.kind, 1});
        prefetch<Type>({&buffer.type, 1});
    });
    for_each_access([](const Access& access, const Buffer& buffer) {
        if (access.writes) prefetch<Dim>(buffer.type.dims);
        if (buffer.type.contents) prefetch<Dim>(*buffer.type.contents);
    });
}

class PlanAdapter {
  public:
    explicit PlanAdapter(Plan& plan) : plan_(plan), base_(*plan.base), symbolic_(*plan.symbolic), layout_(plan) {}

    void adapt(size_t index) try {
        const SymbolicStep& symbolic_step = symbolic_.steps[index];
        Plan::Step& step = plan_.steps[index];
        Plan::Place* place = &plan_.places[step.first_place];
        for (const Access& access : symbolic_step.accesses) {
            if (access.buffer != kAbsent) *place = layout_.place(access, home_of(access.buffer));
            ++place;
        }
        const auto twin = symbolic_step.twin ? made_.find(*symbolic_step.twin) : made_.end();
        const auto needs_task = std::bind_front(&PlanAdapter::differs, this);
        if (twin == made_.end() && std::ranges::none_of(symbolic_step.accesses, needs_task)) return;
        layout_.start(symbolic_step);
        if (twin != made_.end() && twin->second == layout_.operands) {
            const Plan::Step& same = plan_.steps[twin->first];
            step = {same.task, step.first_place, same.flops, same.bytes};
            return;
        }
        step.task = &plan_.tasks.emplace_back(layout_.make_task());
        step.flops = step.task->flops;
        step.bytes = bytes_touched(layout_.operands);
        // Whether a step with an empty result has work depends on more than its operands.
        if (!symbolic_step.twin && layout_.operands.back().shape.count() > 0) made_.emplace(index, layout_.operands);
    } catch (Error& error) {
        error.add_context(to_string(symbolic_.steps[index].info->origins));
        throw;
    }

  private:
    int64_t at(Dim dim) const { return dim.value_in(plan_.symbol_values); }

    bool has_changed(const Dims& dims) const {
        return std::ranges::any_of(dims, [&](Dim dim) { return at(dim) != dim.value_in(base_.symbol_values); });
    }

    bool differs(const Access& access) const {
        return access.buffer != kAbsent && (has_changed(access.view.dims) || has_changed(access.view.strides) ||
                                            (access.writes && has_changed(symbolic_.buffers[access.buffer].type.dims)));
    }

    Plan::Place home_of(BufferId id) {
        const Buffer& buffer = symbolic_.buffers[id];
        if (buffer.kind != Buffer::Kind::Sizes) return base_.homes[id].place;
        return has_changed(buffer.type.contents.value()) ? layout_.place_sizes(buffer) : base_.homes[id].place;
    }

    Plan& plan_;
    const Plan& base_;
    const SymbolicPlan& symbolic_;
    StepLayout layout_;
    std::map<size_t, std::vector<Operand>> made_;  ///< By step, what each new task was made for.
};

void place_scalars(Plan& plan) {
    const std::span<const SizeIndex::Scalar> scalars = plan.symbolic->size_index.scalars();
    if (scalars.empty()) return;
    const Tensor& values = plan.sizes.emplace_back(DType::Int64, Shape{std::ssize(scalars)});
    for (int64_t* next = values.values<int64_t>().data(); const auto& [step, access, value] : scalars) {
        *next = value.value_in(plan.symbol_values);
        plan.places[plan.steps[step].first_place + access] = {Plan::Place::kAbsolute,
                                                              reinterpret_cast<uintptr_t>(next++)};
    }
}

}  // namespace

bool suits_arena(const Plan& plan, const Plan& base, std::span<const size_t> changed) {
    const SymbolicPlan& symbolic = *plan.symbolic;
    prefetch_steps(symbolic, changed);
    const auto suits_home = [&](const Access& access) {
        if (!access.writes || access.buffer == kAbsent) return true;
        const Buffer& buffer = symbolic.buffers[access.buffer];
        if (buffer.kind != Buffer::Kind::Temporary) return true;
        const size_t bytes = bytes_in(buffer, plan.symbol_values);
        // One long call must not leave the short ones after it with its arena.
        return bytes <= base.homes[access.buffer].room &&
               bytes_in(buffer, base.symbol_values) <= 2 * bytes + kSpareBytes;
    };
    return std::ranges::all_of(
        changed, [&](size_t step) { return std::ranges::all_of(symbolic.steps[step].accesses, suits_home); });
}

size_t with_headroom(size_t bytes) {
    return bytes + bytes / 4 + kLeastHeadroom;
}

void adapt_plan(Plan& plan, std::shared_ptr<const Plan> base, std::span<const size_t> changed) {
    plan.steps = base->steps;
    plan.places = base->places;
    plan.arena_bytes = base->arena_bytes;
    plan.base = std::move(base);
    plan.tasks.reserve(changed.size());
    PlanAdapter adapter(plan);
    for (const size_t step : changed) adapter.adapt(step);
    place_scalars(plan);
    for (const Plan::Step& step : plan.steps) plan.cycles += cycles_of(step);
}

}  // namespace onnxweld
