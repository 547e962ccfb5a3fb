#pragma once

#include <cstddef>
#include <vector>

namespace onnxweld {

/// Hands out offsets into one block of memory, reusing what has been given back.
class ArenaPlanner {
  public:
    /// The smallest gap that fits, or else the end. Raises InputError if the arena outgrows the address space.
    size_t take(size_t bytes);
    void give_back(size_t offset, size_t bytes);

    /// The most that has been in use, gaps included.
    size_t size() const { return size_; }

  private:
    struct Gap {
        size_t offset;
        size_t bytes;
    };

    std::vector<Gap> gaps_;  ///< In order of offset.
    size_t size_ = 0;
};

}  // namespace onnxweld
