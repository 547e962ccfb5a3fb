// Where tensors, arenas and kernels' scratch get their memory.
#pragma once

#include <cstddef>
#include <memory>

namespace onnxweld {

/// A cache line, and the widest vector.
constexpr size_t kAlignment = 64;

/// Blocks from this size on are recycled. The C library would hand them back to the system, and fresh pages cost more
/// than most fused loops that fill them.
constexpr size_t kRecycledFrom = size_t{64} << 10;

/// Aligned, uninitialised memory. Raises InputError if there is not that much.
std::shared_ptr<void> allocate(size_t bytes);

/// Bytes that wait in the recycling pool.
size_t recycled_bytes();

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
