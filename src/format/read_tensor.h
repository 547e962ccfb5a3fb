#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"
#include "onnxweld/tensor.h"

namespace onnxweld {

/// The files beside a model that hold its external tensors.
class ExternalFiles {
  public:
    /// For a model that came as bytes, which can have no external data.
    ExternalFiles() = default;
    explicit ExternalFiles(const std::filesystem::path& model) : model_(std::filesystem::absolute(model)) {}

    /// Raises ModelError if `location` leads out of the model's folder. If the model is itself a link, as in a download
    /// cache, its data may be linked into the same folder as it is.
    const MappedFile& open(std::string_view location);

  private:
    std::filesystem::path model_;
    std::map<std::string, MappedFile, std::less<>> files_;
};

struct NamedTensor {
    std::string_view name;
    Tensor tensor;
};

/// A TensorProto. Its data is copied once, into aligned memory.
NamedTensor read_tensor(std::string_view message, ExternalFiles& files);

/// A SparseTensorProto, made dense.
NamedTensor read_sparse_tensor(std::string_view message, ExternalFiles& files);

}  // namespace onnxweld
