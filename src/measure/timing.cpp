#include "measure/timing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace onnxweld {

Timing summarise(std::vector<double> rounds, int number) {
    const size_t count = rounds.size();
    Timing timing{.repeat = static_cast<int>(count), .number = number};
    timing.total = std::accumulate(rounds.begin(), rounds.end(), 0.0);
    for (double& seconds : rounds) seconds /= number;
    std::ranges::sort(rounds);
    timing.min = rounds.front();
    timing.max = rounds.back();
    timing.median = (rounds[(count - 1) / 2] + rounds[count / 2]) / 2;
    timing.mean = timing.total / number / static_cast<double>(count);
    double squares = 0;
    for (const double seconds : rounds) squares += (seconds - timing.mean) * (seconds - timing.mean);
    timing.std = std::sqrt(squares / static_cast<double>(count));
    return timing;
}

}  // namespace onnxweld
