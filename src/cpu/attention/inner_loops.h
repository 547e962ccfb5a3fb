// The vectorised inner loops of attention, other than GEMM, for the SIMD target in use. Scores and results are
// transposed, with a dense row of whole vectors for each key or channel, and so a lane for each query.
#pragma once

#include <cstdint>

namespace onnxweld::attention {

/// What the online softmax knows of some queries, from the keys that they have seen.
struct RunningSoftmax {
    int64_t width;  ///< The queries, padded.
    float* maxima;
    float* sums;     ///< Of exp(score - maximum).
    float* results;  ///< The values, weighted by the same.
    int64_t channels;
};

struct ScoreBlock {
    float* scores;
    int64_t keys;
    float scale;
    const float* mask = nullptr;  ///< It lies as the scores do, unless it has only one element for each key.
    bool mask_is_by_key = false;
    bool mask_replaces = false;
};

/// What the online softmax knows of one query. The decode kernel's vectors lie along the keys and the channels.
struct RunningRow {
    float* maximum;
    float* sum;
    float* results;
    int64_t channels;
};

/// What the softmax's backward pass works on, besides the weights. Each lies as the scores do.
struct ScoreGradients {
    float* values;                  ///< Those of the weights, which become those of the scores before the scale.
    const float* slopes = nullptr;  ///< Of a cap.
    float* of_mask = nullptr;
};

/// A NaN makes both infinite.
struct Range {
    float least;
    float most;
};

struct InnerLoops {
    /// Turns the scores into weights under the new maxima, and brings the sums and results so far under those too.
    void (*weigh)(const ScoreBlock& block, const RunningSoftmax& running);

    /// The same for one query's scores, which have room to the end of their last vector. Its mask is by key.
    void (*weigh_row)(const ScoreBlock& block, const RunningRow& running);

    /// Divides the results by the sums.
    void (*normalise)(const RunningSoftmax& running);

    Range (*range_of)(const float* values, int64_t count);

    /// Multiplies whole vectors of scores by a factor each, and by `gain`.
    void (*multiply)(float* scores, const float* factors, float gain, int64_t count);

    /// Turns whole vectors of scores into `tanh(scale * score)`, and stores the slopes of that if it is given room.
    void (*cap)(float* scores, float* slopes, float scale, int64_t count);

    /// The softmax's backward pass, for a block that has been weighed and holds all of its queries' keys. It divides
    /// the weights by the sums too. A query whose sum is infinite gets zeros.
    void (*differentiate)(const ScoreBlock& block, const RunningSoftmax& running, ScoreGradients gradients);
};

const InnerLoops& inner_loops();

}  // namespace onnxweld::attention
