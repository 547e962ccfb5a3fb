// Each layer reads what the one before wrote. If a thread takes the same part of the images in both, it finds that part
// in its own cache. The pool's ranges go to whoever asks next, so here each thread has a share of its own first.
#pragma once

#include <functional>

#include "base/thread_pool.h"

namespace onnxweld::channels_last {

/// A thread that has finished takes the last pieces of other shares, so a slow one holds nobody up for long.
constexpr int64_t kPiecesInShare = 4;

void run_in_shares(int64_t count, int64_t most_pieces, const std::function<void(int64_t, int64_t)>& body);

/// As `parallel_for`.
template <class Body>
void parallel_in_shares(int64_t count, double cycles, const Body& body, int64_t most_pieces = kPiecesInShare) {
    // Beside other layers the threads are awake already, and hold the inputs, so less work is worth sharing.
    constexpr double kLeastCycles = kParallelCycles / 2;
    if (count > 1 && ThreadBudget::current() > 1 && static_cast<double>(count) * cycles >= kLeastCycles) {
        run_in_shares(count, most_pieces, std::cref(body));
    } else if (count > 0) {
        body(int64_t{0}, count);
    }
}

}  // namespace onnxweld::channels_last
