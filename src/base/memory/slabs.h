#pragma once

#include <cstddef>
#include <memory>

namespace onnxweld {

/// While one exists, its thread lays the packed weights of a large model end to end, in huge pages. A call reads them
/// in that order, so it misses the TLB less, and prefetching runs on from one into the next. An inner one does nothing.
class WeightSlabs {
  public:
    WeightSlabs();
    ~WeightSlabs();
    WeightSlabs(const WeightSlabs&) = delete;
    WeightSlabs& operator=(const WeightSlabs&) = delete;

    /// As `onnxweld::allocate`. A slab is freed with the last of its weights.
    static std::shared_ptr<void> allocate(size_t bytes);

    /// Whether so many weights have been allocated that a core's own caches will hold none from call to call.
    static bool is_model_large();

  private:
    size_t given_bytes_ = 0;
    std::shared_ptr<void> slab_;
    size_t used_bytes_ = 0;
};

}  // namespace onnxweld
