#include "onnxweld/difference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <limits>
#include <map>

#include "base/dtypes.h"
#include "base/narrow_types.h"

namespace onnxweld {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Keeps `rel` finite where the expected value is 0.
constexpr double kRelativeFloor = 1e-3;

/// A multiple of this that fits 64 bits has at most the 53 significant bits of a double.
constexpr int kExactStep = 1 << 11;

/// Elements decoded at a time: both sides' stay in the first-level cache.
constexpr size_t kBlock = 256;

/// An element of any numeric dtype, exactly: `real + rest + imaginary * i`.
struct Number {
    double real = 0;
    double rest = 0;  ///< The low digits of a 64-bit integer.
    double imaginary = 0;

    bool operator==(const Number&) const = default;
    bool is_nan() const { return std::isnan(real) || std::isnan(imaginary); }
};

template <class T>
Number number_of(T value) {
    if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
        const T rest = value % kExactStep;
        return {.real = static_cast<double>(value - rest), .rest = static_cast<double>(rest)};
    } else {
        return {.real = static_cast<double>(value)};
    }
}

template <class T>
Number number_of(std::complex<T> value) {
    return {.real = value.real(), .imaginary = value.imag()};
}

void decode(const Tensor& tensor, size_t first, std::span<Number> numbers) {
    const auto decode_as = [&]<class T>() {
        const T* values = static_cast<const T*>(tensor.data()) + first;
        for (Number& number : numbers) number = number_of(*values++);
    };
    const DType dtype = tensor.dtype();
    if (is_native(dtype)) {
        with_native_type(dtype, decode_as);
    } else if (dtype == DType::Complex64) {
        decode_as.operator()<std::complex<float>>();
    } else if (dtype == DType::Complex128) {
        decode_as.operator()<std::complex<double>>();
    } else {
        for (Number& number : numbers) number = {decode_narrow(dtype, narrow_code_at(dtype, tensor.data(), first++))};
    }
}

double magnitude(double real, double imaginary) {
    return imaginary == 0 ? std::abs(real) : std::hypot(real, imaginary);
}

bool is_exact(DType dtype) {
    return is_integer(dtype) || dtype == DType::Bool;
}

Tensor element_of(const Tensor& tensor, size_t index) {
    return Tensor::borrow(tensor.dtype(), {}, static_cast<std::byte*>(tensor.data()) + index * size_of(tensor.dtype()));
}

/// Where each key is, by the subscript that names it.
std::map<std::string, size_t> positions_of(const Tensor& keys) {
    std::map<std::string, size_t> positions;
    for (size_t i = 0; i < static_cast<size_t>(keys.count()); ++i) {
        const bool is_text = keys.dtype() == DType::String;
        positions[is_text ? text("['{}']", keys.values<std::string>()[i])
                          : with_native_type(keys.dtype(),
                                             [&]<class T>() { return text("[{}]", keys.values<T>()[i]); })] = i;
    }
    return positions;
}

class Comparer {
  public:
    explicit Comparer(Tolerance tolerance) : tolerance_(tolerance) {}

    const Difference& result() const { return result_; }

    void add(const Datum& expected, const Datum& got, const std::string& place) {
        if (expected.is_tensor() && got.is_tensor() && are_comparable(expected.tensor(), got.tensor())) {
            add_elements(expected.tensor(), got.tensor());
        } else if (expected.is_sequence() && got.is_sequence() && expected.sequence().size() == got.sequence().size()) {
            for (size_t i = 0; i < got.sequence().size(); ++i) {
                add(expected.sequence()[i], got.sequence()[i], text("{}[{}]", place, i));
            }
        } else if (expected.is_map() && got.is_map()) {
            add_maps(expected.map(), got.map(), place);
        } else if (!expected.is_none() || !got.is_none()) {
            add_mismatch(place, describe(expected), describe(got));
        }
    }

  private:
    static bool are_comparable(const Tensor& expected, const Tensor& got) {
        return expected.shape() == got.shape() && (expected.dtype() == DType::String) == (got.dtype() == DType::String);
    }

    void add_mismatch(const std::string& place, std::string_view expected, std::string_view got) {
        result_.abs = result_.rel = result_.sum = kInfinity;
        if (!result_.mismatch.empty()) return;
        result_.mismatch = text("{}{}expected {}, got {}", place, place.empty() ? "" : ": ", expected, got);
    }

    void add_maps(const Map& expected, const Map& got, const std::string& place) {
        if (expected.keys.count() != expected.values.count() || got.keys.count() != got.values.count()) {
            fail<InputError>("a map needs one value for each key");
        }
        std::map<std::string, size_t> unmatched = positions_of(got.keys);
        for (const auto& [key, position] : positions_of(expected.keys)) {
            if (const auto match = unmatched.extract(key)) {
                add(element_of(expected.values, position), element_of(got.values, match.mapped()), place + key);
            } else {
                add_mismatch(place + key, "a value", "no such key");
            }
        }
        if (!unmatched.empty()) add_mismatch(place + unmatched.begin()->first, "no such key", "a value");
    }

    void add_elements(const Tensor& expected, const Tensor& got) {
        const auto count = static_cast<size_t>(expected.count());
        result_.n += expected.count();
        if (expected.dtype() == DType::String) {
            add_strings(expected.values<std::string>(), got.values<std::string>());
            return;
        }
        const Tolerance tolerance = is_exact(expected.dtype()) && is_exact(got.dtype()) ? Tolerance{0, 0} : tolerance_;
        std::array<Number, kBlock> wanted;
        std::array<Number, kBlock> found;
        for (size_t first = 0; first < count; first += kBlock) {
            const size_t size = std::min(kBlock, count - first);
            decode(expected, first, std::span(wanted).first(size));
            decode(got, first, std::span(found).first(size));
            for (size_t i = 0; i < size; ++i) add_numbers(wanted[i], found[i], tolerance);
        }
    }

    void add_strings(std::span<const std::string> expected, std::span<const std::string> got) {
        for (size_t i = 0; i < expected.size(); ++i) {
            if (expected[i] != got[i]) add_infinite_gap();
        }
    }

    void add_numbers(const Number& expected, const Number& got, Tolerance tolerance) {
        if (expected == got || (expected.is_nan() && got.is_nan())) return;
        if (expected.is_nan() || got.is_nan()) {
            ++result_.dnan;
            ++result_.outside;
            return;
        }
        const double gap =
            magnitude((got.real - expected.real) + (got.rest - expected.rest), got.imaginary - expected.imaginary);
        if (!std::isfinite(gap)) {
            add_infinite_gap();
            return;
        }
        const double size = magnitude(expected.real + expected.rest, expected.imaginary);
        result_.abs = std::max(result_.abs, gap);
        result_.rel = std::max(result_.rel, gap / (size + kRelativeFloor));
        result_.sum += gap;
        result_.outside += gap > tolerance.atol + tolerance.rtol * size ? 1 : 0;
    }

    void add_infinite_gap() {
        result_.abs = result_.rel = result_.sum = kInfinity;
        ++result_.outside;
    }

    Tolerance tolerance_;
    Difference result_;
};

}  // namespace

Difference max_diff(const Datum& expected, const Datum& got, Tolerance tolerance) {
    Comparer comparer(tolerance);
    comparer.add(expected, got, "");
    return comparer.result();
}

}  // namespace onnxweld
