#include "format/write_model.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include "runtime/access.h"

namespace onnxweld {
namespace {

Model adding(float amount) {
    ModelBuilder builder;
    const Expr x = builder.input("X", DType::Float32, {});
    builder.output("Y", reduce_sum(x + builder.constant(Tensor::vector(std::vector(1000, amount))), {0}));
    return builder.build();
}

float result_of(const std::filesystem::path& path) {
    return Session(Model::load(path)).run({{"X", Tensor::scalar(0.0F)}}).front().tensor().values<float>()[0];
}

TEST(WriteModel, LargeWeightsGoBesideTheModelWithoutTouchingAnOlderModelsData) {
    const std::filesystem::path folder = std::filesystem::temp_directory_path() / text("onnxweld-{}", getpid());
    std::filesystem::create_directory(folder);
    write_model_file(ModelAccess::data(adding(1)), folder / "m.onnx", 100);
    EXPECT_EQ(file_size(folder / "m.onnx.data"), 4000U);
    copy_file(folder / "m.onnx", folder / "older.onnx");
    write_model_file(ModelAccess::data(adding(2)), folder / "m.onnx", 100);
    EXPECT_EQ(result_of(folder / "m.onnx"), 2000);
    EXPECT_EQ(result_of(folder / "older.onnx"), 1000);
    remove_all(folder);
}

}  // namespace
}  // namespace onnxweld
