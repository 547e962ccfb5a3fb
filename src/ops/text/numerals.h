// Numbers as text, the same in every locale. `T` is float, double, int64_t or uint64_t.
#pragma once

#include <string>
#include <string_view>

namespace onnxweld {

/// The fewest digits that read back as the same number, or "NaN", "INF" or "-INF".
template <class T>
std::string to_numeral(T number);

/// Reads plain and scientific notation, and NaN and the infinities in either case. A number that `T` cannot hold is
/// cast to it. Raises InputError for anything else.
template <class T>
T from_numeral(std::string_view numeral);

}  // namespace onnxweld
