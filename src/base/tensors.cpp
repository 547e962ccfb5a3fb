#include "base/tensors.h"

#include <cstring>

#include "base/device.h"
#include "base/dtypes.h"
#include "base/memory.h"
#include "base/narrow_types.h"
#include "base/shapes.h"
#include "base/threads/sole_owner.h"

namespace onnxweld {

Tensor::Tensor(DType dtype, const Shape& shape) : dtype_(dtype), shape_(shape) {
    const size_t bytes = bytes_of(dtype, shape);
    owner_ = allocate(bytes);
    data_ = owner_.get();
    if (dtype != DType::String) return;
    const size_t count = bytes / sizeof(std::string);
    auto* strings = static_cast<std::string*>(data_);
    std::uninitialized_default_construct_n(strings, count);
    owner_ = {strings, [count, memory = owner_](std::string* first) { std::destroy_n(first, count); }};
}

Tensor::Tensor(DType dtype, const Shape& shape, const Device* device) {
    if (device == nullptr || dtype == DType::String) {
        *this = Tensor(dtype, shape);
        return;
    }
    const std::shared_ptr<void> memory = device->allocate(bytes_of(dtype, shape));
    *this = borrow(dtype, shape, memory.get(), memory, device);
}

Tensor Tensor::borrow(DType dtype, const Shape& shape, void* data, std::shared_ptr<void> owner, const Device* device) {
    Tensor tensor;
    tensor.dtype_ = dtype;
    tensor.shape_ = shape;
    tensor.data_ = data;
    tensor.device_ = device;
    tensor.owner_ = std::move(owner);
    return tensor;
}

Tensor Tensor::clone() const {
    Tensor copy = charged_for(count_characters(*this), Tensor(dtype_, shape_, device_));
    copy_into(copy, *this);
    return copy;
}

Tensor Tensor::to(const Device* device) const {
    if (device == device_ || dtype_ == DType::String) return *this;
    Tensor copy(dtype_, shape_, device);
    copy_into(copy, *this);
    return copy;
}

Tensor Tensor::reshaped(const Shape& shape) const {
    expect_count(static_cast<size_t>(shape.count()));
    return borrow(dtype_, shape, data_, owner_, device_);
}

void Tensor::expect_count(size_t given) const {
    if (given != static_cast<size_t>(count())) {
        fail<InputError>("shape {} has {} elements, not {}", shape_, count(), given);
    }
}

void Tensor::expect_dtype(DType dtype) const {
    if (dtype != dtype_) fail<InputError>("expected a tensor of {}, got {}", dtype, dtype_);
    if (device_ != nullptr) fail<InputError>("expected a tensor on the CPU, got one on {}", device_->name());
}

void copy_elements(DType dtype, void* to, const void* from, int64_t count) {
    if (dtype == DType::String) {
        std::copy_n(static_cast<const std::string*>(from), count, static_cast<std::string*>(to));
    } else if (count > 0) {
        std::memcpy(to, from, static_cast<size_t>(count) * size_of(dtype));
    }
}

void copy_into(const Tensor& to, const Tensor& from) {
    if (to.device() == nullptr && from.device() == nullptr)
        return copy_elements(to.dtype(), to.data(), from.data(), to.count());
    const bool crosses = to.device() != from.device();
    if (crosses && to.device() != nullptr && from.device() != nullptr) return copy_into(to, from.to(nullptr));
    const std::shared_ptr<Queue> queue = (to.device() != nullptr ? to : from).device()->lease_queue();
    queue->copy(to.data(), from.data(), to.bytes(),
                !crosses                 ? Direction::OnDevice
                : to.device() != nullptr ? Direction::ToDevice
                                         : Direction::ToHost);
    queue->finish();
}

bool identical(const Tensor& a, const Tensor& b) {
    if (a.device() != nullptr || b.device() != nullptr || a.dtype() != b.dtype() || a.shape() != b.shape())
        return false;
    if (a.dtype() == DType::String) return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
    return a.count() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

std::vector<int64_t> to_integers(const Tensor& tensor) {
    if (is_float(tensor.dtype())) fail<ModelError>("expected integers, got {}", tensor.dtype());
    if (tensor.dtype() == DType::Bool) {
        // Any byte but 0 is true, which C++ does not allow of a bool in memory.
        const std::span bytes(static_cast<const uint8_t*>(tensor.data()), tensor.bytes());
        std::vector<int64_t> flags;
        for (const uint8_t byte : bytes) flags.push_back(byte != 0 ? 1 : 0);
        return flags;
    }
    return with_number_type(tensor.dtype(), [&]<class T>() {
        return std::vector<int64_t>(tensor.values<T>().begin(), tensor.values<T>().end());
    });
}

std::vector<double> to_doubles(const Tensor& tensor) {
    const DType dtype = tensor.dtype();
    if (dtype == DType::Bool) {
        const std::vector<int64_t> flags = to_integers(tensor);
        return {flags.begin(), flags.end()};
    }
    if (is_native(dtype)) {
        return with_native_type(dtype, [&]<class T>() {
            return std::vector<double>(tensor.values<T>().begin(), tensor.values<T>().end());
        });
    }
    std::vector<double> values(static_cast<size_t>(tensor.count()));
    for (size_t i = 0; i < values.size(); ++i) {
        values[i] = decode_narrow(dtype, narrow_code_at(dtype, tensor.data(), i));
    }
    return values;
}

Tensor from_doubles(DType dtype, const Shape& shape, const std::vector<double>& values) {
    Tensor tensor(dtype, shape);
    if (is_native(dtype)) {
        with_native_type(dtype, [&]<class T>() {
            std::ranges::transform(values, tensor.values<T>().begin(), convert_number<T, double>);
        });
        return tensor;
    }
    for (size_t i = 0; i < values.size(); ++i) {
        set_narrow_code(dtype, tensor.data(), i, encode_narrow(dtype, values[i], {}));
    }
    return tensor;
}

Tensor from_integers(DType dtype, const Shape& shape, const std::vector<int64_t>& values) {
    Tensor tensor(dtype, shape);
    with_native_type(dtype, [&]<class T>() {
        std::ranges::transform(values, tensor.values<T>().begin(), convert_number<T, int64_t>);
    });
    return tensor;
}

Datum owning(const Datum& datum) {
    if (datum.is_tensor()) return is_sole_owner(datum.tensor().owner()) ? datum.tensor() : datum.tensor().clone();
    if (datum.is_map()) return Map{datum.map().keys.clone(), datum.map().values.clone()};
    if (const Map* table = datum.zipped()) return Datum::zip(table->keys.clone(), table->values.clone());
    if (datum.is_none()) return datum;
    // A sequence may itself be shared, so the count of a tensor's owners says nothing there.
    Sequence items;
    for (const Datum& item : datum.sequence()) items.push_back(item.is_tensor() ? item.tensor().clone() : owning(item));
    return items;
}

Tensor host_copy(const Tensor& tensor) {
    return tensor.device() != nullptr ? tensor.to(nullptr) : tensor.clone();
}

std::vector<Tensor> tensors_in(std::span<const Datum> data) {
    std::vector<Tensor> tensors;
    for (const Datum& datum : data) tensors.push_back(datum.is_tensor() ? datum.tensor() : Tensor());
    return tensors;
}

void move_to(const Device* device, std::span<Datum> data) {
    for (Datum& datum : data) {
        if (datum.is_tensor()) datum = datum.tensor().to(device);
    }
}

const Device* device_among(std::span<const Datum> data) {
    for (const Datum& datum : data) {
        if (datum.is_tensor() && datum.tensor().device() != nullptr) return datum.tensor().device();
    }
    return nullptr;
}

size_t count_characters(const Tensor& tensor) {
    if (tensor.dtype() != DType::String) return 0;
    size_t characters = 0;
    for (const std::string& string : tensor.values<std::string>()) characters += string.size();
    return characters;
}

Tensor charged_for(size_t characters, const Tensor& tensor) {
    if (characters == 0) return tensor;
    return Tensor::borrow(tensor.dtype(), tensor.shape(), tensor.data(), charge(characters, tensor.owner()));
}

}  // namespace onnxweld
