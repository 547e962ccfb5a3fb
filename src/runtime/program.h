#pragma once

#include <array>
#include <atomic>

#include "base/lru_cache.h"
#include "compiler/plan/backend.h"
#include "compiler/plan/plan.h"

namespace onnxweld {

/// A normalised graph that can be run, from any number of threads. It compiles itself for the inputs that come, and
/// keeps its symbolic plans and plans in LRU caches.
class Program final : public Executable {
  public:
    static constexpr size_t kMostSymbolicPlans = 16;
    static constexpr size_t kMostPlans = 64;

    /// Whether the shapes of a call are likely to come again. Those of a growing KV cache are not. Its adapted plans
    /// are not kept, so each is made in the memory of the last, which is still in the processor's cache.
    enum class Shapes : bool { Recur, Pass };

    Program(Graph graph, CompileOptions options, Shapes shapes = Shapes::Recur)
        : graph_(std::move(graph)), options_(std::move(options)), shapes_(shapes) {}

    /// Returns null unless a plan for these inputs is cached.
    std::shared_ptr<const Plan> find_plan(std::span<const Datum> inputs) const {
        return plans_.find([&](const Plan& plan) { return plan.fits(inputs); });
    }

    /// The same among the first few plans. Those live as long as the program, so it takes no lock and no reference.
    const Plan* find_pinned_plan(std::span<const Datum> inputs) const {
        for (const Pinned& pinned : pinned_) {
            const Plan* const plan = pinned.plan.load(std::memory_order_acquire);
            if (plan == nullptr || plan->fits(inputs)) return plan;
        }
        return nullptr;
    }

    std::shared_ptr<const Plan> plan_for(std::span<const Datum> inputs) const;

    /// Runs every stage. Unless the plan is direct, a result may be an input, a constant or another result.
    std::vector<Datum> run(std::vector<Datum> inputs) const override;

    const Graph& graph() const { return graph_; }
    const CompileOptions& options() const { return options_; }
    size_t symbolic_plan_count() const { return symbolic_plans_.size(); }
    size_t plan_count() const { return plans_.size(); }

  private:
    struct Pinned {
        std::atomic<const Plan*> plan = nullptr;
        std::shared_ptr<const Plan> owner;
    };

    Graph graph_;
    CompileOptions options_;
    Shapes shapes_;
    mutable LruCache<SymbolicPlan> symbolic_plans_{kMostSymbolicPlans};
    mutable LruCache<Plan> plans_{kMostPlans};
    mutable std::array<Pinned, 4> pinned_;
};

/// The results of one stage, given its inputs.
std::vector<Datum> run_stage(const Plan& plan, std::vector<Datum> slots);

/// Those of the whole program, given the plan of its first stage.
std::vector<Datum> run_stages(const Plan& first, std::vector<Datum> inputs);

}  // namespace onnxweld
