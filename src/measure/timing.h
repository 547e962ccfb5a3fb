#pragma once

#include <chrono>
#include <vector>

#include "onnxweld/profile.h"

namespace onnxweld {

/// Seconds on a steady clock.
inline double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double seconds_for(const std::function<void()>& call, int times);

/// With the number of calls worked out, if it was left open. Raises InputError for a count that is out of range.
Rounds settle(Rounds rounds, const std::function<void()>& call);

/// From the seconds that each round of `number` calls took. There must be at least one.
Timing summarise(std::vector<double> rounds, int number);

}  // namespace onnxweld
