// Random choices that favour the values at which arithmetic goes wrong.
#pragma once

#include <random>
#include <string>

#include "graph/attributes.h"
#include "onnxweld/tensor.h"

namespace onnxweld::fuzz {

class OddValues {
  public:
    explicit OddValues(unsigned seed) : bits_(seed) {}

    size_t below(size_t count) { return bits_() % count; }
    bool one_in(size_t count) { return below(count) == 0; }

    /// An element of a range that is not empty.
    template <class Range>
    decltype(auto) among(Range&& range) {
        return *std::next(range.begin(), static_cast<ptrdiff_t>(below(range.size())));
    }

    // Each of these gives a value that is near the one given, or extreme.
    int64_t integer(int64_t old);
    double real(double old);
    std::string string(const std::string& old);
    Tensor tensor(const Tensor& old);
    Attribute attribute(const Attribute& old);

    DType dtype();

  private:
    Shape shape(const Shape& old);

    template <class T, class Change>
    std::vector<T> list(std::vector<T> items, Change change);

    std::mt19937_64 bits_;
};

}  // namespace onnxweld::fuzz
