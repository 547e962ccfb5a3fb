#include "base/memory.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <vector>

#include "base/errors.h"
#include "base/os.h"
#include "base/threads/locks.h"

namespace onnxweld {
namespace {

constexpr size_t kPoolBytes = size_t{256} << 20;
constexpr size_t kPoolBlocks = 128;
constexpr size_t kHugePage = size_t{2} << 20;

// The pool keeps no more than this fraction of what a small container allows.
constexpr size_t kPoolShare = 8;

// Asking the system for its limits costs little beside the page faults of a fresh block of this size.
constexpr size_t kCheckedFrom = size_t{16} << 20;

// Scratch up to this size stays with its thread; more comes from the pool.
constexpr size_t kThreadScratchBytes = size_t{1} << 20;

// Scratch is soon given back, so it may take a block this many times too large. Calls of changing sizes then share one
// arena, where each size class would keep its own.
constexpr size_t kScratchSlack = 8;

constinit thread_local const MemoryBudget* budget = nullptr;

/// A system that overcommits grants more than it has, and kills the process that fills it.
void refuse_more_than_there_is(size_t bytes) {
    if (const size_t most = bytes >= kCheckedFrom ? os::usable_memory() : bytes; bytes > most) {
        fail<OutOfMemory>("out of memory: {} bytes are needed, and the machine has {}", bytes, most);
    }
}

struct Free {
    void operator()(void* data) const { std::free(data); }
};

struct Block {
    std::unique_ptr<void, Free> data;
    size_t bytes = 0;
};

Block fresh_block(size_t bytes) {
    refuse_more_than_there_is(bytes);
    const bool huge = bytes >= kHugePage;
    void* data = nullptr;
    if (posix_memalign(&data, huge ? kHugePage : kAlignment, std::max<size_t>(bytes, 1)) != 0) {
        fail<OutOfMemory>("out of memory: cannot allocate {} bytes", bytes);
    }
    if (huge) os::advise_huge_pages(data, bytes);
    return {std::unique_ptr<void, Free>(data), bytes};
}

/// One plain allocation for the block and its count. An aligned one misses the C library's per-thread cache.
std::shared_ptr<void> small_block(size_t bytes) {
    const auto owner = std::make_shared_for_overwrite<std::byte[]>(bytes + kAlignment);
    return {owner, owner.get() + (-reinterpret_cast<uintptr_t>(owner.get()) % kAlignment)};
}

/// Freed blocks, oldest first. Beside them lies the last one that was too large for the pool, such as the logits of a
/// long prompt. The system may take its pages whenever it needs them.
class Pool {
  public:
    /// Frees that block, unless it suits.
    Block take_oversized(size_t least, size_t most) {
        Block block;
        if (const auto lock = lock_object(this); oversized_.data) block = std::exchange(oversized_, {});
        return block.bytes >= least && block.bytes <= most ? std::move(block) : Block();
    }

    void free_oversized() { take_oversized(0, 0); }

    void give_oversized(Block block) {
        if (block.bytes > share_ || !os::offer_pages(block.data.get(), block.bytes)) return;
        const auto lock = lock_object(this);
        std::swap(oversized_, block);
    }

    /// The smallest block of from `least` to `most` bytes, and the newest of those.
    Block take(size_t least, size_t most) {
        const auto lock = lock_object(this);
        auto found = blocks_.rend();
        for (auto block = blocks_.rbegin(); block != blocks_.rend() && least <= most; ++block) {
            if (block->bytes < least || block->bytes > most) continue;
            found = block;
            most = block->bytes - 1;
        }
        if (found == blocks_.rend()) return {};
        Block block = std::move(*found);
        blocks_.erase(std::next(found).base());
        bytes_ -= block.bytes;
        return block;
    }

    void give(Block block) {
        if (block.bytes > capacity_) return;
        const auto lock = lock_object(this);
        while (bytes_ + block.bytes > capacity_ || blocks_.size() == kPoolBlocks) {
            bytes_ -= blocks_.front().bytes;
            blocks_.erase(blocks_.begin());
        }
        bytes_ += block.bytes;
        blocks_.push_back(std::move(block));
    }

    void clear() {
        const auto lock = lock_object(this);
        blocks_.clear();
        oversized_ = {};
        bytes_ = 0;
    }

    size_t bytes() const {
        const auto lock = lock_object(this);
        return bytes_;
    }

  private:
    size_t share_ = os::usable_memory() / kPoolShare;
    size_t capacity_ = std::min(kPoolBytes, share_);
    std::vector<Block> blocks_;
    size_t bytes_ = 0;
    Block oversized_;
};

// Never destroyed: tensors held by other static objects may be freed after it would be.
Pool& pool() {
    static Pool& instance = *new Pool;
    return instance;
}

// A child that is forked while another thread makes a function's static would wait for it for ever.
[[maybe_unused]] const Pool& kPoolMadeAtLoad = pool();

/// Eight sizes to each doubling, so that near sizes share blocks and waste at most an eighth.
size_t size_class(size_t bytes) {
    return round_up(bytes, std::bit_floor(bytes) / 8);
}

std::shared_ptr<void> oversized_block(size_t bytes) {
    Block block = pool().take_oversized(bytes, 2 * bytes);
    if (!block.data) block = fresh_block(bytes);
    bytes = block.bytes;
    return {block.data.release(),
            [bytes](void* data) { pool().give_oversized({std::unique_ptr<void, Free>(data), bytes}); }};
}

/// The block may be up to `slack` times as large as its size class.
std::shared_ptr<void> any_block(size_t bytes, size_t slack = 1) {
    if (kExactBlocks) return fresh_block(bytes).data;
    if (bytes < kRecycledFrom) return small_block(bytes);
    if (bytes > kPoolBytes) return oversized_block(bytes);
    bytes = size_class(bytes);
    Block block = pool().take(bytes, bytes * slack);
    if (!block.data) {
        while (slack > 1 && pool().take(bytes / slack, bytes).data) continue;  // The fresh block does their work too.
        if (bytes >= kCheckedFrom) pool().free_oversized();                    // It should not add to the peak.
        block = fresh_block(bytes);
    }
    bytes = block.bytes;
    return {block.data.release(), [bytes](void* data) { pool().give({std::unique_ptr<void, Free>(data), bytes}); }};
}

}  // namespace

struct MemoryBudget::Account {
    /// Bytes that are drawn, for as long as it lives. That may be long after the budget's scope.
    class Loan {
      public:
        Loan(std::shared_ptr<Account> account, size_t bytes) : account_(std::move(account)), bytes_(bytes) {
            size_t in_use = account_->drawn;
            do {
                if (bytes > account_->limit - in_use) {
                    fail<InputError>("over the memory limit of {} bytes: {} are in use, and {} more are needed",
                                     account_->limit, in_use, bytes);
                }
            } while (!account_->drawn.compare_exchange_weak(in_use, in_use + bytes));
        }
        ~Loan() { account_->drawn -= bytes_; }
        Loan(const Loan&) = delete;
        Loan& operator=(const Loan&) = delete;

        std::shared_ptr<void> block;

      private:
        std::shared_ptr<Account> account_;
        size_t bytes_;
    };

    size_t limit = 0;
    std::atomic<size_t> drawn = 0;
};

MemoryBudget::MemoryBudget(const MemoryBudget* shared) {
    if (shared == nullptr) return;
    account_ = shared->account_;
    budget = this;
}

void MemoryBudget::open(size_t bytes) {
    if (budget != nullptr) return;
    account_ = std::make_shared<Account>();
    account_->limit = bytes;
    budget = this;
}

void MemoryBudget::close() {
    budget = nullptr;
}

const MemoryBudget* MemoryBudget::current() {
    return budget;
}

std::shared_ptr<void> allocate(size_t bytes) {
    if (budget == nullptr) return any_block(bytes);
    const auto loan = std::make_shared<MemoryBudget::Account::Loan>(budget->account_, bytes);
    loan->block = any_block(bytes);
    return {loan, loan->block.get()};
}

std::shared_ptr<void> charge(size_t bytes, std::shared_ptr<void> held) {
    if (budget == nullptr) {
        refuse_more_than_there_is(bytes);
        return held;
    }
    const auto loan = std::make_shared<MemoryBudget::Account::Loan>(budget->account_, bytes);
    refuse_more_than_there_is(bytes);
    loan->block = std::move(held);
    return {loan, loan->block.get()};
}

size_t recycled_bytes() {
    return pool().bytes();
}

void release_free_memory() {
    pool().clear();
    os::trim_heap();
}

struct Scratch::Stack {
    static Stack& of_this_thread() {
        constinit thread_local Stack* made = nullptr;  // Quicker to reach than an object that has a destructor.
        if (made != nullptr) return *made;
        thread_local Stack stack;
        return *(made = &stack);
    }

    std::vector<Block> blocks;
    size_t depth = 0;
};

Scratch::Scratch(size_t bytes) : stack_(Stack::of_this_thread()) {
    if (stack_.depth == stack_.blocks.size()) stack_.blocks.emplace_back();
    if (kExactBlocks || bytes > kThreadScratchBytes) {
        large_ = budget == nullptr ? any_block(bytes, kScratchSlack) : allocate(bytes);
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
