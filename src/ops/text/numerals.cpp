#include "ops/text/numerals.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "base/narrow_types.h"
#include "ops/text/unicode.h"

namespace onnxweld {
namespace {

/// What `from_chars` can read: it takes neither spaces nor a plus sign.
std::string_view bare(std::string_view numeral) {
    const std::string_view digits = trimmed(numeral);
    return digits.starts_with('+') && !digits.starts_with("+-") ? digits.substr(1) : digits;
}

/// Like `from_chars`, but anything left over is an error.
template <class T>
std::errc read_whole(std::string_view digits, T& number) {
    const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return stop == digits.data() + digits.size() ? error : std::errc::invalid_argument;
}

/// Whether a numeral that is out of a float's range is too large, rather than too small.
bool overflows(std::string_view digits) {
    const size_t mark = std::min(digits.find_first_of("eE"), digits.size());
    const size_t point = std::min(digits.find('.'), mark);
    const std::string_view written = mark < digits.size() ? bare(digits.substr(mark + 1)) : "0";
    int64_t exponent = 0;
    if (read_whole(written, exponent) != std::errc()) return !written.starts_with('-');
    return exponent > static_cast<int64_t>(digits.find_first_of("123456789")) - static_cast<int64_t>(point);
}

}  // namespace

template <class T>
std::string to_numeral(T number) {
    if constexpr (std::is_floating_point_v<T>) {
        if (std::isnan(number)) return "NaN";
        if (std::isinf(number)) return number < 0 ? "-INF" : "INF";
    }
    return text("{}", number);
}

template <class T>
T from_numeral(std::string_view numeral) {
    const std::string_view digits = bare(numeral);
    T number{};
    const std::errc error = read_whole(digits, number);
    if (error == std::errc()) return number;
    if constexpr (std::is_integral_v<T>) {
        return convert_number<T>(from_numeral<double>(numeral));
    } else {
        if (error != std::errc::result_out_of_range) fail<InputError>("expected a number, got '{}'", numeral);
        const T magnitude = overflows(digits) ? std::numeric_limits<T>::infinity() : 0;
        return digits.starts_with('-') ? -magnitude : magnitude;
    }
}

template std::string to_numeral(float);
template std::string to_numeral(double);
template std::string to_numeral(int64_t);
template std::string to_numeral(uint64_t);
template float from_numeral(std::string_view);
template double from_numeral(std::string_view);
template int64_t from_numeral(std::string_view);
template uint64_t from_numeral(std::string_view);

}  // namespace onnxweld
