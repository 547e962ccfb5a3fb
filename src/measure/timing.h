#pragma once

#include <chrono>
#include <vector>

#include "onnxweld/profile.h"

namespace onnxweld {

/// Seconds on a steady clock.
inline double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// From the seconds that each round of `number` calls took. There must be at least one.
Timing summarise(std::vector<double> rounds, int number);

}  // namespace onnxweld
