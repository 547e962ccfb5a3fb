#include "compiler/order_regions.h"

#include <algorithm>
#include <set>

#include "graph/op.h"

namespace onnxweld {
namespace {

// How far the second product is looked for. It keeps the pass linear.
constexpr ptrdiff_t kFarthest = 32;

}  // namespace

bool multiplies_stacks(const Graph& graph, const Region& region) {
    const Node* node = region.kernel;
    return node != nullptr && node->op == find_op("", "MatMul") && graph[node->inputs[1]].type.rank() > 2;
}

void order_regions(const Graph& graph, const std::vector<Placement>& placements, std::vector<Region>& regions) {
    for (auto first = regions.begin(); first != regions.end(); ++first) {
        if (!multiplies_stacks(graph, *first)) continue;
        std::set<ValueId> results;
        const auto follows = [&](const Region& region) {
            bool reads = false;
            for_each_node(region, [&](const Node& node) {
                for (const ValueId id : node.inputs) reads |= id != kAbsent && results.contains(placements[id].buffer);
            });
            return reads;
        };
        const auto note = [&](const Region& region) {
            for_each_node(region, [&](const Node& node) { results.insert(node.outputs.begin(), node.outputs.end()); });
        };
        note(*first);
        const auto limit = first + std::min(kFarthest, regions.end() - first);
        auto last = first + 1;
        for (; last != limit; ++last) {
            if (!follows(*last)) continue;
            if (last->kernel != nullptr) break;
            note(*last);
        }
        if (last == limit || !multiplies_stacks(graph, *last)) continue;
        const auto chain = std::stable_partition(first + 1, last, std::not_fn(follows));
        std::rotate(first, first + 1, chain);
        first = last;
    }
}

}  // namespace onnxweld
