#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace onnxweld {

/// The extents of a tensor's axes, or their strides. Held inline, so copying one never allocates.
class Shape {
  public:
    static constexpr size_t kMaxRank = 16;

    Shape() = default;
    Shape(std::initializer_list<int64_t> extents) : Shape(std::span(extents.begin(), extents.size())) {}
    explicit Shape(std::span<const int64_t> extents) {
        for (const int64_t extent : extents) push_back(extent);
    }

    size_t size() const { return rank_; }
    bool empty() const { return rank_ == 0; }
    int64_t& operator[](size_t axis) { return extents_[axis]; }
    int64_t operator[](size_t axis) const { return extents_[axis]; }
    int64_t& back() { return extents_[rank_ - 1]; }
    int64_t back() const { return extents_[rank_ - 1]; }
    int64_t* begin() { return extents_.data(); }
    int64_t* end() { return begin() + rank_; }
    const int64_t* begin() const { return extents_.data(); }
    const int64_t* end() const { return begin() + rank_; }

    void push_back(int64_t extent) {
        if (rank_ == kMaxRank) refuse_rank();
        extents_[rank_++] = extent;
    }

    /// The number of elements. Raises InputError if an extent is negative or the product overflows.
    int64_t count() const { return count(0, rank_); }

    /// The product of the extents of axes [first, last).
    int64_t count(size_t first, size_t last) const;

    friend bool operator==(const Shape& a, const Shape& b) {
        if (a.rank_ != b.rank_) return false;
        for (size_t axis = 0; axis < a.rank_; ++axis) {
            if (a[axis] != b[axis]) return false;
        }
        return true;
    }

  private:
    [[noreturn]] static void refuse_rank();

    size_t rank_ = 0;
    std::array<int64_t, kMaxRank> extents_{};
};

/// Such as "[3,4]".
std::string to_string(const Shape& shape);

}  // namespace onnxweld
