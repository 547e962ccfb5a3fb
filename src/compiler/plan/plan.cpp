#include "compiler/plan/plan.h"

#include <algorithm>

#include "base/tensors.h"
#include "compiler/plan/row_tiling.h"

namespace onnxweld {

bool Plan::may_overwrite(size_t input, size_t output) const {
    const auto pair = std::pair(static_cast<BufferId>(input), static_cast<BufferId>(inputs.size() + output));
    const size_t written = symbolic->buffers[pair.second].first_step;
    const size_t last_read = symbolic->buffers[input].last_step;
    const auto interleaves = [&](const TiledSteps& tiled) {
        return tiled.first_step <= last_read && tiled.first_step <= written && written < tiled.end_step;
    };
    if (std::ranges::any_of(tiled_steps, interleaves)) return false;
    if (last_read != written) return last_read < written;
    const SymbolicStep& step = symbolic->steps[written];
    return std::ranges::count(step.accesses, pair.first, &Access::buffer) == 0 ||
           std::ranges::count(step.in_place, pair) > 0;
}

bool Plan::writes_rows(size_t input, size_t output) const {
    const Buffer& result = symbolic->buffers[inputs.size() + output];
    const SymbolicStep& step = symbolic->steps[result.first_step];
    return result.last_writing_step == result.first_step && step.info->op_type == "WriteRows" &&
           std::cmp_equal(step.accesses.front().buffer, input);
}

bool Plan::fits(std::span<const Datum> given) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
        if (!given[i].is_tensor()) {
            if (inputs[i].dtype != DType::Undefined) return false;
        } else if (given[i].tensor().shape() != inputs[i].shape || given[i].tensor().dtype() != inputs[i].dtype ||
                   (given[i].tensor().device() != nullptr && given[i].tensor().device() != device)) {
            return false;
        }
    }
    return std::ranges::all_of(inputs_read,
                               [&](const auto& read) { return identical(given[read.first].tensor(), read.second); });
}

std::optional<size_t> axis_of_access(const SymbolicStep& step, size_t access, size_t axis) {
    if (step.accesses[access].by_row) return axis;
    if (!step.is_batched_matmul) return std::nullopt;
    // A matmul's operands line up with its result from the last axis, and the right operand has no axis of rows.
    const size_t from_end = step.accesses.back().view.dims.size() - axis;
    const size_t rank = step.accesses[access].view.dims.size();
    if (from_end > rank || (access == 1 && from_end == 2)) return std::nullopt;
    return rank - from_end;
}

}  // namespace onnxweld
