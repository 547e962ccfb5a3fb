#include "base/memory/slabs.h"

#include <utility>

#include "base/memory.h"

namespace onnxweld {
namespace {

constexpr size_t kSlabBytes = size_t{32} << 20;

// A larger weight has huge pages of its own.
constexpr size_t kLargestPiece = size_t{2} << 20;

// A slab ends in a part of a huge page, which is little beside so many weights.
constexpr size_t kBytesBeforeSlabs = size_t{8} << 20;

constinit thread_local WeightSlabs* current = nullptr;

}  // namespace

WeightSlabs::WeightSlabs() {
    if (current == nullptr) current = this;
}

WeightSlabs::~WeightSlabs() {
    if (current == this) current = nullptr;
}

bool WeightSlabs::is_model_large() {
    return current != nullptr && current->given_bytes_ >= kBytesBeforeSlabs;
}

std::shared_ptr<void> WeightSlabs::allocate(size_t bytes) {
    if (current == nullptr) return onnxweld::allocate(bytes);
    auto& [given, slab, used] = *current;
    given += bytes;
    // A budget would be charged for the whole of a slab.
    if (kExactBlocks || MemoryBudget::current() != nullptr || !is_model_large() || bytes >= kLargestPiece)
        return onnxweld::allocate(bytes);
    if (!slab || used + bytes > kSlabBytes) {
        slab = onnxweld::allocate(kSlabBytes);
        used = 0;
    }
    return {slab, static_cast<std::byte*>(slab.get()) + std::exchange(used, round_up(used + bytes, kAlignment))};
}

}  // namespace onnxweld
