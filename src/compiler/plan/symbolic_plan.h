// The costly part of compiling, which does not depend on sizes: a graph as a list of steps over buffers, with every
// extent, stride and offset a Dim.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/passes/fold.h"
#include "compiler/plan/size_index.h"
#include "graph/op_table/call.h"
#include "loop_ir/iteration_space.h"

namespace onnxweld {

class Backend;
struct CompileOptions;
struct Snapshots;

/// A graph that compiles itself for the inputs that come: a subgraph, or a later stage.
class Executable {
  public:
    virtual ~Executable() = default;
    virtual std::vector<Datum> run(std::vector<Datum> inputs) const = 0;
};

/// What all the plans of one session share. The runtime supplies it.
class SessionStore : public Evaluator {
  public:
    using Pointer = std::shared_ptr<const void>;

    /// What `make` gives, made once for as long as anyone holds it. It keeps `source` alive.
    virtual Pointer find_or_make(const Pointer& source, const std::string& variant,
                                 const std::function<Pointer()>& make) = 0;

    /// Returns an executable for the graph, reusing the session's if it has one for the same graph. Most guards of a
    /// stage change nothing that follows it, so without this a chain of stages would be compiled again for each
    /// combination of their outcomes.
    virtual std::shared_ptr<const Executable> executable(Graph graph, const CompileOptions& options) = 0;
};

struct CompileOptions {
    const Backend* backend;
    std::shared_ptr<SessionStore> store;

    /// If false, each of the user's nodes runs by itself, as written.
    bool optimize = true;

    /// Whether a result may be an input or a constant itself, rather than a copy.
    bool may_alias = false;

    /// How many stages of the same graph run before this one.
    size_t earlier_stages = 0;

    Evaluator* evaluator() const { return optimize ? store.get() : nullptr; }
};

/// What errors and profiles say of a step.
struct StepInfo {
    std::string op_type;  ///< "Fused" for a loop, else the operator of the kernel, with "+Fused" if it has an epilogue.
    Origins origins;
    bool is_copy = false;  ///< Whether it only moves an operand of those nodes to or from a device.
};

struct Buffer {
    enum class Kind : uint8_t { Input, Output, Constant, Sizes, Temporary };

    Kind kind = Kind::Temporary;
    Type type;            ///< With the contents, for Sizes.
    size_t terminal = 0;  ///< Which input or output.
    Tensor constant;      ///< Its elements, unless every step that reads it holds them packed.
    size_t first_step = 0;
    size_t last_step = 0;
    size_t last_writing_step = 0;
};

using BufferId = int;

struct Access {
    BufferId buffer = kAbsent;
    View view;
    bool writes = false;
    bool by_row = false;  ///< Whether it is cut when its step is. Otherwise each block of rows sees the whole.
};

struct SymbolicStep {
    std::shared_ptr<const StepInfo> info;
    std::vector<Access> accesses;
    Kernel kernel;
    std::optional<size_t> twin;  ///< See twin_steps.h.
    AxisSet row_axes = 0;        ///< The axes along which the step may be cut into blocks that run apart.

    /// The size of its kernel's integer-list attributes, which for a forest are as large as other kernels' weights.
    double attribute_bytes = 0;

    /// Whether it is a MatMul whose right operand is a stack of matrices. It may be cut along any axis but the last.
    bool is_batched_matmul = false;

    /// Pairs of a buffer that the step reads and one that it writes, which may be the very same memory.
    std::vector<std::pair<BufferId, BufferId>> in_place;
};

/// Where a datum comes from after the steps have run. Slots hold the inputs, then the steps' outputs, then each
/// dynamic op's results in turn.
struct Wire {
    int slot = kAbsent;
    Datum constant;  ///< Used if there is no slot.

    /// Whether nothing reads the slot afterwards. The datum is then handed over, and may be changed in place.
    bool is_last = false;
};

struct DynamicStep {
    std::shared_ptr<const StepInfo> info;  ///< Null for a part of the graph itself.
    DynamicKernel run;
    std::vector<Wire> inputs;
    size_t output_count = 0;
};

struct SymbolicPlan {
    const Backend* backend = nullptr;
    std::shared_ptr<SessionStore> store;

    /// What it was compiled for, of each input: the dtype and rank, or Undefined for what is not a tensor.
    std::vector<std::pair<DType, size_t>> inputs;
    Symbols symbols;

    std::vector<Buffer> buffers;
    std::vector<SymbolicStep> steps;
    Types outputs;
    SizeIndex size_index;

    /// Whether the steps' outputs are the results of the whole, so that nothing below applies.
    bool is_direct = false;
    std::vector<size_t> spent_inputs;                ///< The inputs that only the steps read.
    std::vector<std::pair<size_t, size_t>> updates;  ///< A spent input, and an output that is an update of it.
    std::vector<DynamicStep> dynamic_ops;
    std::shared_ptr<const Executable> rest;
    std::vector<Wire> results;  ///< The inputs of `rest` if there is one, else the results of the whole.
};

/// Specialises, splits, fuses and lowers a simplified graph, for inputs like these. With `snapshots`, it also
/// hands over what it made on the way.
std::shared_ptr<const SymbolicPlan> compile_symbolic_plan(const Graph& graph, std::span<const Datum> inputs,
                                                          const CompileOptions& options,
                                                          Snapshots* snapshots = nullptr);

}  // namespace onnxweld
