// Attention's forward and backward passes in training. Neither holds more than a band of the scores, and nothing passes
// between them: the backward pass computes the weights again.
#pragma once

#include "cpu/attention/attention.h"

namespace onnxweld::attention {

/// As `kernel`, but the keys are rows, [..., keys, depth], and the weights may have dropout. Any of the inputs after
/// the values may be left out, and all but the mask and kKept are floats of the settings' type.
Kernel forward_kernel(const Settings& settings, size_t input_count, std::optional<LoopProgram> epilogue);
Kernel forward_kernel(const BasicSettings<double>& settings, size_t input_count, std::optional<LoopProgram> epilogue);

/// Takes every Input, with the keys as rows, and gives the dense gradients of the queries, the keys and the values.
/// Those have the result's batch: nothing is summed over an axis that was broadcast. A fourth result, if there is one,
/// is the gradient of a mask that is added, in the mask's own shape.
Kernel backward_kernel(const Settings& settings);
Kernel backward_kernel(const BasicSettings<double>& settings);

}  // namespace onnxweld::attention
