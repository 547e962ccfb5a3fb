// What the backward kernels share: where the gradients go, and which thread makes them.
//
// A thread takes a whole matrix, so the sums over its queries have one order. Matrices that share a mask add to the
// same gradient of it, so one thread takes them all, in order.
#pragma once

#include <algorithm>
#include <numeric>

#include "cpu/attention/dense.h"
#include "cpu/attention/inputs.h"

namespace onnxweld::attention {

enum Gradient : uint8_t { kOfQueries = kResultGradient + 1, kOfKeys, kOfValues, kOfMask };

/// The layout of the mask's gradient, if the operands have one.
inline std::optional<gemm::MatrixStack> mask_gradient_among(std::span<const Operand> operands) {
    if (operands.size() <= kOfMask) return std::nullopt;
    return broadcast_stack(operands[kOfMask], operands[kResultGradient].shape);
}

/// One matrix of the gradient of the queries, the keys or the values.
template <class T>
DenseRows<T> gradient_of(const Sizes& sizes, Addresses operands, Gradient which, int64_t matrix) {
    const int64_t rows = which == kOfQueries ? sizes.queries : sizes.keys;
    const int64_t columns = which == kOfValues ? sizes.channels : sizes.depth;
    return {static_cast<T*>(operands[which]) + matrix * rows * columns, rows, columns, columns};
}

/// Each thread makes a `Worker(*problem, addresses)`, and calls its `differentiate(context, matrix)`. That must set the
/// matrix's own gradients, and add to the mask's.
template <class Worker, class Problem>
Task backward_task(std::shared_ptr<const Problem> problem, std::span<const Operand> operands) {
    const bool is_empty = problem->queries == 0 || problem->keys == 0;
    std::vector<size_t> zeroed(operands.size());  // How many bytes of each.
    for (size_t i = is_empty ? kOfQueries : kOfMask; i < operands.size(); ++i)
        zeroed[i] = bytes_of(operands[i].dtype, operands[i].shape);

    std::vector<int64_t> order(static_cast<size_t>(problem->matrices));
    std::iota(order.begin(), order.end(), 0);
    int64_t sharing = 1;  // So many in a row go to one thread.
    if (problem->of_mask && !order.empty()) {
        const auto place = [&](int64_t matrix) { return problem->of_mask->batch.offset(matrix); };
        std::ranges::stable_sort(order, {}, place);
        sharing = std::ranges::count(order, 0, place);
    }
    const double flops = 2 * static_cast<double>(problem->queries * (3 * problem->depth + 2 * problem->channels)) *
                         static_cast<double>(problem->keys);

    const auto run = [=](const Context& context, Addresses addresses) {
        for (size_t i = kOfQueries; i < zeroed.size(); ++i)
            std::fill_n(static_cast<std::byte*>(addresses[i]), zeroed[i], std::byte{0});
        if (is_empty) return;
        const double cycles = static_cast<double>(sharing) * flops / 2 / kFlopsPerCycle;
        context.parallel_for(kLayerSharing, problem->matrices / sharing, cycles, [&](int64_t first, int64_t last) {
            Worker worker(*problem, addresses);
            for (int64_t i = first * sharing; i < last * sharing; ++i) worker.differentiate(context, order[i]);
        });
    };
    return {run, static_cast<double>(problem->matrices) * flops};
}

}  // namespace onnxweld::attention
