#include "onnxweld/profile.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/step_observer.h"
#include "measure/timing.h"
#include "runtime/access.h"
#include "runtime/engine.h"

namespace onnxweld {
namespace {

constexpr double kRoundSeconds = 0.01;

/// What one step has cost. A step that runs many times in a call, as in a loop, still has one of these.
struct Tally {
    std::shared_ptr<const StepInfo> step;
    int depth = 0;
    std::vector<double> rounds;
    double flops = 0;
    double bytes = 0;
};

struct Tallies {
    std::vector<Tally> in_order;
    std::unordered_map<const StepInfo*, size_t> indices;
};

/// Times the steps of one round.
class StepTimer final : public StepObserver {
  public:
    StepTimer(Tallies& tallies, int round, int repeat) : tallies_(tallies), round_(round), repeat_(repeat) {}

    void enter(const std::shared_ptr<const StepInfo>& step, double flops, double bytes) override {
        if (!open_.empty()) charge();
        const auto [entry, added] = tallies_.indices.try_emplace(step.get(), tallies_.in_order.size());
        if (added) tallies_.in_order.push_back({step, static_cast<int>(open_.size()), std::vector<double>(repeat_)});
        tallies_.in_order[entry->second].flops += flops;
        tallies_.in_order[entry->second].bytes += bytes;
        open_.push_back(entry->second);
        since_ = now();
    }

    void leave() override {
        charge();
        open_.pop_back();
    }

  private:
    void charge() {
        const double time = now();
        tallies_.in_order[open_.back()].rounds[round_] += time - std::exchange(since_, time);
    }

    Tallies& tallies_;
    size_t round_;
    size_t repeat_;
    std::vector<size_t> open_;
    double since_ = 0;
};

ProfileRow row_of(const Tally& tally, int number) {
    const Origins& origins = tally.step->origins;
    ProfileRow row{.op_type = tally.step->op_type, .depth = tally.depth, .timing = summarise(tally.rounds, number)};
    for (const auto& origin : origins) row.nodes.push_back(origin->name);
    row.name = origins.empty()       ? "(copy)"
               : origins.size() == 1 ? row.nodes.front()
                                     : text("{} +{}", row.nodes.front(), origins.size() - 1);
    if (origins.size() == 1) row.op_type = origins.front()->op_type;
    const double calls = static_cast<double>(number) * row.timing.repeat;
    row.flops = tally.flops / calls;
    row.bytes = tally.bytes / calls;
    return row;
}

}  // namespace

Profile profile(const Session& session, const Feeds& feeds, ProfileOptions options) {
    if (options.repeat < 1) fail<InputError>("repeat must be at least 1, not {}", options.repeat);
    if (options.number < 0) fail<InputError>("number must be at least 1, not {}", options.number);
    const Engine& engine = SessionAccess::engine(session);
    const std::shared_ptr<const Request> request = engine.request({}, feeds);
    const std::vector<Datum> inputs = request->arrange(feeds);
    const auto seconds_for = [&](int calls) {
        const double start = now();
        for (int call = 0; call < calls; ++call) engine.run(*request, inputs);
        return now() - start;
    };
    seconds_for(1);  // The first call compiles.
    constexpr double kMostCalls = 1e5;
    const int number = options.number > 0
                           ? options.number
                           : static_cast<int>(std::clamp(kRoundSeconds / seconds_for(1), 1.0, kMostCalls));

    Tallies tallies;
    std::vector<double> wall;
    for (int round = 0; round < options.repeat; ++round) {
        wall.push_back(seconds_for(number));
        const StepTimer timer(tallies, round, options.repeat);
        seconds_for(number);
    }

    Profile result{.wall = summarise(wall, number)};
    double sum = 0;
    for (const Tally& tally : tallies.in_order) sum += result.rows.emplace_back(row_of(tally, number)).timing.median;
    for (ProfileRow& row : result.rows) row.share = sum > 0 ? row.timing.median / sum : 0;
    return result;
}

}  // namespace onnxweld
