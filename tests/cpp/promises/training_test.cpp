// The public names for gradients and training. Designated initializers hold the fields to their order.
#include <gtest/gtest.h>

#include <concepts>

#include "pins.h"

namespace onnxweld::promises {
namespace {

using Names = std::vector<std::string>;

// grad.h

static_assert(member<std::optional<Names>>(&GradOptions::wrt));
static_assert(member<std::optional<std::string>>(&GradOptions::loss_output));
static_assert(member<std::string>(&GradOptions::suffix));
static_assert(requires { GradOptions{.wrt = {}, .loss_output = {}, .suffix = {}}; });
static_assert(function<Names(const Model&)>(parameters));
static_assert(function<Model(const Model&, const GradOptions&)>(grad));

// trainer.h

constexpr Schedule kSchedule;
static_assert(numbered<Schedule::Kind::Constant, Schedule::Kind::InverseScaling, Schedule::Kind::Optimal,
                       Schedule::Kind::Cosine>());
static_assert(member<Schedule::Kind>(&Schedule::kind) && kSchedule.kind == Schedule::Kind::Constant);
static_assert(member<double>(&Schedule::power) && kSchedule.power == 0.5);
static_assert(member<double>(&Schedule::alpha) && kSchedule.alpha == 1e-4);
static_assert(member<int64_t>(&Schedule::steps) && kSchedule.steps == 0);
static_assert(member<double>(&Schedule::final_rate) && kSchedule.final_rate == 0);
static_assert(requires { Schedule{.kind = {}, .power = 0, .alpha = 0, .steps = 0, .final_rate = 0}; });

constexpr Optimizer kOptimizer;
static_assert(numbered<Optimizer::Kind::Sgd, Optimizer::Kind::Adam, Optimizer::Kind::AdamW>());
static_assert(member<Optimizer::Kind>(&Optimizer::kind) && kOptimizer.kind == Optimizer::Kind::Sgd);
static_assert(member<double>(&Optimizer::learning_rate) && kOptimizer.learning_rate == 1e-2);
static_assert(member<double>(&Optimizer::weight_decay) && kOptimizer.weight_decay == 0);
static_assert(member<Schedule>(&Optimizer::schedule) && kOptimizer.schedule.kind == Schedule::Kind::Constant);
static_assert(member<double>(&Optimizer::momentum) && kOptimizer.momentum == 0);
static_assert(member<double>(&Optimizer::dampening) && kOptimizer.dampening == 0);
static_assert(member<bool>(&Optimizer::nesterov) && !kOptimizer.nesterov);
static_assert(member<double>(&Optimizer::beta1) && kOptimizer.beta1 == 0.9);
static_assert(member<double>(&Optimizer::beta2) && kOptimizer.beta2 == 0.999);
static_assert(member<double>(&Optimizer::eps) && kOptimizer.eps == 1e-8);
static_assert(requires {
    Optimizer{.kind = {}, .learning_rate = 0, .weight_decay = 0, .schedule = {}, .momentum = 0, .dampening = 0};
    Optimizer{.dampening = 0, .nesterov = false, .beta1 = 0, .beta2 = 0, .eps = 0};
});

static_assert(numbered<Loss::Square, Loss::Absolute, Loss::Elastic, Loss::Log, Loss::CrossEntropy>());
static_assert(member<Loss>(&TrainerOptions::loss) && member<Optimizer>(&TrainerOptions::optimizer));
static_assert(member<std::optional<std::string>>(&TrainerOptions::output));
static_assert(member<std::optional<std::string>>(&TrainerOptions::loss_output));
static_assert(member<std::optional<Names>>(&TrainerOptions::wrt));
static_assert(member<double>(&TrainerOptions::l1) && member<double>(&TrainerOptions::l2));
static_assert(member<int>(&TrainerOptions::threads) && member<uint64_t>(&TrainerOptions::seed));
static_assert(requires {
    TrainerOptions{.loss = {}, .optimizer = {}, .output = {}, .loss_output = {}, .wrt = {}, .l1 = 0};
    TrainerOptions{.l1 = 0, .l2 = 0, .threads = 0, .seed = 0};
});

static_assert(member<Feeds>(&Examples::inputs) && member<std::optional<Tensor>>(&Examples::target));
static_assert(member<std::optional<Tensor>>(&Examples::sample_weight));
static_assert(requires { Examples{.inputs = {}, .target = {}, .sample_weight = {}}; });

static_assert(member<int64_t>(&Epoch::number) && member<double>(&Epoch::loss));
static_assert(member<std::optional<double>>(&Epoch::validation_loss));

static_assert(member<int64_t>(&FitOptions::epochs) && member<int64_t>(&FitOptions::batch_size));
static_assert(member<bool>(&FitOptions::shuffle) && member<std::optional<Examples>>(&FitOptions::validation));
static_assert(member<double>(&FitOptions::validation_share) && member<std::optional<int64_t>>(&FitOptions::patience));
static_assert(member<std::function<void(double, const Epoch&)>>(&FitOptions::on_progress));
static_assert(requires {
    FitOptions{.epochs = 0, .batch_size = 0, .shuffle = false, .validation = {}, .validation_share = 0};
    FitOptions{.validation_share = 0, .patience = {}, .on_progress = {}};
});

static_assert(kOnlyMoves<Trainer> && std::constructible_from<Trainer, const Model&, TrainerOptions>);
static_assert(member<double(const Examples&), Trainer>(&Trainer::step));
static_assert(member<double(const Examples&), Trainer>(&Trainer::evaluate));
static_assert(member<void(const Examples&, const FitOptions&), Trainer>(&Trainer::fit));
static_assert(member<std::map<std::string, Tensor>() const, Trainer>(&Trainer::weights));
static_assert(member<const std::vector<Epoch>&() const, Trainer>(&Trainer::history));
static_assert(member<Model() const, Trainer>(&Trainer::to_model));
static_assert(member<void(const std::filesystem::path&) const, Trainer>(&Trainer::save));
static_assert(function<Trainer(const std::filesystem::path&, int)>(Trainer::load));
static_assert(member<std::pair<Model, Feeds>(const Examples&) const, Trainer>(&Trainer::step_model));

static_assert(requires(const Model model, Trainer trainer, const Examples examples) {
    grad(model);
    Trainer(model);
    trainer.fit(examples);
    Trainer::load("checkpoint.onnx");
});

// These options hold strings or maps, so their defaults cannot be read while compiling.

TEST(Promises, GradOptionsKeepTheirDefaults) {
    const GradOptions options;
    EXPECT_FALSE(options.wrt || options.loss_output);
    EXPECT_EQ(options.suffix, "_grad");
}

TEST(Promises, TrainerOptionsKeepTheirDefaults) {
    const TrainerOptions options;
    EXPECT_EQ(options.loss, Loss::Square);
    EXPECT_EQ(options.optimizer.kind, Optimizer::Kind::Sgd);
    EXPECT_EQ(options.optimizer.learning_rate, 1e-2);
    EXPECT_EQ(options.optimizer.momentum, 0.9);
    EXPECT_FALSE(options.output || options.loss_output || options.wrt);
    EXPECT_EQ(options.l1, 0);
    EXPECT_EQ(options.l2, 0);
    EXPECT_EQ(options.threads, 0);
    EXPECT_EQ(options.seed, 0);
}

TEST(Promises, FitOptionsKeepTheirDefaults) {
    const FitOptions options;
    EXPECT_EQ(options.epochs, 10);
    EXPECT_EQ(options.batch_size, 32);
    EXPECT_TRUE(options.shuffle);
    EXPECT_FALSE(options.validation || options.patience || options.on_progress);
    EXPECT_EQ(options.validation_share, 0);
}

}  // namespace
}  // namespace onnxweld::promises
