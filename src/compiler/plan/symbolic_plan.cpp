#include "compiler/plan/symbolic_plan.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>

#include "base/memory/slabs.h"
#include "compiler/fusion/fuse.h"
#include "compiler/fusion/lower_region.h"
#include "compiler/passes/error_context.h"
#include "compiler/passes/specialise.h"
#include "compiler/plan/append_in_place.h"
#include "compiler/plan/backend.h"
#include "compiler/plan/kernel_call.h"
#include "compiler/plan/snapshots.h"
#include "compiler/plan/split_stage.h"
#include "compiler/plan/twin_steps.h"
#include "graph/op_table/op.h"

namespace onnxweld {
namespace {

constexpr size_t kMostSharedOrigins = 4;

/// Fills a SymbolicPlan from a graph that has been cut down to one stage.
class Lowerer {
  public:
    Lowerer(SymbolicPlan& symbolic, Graph& graph, const CompileOptions& options)
        : symbolic_(symbolic), graph_(graph), builder_(graph), options_(options), backend_(*options.backend) {
        // Slots go by the values that the outputs were, before any is replaced by its copy.
        for (const Terminal& input : graph.inputs) slots_.emplace(input.value, slot_count_++);
        for (const Terminal& output : graph.outputs) slots_.emplace(output.value, slot_count_++);
        backend_.rewrite(graph, options.optimize);
        placements_ = backend_.place(graph, options.optimize);
        buffer_ids_.assign(graph.values.size(), kAbsent);
    }

    void add_steps() {
        for (size_t i = 0; i < graph_.inputs.size(); ++i) add_terminal(graph_.inputs[i].value, Buffer::Kind::Input, i);
        for (size_t i = 0; i < graph_.outputs.size(); ++i) {
            const Placement& placement = placements_[graph_.outputs[i].value];
            add_terminal(placement.buffer, Buffer::Kind::Output, i);
            symbolic_.outputs.push_back(graph_[graph_.outputs[i].value].type);
            merge_origins(output_origins_[placement.buffer], origins_of_views(placements_, graph_.outputs[i].value));
        }
        regions_ = fuse(graph_, placements_, options_.optimize, backend_.takes_epilogues());
        if (options_.optimize) order_regions(graph_, placements_, regions_);
        std::vector<const Region*> last_reader(graph_.values.size());
        for (const Region& region : regions_) {
            for_each_node(region, [&](const Node& node) {
                for (const ValueId input : node.inputs) {
                    // To read a part of a Concat is to read that too.
                    for (ValueId id = input == kAbsent ? kAbsent : placements_[input].buffer; id != kAbsent;
                         id = placements_[id].whole) {
                        last_reader[id] = &region;
                    }
                }
            });
        }
        chain_updates(last_reader);
        for (const Region& region : regions_) {
            const auto escapes = [&](ValueId id) { return output_origins_.contains(id) || last_reader[id] > &region; };
            SymbolicStep step{.info = describe(region)};
            in_context_of(step.info->origins, [&] { lower(region, escapes, step); });
            if (options_.optimize) allow_row_tiling(region, step);
            symbolic_.steps.push_back(std::move(step));
        }
    }

    void add_remainder(Remainder remainder) {
        for (const Node& node : remainder.dynamic_ops) {
            DynamicStep step;
            if (!is_part(node)) step.info = std::make_shared<StepInfo>(StepInfo{node.op_type, node.origins});
            step.run = in_context_of(node.origins, [&] { return node.op->dynamic(call_for(node)); });
            for (size_t i = 0; i < node.inputs.size(); ++i) {
                // A subgraph has the constants that it captures as constants of its own.
                const bool is_inside =
                    i >= node.inputs.size() - node.captures && graph_[node.inputs[i]].kind == Value::Kind::Constant;
                step.inputs.push_back(is_inside ? Wire() : wire(node.inputs[i]));
            }
            for (const ValueId output : node.outputs) slots_.emplace(output, slot_count_++);
            step.output_count = node.outputs.size();
            symbolic_.dynamic_ops.push_back(std::move(step));
        }
        for (const ValueId result : remainder.results) symbolic_.results.push_back(wire(result));
        symbolic_.is_direct = remainder.results.empty() && !remainder.rest;
        mark_last_reads();
        if (!remainder.rest) return;
        CompileOptions options = options_;
        options.may_alias = true;
        ++options.earlier_stages;
        symbolic_.rest = options.store->executable(std::move(*remainder.rest), options);
    }

    void hand_over(Snapshots& snapshots) && {
        snapshots.fused = std::move(graph_);
        snapshots.placements = std::move(placements_);
        snapshots.regions = std::move(regions_);
        snapshots.buffer_ids = std::move(buffer_ids_);
    }

  private:
    CompilerCall call_for(const Node& node) { return {builder_, node, placements_, options_}; }

    Wire wire(ValueId id) const {
        if (id == kAbsent) return {};
        return graph_[id].kind == Value::Kind::Constant ? Wire{.constant = graph_[id].data->tensor()}
                                                        : Wire{slots_.at(id)};
    }

    /// Whether an update's result may be larger than what it updates. It is then in place only where the runtime, which
    /// knows the sizes, gives both one address.
    bool may_grow(const Node& update) const {
        return !std::ranges::equal(graph_[update.inputs.front()].type.dims, graph_[update.outputs.front()].type.dims,
                                   &Dim::is_same);
    }

    /// The buffer that a region may update in place: it must be all of input 0, and no part of another input.
    ValueId updated_by(const Region& region) const {
        if (region.kernel_node == nullptr || !region.kernel_node->op->updates_input) return kAbsent;
        const std::vector<ValueId>& inputs = region.kernel_node->inputs;
        const Placement& data = placements_[inputs.front()];
        if (graph_[data.buffer].type.dtype == DType::String || placements_[data.buffer].whole != kAbsent)
            return kAbsent;
        if (may_grow(*region.kernel_node) && graph_[data.buffer].kind != Value::Kind::Input) return kAbsent;
        const auto reads_data = [&](ValueId id) { return id != kAbsent && placements_[id].buffer == data.buffer; };
        const bool is_whole =
            holds(product(data.view.dims) == product(graph_[data.buffer].type.dims)) && data.view.is_dense();
        return is_whole && std::ranges::count_if(inputs, reads_data) == 1 ? data.buffer : kAbsent;
    }

    /// Makes a chain of updates that ends in an output, such as a KV cache's, work in that output's memory from the
    /// step that makes what the first one updates.
    void chain_updates(const std::vector<const Region*>& last_reader) {
        for (const Region& region : std::views::reverse(regions_)) {
            const ValueId source = updated_by(region);
            if (source == kAbsent || last_reader[source] != &region) continue;
            if (graph_[source].kind == Value::Kind::Computed && buffer_ids_[source] == kAbsent)
                buffer_ids_[source] = buffer_ids_[region.kernel_node->outputs.front()];
        }
    }

    void mark_last_reads() {
        std::vector<bool> is_read(slot_count_);
        const auto mark = [&](std::vector<Wire>& wires) {
            for (Wire& wire : std::views::reverse(wires)) {
                if (wire.slot == kAbsent || is_read[wire.slot]) continue;
                wire.is_last = is_read[wire.slot] = true;
            }
        };
        mark(symbolic_.results);
        for (DynamicStep& step : std::views::reverse(symbolic_.dynamic_ops)) mark(step.inputs);
        for (size_t input = 0; input < graph_.inputs.size(); ++input) {
            if (!is_read[input]) symbolic_.spent_inputs.push_back(input);
        }
        std::erase_if(symbolic_.updates, [&](const auto& update) { return is_read[update.first]; });
    }

    void allow_update_in_place(SymbolicStep& step) {
        const auto [read, written] =
            step.in_place.emplace_back(step.accesses.front().buffer, step.accesses.back().buffer);
        const Buffer& from = symbolic_.buffers[read];
        const Buffer& to = symbolic_.buffers[written];
        if (from.kind == Buffer::Kind::Input && to.kind == Buffer::Kind::Output) {
            symbolic_.updates.emplace_back(from.terminal, to.terminal);
        }
    }

    void add_terminal(ValueId id, Buffer::Kind kind, size_t index) {
        // An input that is a constant, such as one that a subgraph captures, is read as one and need not be fed.
        if (graph_[id].kind != Value::Kind::Constant) buffer_ids_[id] = static_cast<BufferId>(symbolic_.buffers.size());
        symbolic_.buffers.push_back({kind, graph_[id].type, index});
    }

    Access access(ValueId buffer, View view, bool writes, bool is_packed = false) {
        const size_t step = symbolic_.steps.size();
        if (const Placement& part = placements_[buffer]; part.whole != kAbsent && buffer_ids_[buffer] == kAbsent) {
            view.offset = view.offset + part.start;
            Access in_whole = access(part.whole, std::move(view), writes);
            has_parts_.insert(in_whole.buffer);
            return in_whole;
        }
        if (buffer_ids_[buffer] == kAbsent) {
            const Value& value = graph_[buffer];
            const auto kind = value.kind == Value::Kind::Constant ? Buffer::Kind::Constant
                              : value.kind == Value::Kind::Sizes  ? Buffer::Kind::Sizes
                                                                  : Buffer::Kind::Temporary;
            buffer_ids_[buffer] = static_cast<BufferId>(symbolic_.buffers.size());
            symbolic_.buffers.push_back({.kind = kind, .type = value.type});
        }
        Buffer& used = symbolic_.buffers[buffer_ids_[buffer]];
        if (used.kind == Buffer::Kind::Constant && !is_packed) used.constant = graph_[buffer].data->tensor();
        if (writes && written_.insert(buffer_ids_[buffer]).second) used.first_step = step;
        if (writes) used.last_writing_step = step;
        used.last_step = step;
        return {buffer_ids_[buffer], std::move(view), writes};
    }

    Access access(ValueId id, bool writes, bool is_packed = false) {
        return id == kAbsent ? Access() : access(placements_[id].buffer, placements_[id].view, writes, is_packed);
    }

    std::shared_ptr<const StepInfo> describe(const Region& region) {
        StepInfo info{region.kernel_node == nullptr
                          ? "Fused"
                          : region.kernel_node->op_type + (region.members.empty() ? "" : "+Fused")};
        for_each_node(region, [&](const Node& node) {
            merge_origins(info.origins, node.origins);
            for (const ValueId input : node.inputs) {
                // A view that CSE merged with this node's own would bring in the name of every other layer.
                const Origins viewing = origins_of_views(placements_, input);
                const bool is_own = std::ranges::find_first_of(viewing, node.origins) != viewing.end();
                if (!is_own || viewing.size() <= kMostSharedOrigins) merge_origins(info.origins, viewing);
            }
            for (const ValueId output : node.outputs) {
                if (output_origins_.contains(output)) merge_origins(info.origins, output_origins_[output]);
            }
        });
        return std::make_shared<const StepInfo>(std::move(info));
    }

    void lower(const Region& region, const std::function<bool(ValueId)>& escapes, SymbolicStep& step) {
        LoweredRegion loop;
        if (!region.members.empty()) loop = lower_region(graph_, placements_, region, escapes);
        if (region.kernel_node == nullptr) {
            add_loop_accesses(loop, 0, step);
            step.kernel = backend_.loop_kernel(loop.program, region.reduced);
            step.twin = twins_.find(symbolic_.steps.size(), region, std::move(loop.program));
            return;
        }
        const Node& node = *region.kernel_node;
        CompilerCall call = call_for(node);
        if (!region.members.empty()) call.epilogue = loop.program;
        step.kernel = backend_.kernel(call);
        for (size_t i = 0; i < node.inputs.size(); ++i) {
            step.accesses.push_back(access(node.inputs[i], false, std::ranges::count(call.packed_inputs, i) > 0));
        }
        if (region.members.empty()) {
            for (const ValueId output : node.outputs) step.accesses.push_back(access(output, true));
            if (updated_by(region) != kAbsent) allow_update_in_place(step);
        } else {
            add_loop_accesses(loop, 1, step);
        }
        if (call.packed_inputs.empty())
            step.twin = twins_.find(symbolic_.steps.size(), region, std::move(loop.program));
    }

    bool takes_by_row(const KernelCall& c, size_t input) const {
        if (!c.node().op->element) return backend_.takes_by_row(c, input);
        return c.rank(input) > 0 && c.rank(input) == c.output(0).rank() && !c.dims(input).front().is(1);
    }

    void allow_row_tiling(const Region& region, SymbolicStep& step) {
        for (Access& access : step.accesses) access.by_row = access.buffer != kAbsent;
        if (region.kernel_node == nullptr) {
            step.row_axes = ~region.reduced;
            return;
        }
        const Node& node = *region.kernel_node;
        step.is_batched_matmul = is_batched_matmul(graph_, region);
        for (size_t input = 0; input < node.inputs.size(); ++input) {
            bool& by_row = step.accesses[input].by_row;
            by_row = by_row && takes_by_row(call_for(node), input);
            if (by_row) step.row_axes = 1;
        }
        for (const auto& [name, attribute] : node.attributes) {
            const auto* list = attribute.as<std::vector<int64_t>>();
            if (list != nullptr) step.attribute_bytes += static_cast<double>(std::span(*list).size_bytes());
        }
    }

    /// Adds the loop's operands from `first_operand` on to the step, and finds those that may share memory. The step's
    /// earlier accesses are a kernel's, which may read any element at any time.
    void add_loop_accesses(LoweredRegion& loop, int first_operand, SymbolicStep& step) {
        const ptrdiff_t first_access = std::ssize(step.accesses);
        for (auto& [buffer, view, writes] : std::span(loop.operands).subspan(first_operand)) {
            step.accesses.push_back(access(buffer, std::move(view), writes));
        }
        const int shift = first_operand - static_cast<int>(first_access);
        const std::vector<Access>& accesses = step.accesses;
        const auto element_size = [&](int i) { return size_of(symbolic_.buffers[accesses[i].buffer].type.dtype); };
        for (int stored = 0; stored < std::ssize(accesses); ++stored) {
            if (!accesses[stored].writes || has_parts_.contains(accesses[stored].buffer)) continue;
            std::map<BufferId, bool> safe;
            for (int loaded = 0; loaded < std::ssize(accesses); ++loaded) {
                if (accesses[loaded].writes || accesses[loaded].buffer == kAbsent) continue;
                bool& so_far = safe.try_emplace(accesses[loaded].buffer, true).first->second;
                so_far = so_far && loaded >= first_access && element_size(loaded) == element_size(stored) &&
                         accesses[loaded].view.is_same(accesses[stored].view) &&
                         loop.program.may_overwrite(loaded + shift, stored + shift);
            }
            for (const auto& [buffer, is_safe] : safe) {
                if (is_safe) step.in_place.emplace_back(buffer, accesses[stored].buffer);
            }
        }
    }

    SymbolicPlan& symbolic_;
    Graph& graph_;
    Builder builder_;
    const CompileOptions& options_;
    const Backend& backend_;
    std::vector<Placement> placements_;
    std::vector<Region> regions_;
    TwinFinder twins_{graph_, placements_};
    std::vector<BufferId> buffer_ids_;
    std::map<ValueId, Origins> output_origins_;  ///< For each buffer that is an output, those of the views on the way.
    std::unordered_set<BufferId> written_;
    std::unordered_set<BufferId> has_parts_;  ///< The buffers that several steps each write some of.
    std::map<ValueId, int> slots_;
    int slot_count_ = 0;
};

}  // namespace

std::shared_ptr<const SymbolicPlan> compile_symbolic_plan(const Graph& graph, std::span<const Datum> inputs,
                                                          const CompileOptions& options, Snapshots* snapshots) {
    const UnpackingScope unpacking;
    auto symbolic = std::make_shared<SymbolicPlan>();
    symbolic->backend = options.backend;
    symbolic->store = options.store;
    for (const Datum& input : inputs) {
        symbolic->inputs.push_back(input.is_tensor() ? std::pair(input.tensor().dtype(), input.tensor().rank())
                                                     : std::pair(DType::Undefined, size_t{0}));
    }
    Graph special =
        specialise(graph, inputs, symbolic->symbols, options.evaluator(), options.backend->narrow_kernels());
    if (options.optimize) append_in_place(special);
    if (snapshots != nullptr) snapshots->specialised = special;
    Remainder remainder = split_stage(special, options.may_alias, options.earlier_stages);
    if (snapshots != nullptr) snapshots->note_split(special, remainder);
    const WeightSlabs slabs;
    Lowerer lowerer(*symbolic, special, options);
    lowerer.add_steps();
    symbolic->size_index = SizeIndex(*symbolic);
    lowerer.add_remainder(std::move(remainder));
    if (snapshots != nullptr) std::move(lowerer).hand_over(*snapshots);
    return symbolic;
}

}  // namespace onnxweld
