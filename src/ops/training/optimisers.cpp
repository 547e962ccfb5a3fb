// One step of an optimiser. The inputs are the rate, the count of earlier steps, and then equally long lists: the
// parameters, their gradients, and each kind of state. The outputs are the new parameters and states, in that order.
#include "ops/rules.h"

namespace onnxweld {
namespace {

constexpr size_t kFirstTensor = 2;

/// What the update of one parameter is made from.
struct Step {
    const Attributes& attributes;
    Expr rate;  ///< Float64, as is `count`, since corrections such as 1 - 0.999^count cancel.
    Expr count;
    Expr parameter;
    Expr gradient;  ///< With that of the L2 penalty.
    Exprs state;

    Expr narrowed(Expr x) const { return cast(x, parameter.dtype()); }
    double epsilon() const { return attributes.real("epsilon", 1e-6F); }
};

/// Gives the new parameter, and then the new state.
using Update = Exprs (*)(const Step& step);

Exprs adagrad(const Step& step) {
    const Expr rate = step.rate / (1 + step.count * step.attributes.real("decay_factor", 0));
    const Expr squares = step.state[0] + step.gradient * step.gradient;
    return {step.parameter - step.narrowed(rate) * step.gradient / (sqrt(squares) + step.epsilon()), squares};
}

Exprs adam(const Step& step) {
    const double alpha = step.attributes.real("alpha", 0.9F);
    const double beta = step.attributes.real("beta", 0.999F);
    const Expr correction = sqrt(1 - pow(beta, step.count)) / (1 - pow(alpha, step.count));
    const Expr rate = step.rate * where(step.count > 0, correction, 1);
    const Expr mean = alpha * step.state[0] + (1 - alpha) * step.gradient;
    const Expr squares = beta * step.state[1] + (1 - beta) * (step.gradient * step.gradient);
    const Expr moved = step.parameter - step.narrowed(rate) * (mean / (sqrt(squares) + step.epsilon()));
    return {moved * (1 - step.attributes.real("norm_coefficient_post", 0)), mean, squares};
}

Exprs momentum(const Step& step) {
    for (const std::string_view required : {"alpha", "beta"}) step.attributes.at(required);
    const double alpha = step.attributes.real("alpha", 0);
    const Expr beta = scalar(step.gradient, step.gradient.dtype(), step.attributes.real("beta", 1));
    const Expr velocity = alpha * step.state[0] + where(step.count > 0, beta, 1) * step.gradient;
    const bool looks_ahead = step.attributes.choice("mode", {"standard", "nesterov"}) == 1;
    const Expr direction = looks_ahead ? step.gradient + alpha * velocity : velocity;
    return {step.parameter - step.narrowed(step.rate) * direction, velocity};
}

Exprs update_all(const Call& c, size_t state_count, Update update) {
    const size_t list_count = 2 + state_count;
    const size_t length = (c.input_count() - kFirstTensor) / list_count;
    if (kFirstTensor + length * list_count != c.input_count()) {
        fail<ModelError>("it needs {} inputs for each parameter, after the rate and the count", list_count);
    }
    expect_floats(c, kFirstTensor, c.input_count());
    const auto number = [&](size_t input) {
        require(product(c.dims(input)) == 1, "input {} must be one number, not of shape {}", input, c.dims(input));
        return cast(squeeze(c.in(input), axis_range(0, c.rank(input))), DType::Float64);
    };
    Exprs results((1 + state_count) * length);
    for (size_t i = 0; i < length; ++i) {
        const auto member = [&](size_t list) {
            const size_t input = kFirstTensor + list * length + i;
            if (!c.has(input)) fail<ModelError>("input {} may not be left out", input);
            return c.in(input);
        };
        Step step{c.attributes, number(0), number(1), member(0), member(1)};
        const double penalty = c.attributes.real("norm_coefficient", 0);
        if (penalty != 0) step.gradient = penalty * step.parameter + step.gradient;
        for (size_t list = 2; list < list_count; ++list) step.state.push_back(member(list));
        const Exprs updated = update(step);
        for (size_t list = 0; list < updated.size(); ++list) results[list * length + i] = updated[list];
    }
    return results;
}

Op optimiser(std::string_view name, size_t state_count, Update update) {
    return {.name = name,
            .domain = "ai.onnx.preview.training",
            .inputs = {kFirstTensor + 2 + state_count, Arity::kAny},
            .outputs = {1, Arity::kAny},
            .decompose = [=](const Call& c) { return update_all(c, state_count, update); }};
}

const Register kOptimisers{optimiser("Adagrad", 1, adagrad), optimiser("Adam", 2, adam),
                           optimiser("Momentum", 1, momentum)};

}  // namespace
}  // namespace onnxweld
