#include "graph/inline_graph.h"
#include "ops/control/body.h"
#include "ops/control/pieces.h"

namespace onnxweld {
namespace {

std::string_view branch_for(bool condition) {
    return condition ? "then_branch" : "else_branch";
}

/// A condition on sizes, as exporters write them, is decided while compiling, and the branch fuses with what is around
/// it.
Exprs inline_known_branch(const Call& c) {
    const Type& condition = c.type(0);
    if (!condition.has_known_contents() || condition.contents->size() != 1) return {};
    Exprs captured;
    for (const ValueId id : std::span(c.node().inputs).subspan(1)) captured.push_back(c.builder().expr(id));
    return inline_graph(c.builder(), *c.attributes.subgraph(branch_for(holds(condition.contents->front()))), captured);
}

const Register kIf(Op{
    .name = "If",
    .outputs = {1, Arity::kAny},
    .decompose = inline_known_branch,
    .procedure = [](const KernelCall& c) -> Procedure {
        const Body when_true(c, branch_for(true), 0, c.output_count());
        const Body when_false(c, branch_for(false), 0, c.output_count());
        return [=](const std::vector<Datum>& inputs) {
            return (only_integer(inputs[0], "the condition") != 0 ? when_true : when_false).run({}, inputs);
        };
    },
});

}  // namespace
}  // namespace onnxweld
