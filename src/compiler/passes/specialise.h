#pragma once

#include <span>

#include "compiler/passes/fold.h"
#include "compiler/passes/narrow/keep_narrow.h"

namespace onnxweld {

/// Thrown if an input that decides sizes is on a device.
struct NeedsHostInput : std::exception {
    explicit NeedsHostInput(size_t index) : input(index) {}

    size_t input;
};

/// The graph for inputs of these dtypes and ranks, with composite operators decomposed and every size a constant or one
/// of `symbols`. A node that needs a value not known until the graph runs is left as it was, and marked deferred.
/// Without an `evaluator`, nothing is optimised.
Graph specialise(const Graph& graph, std::span<const Datum> inputs, Symbols& symbols, Evaluator* evaluator,
                 NarrowKernels narrow);

/// Has the graph specialised to its *switches*: inputs of one bool that an If reads as its condition, such as a merged
/// decoder's `use_cache_branch`. Each value then has a plan of its own, with its branch inlined.
void specialise_to_switches(Graph& graph);

/// The graph with composite operators decomposed wherever their inputs' ranks are known, for any sizes.
Graph decompose_all(const Graph& graph, Evaluator& evaluator);

}  // namespace onnxweld
