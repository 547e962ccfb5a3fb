// Turns a symbolic plan into a plan: evaluates its Dims, gives each temporary a place by its lifetime, and lets each
// kernel make the choices that depend on size.
#include <algorithm>
#include <unordered_set>

#include "base/shapes.h"
#include "base/tensors.h"
#include "compiler/plan/adapt_plan.h"
#include "compiler/plan/arena.h"
#include "compiler/plan/backend.h"
#include "compiler/plan/device_plan.h"
#include "compiler/plan/step_layout.h"

namespace onnxweld {
namespace {

using Place = Plan::Place;

/// Where the temporaries of a call live, or those of a block of rows.
struct Memory {
    size_t arena_base;
    size_t strings_base;
    ArenaPlanner arena;
    ArenaPlanner strings;

    size_t string_count() const { return strings.size() / sizeof(std::string); }
};

class PlanBuilder {
  public:
    /// Temporaries get headroom if they have grown since the symbols had the `earlier` values, which may be none.
    PlanBuilder(Plan& plan, std::span<const int64_t> earlier)
        : plan_(plan), symbolic_(*plan.symbolic), earlier_(earlier), layout_(plan), held_(symbolic_.buffers.size()) {}

    void run(std::span<const RowTiling> tilings) {
        plan_.homes.reserve(symbolic_.buffers.size());
        for (const Buffer& buffer : symbolic_.buffers) plan_.homes.push_back({fixed_home(buffer)});
        plan_.steps.reserve(symbolic_.steps.size());
        plan_.tasks.reserve(symbolic_.steps.size());
        plan_.places.reserve(2 * symbolic_.buffers.size());
        try {
            for (const RowTiling& tiling : tilings) {
                while (plan_.steps.size() < tiling.first_step) add_whole_step();
                add_tiling(tiling);
            }
            while (plan_.steps.size() < symbolic_.steps.size()) add_whole_step();
        } catch (Error& error) {
            error.add_context(to_string(next_step().info->origins));
            throw;
        }
        plan_.arena_bytes = memory_.arena.size();
        plan_.string_count = memory_.string_count();
        plan_.device = symbolic_.backend->device();
        if (plan_.device == nullptr) return;
        std::vector<Place> starts(plan_.homes.size());
        std::ranges::transform(plan_.homes, starts.begin(), &Plan::Home::place);
        plan_.on_device = std::make_shared<const DevicePlan>(plan_, std::move(starts));
        plan_.cycles = std::numeric_limits<double>::infinity();  // Any call waits for the device.
    }

  private:
    const SymbolicStep& next_step() const { return symbolic_.steps[plan_.steps.size()]; }

    /// The place of a buffer. A temporary gets only its base here, and its offset when a step writes it.
    Place fixed_home(const Buffer& buffer) {
        const size_t first_output = Place::kFirstTerminal + plan_.inputs.size();
        switch (buffer.kind) {
            case Buffer::Kind::Input: return {Place::kFirstTerminal + buffer.terminal};
            case Buffer::Kind::Output: return {first_output + buffer.terminal};
            case Buffer::Kind::Constant: return place_of(buffer.constant);
            case Buffer::Kind::Sizes: return layout_.place_sizes(buffer);
            default: return {Place::kArena};
        }
    }

    bool lives_in(size_t base, BufferId id) const { return id != kAbsent && plan_.homes[id].place.base == base; }

    /// Whether this is the first write of a temporary, which then needs its place.
    bool starts_temporary(const Access& access) {
        return access.writes && lives_in(Place::kArena, access.buffer) && started_.insert(access.buffer).second;
    }

    size_t room_for(const Buffer& buffer) const {
        const size_t bytes = bytes_in(buffer, plan_.symbol_values);
        return !earlier_.empty() && bytes > bytes_in(buffer, earlier_) ? with_headroom(bytes) : bytes;
    }

    /// Strings are not reused within a call, since a kernel that is not cut may count on its results starting empty.
    void allocate(Memory& memory, BufferId id, size_t bytes) {
        if (symbolic_.buffers[id].type.dtype == DType::String) {
            plan_.homes[id] = {{memory.strings_base, memory.strings.take(bytes)}, bytes};
            return;
        }
        held_[id] = bytes;
        plan_.homes[id] = {{memory.arena_base, memory.arena.take(bytes)}, bytes};
    }

    /// Gives a result of the next step the memory of an input that dies there, if that is safe.
    bool take_over_input(const Memory& memory, BufferId id) {
        for (const auto& [read, written] : next_step().in_place) {
            const bool dies = symbolic_.buffers[read].last_step == plan_.steps.size();
            if (written != id || !dies || held_[read] == 0 || !lives_in(memory.arena_base, read)) continue;
            plan_.homes[id] = plan_.homes[read];
            held_[id] = std::exchange(held_[read], 0);
            return true;
        }
        return false;
    }

    /// Frees what dies at a step.
    void release(Memory& memory, size_t step) {
        for (const Access& access : symbolic_.steps[step].accesses) {
            if (!lives_in(memory.arena_base, access.buffer) || symbolic_.buffers[access.buffer].last_step != step)
                continue;
            memory.arena.give_back(plan_.homes[access.buffer].place.offset, std::exchange(held_[access.buffer], 0));
        }
    }

    void add_whole_step() {
        for (const Access& access : next_step().accesses) {
            if (!starts_temporary(access) || take_over_input(memory_, access.buffer)) continue;
            allocate(memory_, access.buffer, room_for(symbolic_.buffers[access.buffer]));
        }
        Plan::Step step = place_operands();
        step.task = &plan_.tasks.emplace_back(layout_.make_task());
        step.flops = step.task->flops;
        append(step);
        release(memory_, plan_.steps.size() - 1);
    }

    void add_tiling(const RowTiling& tiling) {
        Plan::TiledSteps tiled{tiling.first_step, tiling.end_step, tiling.block_rows, tiling.stack};
        tiled.grid.push_back(divide_up(tiling.rows, tiling.block_rows));
        const double cycles_before = plan_.cycles;
        Memory own{Place::kBlockArena, Place::kBlockStrings};
        for (const size_t axis : tiling.axes) {
            allocate_in_tiling(tiling, own);
            add_tiled_step(tiling, axis, tiled);
            release(own, plan_.steps.size() - 1);
        }
        // Seen from outside, the tiled steps are one step, so what they read is freed only now.
        for (size_t step = tiling.first_step; step < tiling.end_step; ++step) release(memory_, step);
        tiled.arena_bytes = own.arena.size();
        tiled.string_count = own.string_count();
        tiled.cycles = (plan_.cycles - cycles_before) / static_cast<double>(tiled.grid.count());
        plan_.tiled_steps.push_back(std::move(tiled));
    }

    void allocate_in_tiling(const RowTiling& tiling, Memory& own) {
        for (const Access& access : next_step().accesses) {
            if (!starts_temporary(access)) continue;
            const Buffer& buffer = symbolic_.buffers[access.buffer];
            if (!tiling.encloses(buffer)) {
                allocate(memory_, access.buffer, room_for(buffer));
            } else if (!take_over_input(own, access.buffer)) {
                const auto rows = static_cast<size_t>(tiling.stack.count() * tiling.rows);
                allocate(own, access.buffer, room_for(buffer) / rows * static_cast<size_t>(tiling.block_rows));
            }
        }
    }

    void add_tiled_step(const RowTiling& tiling, size_t axis, Plan::TiledSteps& tiled) {
        const SymbolicStep& symbolic_step = next_step();
        Plan::Step step = place_operands();
        const int64_t per_row = layout_.operands.back().shape[axis] / tiling.rows;
        std::vector<int64_t*> row_extents;
        for (size_t i = 0; i < layout_.operands.size(); ++i) {
            Operand& operand = layout_.operands[i];
            for (size_t cut = axis - tiling.stack.size(); cut <= axis; ++cut) {
                const std::optional<size_t> own = axis_of_access(symbolic_step, i, cut);
                int64_t& advance = tiled.advances.emplace_back(0);
                if (!own || operand.shape[*own] == 1) continue;
                operand.shape[*own] = cut == axis ? tiling.block_rows * per_row : 1;
                if (cut == axis) row_extents.push_back(&operand.shape[*own]);
                if (tiling.encloses(symbolic_.buffers[symbolic_step.accesses[i].buffer])) continue;
                const int64_t elements = checked_product(operand.strides[*own], operand.shape[*own]);
                advance = checked_product(elements, static_cast<int64_t>(size_of(operand.dtype)));
            }
        }
        step.task = &plan_.tasks.emplace_back(layout_.make_task());
        const int64_t whole_blocks = tiled.grid.back() - 1;
        const int64_t last_rows = tiling.rows - whole_blocks * tiling.block_rows;
        for (int64_t* extent : row_extents) *extent = last_rows * per_row;
        const Task& last =
            tiled.last_tasks.emplace_back(last_rows == tiling.block_rows ? *step.task : layout_.make_task());
        step.flops = (step.task->flops * static_cast<double>(whole_blocks) + last.flops) *
                     static_cast<double>(tiling.stack.count());
        append(step);
    }

    void append(const Plan::Step& step) {
        plan_.cycles += cycles_of(step);
        plan_.steps.push_back(step);
    }

    /// Starts the next step.
    Plan::Step place_operands() {
        const size_t first_place = plan_.places.size();
        layout_.start(next_step());
        for (const Access& access : next_step().accesses) {
            const bool is_absent = access.buffer == kAbsent;
            plan_.places.push_back(is_absent ? Place() : layout_.place(access, plan_.homes[access.buffer].place));
        }
        return {.first_place = first_place, .bytes = bytes_touched(layout_.operands)};
    }

    Plan& plan_;
    const SymbolicPlan& symbolic_;
    std::span<const int64_t> earlier_;
    StepLayout layout_;
    std::vector<size_t> held_;  ///< The bytes of an arena that each buffer has now.
    std::unordered_set<BufferId> started_;
    Memory memory_{Place::kArena, Place::kStrings};
};

bool can_be_adapted(const Plan& base) {
    return base.device == nullptr && base.tiled_steps.empty() && base.string_count == 0;
}

void add_steps(Plan& plan, std::shared_ptr<const Plan> base) {
    const SymbolicPlan& symbolic = *plan.symbolic;
    const std::vector<RowTiling> tilings = symbolic.backend->tile(symbolic, plan.symbol_values);
    if (!base || !can_be_adapted(*base) || !tilings.empty()) return PlanBuilder(plan, {}).run(tilings);
    const std::vector<size_t> changed = symbolic.size_index.changed_steps(base->symbol_values, plan.symbol_values);
    // A plan that differs in most steps, as decoding does from prefill, is the better base for those that follow.
    if (2 * changed.size() > symbolic.steps.size()) return PlanBuilder(plan, {}).run({});
    if (!suits_arena(plan, *base, changed)) return PlanBuilder(plan, base->symbol_values).run({});
    adapt_plan(plan, std::move(base), changed);
}

}  // namespace

Shape evaluate(const Dims& dims, std::span<const int64_t> symbol_values) {
    Shape shape;
    for (const Dim dim : dims) shape.push_back(dim.value_in(symbol_values));
    return shape;
}

std::shared_ptr<const Plan> lay_out(std::shared_ptr<const SymbolicPlan> symbolic, std::vector<int64_t> symbol_values,
                                    std::span<const Datum> inputs, std::shared_ptr<const Plan> recent) {
    auto plan = std::make_shared<Plan>();
    plan->symbolic = std::move(symbolic);
    plan->symbol_values = std::move(symbol_values);
    plan->inputs.reserve(inputs.size());
    for (const Datum& input : inputs) {
        const Tensor tensor = input.is_tensor() ? input.tensor() : Tensor();
        plan->inputs.push_back({tensor.dtype(), tensor.shape(), tensor.bytes()});
    }
    auto& read = plan->inputs_read;
    read.reserve(plan->symbolic->symbols.inputs_read().size());
    for (const size_t input : plan->symbolic->symbols.inputs_read()) {
        const Tensor& given = inputs[input].tensor();
        read.emplace_back(input,
                          !read.empty() && identical(read.back().second, given) ? read.back().second : given.clone());
    }
    plan->outputs.reserve(plan->symbolic->outputs.size());
    for (const Type& type : plan->symbolic->outputs) {
        const Shape shape = evaluate(type.dims, plan->symbol_values);
        plan->outputs.push_back({type.dtype, shape, bytes_of(type.dtype, shape)});
    }
    if (recent && recent->base) recent = recent->base;
    add_steps(*plan, std::move(recent));
    return plan;
}

}  // namespace onnxweld
