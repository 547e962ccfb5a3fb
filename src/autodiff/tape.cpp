#include "autodiff/tape.h"

#include <algorithm>

#include "autodiff/flash_attention.h"
#include "base/dtypes.h"
#include "ops/control/scan_gradient.h"
#include "ops/training/own_operators.h"

namespace onnxweld {
namespace {

bool runs_by_itself(const Op& op) {
    return op.view || op.element || op.reduction || op.has_kernel() || op.dynamic;
}

/// Whether a tensor of this type may hold quantised values. Sizes and positions are int64.
bool may_be_quantised(const Type& type) {
    return is_integer(type.dtype) && type.dtype != DType::Int64;
}

/// An operator X may have a *recording* form, RecordingX. That gives the same results and then more, which its gradient
/// rule reads.
constexpr std::string_view kRecording = "Recording";

const Op* recording_form(const Op& op) {
    return op.gradient ? nullptr : find_op(kTrainingDomain, text("{}{}", kRecording, op.name));
}

/// Whether an earlier gradient brought the operator in, and only its expansion can be differentiated again.
bool must_be_expanded(const Op& op) {
    return op.domain == kTrainingDomain && op.expand && (!op.gradient || op.name.starts_with(kRecording));
}

Exprs decompose_if_possible(const Call& call) try { return decompose(call); } catch (const Undetermined&) {
    return {};  // If a gradient reaches the node, it is refused then.
}

}  // namespace

class Tape::Step final : public Backward {
  public:
    Step(Tape& tape, const Node& node) : Backward(tape, node), tape_(tape) {}

    Expr grad(size_t output) const override {
        return has_grad(output) ? tape_.gradients_[node().outputs[output]] : zeros_like(out(output));
    }

    bool has_grad(size_t output) const override {
        return output < output_count() && !tape_.gradients_[node().outputs[output]].is_absent();
    }

    bool wants(size_t input) const override {
        return input < node().inputs.size() && tape_.is_watched(node().inputs[input]);
    }

    Subgraph differentiate(std::string_view attribute, const Types& types, const std::vector<size_t>& wanted_inputs,
                           const std::vector<size_t>& seeded) const override {
        const Graph& body = *attributes.subgraph(attribute);
        auto graph = std::make_shared<Graph>(Graph{.name = body.name + "_grad"});
        Tape inner(*graph, tape_.straight_through_);
        Exprs inputs;
        for (const Type& type : types) inputs.push_back(inner.input({.kind = Value::Kind::Input, .type = type}, {}));
        Exprs wanted;
        for (const size_t i : wanted_inputs) inner.watch(wanted.emplace_back(inputs[i]));
        const Exprs results = inline_graph(inner, body, inputs);
        Exprs outputs;
        Exprs seeds;
        for (const size_t i : seeded) {
            const Type& type = type_of(outputs.emplace_back(results.at(i)));
            seeds.push_back(inner.input({.kind = Value::Kind::Input, .type = {type.dtype, type.dims}}, {}));
        }
        for (const Expr& gradient : inner.gradients(outputs, seeds, wanted)) {
            graph->outputs.push_back(
                {inner.id_of(gradient), {"gradient", {DeclaredType::Kind::Tensor, gradient.dtype()}}});
        }
        graph->prune();
        expect_repeatable(*graph, attribute);
        return graph;
    }

  private:
    Tape& tape_;
};

void Tape::watch(Expr x) {
    watched_.resize(graph().values.size());
    watched_[id_of(x)] = true;
}

bool Tape::is_on_path(const Node& node) const {
    return is_recording_ && std::ranges::any_of(node.inputs, [&](ValueId id) { return is_watched(id); });
}

Exprs Tape::emit(Node node) {
    if (node.op->is_alias) return node.op->decompose(Call(*this, node)).items;
    if (!straight_through_ || !is_on_path(node)) return record(std::move(node));
    twins_.redirect(node);
    Exprs results = record(node);
    twins_.follow(Call(*this, node), results.front());
    return results;
}

Exprs Tape::record(Node node) {
    const Op& op = *node.op;
    const Call call(*this, node);
    if (fuses_attention_ && is_recording_ && op.name == "MatMul") {
        const Expr attended = as_flash_attention(call, std::bind_front(&Tape::is_watched, this), OperandScales::Take);
        if (!attended.is_absent()) return {attended};
    }
    const bool on_path = is_on_path(node);
    // Taking a random operator apart leaves only the draw to be saved, or to be seeded.
    if (op.decompose && (op.random || (on_path && (!op.gradient || runs_by_itself(op))))) {
        if (Exprs results = decompose_if_possible(call); !results.empty()) return results;
    }
    if (on_path && must_be_expanded(op)) return op.expand(call).items;
    const size_t result_count = node.outputs.size();
    if (const Op* const recording = on_path ? recording_form(op) : nullptr) {
        node.op = recording;
        node.domain = recording->domain;
        node.op_type = recording->name;
        node.outputs.resize(recording->outputs.most, kAbsent);
    }
    // Integers have no gradient, so they are not watched. Quantised values are the exception: the backward pass must
    // reach the quantiser, whose rule raises an error where the gradient would silently be zero.
    const bool follows_quantised =
        (op.gradient && !runs_by_itself(op)) || std::ranges::any_of(node.inputs, [&](ValueId id) {
            return is_watched(id) && may_be_quantised(graph()[id].type);
        });
    Exprs results = Builder::emit(std::move(node));
    for (const Expr& result : results) {
        const Type& type = value(result).type;
        if (on_path && (!type.is_tensor() || is_float(type.dtype) || (follows_quantised && may_be_quantised(type))))
            watch(result);
    }
    results.resize(result_count);
    return results;
}

Exprs Tape::gradients(const Exprs& outputs, const Exprs& seeds, const Exprs& wrt) {
    is_recording_ = false;
    gradients_.assign(graph().values.size(), Expr());
    const Origins outer = origins;
    const size_t forward_count = graph().nodes.size();
    for (size_t i = 0; i < outputs.size(); ++i) add_gradient(id_of(outputs[i]), seeds[i]);
    for (size_t position = forward_count; position-- > 0;) {
        const Node& node = graph().nodes[position];
        if (std::ranges::all_of(node.outputs, [&](ValueId id) { return gradients_[id].is_absent(); })) continue;
        try {
            step_back(node);
        } catch (Error& error) {
            error.add_context(text("cannot differentiate {}", node.origins));
            throw;
        }
    }
    origins = outer;
    Exprs found;
    for (const Expr& x : wrt) found.push_back(gradients_[id_of(x)].is_absent() ? zeros_like(x) : gradients_[id_of(x)]);
    return found;
}

void Tape::add_gradient(ValueId id, Expr gradient) {
    if (!is_watched(id)) return;
    gradients_[id] = gradients_[id].is_absent() ? gradient : gradients_[id] + gradient;
}

void Tape::step_back(const Node& node) try {
    const Op& op = *node.op;
    if (!op.gradient && op.decompose && !runs_by_itself(op)) throw Undetermined();
    if (!op.gradient) fail<UnsupportedError>("{} has no gradient", node.op_type);
    origins = backward_origins(node.origins);
    const Step step(*this, node);
    const Exprs found = op.gradient(step).items;
    for (size_t i = 0; i < found.size(); ++i) {
        if (found[i].is_absent() || !step.wants(i)) continue;
        add_gradient(node.inputs[i], op.element ? sum_to(found[i], step.in(i), step.inputs()) : found[i]);
    }
} catch (const Undetermined&) {
    fail<UnsupportedError>("it depends on a rank, an axis or an option that is not known until the model runs");
}

/// Names the nodes of the backward pass after their forward nodes, with a suffix.
Origins Tape::backward_origins(const Origins& forward) {
    constexpr size_t kLastPosition = size_t{1} << 40;
    Origins made;
    for (const auto& origin : forward) {
        std::shared_ptr<const Origin>& twin = backward_origins_[origin->position];
        if (!twin) {
            twin = std::make_shared<Origin>(
                Origin{origin->name + ".grad", origin->op_type + "Grad", kLastPosition - origin->position});
        }
        merge_origins(made, {twin});
    }
    return made;
}

}  // namespace onnxweld
