// Only the left operand gets a Cast, which fuses with whatever makes it. The weights are rounded as they are packed,
// and the sums and all that follows them stay in float32. Attention and recurrent layers round for themselves.
#include <map>

#include "backends/cpu/conv.h"
#include "backends/cpu/passes.h"
#include "cpu/gemm/bfloat16.h"

namespace onnxweld {
namespace {

bool rounds_for_itself(const Call& c) {
    const std::string_view name = c.node().op->name;
    return (name == "TiledAttention" || name == "LSTM" || name == "GRU" || name == "RNN") &&
           c.dtype(0) == DType::Float32;
}

}  // namespace

void use_bfloat16(Graph& graph, const gemm::MicroKernel& micro) {
    Builder builder(graph);
    std::vector<bool> is_constant_view(graph.values.size());
    const auto is_constant = [&](ValueId id) {
        return is_constant_view[id] || graph[id].kind == Value::Kind::Constant;
    };
    const auto gains = [&](const Call& c) {
        const std::string_view name = c.node().op->name;
        if (name == "Conv" || name == "ConvTranspose") return gains_from_bfloat16(c, micro);
        if (name != "MatMul" || c.dtype(0) != DType::Float32 || !is_constant(c.node().inputs[1])) return false;
        const Dims& weights = c.dims(1);
        return weights.size() == 2 && constants_of(weights) &&
               gemm::bfloat16::repays(weights[0].settle(), weights[1].settle());
    };
    std::map<ValueId, ValueId> rounded;
    for (Node& node : std::exchange(graph.nodes, {})) {
        if (node.op->view)
            is_constant_view[node.outputs.front()] =
                std::ranges::all_of(node.inputs, [&](ValueId id) { return id == kAbsent || is_constant(id); });
        if (rounds_for_itself(Call(builder, node))) node.attributes.set(std::string(gemm::bfloat16::kFlag), 1);
        if (gains(Call(builder, node))) {
            ValueId& left = node.inputs.front();
            builder.origins = node.origins;
            if (!rounded.contains(left)) rounded[left] = builder.id_of(cast(builder.expr(left), DType::BFloat16));
            left = rounded[left];
        }
        graph.nodes.push_back(std::move(node));
    }
}

}  // namespace onnxweld
