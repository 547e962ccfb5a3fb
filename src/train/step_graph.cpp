#include "train/step_graph.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "autodiff/row_gradient.h"
#include "autodiff/tape.h"
#include "base/dtypes.h"
#include "compiler/passes/training/coin_flips.h"
#include "compiler/passes/training/sink_slices.h"
#include "runtime/session_cache.h"
#include "train/optimizers.h"

namespace onnxweld {
namespace {

constexpr std::string_view kKeyName = "training.key";

/// Moves each group of nodes forward, to just after the last node that makes or reads one of its inputs. A weight is
/// then updated as soon as the backward pass is done with it, so its gradient, and all that this is made from, dies
/// early. `starts` has the position of each group's first node, and the last group runs to the end.
void hoist_groups(Graph& graph, std::vector<size_t> starts) {
    std::vector<ValueId> viewed(graph.values.size());
    std::iota(viewed.begin(), viewed.end(), 0);
    std::vector<size_t> ready(graph.values.size());
    std::vector<std::pair<size_t, Node>> timed;
    for (Node& node : std::exchange(graph.nodes, {})) timed.emplace_back(timed.size(), std::move(node));
    for (const auto& [time, node] : std::span(timed).first(starts.front())) {
        if (node.op->view) viewed[node.outputs.front()] = viewed[node.inputs.front()];
        for (const ValueId id : node.outputs) ready[id] = time;
        for (const ValueId id : node.inputs) {
            if (id != kAbsent && graph[viewed[id]].kind == Value::Kind::Input) ready[viewed[id]] = time;
        }
    }
    starts.push_back(timed.size());
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
        const auto group = std::span(timed).subspan(starts[i], starts[i + 1] - starts[i]);
        size_t earliest = 0;
        for (const Node& node : group | std::views::values) {
            for (const ValueId id : node.inputs) earliest = std::max(earliest, id == kAbsent ? 0 : ready[id]);
        }
        for (auto& [time, node] : group) {
            time = earliest;
            for (const ValueId id : node.outputs) ready[id] = earliest;
        }
    }
    std::ranges::stable_sort(timed, {}, &std::pair<size_t, Node>::first);
    for (Node& node : timed | std::views::values) graph.nodes.push_back(std::move(node));
}

class StepBuilder {
  public:
    StepBuilder(const Objective& objective, const TrainerOptions& options, const StepForm& form, OwnOperators own)
        : objective_(objective),
          options_(options),
          form_(form),
          own_(own),
          model_(form.is_training_mode ? objective.training : objective.evaluation) {
        if (own != OwnOperators::None) model_ = with_slices_sunk(with_coin_flips(std::move(model_), true));
        if (own == OwnOperators::ForTheCpu) tape_.fuse_attention();
    }

    Graph run() && {
        declare_inputs();
        Exprs inputs = data_;
        inputs.insert(inputs.end(), state_.begin(),
                      state_.begin() + static_cast<ptrdiff_t>(model_.inputs.size() - data_.size()));
        const Exprs results = inline_graph(tape_, model_, inputs);
        name_step("loss", "Loss");
        Expr loss = mean_loss(objective_, results.front(), target_, form_.target, sample_weight_);
        if (form_.updates && options_.l1 + options_.l2 > 0) loss = penalised(loss);
        add_output("training.loss", cast(loss, DType::Float64));
        if (form_.updates) add_updates(loss, std::span(results).subspan(1));
        graph_.prune();
        return optimised(graph_);
    }

  private:
    std::span<const Expr> weights() const { return std::span(state_).first(objective_.weights.size()); }

    Expr input(const std::string& name, const Type& type) {
        return tape_.input({Value::Kind::Input, name, {type.dtype, type.dims}}, {name, as_declared(type)});
    }

    void declare_inputs() {
        const auto terminals = std::span(model_.inputs);
        for (const auto& [id, port] : terminals.first(objective_.data.size()))
            data_.push_back(tape_.input(model_[id], port));
        const TargetForm& target = form_.target;
        if (target.dtype != DType::Undefined) {
            Dims dims(target.rank, Dim::unknown());
            if (target.ends_in_one && target.rank > 1) dims.back() = 1;
            target_ = input("training.target", {target.dtype, dims});
        }
        if (form_.sample_weight != DType::Undefined) {
            sample_weight_ = input("training.sample_weight", {form_.sample_weight, {Dim::unknown()}});
        }
        const DType dtype = model_[terminals[data_.size()].value].type.dtype;
        schedule_ = input("training.coefficients", {dtype, {coefficient_count(options_)}});
        input(std::string(kKeyName), {DType::Float64});
        for (const auto& [id, port] : terminals.subspan(data_.size()))
            state_.push_back(input(port.name, model_[id].type));
        for (size_t i = 0; i < objective_.weights.size(); ++i) {
            if (form_.updates) tape_.watch(state_[i]);
            for (const std::string_view slot : slot_names(options_)) {
                state_.push_back(input(text("{}.{}", objective_.weights[i], slot), type_of(state_[i])));
            }
        }
    }

    /// What is built from here on goes by this name in errors and profiles.
    void name_step(std::string name, std::string op_type) {
        tape_.origins = {std::make_shared<Origin>(Origin{std::move(name), std::move(op_type), next_position_++})};
        starts_.push_back(graph_.nodes.size());
    }

    Expr penalised(Expr loss) {
        name_step("penalty", "Penalty");
        for (const Expr& weight : weights()) {
            const auto total = [&](Expr x) {
                return cast(reduce_sum(x, axis_range(0, x.rank()), Keep::No), loss.dtype());
            };
            if (options_.l1 != 0) loss = loss + options_.l1 * total(abs(weight));
            if (options_.l2 != 0) loss = loss + options_.l2 * total(weight * weight);
        }
        return loss;
    }

    void add_output(const std::string& name, Expr value) {
        graph_.outputs.push_back({tape_.id_of(value), {name, as_declared(type_of(value))}});
    }

    size_t first_slot(size_t weight) const { return model_.inputs.size() - data_.size() + weight * slot_count_; }

    void add_updates(Expr loss, std::span<const Expr> statistics) {
        Exprs gradients =
            tape_.gradients({loss}, {scalar(loss, loss.dtype(), 1)}, {weights().begin(), weights().end()});
        starts_.clear();
        name_step("check", "IsFinite");
        constexpr double kInfinity = std::numeric_limits<double>::infinity();
        limit_ = where(abs(loss) < kInfinity, scalar(loss, loss.dtype(), kInfinity), 0);
        name_step("schedule", "Schedule");
        for (const int64_t i : axis_range(0, coefficient_count(options_)))
            coefficients_.push_back(gather(schedule_, i, 0));
        next_ = state_;
        for (size_t i = 0; i < statistics.size(); ++i)
            next_[gradients.size() + i] = if_sound(statistics[i], statistics[i], state_[gradients.size() + i]);
        if (options_.accumulate > 1) accumulate(gradients, coefficients_.back());
        if (!form_.only_accumulates) descend(gradients);
        for (const size_t i : written_state(objective_, options_, form_))
            add_output(tape_.value(state_[i]).name + ".next", next_[i]);
        hoist_groups(graph_, starts_);
    }

    /// The new value of a tensor of the state where both the loss and `cause` are finite, and otherwise the old.
    Expr if_sound(Expr cause, Expr value, Expr old) const {
        return where(is_float(cause.dtype()) ? abs(cause) < cast(limit_, cause.dtype()) : limit_ > 0, value, old);
    }

    /// Replaces each gradient with its mean over the batches since the last update, of which this has `share`.
    void accumulate(Exprs& gradients, Expr share) {
        for (size_t i = 0; i < gradients.size(); ++i) {
            name_step(objective_.weights[i] + ".accumulate", "Accumulate");
            const size_t place = first_slot(i + 1) - 1;
            const Expr mean = state_[place];
            gradients[i] = mean + cast(share, mean.dtype()) * (gradients[i] - mean);
            next_[place] = where(limit_ > 0, form_.only_accumulates ? gradients[i] : Expr(0), mean);
        }
    }

    void descend(Exprs gradients) {
        std::vector<std::optional<RowGradient>> by_rows(gradients.size());
        for (size_t i = 0; own_ == OwnOperators::ForTheCpu && i < gradients.size(); ++i) {
            name_step(objective_.weights[i] + ".rows", "DistinctRows");
            const std::optional<RowGradient>& found = by_rows[i] = as_row_gradient(gradients[i]);
            if (found) gradients[i] = found->sums;
        }
        name_step("clip", "ClipNorm");
        if (options_.clip_norm) clip_factor_ = clip_factor(gradients, *options_.clip_norm);
        for (size_t i = 0; i < gradients.size(); ++i) {
            // As in torch, a weight that the loss never reads does not even decay.
            if (!tape_.is_reached(state_[i])) continue;
            name_step(objective_.weights[i] + ".update", "Update");
            const auto slots = std::span(state_).subspan(first_slot(i), slot_names(options_.optimizer).size());
            Exprs old{state_[i]};
            old.insert(old.end(), slots.begin(), slots.end());
            const std::optional<RowGradient>& rows = by_rows[i];
            const Exprs next = rows ? updated_by_rows(old, *rows) : updated(old, gradients[i]);
            next_[i] = next.front();
            std::ranges::copy(std::span(next).subspan(1), std::span(next_).subspan(first_slot(i)).begin());
        }
    }

    /// The new weight and its new slots, from the old.
    Exprs updated(const Exprs& old, Expr gradient) const {
        const Expr clipped = clip_factor_.is_absent() ? gradient : gradient * cast(clip_factor_, gradient.dtype());
        Exprs next = update(options_.optimizer, coefficients_, old.front(), clipped, std::span(old).subspan(1));
        // The weight comes last, since the old one is needed until then.
        for (size_t i = next.size(); i-- > 0;) next[i] = if_sound(gradient, next[i], old[i]);
        return next;
    }

    /// The same, with no gradient as large as the table. All rows take the step of a zero gradient, which for plain SGD
    /// is none, and then those that were read are overwritten.
    Exprs updated_by_rows(const Exprs& old, const RowGradient& gradient) const {
        Exprs rows;
        for (const Expr& table : old) rows.push_back(gradient.read(table));
        rows = updated(rows, gradient.sums);
        const bool drifts = old.size() > 1 || options_.optimizer.weight_decay != 0;
        Exprs next = drifts ? updated(old, scalar(gradient.sums, gradient.sums.dtype(), 0)) : old;
        for (size_t i = 0; i < next.size(); ++i) next[i] = gradient.written(next[i], rows[i]);
        return next;
    }

    const Objective& objective_;
    const TrainerOptions& options_;
    const StepForm& form_;
    OwnOperators own_;
    Graph model_;
    size_t slot_count_ = slot_names(options_).size();
    Graph graph_{.name = "training_step"};
    Tape tape_{graph_, options_.straight_through};
    size_t next_position_ = size_t{1} << 32;  ///< After all of the model's nodes.
    std::vector<size_t> starts_;              ///< How many nodes there were at each `name_step`.
    Exprs data_;
    Exprs state_;
    Exprs next_;  ///< The state after the step.
    Expr limit_;  ///< Infinity if the loss is finite, and otherwise 0.
    Expr clip_factor_;
    Expr target_;
    Expr sample_weight_;
    Expr schedule_;  ///< The coefficients, as one vector.
    Exprs coefficients_;
};

}  // namespace

std::vector<std::string_view> slot_names(const TrainerOptions& options) {
    std::vector<std::string_view> names = slot_names(options.optimizer);
    if (options.accumulate > 1) names.emplace_back("gradient");
    return names;
}

size_t coefficient_count(const TrainerOptions& options) {
    return Coefficients().size() + (options.accumulate > 1 ? 1 : 0);
}

std::vector<size_t> written_state(const Objective& objective, const TrainerOptions& options, const StepForm& form) {
    if (!form.updates) return {};
    const size_t weights = objective.weights.size();
    const size_t first_slot = weights + objective.statistics.size();
    const size_t slots = slot_names(options).size();
    std::vector<size_t> places;
    for (size_t i = 0; i < first_slot + weights * slots; ++i) {
        const bool is_statistic = i >= weights && i < first_slot;
        const bool is_last_slot = i >= first_slot && (i - first_slot + 1) % slots == 0;
        if (!form.only_accumulates || is_statistic || is_last_slot) places.push_back(i);
    }
    return places;
}

Graph step_graph(const Objective& objective, const TrainerOptions& options, const StepForm& form, OwnOperators own) {
    return StepBuilder(objective, options, form, own).run();
}

void seed_from_key(Graph& graph) {
    const auto key = std::ranges::find(graph.inputs, kKeyName, [](const Terminal& input) { return input.port.name; });
    int64_t stream = 0;
    for (Node& node : graph.nodes) {
        if (!node.op->random || !node.op->kernel) continue;
        Revision{graph, node}.set_input(1, key->value);
        node.attributes.set("_stream", stream++);
    }
}

}  // namespace onnxweld
