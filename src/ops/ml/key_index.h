#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>

#include "onnxweld/tensor.h"

namespace onnxweld {

/// Where each of some keys is in their list. Numbers match by value, whatever their dtype, and NaN matches NaN. Of keys
/// that repeat, the last counts.
class KeyIndex {
  public:
    static constexpr int64_t kMissing = -1;

    explicit KeyIndex(Tensor keys);

    /// Raises ModelError unless elements of `dtype` can be looked up: strings among strings, numbers among numbers.
    void expect_comparable(DType dtype) const;

    /// The position of each of the elements, or kMissing.
    void find(const Tensor& elements, int64_t* positions) const;

  private:
    template <class T>
    std::optional<int64_t> code_of(T number) const;

    Tensor keys_;
    std::unordered_map<std::string_view, int64_t> strings_;
    std::unordered_map<int64_t, int64_t> numbers_;
};

}  // namespace onnxweld
