#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnxweld/expr.h"
#include "onnxweld/signature.h"
#include "onnxweld/tensor.h"

namespace onnxweld {

struct ModelData;

/// An ONNX model. It never changes, and its copies share their weights.
class Model {
  public:
    /// Both raise ModelError, with the cause, for anything but a well-formed model, or if its tensors take more
    /// than `memory_limit` bytes. 0 means no limit.
    static Model load(const std::filesystem::path& path, size_t memory_limit = 0);
    static Model from_bytes(std::string_view bytes, size_t memory_limit = 0);

    /// Raises InputError for a model of 2 GB or more, which only `save` can write.
    std::string to_bytes() const;

    /// Writes atomically. From 2 GB on, the weights go to a second file beside the first.
    void save(const std::filesystem::path& path) const;

    /// The same computation with functions inlined, and every node in its form at `opset`: by default the model's own
    /// or 17, whichever is later. An earlier one than that is an InputError.
    Model exported(std::optional<int64_t> opset = std::nullopt) const;

    /// The nodes that compute `outputs` from `inputs`, as they are written. Both may name any values of the main graph;
    /// by default the inputs are those of the model's that are needed. Raises InputError for an unknown name, or if
    /// `inputs` leave out one that is needed and has no default.
    Model extract(const std::vector<std::string>& outputs,
                  const std::optional<std::vector<std::string>>& inputs = std::nullopt) const;

  private:
    friend struct ModelAccess;

    explicit Model(std::shared_ptr<const ModelData> data) : data_(std::move(data)) {}

    std::shared_ptr<const ModelData> data_;
};

/// Builds a model from Exprs, which are good for as long as the builder lives.
class ModelBuilder {
  public:
    explicit ModelBuilder(std::string name = "graph");
    ~ModelBuilder();
    ModelBuilder(ModelBuilder&&) noexcept;
    ModelBuilder& operator=(ModelBuilder&&) noexcept;

    /// Each extent is a size or a name: `input("X", DType::Float32, {"N", 10})`.
    Expr input(const std::string& name, DType dtype, std::vector<DeclaredDim> shape);

    /// An input with a default value, which a call may override.
    Expr parameter(const std::string& name, const Tensor& value);

    Expr constant(const Tensor& value);
    void output(const std::string& name, Expr value);

    /// The model, in standard operators of `opset`: 17 or later.
    Model build(int64_t opset = 17) const;

  private:
    struct State;

    std::unique_ptr<State> state_;
};

}  // namespace onnxweld
