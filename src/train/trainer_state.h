// What stands behind a Trainer.
#pragma once

#include <memory>
#include <vector>

#include "runtime/engine.h"
#include "train/batch.h"
#include "train/step_graph.h"

namespace onnxweld {

/// How far training has come.
struct Counts {
    int64_t steps = 0;          ///< Updates of the weights.
    int64_t pending = 0;        ///< Batches that have been accumulated since the last.
    double pending_weight = 0;  ///< The sum of `weight_of` those batches.
};

/// Mixes a seed with a count, so that each count gives unrelated bits.
uint64_t derive_seed(uint64_t seed, uint64_t count);

/// The model without what `Trainer::save` adds, if it has any of that.
Model without_checkpoint(const Model& model);

struct Trainer::State {
    State(Model given_model, TrainerOptions given_options);

    Model model;  ///< Its trained weights are stale or changing, and are replaced wherever it is written out.
    TrainerOptions options;
    Objective objective;

    /// The weights, the statistics, and each weight's slots, with their names. They are on the trainer's device.
    std::vector<Tensor> tensors;
    std::vector<std::string> names;
    Counts counts;
    std::vector<Epoch> history;

    /// How many of the tensors are the model's own.
    size_t model_tensor_count() const { return objective.weights.size() + objective.statistics.size(); }

    /// Raises InputError for an input that is missing or unknown, and for a target that does not suit.
    Batch prepare(const Examples& examples) const;

    /// Returns the loss and, if `updates` is set, takes one step.
    double run(const Batch& batch, bool updates) { return run(batch, form_of(batch, updates)); }
    double run(const Batch& batch, const StepForm& form);

    /// A rough cost of the last run.
    double cycles() const { return cycles_; }

    StepForm form_of(const Batch& batch, bool updates) const;

    /// The inputs of the step graph.
    void gather_inputs(const Batch& batch, std::vector<Datum>& inputs) const;

    /// As `Trainer::step_model`, but perhaps not in standard operators.
    std::pair<Model, Feeds> step_model(const Examples& examples, OwnOperators own) const;

  private:
    /// A step graph, with the plan that it ran last.
    struct Runner {
        StepForm form;
        std::unique_ptr<const Request> request;
        std::vector<size_t> written;  ///< The tensors that it gives new values.
        std::shared_ptr<const Plan> plan;
        std::vector<bool> is_in_place;  ///< Whether the plan may write each of those over its old value.
    };

    Runner& runner_for(const StepForm& form);
    void adopt_plan(Runner& runner);
    double run_step(const Batch& batch, const StepForm& form);
    void count_step(const Batch& batch, const StepForm& form);
    Shape prediction_shape(const Batch& batch) const;
    double run_in_place(const Runner& runner);
    void execute_step(const Runner& runner, double& loss);
    double run_and_copy(const Runner& runner);
    const Tensor& target_of(const Runner& runner, size_t output) const;

    int threads_;
    Tensor coefficients_;
    Tensor key_{DType::Float64, {}};
    CompileOptions compile_options_;
    std::vector<Runner> runners_;

    /// For each tensor that a plan cannot update in place, where it writes the new value. The two then change places.
    std::vector<Tensor> spares_;

    std::vector<Datum> inputs_;
    std::vector<void*> terminals_;
    double cycles_ = std::numeric_limits<double>::infinity();
};

}  // namespace onnxweld
