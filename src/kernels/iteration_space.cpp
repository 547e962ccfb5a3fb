#include "kernels/iteration_space.h"

namespace onnxweld {

std::vector<LoopAxis> axes_of(std::span<const Operand> operands, AxisSet reduced) {
    std::vector<LoopAxis> axes;
    const Shape& shape = operands.front().shape;
    axes.reserve(shape.size() + 2);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 1) continue;
        LoopAxis& added = axes.emplace_back(LoopAxis{shape[axis], contains(reduced, axis), {}});
        added.strides.reserve(operands.size());
        for (const Operand& operand : operands) added.strides.push_back(operand.strides[axis]);
    }
    return axes;
}

bool can_merge(const LoopAxis& outer, const LoopAxis& inner) {
    for (size_t operand = 0; operand < outer.strides.size(); ++operand) {
        if (outer.strides[operand] != inner.strides[operand] * inner.extent) return false;
    }
    return outer.reduced == inner.reduced;
}

void collapse(std::vector<LoopAxis>& axes) {
    for (size_t inner = axes.size(); inner-- > 1;) {
        if (!can_merge(axes[inner - 1], axes[inner])) continue;
        axes[inner].extent *= axes[inner - 1].extent;
        axes.erase(axes.begin() + static_cast<ptrdiff_t>(inner - 1));
    }
}

}  // namespace onnxweld
