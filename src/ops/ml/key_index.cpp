#include "ops/ml/key_index.h"

#include <bit>
#include <cmath>

#include "base/dtypes.h"
#include "base/narrow_types.h"

namespace onnxweld {

/// Among integer keys, the number itself, truncated. Among float keys, its bits at their precision.
template <class T>
std::optional<int64_t> KeyIndex::code_of(T number) const {
    if (!is_float(keys_.dtype()))
        return std::isnan(number) ? std::nullopt : std::optional(convert_number<int64_t>(number));
    if (std::isnan(number)) return std::bit_cast<int64_t>(std::numeric_limits<double>::quiet_NaN());
    const double rounded = keys_.dtype() == DType::Float32 ? static_cast<float>(number) : static_cast<double>(number);
    return std::bit_cast<int64_t>(rounded == 0 ? 0.0 : rounded);
}

KeyIndex::KeyIndex(Tensor keys) : keys_(std::move(keys)) {
    int64_t position = 0;
    if (keys_.dtype() == DType::String) {
        for (const std::string& key : keys_.values<std::string>()) strings_[key] = position++;
        return;
    }
    with_number_type(keys_.dtype(), [&]<class T>() {
        for (const T key : keys_.values<T>()) numbers_[code_of(key).value()] = position++;
    });
}

void KeyIndex::expect_comparable(DType dtype) const {
    if ((dtype == DType::String) != (keys_.dtype() == DType::String)) {
        fail<ModelError>("{} cannot be looked up among keys of {}", dtype, keys_.dtype());
    }
}

void KeyIndex::find(const Tensor& elements, int64_t* positions) const {
    const auto position_in = [](const auto& table, const auto& key) {
        const auto found = table.find(key);
        return found == table.end() ? kMissing : found->second;
    };
    if (elements.dtype() == DType::String) {
        for (const std::string& element : elements.values<std::string>()) *positions++ = position_in(strings_, element);
        return;
    }
    with_number_type(elements.dtype(), [&]<class T>() {
        for (const T element : elements.values<T>()) {
            const std::optional<int64_t> code = code_of(element);
            *positions++ = code ? position_in(numbers_, *code) : kMissing;
        }
    });
}

}  // namespace onnxweld
