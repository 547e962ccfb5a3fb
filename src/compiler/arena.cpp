#include "compiler/arena.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "base/memory.h"
#include "base/shapes.h"

namespace onnxweld {

size_t ArenaPlanner::take(size_t bytes) {
    bytes = round_up(bytes, kAlignment);
    if (bytes == 0) return 0;
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
        if (gap->bytes >= bytes && (best == gaps_.end() || gap->bytes < best->bytes)) best = gap;
    }
    if (best != gaps_.end()) {
        const size_t offset = best->offset;
        *best = {offset + bytes, best->bytes - bytes};
        if (best->bytes == 0) gaps_.erase(best);
        return offset;
    }
    size_t offset = size_;
    if (!gaps_.empty() && gaps_.back().offset + gaps_.back().bytes == size_) {
        offset = gaps_.back().offset;
        gaps_.pop_back();
    }
    constexpr size_t kLimit = std::numeric_limits<size_t>::max() / 4;
    if (bytes > kLimit || offset > kLimit) fail<InputError>("the intermediate values are too large");
    size_ = offset + bytes;
    return offset;
}

void ArenaPlanner::give_back(size_t offset, size_t bytes) {
    bytes = round_up(bytes, kAlignment);
    if (bytes == 0) return;
    auto gap = gaps_.insert(std::ranges::lower_bound(gaps_, offset, {}, &Gap::offset), {offset, bytes});
    if (gap != gaps_.begin() && (gap - 1)->offset + (gap - 1)->bytes == offset) {
        (gap - 1)->bytes += bytes;
        gap = gaps_.erase(gap) - 1;
    }
    if (gap + 1 != gaps_.end() && gap->offset + gap->bytes == (gap + 1)->offset) {
        gap->bytes += (gap + 1)->bytes;
        gaps_.erase(gap + 1);
    }
}

}  // namespace onnxweld
