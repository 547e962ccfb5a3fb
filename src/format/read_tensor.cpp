#include "format/read_tensor.h"

#include <charconv>

#include "base/dtypes.h"
#include "base/shapes.h"
#include "base/tensors.h"
#include "format/fields.h"
#include "format/schema.h"

namespace onnxweld {
namespace {

/// A TensorProto's fields, before they are checked against each other.
struct TensorFields {
    std::string_view name;
    int64_t data_type = 0;
    std::vector<int64_t> dims;
    std::optional<std::string_view> raw;
    std::vector<float> floats;
    std::vector<double> doubles;
    std::vector<int64_t> integers;
    std::vector<std::string_view> strings;
    bool external = false;
    std::map<std::string_view, std::string_view> place;
};

TensorFields read_fields(std::string_view message) {
    using namespace schema::tensor;
    TensorFields read;
    for (Fields fields(message); fields.next();) {
        switch (fields.number()) {
            case kName: read.name = fields.bytes(); break;
            case kDataType: read.data_type = fields.scalar(); break;
            case kDims: fields.append_to(read.dims); break;
            case kRawData: read.raw = fields.bytes(); break;
            case kFloatData: fields.append_to(read.floats); break;
            case kDoubleData: fields.append_to(read.doubles); break;
            case kInt32Data:
            case kInt64Data:
            case kUInt64Data: fields.append_to(read.integers); break;
            case kStringData: read.strings.push_back(fields.bytes()); break;
            case kDataLocation: read.external = fields.scalar() != 0; break;
            case kExternalData: read.place.insert(read_entry(fields.bytes())); break;
            default: break;
        }
    }
    return read;
}

size_t read_count(std::string_view digits) {
    size_t count = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
    if (error != std::errc() || end != digits.data() + digits.size()) {
        fail<ModelError>("'{}' is not a byte count", digits);
    }
    return count;
}

std::string_view external_bytes(TensorFields& read, size_t needed, ExternalFiles& files) {
    const std::string_view file = files.open(read.place["location"]).bytes();
    const size_t offset = read.place.contains("offset") ? read_count(read.place["offset"]) : 0;
    const size_t length = read.place.contains("length") ? read_count(read.place["length"]) : needed;
    if (offset > file.size() || length > file.size() - offset) {
        fail<ModelError>("'{}' is truncated: it has {} bytes, too few for {} at offset {}", read.place["location"],
                         file.size(), length, offset);
    }
    return file.substr(offset, length);
}

void expect_size(size_t found, size_t needed, std::string_view unit) {
    if (found != needed) fail<ModelError>("its shape needs {} {}, but it has {}", needed, unit, found);
}

/// Elements under 8 bits follow one another from each byte's low end.
Tensor from_bytes(DType dtype, const Shape& shape, std::string_view bytes) {
    Tensor tensor(dtype, shape);
    auto* const elements = static_cast<uint8_t*>(tensor.data());
    const auto bits = static_cast<size_t>(bits_of(dtype));
    if (bits >= 8) copy_elements(dtype, elements, bytes.data(), shape.count());
    const auto byte = [&](size_t index) { return index < bytes.size() ? static_cast<uint8_t>(bytes[index]) : 0; };
    const size_t count = bits < 8 || dtype == DType::Bool ? static_cast<size_t>(shape.count()) : 0;
    for (size_t i = 0; i < count; ++i) {
        const int window = byte(i * bits / 8) | (byte(i * bits / 8 + 1) << 8);
        const int element = (window >> (i * bits % 8)) & ((1 << bits) - 1);
        elements[i] = static_cast<uint8_t>(dtype == DType::Bool ? std::min(element, 1) : element);
    }
    return tensor;
}

std::filesystem::path resolved(const std::filesystem::path& path) {
    std::error_code error;
    std::filesystem::path real = std::filesystem::weakly_canonical(path, error);
    if (error) fail<ModelError>("cannot read '{}': {}", path.string(), error.message());
    return real;
}

bool is_inside(const std::filesystem::path& file, const std::filesystem::path& folder) {
    const std::filesystem::path steps = file.lexically_relative(folder);
    return !steps.empty() && *steps.begin() != "..";
}

template <class T>
std::string_view as_bytes(const std::vector<T>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

Tensor assemble(TensorFields& read, ExternalFiles& files) {
    const DType dtype = dtype_from_code(read.data_type);
    const Shape shape(read.dims);
    const auto count = static_cast<size_t>(shape.count());
    if (dtype == DType::String) {
        expect_size(read.strings.size(), count, "strings");
        return Tensor::of(shape, std::vector<std::string>(read.strings.begin(), read.strings.end()));
    }
    const size_t needed = divide_up(static_cast<size_t>(checked_product(shape.count(), bits_of(dtype))), size_t{8});
    std::string narrowed;
    std::string_view bytes = read.floats.empty() ? as_bytes(read.doubles) : as_bytes(read.floats);
    if (read.external) {
        bytes = external_bytes(read, needed, files);
    } else if (read.raw) {
        bytes = *read.raw;
    } else if (!read.integers.empty()) {
        // Each integer holds one element's bits, or one byte of packed 2- or 4-bit elements.
        for (const int64_t code : read.integers) {
            narrowed.append(reinterpret_cast<const char*>(&code), size_of(dtype) <= 8 ? size_of(dtype) : 0);
        }
        bytes = narrowed;
        if (bits_of(dtype) == 6) {
            expect_size(bytes.size(), count, "elements");
            const Tensor codes = from_bytes(DType::UInt8, shape, bytes);
            return Tensor::borrow(dtype, shape, codes.data(), codes.owner());
        }
    }
    expect_size(bytes.size(), needed, "bytes");
    Tensor tensor = from_bytes(dtype, shape, bytes);
    if (read.external) files.open(read.place["location"]).release(bytes);
    return tensor;
}

}  // namespace

const MappedFile& ExternalFiles::open(std::string_view location) {
    if (const auto known = files_.find(location); known != files_.end()) return known->second;
    if (model_.empty()) {
        fail<ModelError>("its data is in the file '{}', so the model must be loaded by its path", location);
    }
    const std::filesystem::path file = resolved(model_.parent_path() / location);
    if (!is_inside(file, resolved(model_.parent_path())) && !is_inside(file, resolved(model_).parent_path())) {
        fail<ModelError>("its data is in '{}', which is outside the model's folder", location);
    }
    return files_.emplace(location, MappedFile(file)).first->second;
}

NamedTensor read_tensor(std::string_view message, ExternalFiles& files) {
    TensorFields read = read_fields(message);
    try {
        return {read.name, assemble(read, files)};
    } catch (const Error& error) {
        fail<ModelError>("tensor '{}': {}", read.name, error.what());
    }
}

NamedTensor read_sparse_tensor(std::string_view message, ExternalFiles& files) {
    NamedTensor values;
    Tensor indices;
    std::vector<int64_t> dims;
    for (Fields fields(message); fields.next();) {
        if (fields.number() == schema::sparse_tensor::kValues) values = read_tensor(fields.bytes(), files);
        if (fields.number() == schema::sparse_tensor::kIndices) indices = read_tensor(fields.bytes(), files).tensor;
        if (fields.number() == schema::sparse_tensor::kDims) fields.append_to(dims);
    }
    // An index is either one flat position, or one coordinate for each axis.
    const Shape shape(dims);
    const Shape extents = indices.rank() == 2 ? shape : Shape{shape.count()};
    const DType dtype = values.tensor.dtype();
    const int64_t count = values.tensor.count();
    if (dtype == DType::Undefined || indices.dtype() != DType::Int64 ||
        indices.count() != count * std::ssize(extents)) {
        fail<ModelError>("sparse tensor '{}' lacks an int64 index for each value", values.name);
    }
    Tensor dense(dtype, shape);
    if (dtype != DType::String) std::memset(dense.data(), 0, dense.bytes());
    const int64_t* index = indices.values<int64_t>().data();
    const auto size = static_cast<int64_t>(size_of(dtype));
    for (int64_t i = 0; i < count; ++i) {
        int64_t position = 0;
        for (const int64_t extent : extents) {
            if (*index < 0 || *index >= extent) {
                fail<ModelError>("sparse tensor '{}' has an index out of range", values.name);
            }
            position = position * extent + *index++;
        }
        copy_elements(dtype, static_cast<std::byte*>(dense.data()) + position * size,
                      static_cast<const std::byte*>(values.tensor.data()) + i * size, 1);
    }
    return {values.name, dense};
}

}  // namespace onnxweld
