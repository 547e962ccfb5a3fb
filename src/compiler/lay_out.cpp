// Turns a structure into a plan: evaluates its Dims, gives each temporary a place by its lifetime, and lets each kernel
// make the choices that depend on size.
#include <algorithm>

#include "base/shapes.h"
#include "base/tensors.h"
#include "compiler/arena.h"
#include "compiler/plan.h"

namespace onnxweld {
namespace {

// Rough rates, only to tell a short call from a long one.
constexpr double kFlopsPerCycle = 16;
constexpr double kBytesPerCycle = 16;

class Layout {
  public:
    explicit Layout(Plan& plan)
        : plan_(plan),
          structure_(*plan.structure),
          homes_(structure_.buffers.size()),
          held_(structure_.buffers.size()) {}

    void run() {
        for (const Type& type : structure_.outputs) {
            const Shape shape = shape_of(type.dims);
            plan_.outputs.push_back({type.dtype, shape, bytes_of(type.dtype, shape)});
        }
        for (size_t id = 0; id < homes_.size(); ++id) homes_[id] = fixed_home(structure_.buffers[id]);
        plan_.steps.reserve(structure_.steps.size());
        plan_.places.reserve(2 * structure_.buffers.size());
        for (size_t index = 0; index < structure_.steps.size(); ++index) {
            try {
                add_step(index);
            } catch (Error& error) {
                error.add_context(to_string(structure_.steps[index].info->origins));
                throw;
            }
        }
        plan_.arena_bytes = arena_.size();
    }

  private:
    Shape shape_of(const Dims& dims) const { return evaluate(dims, plan_.symbol_values); }

    static Plan::Place absolute(const Tensor& tensor) {
        return {Plan::Place::kAbsolute, reinterpret_cast<uintptr_t>(tensor.data())};
    }

    /// For all but what lives in the arena.
    Plan::Place fixed_home(const Buffer& buffer) {
        const size_t first_output = Plan::Place::kFirstTerminal + plan_.inputs.size();
        switch (buffer.kind) {
            case Buffer::Kind::Input: return {Plan::Place::kFirstTerminal + buffer.terminal};
            case Buffer::Kind::Output: return {first_output + buffer.terminal};
            case Buffer::Kind::Constant: return absolute(*buffer.constant);
            case Buffer::Kind::Sizes: {
                std::vector<int64_t> values;
                for (const Dim element : buffer.type.contents.value()) {
                    values.push_back(element.value_in(plan_.symbol_values));
                }
                return absolute(
                    plan_.sizes.emplace_back(from_integers(buffer.type.dtype, shape_of(buffer.type.dims), values)));
            }
            default:
                if (buffer.type.dtype != DType::String) return {Plan::Place::kArena};
                plan_.string_temporaries.push_back(shape_of(buffer.type.dims));
                return {first_output + plan_.outputs.size() + plan_.string_temporaries.size() - 1};
        }
    }

    bool is_in_arena(BufferId id) const { return id != kAbsent && homes_[id].base == Plan::Place::kArena; }

    /// Takes over the memory of an input that dies here, where that is safe.
    void allocate(BufferId id, size_t index) {
        for (const auto& [read, written] : structure_.steps[index].in_place) {
            if (written != id || held_[read] == 0 || structure_.buffers[read].last_step != index) continue;
            homes_[id] = homes_[read];
            held_[id] = std::exchange(held_[read], 0);
            return;
        }
        const Type& type = structure_.buffers[id].type;
        held_[id] = bytes_of(type.dtype, shape_of(type.dims));
        homes_[id].offset = arena_.take(held_[id]);
    }

    bool writes_anything(const StepSketch& sketch) const {
        if (std::ranges::count(operands_.back().shape, 0) == 0) return true;  // A step's last operand is a result.
        return std::ranges::any_of(sketch.accesses, [&](const Access& access) {
            return access.writes && shape_of(structure_.buffers[access.buffer].type.dims).count() > 0;
        });
    }

    void add_step(size_t index) {
        const StepSketch& sketch = structure_.steps[index];
        Plan::Step step{.first_place = plan_.places.size()};
        operands_.resize(sketch.accesses.size());
        for (size_t i = 0; i < operands_.size(); ++i) {
            if (sketch.accesses[i].writes && is_in_arena(sketch.accesses[i].buffer)) {
                allocate(sketch.accesses[i].buffer, index);
            }
            place(sketch.accesses[i], operands_[i]);
        }
        step.bytes = bytes_touched(operands_);
        step.task = writes_anything(sketch) ? sketch.kernel(operands_) : Task{[](Addresses) {}};
        plan_.cycles += step.task.flops / kFlopsPerCycle + step.bytes / kBytesPerCycle;
        plan_.steps.push_back(std::move(step));
        for (const Access& access : sketch.accesses) {
            if (!is_in_arena(access.buffer) || structure_.buffers[access.buffer].last_step != index) continue;
            arena_.give_back(homes_[access.buffer].offset, std::exchange(held_[access.buffer], 0));
        }
    }

    void place(const Access& access, Operand& operand) {
        if (access.buffer == kAbsent) {
            operand = {};
            plan_.places.emplace_back();
            return;
        }
        operand.dtype = structure_.buffers[access.buffer].type.dtype;
        // Operands are reused from step to step, and mostly keep their rank.
        const View& view = access.view;
        if (operand.shape.size() != view.dims.size()) operand.shape = operand.strides = zeros(view.dims.size());
        for (size_t axis = 0; axis < view.dims.size(); ++axis) {
            operand.shape[axis] = view.dims[axis].value_in(plan_.symbol_values);
            operand.strides[axis] = view.strides[axis].value_in(plan_.symbol_values);
        }
        const size_t size = size_of(operand.dtype);
        Plan::Place& place = plan_.places.emplace_back(homes_[access.buffer]);
        place.offset += static_cast<uintptr_t>(access.view.offset.value_in(plan_.symbol_values)) * size;
    }

    Plan& plan_;
    const Structure& structure_;
    std::vector<Plan::Place> homes_;
    std::vector<size_t> held_;  ///< The bytes of the arena that each buffer has now.
    ArenaPlanner arena_;
    std::vector<Operand> operands_;
};

}  // namespace

Shape evaluate(const Dims& dims, std::span<const int64_t> symbol_values) {
    Shape shape;
    for (const Dim dim : dims) shape.push_back(dim.value_in(symbol_values));
    return shape;
}

std::shared_ptr<const Plan> lay_out(std::shared_ptr<const Structure> structure, std::vector<int64_t> symbol_values,
                                    std::span<const Datum> inputs) {
    auto plan = std::make_shared<Plan>();
    plan->structure = std::move(structure);
    plan->symbol_values = std::move(symbol_values);
    for (const Datum& input : inputs) {
        const Tensor tensor = input.is_tensor() ? input.tensor() : Tensor();
        plan->inputs.push_back({tensor.dtype(), tensor.shape(), tensor.bytes()});
    }
    for (const size_t input : plan->structure->symbols.inputs_read()) {
        plan->inputs_read.emplace_back(input, inputs[input].tensor().clone());
    }
    Layout(*plan).run();
    return plan;
}

}  // namespace onnxweld
