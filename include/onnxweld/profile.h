#pragma once

#include <string>
#include <vector>

#include "onnxweld/session.h"

namespace onnxweld {

/// Seconds a call, over `repeat` rounds of `number` calls each.
struct Timing {
    double median = 0;
    double mean = 0;
    double std = 0;
    double min = 0;
    double max = 0;
    int repeat = 0;
    int number = 0;
    double total = 0;  ///< Seconds over all the calls.
};

/// One step of a plan, as it really runs.
struct ProfileRow {
    std::string name;
    std::string op_type;
    std::vector<std::string> nodes;  ///< The user's nodes that it does the work of.
    int depth = 0;                   ///< How many subgraphs it is inside.
    Timing timing;                   ///< Without the time of the steps inside it.
    double share = 0;                ///< Of the sum of all rows' medians.
    double flops = 0;
    double bytes = 0;
};

struct Profile {
    std::vector<ProfileRow> rows;
    Timing wall;  ///< Of a call that is not being profiled.
};

struct ProfileOptions {
    int repeat = 10;

    /// Calls in a round. 0 means as many as take about 10 milliseconds.
    int number = 0;
};

Profile profile(const Session& session, const Feeds& feeds, ProfileOptions options = {});

}  // namespace onnxweld
