// The public names for building, reading and writing a model.
#include <gtest/gtest.h>

#include <concepts>

#include "pins.h"

namespace onnxweld::promises {
namespace {

// expr.h

static_assert(std::semiregular<Expr> && std::convertible_to<int, Expr> && std::convertible_to<double, Expr>);
static_assert(member<DType() const, Expr>(&Expr::dtype));
static_assert(member<size_t() const, Expr>(&Expr::rank));
static_assert(member<bool() const, Expr>(&Expr::is_absent));
static_assert(std::same_as<Exprs, std::vector<Expr>> && std::same_as<Axes, std::vector<int64_t>>);
static_assert(numbered<Keep::No, Keep::Yes>());

template <class Signature>
constexpr bool functions(std::initializer_list<Signature*> /*pinned*/) {
    return true;
}

static_assert(functions<Expr(Expr, Expr)>({operator+, operator-, operator*, operator/, (operator<),
                                           (operator>), operator<=, operator>=, operator&&, operator||}));
static_assert(functions<Expr(Expr, Expr)>({equal, min, max, pow, matmul}));
static_assert(functions<Expr(Expr)>({operator-, operator!, abs, sign, floor, ceil, round, sqrt, exp, expm1, log,
                                     log1p}));
static_assert(functions<Expr(Expr)>({sigmoid, tanh, erf, sin, cos}));
static_assert(functions<Expr(Expr, const Axes&, Keep)>({reduce_sum, reduce_mean, reduce_min, reduce_max}));
static_assert(functions<Expr(Expr, const Axes&)>({transpose, squeeze, unsqueeze}));
static_assert(functions<Expr(Expr, const Exprs&)>({reshape, expand}));
static_assert(functions<Expr(Expr, int64_t)>({softmax, dim}));
static_assert(function<Expr(Expr, Expr, Expr)>(where));
static_assert(function<Expr(Expr, DType)>(cast));
static_assert(function<Expr(Expr, int64_t, Keep)>(argmax));
static_assert(function<Exprs(Expr)>(dims));
static_assert(function<Expr(Expr, int64_t, Expr, Expr, int64_t)>(slice));
static_assert(function<Expr(const Exprs&, int64_t)>(concat));
static_assert(function<Expr(Expr, Expr, int64_t)>(gather));

// model.h

using Names = std::vector<std::string>;

static_assert(std::copyable<Model>);
static_assert(function<Model(const std::filesystem::path&, size_t)>(Model::load));
static_assert(function<Model(std::string_view, size_t)>(Model::from_bytes));
static_assert(member<std::string() const, Model>(&Model::to_bytes));
static_assert(member<void(const std::filesystem::path&) const, Model>(&Model::save));
static_assert(member<Model(std::optional<int64_t>) const, Model>(&Model::exported));
static_assert(member<Model(const Names&, const std::optional<Names>&) const, Model>(&Model::extract));
static_assert(requires(const Model model) {
    Model::load("model.onnx");
    Model::from_bytes("");
    model.exported();
    model.extract({"Y"});
});

static_assert(kOnlyMoves<ModelBuilder> && std::constructible_from<ModelBuilder, std::string>);
static_assert(member<Expr(const std::string&, DType, std::vector<DeclaredDim>), ModelBuilder>(&ModelBuilder::input));
static_assert(member<Expr(const std::string&, const Tensor&), ModelBuilder>(&ModelBuilder::parameter));
static_assert(member<Expr(const Tensor&), ModelBuilder>(&ModelBuilder::constant));
static_assert(member<void(const std::string&, Expr), ModelBuilder>(&ModelBuilder::output));
static_assert(member<Model(int64_t) const, ModelBuilder>(&ModelBuilder::build));

TEST(Promises, DefaultArgumentsBuildTheSameModelAsTheirValues) {
    ModelBuilder brief;
    const Expr x = brief.input("X", DType::Float32, {"N", 4});
    brief.output("Y", reduce_sum(x, {1}) + reduce_mean(x, {1}) + reduce_min(x, {1}) + reduce_max(x, {1}));
    brief.output("best", argmax(x, 1));
    brief.output("part", slice(x, 1, 0, 3));

    ModelBuilder full("graph");
    const Expr z = full.input("X", DType::Float32, {"N", 4});
    full.output("Y", reduce_sum(z, {1}, Keep::Yes) + reduce_mean(z, {1}, Keep::Yes) + reduce_min(z, {1}, Keep::Yes) +
                         reduce_max(z, {1}, Keep::Yes));
    full.output("best", argmax(z, 1, Keep::Yes));
    full.output("part", slice(z, 1, 0, 3, 1));

    const Model model = full.build(17);
    EXPECT_EQ(brief.build().to_bytes(), model.to_bytes());
    EXPECT_EQ(model.exported().to_bytes(), model.exported(std::nullopt).to_bytes());
    EXPECT_EQ(model.extract({"Y"}).to_bytes(), model.extract({"Y"}, std::nullopt).to_bytes());
}

}  // namespace
}  // namespace onnxweld::promises
