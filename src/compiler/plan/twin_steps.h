// A step's *twin* is an earlier one with the same kernel, as the layers of a decoder have. Wherever their operands are
// alike too, one task serves both.
#pragma once

#include <algorithm>
#include <deque>

#include "compiler/fusion/place_views.h"
#include "compiler/fusion/region.h"
#include "graph/op_table/op.h"

namespace onnxweld {

class TwinFinder {
  public:
    TwinFinder(const Graph& graph, const std::vector<Placement>& placements) : graph_(graph), placements_(placements) {}

    /// Call it for each step in turn, but those that hold packed weights.
    std::optional<size_t> find(size_t step, const Region& region, LoopProgram program) {
        if (region.kernel_node != nullptr && region.kernel_node->op->random) return std::nullopt;
        for (const Original& original : originals_) {
            if (std::ranges::equal(original.region->space, region.space, &Dim::looks_like) &&
                original.region->reduced == region.reduced && original.program == program &&
                has_same_kernel(original.region->kernel_node, region.kernel_node))
                return original.step;
        }
        if (originals_.size() == kMostOriginals) originals_.pop_front();
        originals_.push_back({step, &region, std::move(program)});
        return std::nullopt;
    }

  private:
    struct Original {
        size_t step;
        const Region* region;
        LoopProgram program;
    };

    /// More than a layer has steps without weights.
    static constexpr size_t kMostOriginals = 32;

    bool has_same_kernel(const Node* a, const Node* b) const {
        if (a == nullptr || b == nullptr) return a == b;
        const auto are_alike = std::bind_front(&TwinFinder::look_alike, this);
        return a->op == b->op && a->attributes.is_same(b->attributes) &&
               std::ranges::equal(a->inputs, b->inputs, are_alike) &&
               std::ranges::equal(a->outputs, b->outputs, are_alike);
    }

    /// Whether a kernel could tell them apart. It is made from constants, and from the hints of sizes.
    bool look_alike(ValueId a, ValueId b) const {
        if (a == b || a == kAbsent || b == kAbsent) return a == b;
        const auto is_constant = [&](ValueId id) {
            return graph_[placements_[id].buffer].kind == Value::Kind::Constant;
        };
        const auto agree = [](const Dims& x, const Dims& y) { return std::ranges::equal(x, y, &Dim::looks_like); };
        const Type& first = graph_[a].type;
        const Type& second = graph_[b].type;
        return !is_constant(a) && !is_constant(b) && first.dtype == second.dtype && agree(first.dims, second.dims) &&
               agree(placements_[a].view.strides, placements_[b].view.strides) &&
               agree(first.contents.value_or(Dims()), second.contents.value_or(Dims()));
    }

    const Graph& graph_;
    const std::vector<Placement>& placements_;
    std::deque<Original> originals_;
};

}  // namespace onnxweld
