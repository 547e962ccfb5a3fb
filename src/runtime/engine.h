// What stands behind a Session.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/context.h"
#include "base/memory.h"
#include "onnxweld/session.h"
#include "runtime/program.h"
#include "runtime/session_cache.h"

namespace onnxweld {

struct StreamRequest;

/// Whether a datum is of a declared type. Inside a sequence, a shape is only a hint, and a tensor must be on the host.
bool conforms(const Datum& datum, const DeclaredType& type, bool check_shape);

/// The threads that a call uses, if this many are asked for; 0 asks for all.
int thread_count(int asked);

/// The graph cut down to one list of outputs, with one set of its parameters fed and the others constant.
struct Request {
    Request(std::vector<std::string> outputs, std::vector<std::string> fed, Graph graph, const CompileOptions& options,
            Program::Shapes shapes = Program::Shapes::Recur);
    std::vector<std::string> output_names;  ///< Empty for the model's own.
    std::vector<std::string> fed_parameters;
    std::vector<Port> inputs;  ///< The model's and the fed parameters, in the graph's order.
    Program program;

    /// Raises InputError, with what was expected and what came, unless the inputs are as the model declares them.
    void check(std::span<const Datum> given) const;

    /// Inputs are checked only if their plan is new, since a plan is for exactly one set of dtypes and shapes.
    std::shared_ptr<const Plan> plan_for(std::span<const Datum> given) const {
        if (std::shared_ptr<const Plan> plan = program.find_plan(given)) return plan;
        check(given);
        return program.plan_for(given);
    }

    /// The same for inputs that may be on a device. Any that decides sizes is replaced by a copy on the host.
    std::shared_ptr<const Plan> plan_for_any(std::span<Datum> given) const;

    /// The inputs in order.
    std::vector<Datum> arrange(const Feeds& feeds) const;

  private:
    mutable std::vector<std::atomic<bool>> decides_sizes_;  ///< For each input, once that has been found.
};

/// A call of more cycles than this, about 10 microseconds, is long enough for the caller to let others run meanwhile.
constexpr double kLongCallCycles = 30'000;

/// The caller's side of a call. Through it, a language binding has results written straight to arrays of its own.
class Caller {
  public:
    virtual ~Caller() = default;

    /// Memory for the next result, where every size is known ahead.
    virtual void* next_output(const TensorShape& output) = 0;

    /// In place of that, all the results, where a size depended on the data or the session has a device. They own their
    /// memory.
    virtual void take_results(std::vector<Datum> results) = 0;

    /// Does long work. Python gives up its lock for that.
    virtual void wait_for(const std::function<void()>& work) { work(); }
};

class Engine {
  public:
    Engine(Model model, const SessionOptions& options);

    const Model& model() const { return model_; }
    const std::vector<Port>& inputs() const { return inputs_; }
    const std::vector<Port>& parameters() const { return parameters_; }
    const std::vector<Port>& outputs() const { return outputs_; }
    int threads() const { return threads_; }
    const Device* device() const { return device_; }
    bool optimizes() const { return options_.optimize; }

    /// Normalised, and otherwise as the user wrote it.
    const Graph& graph() const { return graph_; }

    /// For the model's outputs, with no parameter fed.
    const std::shared_ptr<const Request>& usual_request() const { return usual_; }

    /// Raises InputError for an unknown name, or if `fed` lacks an input.
    std::shared_ptr<const Request> request(const std::vector<std::string>& outputs,
                                           const std::vector<std::string>& fed) const;
    std::shared_ptr<const Request> request(const std::vector<std::string>& outputs, const Feeds& feeds) const;

    /// What the session's streams share.
    LruCache<StreamRequest>& stream_requests() const { return stream_requests_; }

    /// Does `work` with the session's threads, and within its memory limit.
    template <class Work>
    decltype(auto) within_budgets(const Work& work) const {
        const ContextScope scope(threads_);
        const MemoryBudget memory(memory_limit_);
        return minding_memory(work);
    }

    /// The path of every call. With shapes that it has seen before, it is one look-up and then the steps.
    void run(const Request& request, std::span<const Datum> inputs, Caller& caller) const;

    /// The same, for results that are tensors of their own.
    std::vector<Datum> run(const Request& request, std::span<const Datum> inputs) const;

  private:
    static constexpr size_t kMostRequests = 16;

    void read_graph();

    /// The results are on the device if any input is.
    std::vector<Datum> run_on_device(const Request& request, std::vector<Datum> inputs) const;

    /// `fed_parameters` are sorted.
    std::shared_ptr<const Request> make_request(std::vector<std::string> outputs,
                                                std::vector<std::string> fed_parameters) const;

    Model model_;
    CompileOptions options_;
    const Device* device_;
    int threads_;
    size_t memory_limit_;
    Graph graph_;
    std::unordered_map<std::string, ValueId> values_;
    std::unordered_map<std::string, Value::Kind> input_kinds_;
    std::vector<Port> inputs_;
    std::vector<Port> parameters_;
    std::vector<Port> outputs_;
    std::shared_ptr<const Request> usual_;
    mutable LruCache<Request> requests_{kMostRequests};
    mutable LruCache<StreamRequest> stream_requests_{kMostRequests};
};

}  // namespace onnxweld
