#include "compiler/plan/size_index.h"

#include <algorithm>

#include "compiler/plan/symbolic_plan.h"

namespace onnxweld {
namespace {

// A repeat is looked for among this many of the last entries. Missing one does no harm, and the search stays linear.
constexpr size_t kRecentEntries = 32;

template <class T>
std::span<const T> recent(std::span<const T> entries) {
    return entries.last(std::min(entries.size(), kRecentEntries));
}

}  // namespace

SizeIndex::SizeIndex(const SymbolicPlan& symbolic) {
    for (const SymbolicStep& step : symbolic.steps) {
        for (const Access& access : step.accesses) {
            if (access.buffer == kAbsent) continue;
            const Buffer& buffer = symbolic.buffers[access.buffer];
            note_sizes(access.view.dims);
            note_sizes(access.view.strides);
            note_sizes({&access.view.offset, 1});
            note_sizes(buffer.type.dims);
            if (buffer.kind != Buffer::Kind::Sizes) continue;
            const Dims& contents = buffer.type.contents.value();
            if (contents.size() == 1 && buffer.type.dtype == DType::Int64 && access.view.offset.is(0)) {
                scalars_.push_back(
                    {ends_.size(), static_cast<size_t>(&access - step.accesses.data()), contents.front()});
            } else {
                note_sizes(contents);
            }
        }
        ends_.push_back(sizes_.size());
    }
    for (const Buffer& buffer : symbolic.buffers) {
        if (buffer.kind == Buffer::Kind::Temporary) note_temporary(buffer.type.dims);
    }
}

void SizeIndex::note_sizes(std::span<const Dim> sizes) {
    for (const Dim size : sizes) {
        const auto known = recent<Dim>(std::span(sizes_).subspan(ends_.empty() ? 0 : ends_.back()));
        const auto is_same = [&](Dim other) { return other.is_same(size); };
        if (!size.is_constant() && std::ranges::none_of(known, is_same)) sizes_.push_back(size);
    }
}

void SizeIndex::note_temporary(const Dims& shape) {
    const auto is_same = [&](const Dims& other) { return std::ranges::equal(other, shape, &Dim::is_same); };
    if (std::ranges::none_of(recent<Dims>(temporary_shapes_), is_same)) temporary_shapes_.push_back(shape);
}

std::vector<size_t> SizeIndex::changed_steps(std::span<const int64_t> before, std::span<const int64_t> after) const {
    const auto differs = [&](Dim size) { return size.value_in(before) != size.value_in(after); };
    std::vector<size_t> steps;
    for (size_t step = 0, first = 0; step < ends_.size(); first = ends_[step++]) {
        if (std::ranges::any_of(std::span(sizes_).subspan(first, ends_[step] - first), differs)) steps.push_back(step);
    }
    return steps;
}

}  // namespace onnxweld
