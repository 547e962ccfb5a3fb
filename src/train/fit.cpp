// The order of an epoch's rows follows from the seed and the epoch's number alone, so a checkpoint needs no generator.
#include <chrono>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/interrupt.h"
#include "base/tensors.h"
#include "train/trainer_state.h"

namespace onnxweld {
namespace {

using Rows = std::vector<int64_t>;
using Clock = std::chrono::steady_clock;

constexpr auto kProgressInterval = std::chrono::milliseconds(100);

/// Fisher and Yates's, spelled out since std::shuffle differs between libraries.
void shuffle(Rows& rows, uint64_t seed) {
    for (size_t i = rows.size(); i > 1; --i) std::swap(rows[i - 1], rows[derive_seed(seed, i) % i]);
}

Tensor take(const Tensor& from, std::span<const int64_t> rows) {
    Shape shape = from.shape();
    shape[0] = std::ssize(rows);
    Tensor taken(from.dtype(), shape);
    const int64_t count = shape.count(1, shape.size());
    const size_t bytes = static_cast<size_t>(count) * size_of(from.dtype());
    auto* to = static_cast<std::byte*>(taken.data());
    for (const int64_t row : rows) {
        copy_elements(from.dtype(), std::exchange(to, to + bytes),
                      static_cast<const std::byte*>(from.data()) + row * bytes, count);
    }
    return taken;
}

/// Some rows of some examples.
struct Dataset {
    Dataset(Batch given, const std::vector<Port>& ports) : all(std::move(given)) {
        std::vector<std::pair<std::string, Tensor>> parts;
        for (size_t i = 0; i < ports.size(); ++i)
            parts.emplace_back(text("input '{}'", ports[i].name), all.inputs[i].tensor());
        if (all.target) parts.emplace_back("the target", *all.target);
        if (all.sample_weight) parts.emplace_back("sample_weight", *all.sample_weight);
        for (const auto& [name, tensor] : parts) {
            if (tensor.rank() == 0) fail<InputError>("{} has no rows to make batches of", name);
            if (const int64_t first = parts.front().second.shape()[0]; tensor.shape()[0] != first) {
                fail<InputError>("{} has {} rows, and {} has {}", name, tensor.shape()[0], parts.front().first, first);
            }
        }
        rows.resize(parts.empty() ? 0 : static_cast<size_t>(parts.front().second.shape()[0]));
        if (rows.empty()) fail<InputError>("there are no rows to learn from");
        std::iota(rows.begin(), rows.end(), 0);
    }

    Batch batch_of(std::span<const int64_t> chosen) const {
        Batch batch;
        for (const Datum& input : all.inputs) batch.inputs.emplace_back(take(input.tensor(), chosen));
        if (all.target) batch.target = take(*all.target, chosen);
        if (all.sample_weight) batch.sample_weight = take(*all.sample_weight, chosen);
        return batch;
    }

    /// Moves a share of the rows, at least one and never all, to a dataset of their own.
    Dataset set_aside(double share, uint64_t seed) {
        if (rows.size() < 2) fail<InputError>("one row is too few to set any aside for validation");
        shuffle(rows, seed);
        const auto count =
            std::clamp<ptrdiff_t>(std::lround(share * static_cast<double>(rows.size())), 1, std::ssize(rows) - 1);
        Dataset aside = *this;
        aside.rows.resize(static_cast<size_t>(count));
        rows.erase(rows.begin(), rows.begin() + count);
        std::ranges::sort(rows);
        return aside;
    }

    Batch all;
    Rows rows;
};

void check(const FitOptions& options) {
    if (options.epochs < 0) fail<InputError>("epochs must be at least 0, not {}", options.epochs);
    if (options.batch_size < 1) fail<InputError>("batch_size must be at least 1, not {}", options.batch_size);
    if (!(options.validation_share >= 0 && options.validation_share < 1)) {
        fail<InputError>("the share of rows for validation must be between 0 and 1, not {}", options.validation_share);
    }
    if (options.patience && *options.patience < 1)
        fail<InputError>("patience must be at least 1, not {}", *options.patience);
    if (options.patience && !options.validation && options.validation_share == 0)
        fail<InputError>("patience needs validation");
}

class Fit {
  public:
    Fit(Trainer::State& state, const Examples& examples, const FitOptions& options)
        : state_(state), options_(options), training_(state.prepare(examples), state.objective.data) {
        if (options.validation) {
            validation_.emplace(state.prepare(*options.validation), state.objective.data);
        } else if (options.validation_share > 0) {
            validation_ = training_.set_aside(options.validation_share, seed_for(0));
        }
    }

    /// However it ends, the best epoch's state is not lost.
    ~Fit() {
        if (best_.empty()) return;
        for (size_t i = 0; i < best_.size(); ++i)
            std::memcpy(state_.tensors[i].data(), best_[i].data(), best_[i].bytes());
        state_.steps = best_steps_;
    }

    Fit(const Fit&) = delete;
    Fit& operator=(const Fit&) = delete;

    void run() {
        double least = std::numeric_limits<double>::infinity();
        for (int64_t stale = 0; done_ < options_.epochs && stale != options_.patience;) {
            const Epoch epoch = run_epoch();
            if (!options_.patience) continue;
            ++stale;
            if (!(epoch.validation_loss < least)) continue;
            least = epoch.validation_loss.value();
            stale = 0;
            std::vector<Tensor> copies;
            for (const Tensor& tensor : state_.tensors) copies.push_back(tensor.clone());
            best_ = std::move(copies);
            best_steps_ = state_.steps;
        }
    }

  private:
    uint64_t seed_for(int64_t epoch) const { return derive_seed(~state_.options.seed, static_cast<uint64_t>(epoch)); }

    Epoch run_epoch() {
        Epoch epoch{std::ssize(state_.history) + 1};
        Rows order = training_.rows;
        if (options_.shuffle) shuffle(order, seed_for(epoch.number));
        epoch.loss = pass(training_, order, true, epoch.number);
        if (validation_) epoch.validation_loss = pass(*validation_, validation_->rows, false, epoch.number);
        state_.history.push_back(epoch);
        ++done_;
        if (options_.on_progress) options_.on_progress(static_cast<double>(done_), epoch);
        return epoch;
    }

    /// The mean loss, with each batch counting for as much as its rows do.
    double pass(const Dataset& data, std::span<const int64_t> order, bool updates, int64_t epoch) {
        double sum = 0;
        double weight = 0;
        for (size_t first = 0; first < order.size();) {
            const size_t count = std::min(static_cast<size_t>(options_.batch_size), order.size() - first);
            const Batch batch = data.batch_of(order.subspan(first, count));
            const std::vector<double> weights =
                batch.sample_weight ? to_doubles(*batch.sample_weight) : std::vector{static_cast<double>(count)};
            const double own = std::accumulate(weights.begin(), weights.end(), 0.0);
            sum += own * state_.run(batch, updates);
            weight += own;
            first += count;
            allow_interrupt();
            if (updates && options_.on_progress && Clock::now() - last_told_ >= kProgressInterval) {
                last_told_ = Clock::now();
                const double part = static_cast<double>(first) / static_cast<double>(order.size());
                options_.on_progress(static_cast<double>(done_) + part, {epoch, sum / weight});
            }
        }
        return weight > 0 ? sum / weight : 0;
    }

    Trainer::State& state_;
    const FitOptions& options_;
    Dataset training_;
    std::optional<Dataset> validation_;
    int64_t done_ = 0;
    std::vector<Tensor> best_;
    int64_t best_steps_ = 0;
    Clock::time_point last_told_ = Clock::now();
};

}  // namespace

void Trainer::fit(const Examples& examples, const FitOptions& options) {
    check(options);
    Fit(*state_, examples, options).run();
}

}  // namespace onnxweld
