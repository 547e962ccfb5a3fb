// One-against-one classifiers, which have a score for each pair of classes, in libsvm's order: (0,1), (0,2), ... (1,2).
// A positive score favours the first of its pair.
#pragma once

#include "ops/rules.h"

namespace onnxweld {

constexpr int64_t pair_count(int64_t classes) {
    return classes * (classes - 1) / 2;
}

/// Calls `body(pair, first, second)` for each pair, in order.
template <class Body>
void for_each_pair(int64_t classes, Body body) {
    int64_t pair = 0;
    for (int64_t first = 0; first < classes; ++first) {
        for (int64_t second = first + 1; second < classes; ++second) body(pair++, first, second);
    }
}

/// For each row of `scores`, the class that wins most of its pairs. Of classes that tie, the first.
Expr most_voted(Expr scores, int64_t classes);

/// For each row of `scores`, the float32 probability of each class. `attributes` has the slope and the offset of each
/// pair's sigmoid, as "prob_a" and "prob_b".
Expr class_probabilities(Expr scores, int64_t classes, const Attributes& attributes);

}  // namespace onnxweld
