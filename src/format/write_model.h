#pragma once

#include <filesystem>
#include <string>

#include "graph/model_data.h"

namespace onnxweld {

/// Protobuf cannot hold a message of 2 GB; this leaves room for all that is not tensors.
constexpr size_t kMostInlineBytes = (size_t{1} << 31) - (size_t{64} << 20);

/// Raises InputError if the model is too large for one message.
std::string write_model_bytes(const ModelData& model);

/// Writes atomically. If the tensors take more than `most_inline_bytes`, the large ones go to a file beside the model.
void write_model_file(const ModelData& model, const std::filesystem::path& path,
                      size_t most_inline_bytes = kMostInlineBytes);

}  // namespace onnxweld
