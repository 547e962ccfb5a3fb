// The public names for running, timing and comparing. Designated initializers hold the fields to their order.
#include <concepts>

#include "pins.h"

namespace onnxweld::promises {
namespace {

using Names = std::vector<std::string>;
using Tensors = std::map<std::string, Tensor>;

// session.h

static_assert(member<int>(&SessionOptions::threads) && SessionOptions{}.threads == 0);
static_assert(member<bool>(&SessionOptions::optimize) && SessionOptions{}.optimize);
static_assert(member<size_t>(&SessionOptions::memory_limit) && SessionOptions{}.memory_limit == 0);
static_assert(requires { SessionOptions{.threads = 1, .optimize = false, .memory_limit = 1}; });

static_assert(std::same_as<Feeds, std::map<std::string, Datum>>);
static_assert(std::copyable<Session> && std::constructible_from<Session, const Model&, SessionOptions>);
static_assert(member<const std::vector<Port>&() const, Session>(&Session::inputs));
static_assert(member<const std::vector<Port>&() const, Session>(&Session::outputs));
static_assert(member<const std::vector<Port>&() const, Session>(&Session::parameters));
static_assert(member<std::vector<Datum>(const Feeds&, const Names&) const, Session>(&Session::run));
static_assert(member<Binding(const Feeds&, const Tensors&) const, Session>(&Session::bind));

static_assert(kOnlyMoves<Binding>);
static_assert(member<void(), Binding>(&Binding::run));
static_assert(member<const Feeds&() const, Binding>(&Binding::outputs));
static_assert(member<void(const Feeds&, const Tensors&), Binding>(&Binding::rebind));

static_assert(requires(const Model model, const Session session, Binding binding, const Feeds feeds) {
    Session(model);
    session.run(feeds);
    session.bind(feeds);
    binding.rebind(feeds);
});

// profile.h

static_assert(member<double>(&Timing::median) && member<double>(&Timing::mean) && member<double>(&Timing::std));
static_assert(member<double>(&Timing::min) && member<double>(&Timing::max) && member<double>(&Timing::total));
static_assert(member<int>(&Timing::repeat) && member<int>(&Timing::number));

static_assert(member<int>(&Rounds::repeat) && Rounds{}.repeat == 10);
static_assert(member<int>(&Rounds::number) && Rounds{}.number == 0);
static_assert(requires { Rounds{.repeat = 1, .number = 1}; });

static_assert(member<std::string>(&ProfileRow::name) && member<std::string>(&ProfileRow::op_type));
static_assert(member<Names>(&ProfileRow::nodes) && member<int>(&ProfileRow::depth));
static_assert(member<Timing>(&ProfileRow::timing) && member<double>(&ProfileRow::share));
static_assert(member<double>(&ProfileRow::flops) && member<double>(&ProfileRow::bytes));
static_assert(member<std::string>(&ProfileRow::executor));

static_assert(member<std::vector<ProfileRow>>(&Profile::rows) && member<Names>(&Profile::folded));
static_assert(member<Timing>(&Profile::wall) && member<size_t>(&Profile::arena_bytes));
static_assert(member<double>(&Profile::plan_seconds));

static_assert(function<Timing(const std::function<void()>&, Rounds)>(measure_time));
static_assert(function<Profile(const Session&, const Feeds&, Rounds)>(profile));
static_assert(requires(const std::function<void()> call, const Session session, const Feeds feeds) {
    measure_time(call);
    profile(session, feeds);
});

// difference.h

static_assert(member<double>(&Tolerance::atol) && Tolerance{}.atol == 1e-5);
static_assert(member<double>(&Tolerance::rtol) && Tolerance{}.rtol == 1e-4);
static_assert(requires { Tolerance{.atol = 0, .rtol = 0}; });

static_assert(member<double>(&Difference::abs) && member<double>(&Difference::rel) && member<double>(&Difference::sum));
static_assert(member<int64_t>(&Difference::n) && member<int64_t>(&Difference::dnan));
static_assert(member<int64_t>(&Difference::outside) && member<std::string>(&Difference::mismatch));
static_assert(member<bool() const, Difference>(&Difference::within_tolerance));

static_assert(function<Difference(const Datum&, const Datum&, Tolerance)>(max_diff));
static_assert(requires(const Datum datum) { max_diff(datum, datum); });

}  // namespace
}  // namespace onnxweld::promises
