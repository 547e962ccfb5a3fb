#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <vector>

#include "base/errors.h"
#include "base/locks.h"
#include "base/shapes.h"

namespace onnxweld {
namespace {

constexpr size_t kPoolBytes = size_t{256} << 20;
constexpr size_t kPoolBlocks = 128;
constexpr size_t kHugePage = size_t{2} << 20;

// Scratch up to this size stays with its thread; more comes from the pool.
constexpr size_t kThreadScratchBytes = size_t{1} << 20;

struct Free {
    void operator()(void* data) const { std::free(data); }
};

struct Block {
    std::unique_ptr<void, Free> data;
    size_t bytes = 0;
};

Block fresh_block(size_t bytes) {
    const bool huge = bytes >= kHugePage;
    void* data = nullptr;
    if (posix_memalign(&data, huge ? kHugePage : kAlignment, std::max(bytes, kAlignment)) != 0) {
        fail<InputError>("cannot allocate {} bytes", bytes);
    }
#ifdef MADV_HUGEPAGE
    if (huge) madvise(data, bytes, MADV_HUGEPAGE);
#endif
    return {std::unique_ptr<void, Free>(data), bytes};
}

/// One plain allocation for the block and its count. An aligned one misses the C library's per-thread cache.
std::shared_ptr<void> small_block(size_t bytes) {
    const auto owner = std::make_shared_for_overwrite<std::byte[]>(bytes + kAlignment);
    return {owner, owner.get() + (-reinterpret_cast<uintptr_t>(owner.get()) % kAlignment)};
}

/// Freed blocks, oldest first.
class Pool {
  public:
    Block take(size_t bytes) {
        const auto lock = lock_object(this);
        const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(), [&](auto& b) { return b.bytes == bytes; });
        if (found == blocks_.rend()) return {};
        Block block = std::move(*found);
        blocks_.erase(std::next(found).base());
        bytes_ -= bytes;
        return block;
    }

    void give(Block block) {
        if (block.bytes > kPoolBytes) return;
        const auto lock = lock_object(this);
        while (bytes_ + block.bytes > kPoolBytes || blocks_.size() == kPoolBlocks) {
            bytes_ -= blocks_.front().bytes;
            blocks_.erase(blocks_.begin());
        }
        bytes_ += block.bytes;
        blocks_.push_back(std::move(block));
    }

    size_t bytes() const {
        const auto lock = lock_object(this);
        return bytes_;
    }

  private:
    std::vector<Block> blocks_;
    size_t bytes_ = 0;
};

// Never destroyed: tensors held by other static objects may be freed after it would be.
Pool& pool() {
    static Pool& instance = *new Pool;
    return instance;
}

/// Eight sizes to each doubling, so that near sizes share blocks and waste at most an eighth.
size_t size_class(size_t bytes) {
    return round_up(bytes, std::bit_floor(bytes) / 8);
}

}  // namespace

std::shared_ptr<void> allocate(size_t bytes) {
    if (bytes < kRecycledFrom) return small_block(bytes);
    bytes = size_class(bytes);
    Block block = pool().take(bytes);
    if (!block.data) block = fresh_block(bytes);
    return {block.data.release(), [bytes](void* data) { pool().give({std::unique_ptr<void, Free>(data), bytes}); }};
}

size_t recycled_bytes() {
    return pool().bytes();
}

struct Scratch::Stack {
    static Stack& of_this_thread() {
        thread_local Stack stack;
        return stack;
    }

    std::vector<Block> blocks;
    size_t depth = 0;
};

Scratch::Scratch(size_t bytes) : stack_(Stack::of_this_thread()) {
    if (stack_.depth == stack_.blocks.size()) stack_.blocks.emplace_back();
    if (bytes > kThreadScratchBytes) {
        large_ = allocate(bytes);
        data_ = large_.get();
    } else {
        Block& block = stack_.blocks[stack_.depth];
        if (block.bytes < bytes) block = fresh_block(std::bit_ceil(bytes));
        data_ = block.data.get();
    }
    ++stack_.depth;
}

Scratch::~Scratch() {
    --stack_.depth;
}

}  // namespace onnxweld
