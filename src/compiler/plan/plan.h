// A symbolic plan laid out for one set of shapes: all that is left to do is to call each step.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compiler/plan/symbolic_plan.h"

namespace onnxweld {

class DevicePlan;

struct TensorShape {
    DType dtype = DType::Undefined;
    Shape shape;
    size_t bytes = 0;
};

struct Plan {
    /// An operand's address is one of a call's base addresses plus an offset. The bases are null, for the addresses
    /// of constants; the arena; the string temporaries, which must be constructed; the same two for a block of
    /// rows; the inputs; and the outputs.
    struct Place {
        static constexpr size_t kAbsolute = 0;
        static constexpr size_t kArena = 1;
        static constexpr size_t kStrings = 2;
        static constexpr size_t kBlockArena = 3;
        static constexpr size_t kBlockStrings = 4;
        static constexpr size_t kFirstTerminal = 5;

        size_t base = kAbsolute;
        uintptr_t offset = 0;
    };

    /// Where a buffer starts, and for a temporary the bytes that are set aside there.
    struct Home {
        Place place;
        size_t room = 0;
    };

    struct Step {
        const Task* task = nullptr;  ///< Among the `tasks` of this plan, or of its base.
        size_t first_place = 0;
        double flops = 0;  ///< Summed over all blocks, if the step is tiled.
        double bytes = 0;  ///< Read and written, over all blocks.
    };

    /// A row tiling, laid out: steps whose tasks are for one block of rows. All of them run on a block before any runs
    /// on the next.
    struct TiledSteps {
        size_t first_step = 0;
        size_t end_step = 0;
        int64_t block_rows = 0;
        Shape grid;                     ///< The blocks along each axis that is cut.
        std::vector<Task> last_tasks;   ///< The last block along the last axis may be shorter.
        std::vector<int64_t> advances;  ///< In bytes from one block to the next: for each place, along each axis.
        size_t arena_bytes = 0;
        size_t string_count = 0;
        double cycles = 0;  ///< Of one block.
    };

    std::shared_ptr<const SymbolicPlan> symbolic;
    std::vector<int64_t> symbol_values;

    // What it was laid out for.
    std::vector<TensorShape> inputs;
    std::vector<std::pair<size_t, Tensor>> inputs_read;

    /// The plan that this was adapted from, whose arena and unchanged tasks it shares. Null if it was laid out in full.
    std::shared_ptr<const Plan> base;

    std::vector<TensorShape> outputs;
    std::vector<Step> steps;
    std::vector<Task> tasks;
    std::vector<Home> homes;              ///< Of each buffer. Empty if there is a base.
    std::vector<TiledSteps> tiled_steps;  ///< In order.
    std::vector<Place> places;
    std::vector<Tensor> sizes;  ///< The results of shape arithmetic that steps read.
    size_t arena_bytes = 0;
    size_t string_count = 0;
    double cycles = 0;  ///< A rough cost of a call.

    // Both are null for the CPU's back end.
    const Device* device = nullptr;
    std::shared_ptr<const DevicePlan> on_device;

    bool fits(std::span<const Datum> given) const;

    /// Whether an output may be written over an input that starts at the same address.
    bool may_overwrite(size_t input, size_t output) const;

    /// Whether an output is an input with some rows written into it, and no other change. That is the one update that
    /// an UndoLog records.
    bool writes_rows(size_t input, size_t output) const;
};

/// `symbol_values` are what the symbolic plan's symbols evaluate to for `inputs`. Given a `recent` plan of the same
/// symbolic plan, it lays out only the steps that have changed, if those are few.
std::shared_ptr<const Plan> lay_out(std::shared_ptr<const SymbolicPlan> symbolic, std::vector<int64_t> symbol_values,
                                    std::span<const Datum> inputs, std::shared_ptr<const Plan> recent = nullptr);

Shape evaluate(const Dims& dims, std::span<const int64_t> symbol_values);

}  // namespace onnxweld
