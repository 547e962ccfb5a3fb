// A call works on the stream's own buffers only through WriteRows, which logs the live rows that it overwrites. All
// other state is made anew, and takes the old one's place once the call has succeeded.
#include "onnxweld/stream.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/memory/undo_log.h"
#include "base/os.h"
#include "base/tensors.h"
#include "base/threads/sole_owner.h"
#include "ops/tensor/cache.h"
#include "runtime/executor.h"
#include "runtime/stream/blank_state.h"
#include "runtime/stream/stream_request.h"

namespace onnxweld {
namespace {

/// One state's value. Copies of a stream share it, so it is written in place only while it has one owner.
struct Held {
    Datum value;
    int64_t length = 0;  ///< Of a cache with spare capacity: the rows that are live.
};

/// Memory that goes back to the system when it is freed, and whose spare rows take none until they are written. The
/// recycling pool would keep each outgrown buffer.
Tensor unpooled(DType dtype, const Shape& shape) {
    const size_t bytes = bytes_of(dtype, shape);
    if (bytes < kRecycledFrom) return {dtype, shape};
    const std::shared_ptr<void> pages = os::zero_pages(bytes);
    return Tensor::borrow(dtype, shape, pages.get(), charge(bytes, pages));
}

/// Whether a buffer has this shape, or more rows.
bool has_room(const Datum& buffer, DType dtype, Shape shape, size_t axis) {
    if (!buffer.is_tensor() || buffer.tensor().dtype() != dtype || buffer.tensor().rank() != shape.size()) return false;
    shape[axis] = std::max(shape[axis], buffer.tensor().shape()[axis]);
    return shape == buffer.tensor().shape() && is_sole_owner(buffer.tensor().owner());
}

/// A cache's live rows, in a buffer of at least this capacity. That is `spare` if it has room, and else a new one.
Tensor with_capacity(const Held& cache, size_t axis, int64_t capacity, Datum spare = {}) {
    const Tensor& old = cache.value.tensor();
    Shape shape = old.shape();
    const int64_t old_capacity = std::exchange(shape[axis], capacity);
    if (!has_room(spare, old.dtype(), shape, axis)) spare = {};
    Tensor moved = spare.is_none() ? unpooled(old.dtype(), shape) : spare.tensor();
    capacity = moved.shape()[axis];
    const int64_t row_bytes = shape.count(axis + 1, shape.size()) * static_cast<int64_t>(size_of(old.dtype()));
    for (int64_t lane = 0; cache.length * row_bytes > 0 && lane < shape.count(0, axis); ++lane) {
        std::copy_n(static_cast<const std::byte*>(old.data()) + lane * old_capacity * row_bytes,
                    cache.length * row_bytes, static_cast<std::byte*>(moved.data()) + lane * capacity * row_bytes);
    }
    return moved;
}

/// The same elements, without counting as one of their owners.
Datum lent(const Datum& datum) {
    if (!datum.is_tensor()) return datum;
    const Tensor& tensor = datum.tensor();
    return Tensor::borrow(tensor.dtype(), tensor.shape(), tensor.data(), {}, tensor.device());
}

bool is_same_memory(const Datum& a, const Datum& b) {
    return a.is_tensor() && b.is_tensor() && a.tensor().data() == b.tensor().data() &&
           a.tensor().dtype() == b.tensor().dtype() && a.tensor().shape() == b.tensor().shape();
}

Datum copy_on_host(const Datum& datum) {
    return datum.is_tensor() ? host_copy(datum.tensor()) : owning(datum);
}

bool is_placeholder(const StatePort& port, const Datum& next) {
    return port.may_get_placeholder && next.is_tensor() && next.tensor().rank() > 0 && next.tensor().shape()[0] == 0;
}

/// Whether the plan makes this state's next value by writing rows into the last.
bool writes_rows(const Plan& plan, const StreamRequest::Slots& slots) {
    if (!slots.output) return false;
    return plan.writes_rows(slots.input, *slots.output) && plan.may_overwrite(slots.input, *slots.output);
}

}  // namespace

struct Stream::State {
    std::shared_ptr<const Engine> engine;
    std::vector<StatePort> ports;
    Feeds initial;

    std::vector<Held> held;     ///< For each port. Empty before the first call.
    std::vector<Datum> spares;  ///< For each port: its buffer from before a reset, whose pages cost no faults.
    std::shared_ptr<const StreamRequest> last;  ///< The request of the last call.

    std::vector<Datum> run(const Feeds& feeds, const std::vector<std::string>& outputs) {
        if (!last || !last->serves(outputs, feeds)) last = StreamRequest::find(*engine, ports, outputs, feeds);
        if (!held.empty()) return advance(held, feeds);
        std::vector<Held> first = first_values(feeds);
        std::vector<Datum> results = advance(first, feeds);
        held = std::move(first);
        return results;
    }

    std::vector<Held> first_values(const Feeds& feeds) {
        spares.resize(ports.size());
        Feeds known = feeds;
        known.insert(initial.begin(), initial.end());
        BlankState blank(*engine, known);
        std::vector<Held> values;
        for (size_t i = 0; i < ports.size(); ++i) {
            const auto given = initial.find(ports[i].input.name);
            Held& state = values.emplace_back(given != initial.end() ? given->second : blank.of(ports[i]));
            if (last->slots[i].length) {
                state.length = state.value.tensor().shape()[axis_of(i)];
                grow(state, i, state.length + 1, std::exchange(spares[i], {}));
            }
            move_to(engine->device(), {&state.value, 1});
        }
        return values;
    }

    size_t axis_of(size_t cache) const { return ports[cache].axis.value_or(0); }

    void grow(Held& cache, size_t port, int64_t needed, Datum spare = {}) const {
        cache.value = with_capacity(cache, axis_of(port), round_up(needed, kGrowthRows), std::move(spare));
    }

    std::vector<Datum> arrange(const std::vector<Held>& values, const Feeds& feeds) const {
        std::vector<Datum> inputs = last->request->arrange(feeds);
        Tensor length = Tensor::scalar(int64_t{0});  // Most caches have the same.
        for (size_t i = 0; i < ports.size(); ++i) {
            const StreamRequest::Slots& slots = last->slots[i];
            inputs[slots.input] = lent(values[i].value);
            if (!slots.length) continue;
            if (length.values<int64_t>().front() != values[i].length) length = Tensor::scalar(values[i].length);
            inputs[*slots.length] = length;
        }
        return inputs;
    }

    /// Grows the caches that the plan would copy into larger buffers. It takes them one at a time, so that the old and
    /// the new never exist whole. Returns whether there were any.
    bool make_room(std::vector<Held>& values, const Plan& plan) const {
        bool has_grown = false;
        for (size_t i = 0; i < ports.size(); ++i) {
            const StreamRequest::Slots& slots = last->slots[i];
            if (!slots.length || !slots.output || !writes_rows(plan, slots)) continue;
            const int64_t needed = plan.outputs[*slots.output].shape[axis_of(i)];
            if (needed <= plan.inputs[slots.input].shape[axis_of(i)]) continue;
            grow(values[i], i, needed);
            has_grown = true;
        }
        return has_grown;
    }

    /// A stage updates in place an input that nothing else holds. So each buffer is lent with an owner of its own.
    std::vector<Datum> compute_in_stages(const Plan& first, const std::vector<Held>& values, std::vector<Datum> inputs,
                                         UndoLog& log) const {
        last->request->check(inputs);
        std::vector<std::weak_ptr<void>> loans;
        for (size_t i = 0; i < ports.size(); ++i) {
            if (!values[i].value.is_tensor() || !is_sole_owner(values[i].value.tensor().owner())) continue;
            const Tensor& buffer = values[i].value.tensor();
            const auto loan = std::make_shared<char>();
            inputs[last->slots[i].input] = Tensor::borrow(buffer.dtype(), buffer.shape(), buffer.data(), loan);
            loans.push_back(loan);
            log.protect(buffer.data());
        }
        Context::current().check_cancellation();
        std::vector<Datum> outputs = run_stages(first, std::move(inputs));

        // With a second owner, any other output that is still a part of a buffer gets copied.
        std::vector<std::shared_ptr<void>> second_owners(loans.size());
        std::ranges::transform(loans, second_owners.begin(), &std::weak_ptr<void>::lock);
        std::vector<Datum> owned(outputs.size());
        for (size_t i = 0; i < ports.size(); ++i) {
            const std::optional<size_t> output = last->slots[i].output;
            if (output && is_same_memory(outputs[*output], values[i].value)) owned[*output] = values[i].value;
        }
        for (size_t o = 0; o < outputs.size(); ++o) {
            if (owned[o].is_none()) owned[o] = owning(outputs[o]);
        }
        return owned;
    }

    /// All the request's outputs, with caches updated in place where that can be undone.
    std::vector<Datum> compute(std::vector<Held>& values, const Feeds& feeds, UndoLog& log) const {
        const Request& request = *last->request;
        const std::vector<Datum> inputs = arrange(values, feeds);
        if (engine->device() != nullptr) return engine->run(request, inputs);
        const std::shared_ptr<const Plan> plan = request.plan_for(inputs);
        if (!plan->symbolic->is_direct) return compute_in_stages(*plan, values, inputs, log);
        if (make_room(values, *plan)) return compute(values, feeds, log);

        std::vector<Datum> outputs(plan->outputs.size());
        for (size_t i = 0; i < ports.size(); ++i) {
            const StreamRequest::Slots& slots = last->slots[i];
            const Tensor& buffer = values[i].value.tensor();
            if (!slots.output || !writes_rows(*plan, slots) || !is_sole_owner(buffer.owner()) ||
                buffer.shape() != plan->outputs[*slots.output].shape) {
                continue;
            }
            outputs[*slots.output] = buffer;
            log.protect(buffer.data());
        }
        std::vector<void*> terminals;
        terminals.reserve(inputs.size() + outputs.size());
        for (const Datum& input : inputs) terminals.push_back(input.tensor().data());
        for (size_t o = 0; o < outputs.size(); ++o) {
            if (outputs[o].is_none()) outputs[o] = Tensor(plan->outputs[o].dtype, plan->outputs[o].shape);
            terminals.push_back(outputs[o].tensor().data());
        }
        execute(Context::current(), *plan, terminals.data());
        return outputs;
    }

    std::vector<Datum> advance(std::vector<Held>& values, const Feeds& feeds) const {
        UndoLog log;
        std::vector<Datum> outputs = compute(values, feeds, log);
        std::vector<Datum> results(outputs.begin(), outputs.begin() + static_cast<ptrdiff_t>(last->result_count));
        if (engine->device() != nullptr) move_to(device_among(last->request->arrange(feeds)), results);
        check_next_values(outputs);

        log.commit();
        for (size_t i = 0, cache = 0; i < ports.size(); ++i) {
            const StreamRequest::Slots& slots = last->slots[i];
            const int64_t length = slots.length ? outputs.back().tensor().values<int64_t>()[cache++] : 0;
            if (!slots.output || is_placeholder(ports[i], outputs[*slots.output])) continue;
            values[i] = {std::move(outputs[*slots.output]), length};
        }
        return results;
    }

    /// A model may declare less of an output than of the input that it replaces.
    void check_next_values(std::span<const Datum> outputs) const {
        for (size_t i = 0; i < ports.size(); ++i) {
            const std::optional<size_t> output = last->slots[i].output;
            if (!output || is_placeholder(ports[i], outputs[*output]) ||
                conforms(outputs[*output], ports[i].input.type, true))
                continue;
            fail<InputError>("output '{}' is {}, and cannot replace input '{}', which is {}", ports[i].output,
                             describe(outputs[*output]), ports[i].input.name, ports[i].input.type);
        }
    }
};

Stream Session::stream(const StatePairs& pairs, const Feeds& initial) const {
    Stream::State state{engine_, find_state(*engine_, pairs, initial)};
    for (const StatePort& port : state.ports) {
        const auto given = initial.find(port.input.name);
        if (given == initial.end()) continue;
        if (!conforms(given->second, port.input.type, true)) {
            fail<InputError>("the initial value of '{}': expected {}, got {}", port.input.name, port.input.type,
                             describe(given->second));
        }
        state.initial.emplace(port.input.name, copy_on_host(given->second));
    }
    return Stream(std::make_unique<Stream::State>(std::move(state)));
}

Stream::Stream(std::unique_ptr<State> state) : state_(std::move(state)) {}

Stream::~Stream() = default;
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;

std::vector<Datum> Stream::run(const Feeds& feeds, const std::vector<std::string>& outputs, const RunOptions& options) {
    return Cancellation(options.time_limit, options.stop).watch([&] {
        return state_->engine->within_budgets([&] { return state_->run(feeds, outputs); });
    });
}

Feeds Stream::state() const {
    Feeds copies;
    for (size_t i = 0; i < state_->held.size(); ++i) {
        const Held& held = state_->held[i];
        copies[state_->ports[i].input.name] = state_->last->slots[i].length
                                                  ? with_capacity(held, state_->axis_of(i), held.length)
                                                  : copy_on_host(held.value);
    }
    for (const auto& [name, value] : state_->initial) {
        if (!copies.contains(name)) copies.emplace(name, copy_on_host(value));
    }
    return copies;
}

void Stream::reset() {
    for (size_t i = 0; i < state_->held.size(); ++i) {
        if (state_->last->slots[i].length) state_->spares[i] = std::move(state_->held[i].value);
    }
    state_->held.clear();
}

Stream Stream::copy() const {
    State copied = *state_;
    std::ranges::fill(copied.spares, Datum());
    return Stream(std::make_unique<State>(std::move(copied)));
}

}  // namespace onnxweld
