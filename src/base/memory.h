// Where tensors, arenas and kernels' scratch get their memory.
#pragma once

#include <cstddef>
#include <memory>

#include "base/shapes.h"

namespace onnxweld {

/// Under the address sanitizer each block is fresh and exact, so that any stray access is caught.
#ifdef ONNXWELD_EXACT_BLOCKS
constexpr bool kExactBlocks = true;
#else
constexpr bool kExactBlocks = false;
#endif

/// A cache line, and the widest vector.
constexpr size_t kAlignment = 64;

/// Blocks from this size on are recycled. The C library would hand them back to the system, and fresh pages cost more
/// than most fused loops that fill them.
constexpr size_t kRecycledFrom = size_t{64} << 10;

/// For the length of a scope, limits the live bytes that `allocate` gives to this thread.
class MemoryBudget {
  public:
    /// Has no effect if `bytes` is 0, or inside another budget.
    explicit MemoryBudget(size_t bytes) {
        if (bytes != 0) open(bytes);
    }

    /// For a thread that helps another: both draw on one budget. `shared` may be null.
    explicit MemoryBudget(const MemoryBudget* shared);

    ~MemoryBudget() {
        if (account_) close();
    }
    MemoryBudget(const MemoryBudget&) = delete;
    MemoryBudget& operator=(const MemoryBudget&) = delete;

    /// Returns this thread's budget, or null.
    static const MemoryBudget* current();

  private:
    struct Account;
    friend std::shared_ptr<void> allocate(size_t bytes);
    friend std::shared_ptr<void> charge(size_t bytes, std::shared_ptr<void> held);

    void open(size_t bytes);
    static void close();

    std::shared_ptr<Account> account_;
};

/// Aligned, uninitialised memory. Raises InputError if the budget has too little left, and OutOfMemory if the system
/// has.
std::shared_ptr<void> allocate(size_t bytes);

/// For memory that the standard library allocates: gives `held` back, with `bytes` drawn from the budget for as long as
/// the result lives. Raises as `allocate` does.
std::shared_ptr<void> charge(size_t bytes, std::shared_ptr<void> held = {});

/// Bytes that wait in the recycling pool.
size_t recycled_bytes();

/// Empties that pool, and gives the system back whatever else is free.
void release_free_memory();

/// Raises what `allocate` would, unless there is room for `count` items. A standard container escapes the limits on
/// memory, so call this before making one whose length is not bounded by some tensor's bytes: an empty tensor may have
/// any extents.
template <class Item>
void expect_room_for(int64_t count) {
    const auto bytes = static_cast<size_t>(checked_product(count, sizeof(Item)));
    if (bytes >= kRecycledFrom) allocate(bytes);
}

/// Aligned working memory for the length of a scope. Each thread keeps a stack of small blocks, so that taking one
/// costs no lock and no allocation after the first time.
class Scratch {
  public:
    explicit Scratch(size_t bytes);
    ~Scratch();
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;

    template <class T = std::byte>
    T* data() const {
        return static_cast<T*>(data_);
    }

  private:
    struct Stack;

    Stack& stack_;
    void* data_;
    std::shared_ptr<void> large_;
};

}  // namespace onnxweld
