#include <gmock/gmock.h>

#include <thread>

#include "onnxweld/onnxweld.h"

namespace onnxweld {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<float> floats(const Datum& datum) {
    const std::span<float> values = datum.tensor().values<float>();
    return {values.begin(), values.end()};
}

Tensor filled(const Shape& shape, float value) {
    return Tensor::of(shape, std::vector(static_cast<size_t>(shape.count()), value));
}

/// The mean of the rows, times a parameter.
Model scaled_mean() {
    ModelBuilder builder;
    const Expr x = builder.input("X", DType::Float32, {"N", 2});
    const Expr scale = builder.parameter("scale", Tensor::scalar(10.0F));
    builder.output("Y", reduce_sum(x, {0}, Keep::No) / cast(dim(x, 0), DType::Float32) * scale);
    return Model::from_bytes(builder.build().to_bytes());
}

TEST(Session, ASizeFromDimIsRightAtEveryBatchSize) {
    const Session session(scaled_mean());
    for (const int64_t rows : {3, 7, 1, 100'000}) {
        EXPECT_THAT(floats(session.run({{"X", filled({rows, 2}, 2)}})[0]), ElementsAre(20, 20));
    }
}

TEST(Session, AParameterHasADefaultAndMayBeFed) {
    const Session session(scaled_mean());
    EXPECT_EQ(session.parameters().at(0).name, "scale");
    EXPECT_THAT(floats(session.run({{"X", filled({1, 2}, 2)}, {"scale", Tensor::scalar(3.0F)}})[0]), ElementsAre(6, 6));
}

TEST(Session, ABadInputIsNamed) {
    const Session session(scaled_mean());
    EXPECT_THAT([&] { session.run({{"X", filled({2}, 0)}}); },
                ThrowsMessage<InputError>(HasSubstr("input 'X': expected float32[N,2], got float32[2]")));
}

TEST(Session, ManyThreadsShareOneWithMixedShapes) {
    const Session session(scaled_mean());
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
        thread = std::jthread([&] {
            for (int64_t rows = 1; rows < 400; ++rows) {
                ASSERT_THAT(floats(session.run({{"X", filled({rows % 50 == 0 ? 200'000 : rows, 2}, 1)}})[0]), Each(10));
            }
        });
    }
}

TEST(Binding, RunsOnBorrowedMemory) {
    std::array<float, 4> x{1, 2, 3, 4};
    std::array<float, 2> y{};
    Binding binding = Session(scaled_mean())
                          .bind({{"X", Tensor::borrow(DType::Float32, {2, 2}, x.data())}},
                                {{"Y", Tensor::borrow(DType::Float32, {2}, y.data())}});
    binding.run();
    EXPECT_THAT(y, ElementsAre(20, 30));
    x[0] = 5;
    binding.run();
    EXPECT_THAT(y, ElementsAre(40, 30));
}

TEST(Expr, ViewsAndProductsComposeAtEveryEdgeOfATile) {
    ModelBuilder builder;
    const Expr x = builder.input("X", DType::Float32, {"M", "K"});
    const Expr gram = matmul(x, transpose(x, {1, 0})) - dims(x).size();
    builder.output("Y", concat({softmax(gram, 0) * cast(dim(x, 0), DType::Float32), slice(gram, 1, 0, 1) * 0 + 1}, 1));
    const Session session(builder.build());
    for (const int64_t rows : {0, 1, 2, 3, 17, 65, 600}) {
        for (const int64_t depth : {0, 1, 130}) {
            const std::vector<float> y = floats(session.run({{"X", filled({rows, depth}, 1)}})[0]);
            EXPECT_EQ(std::ssize(y), rows * (rows + 1));
            EXPECT_THAT(y, Each(testing::FloatEq(1)));
        }
    }
}

TEST(Expr, AMistakeIsRefusedWhereItIsMade) {
    ModelBuilder builder;
    const Expr x = builder.input("X", DType::Float32, {3});
    EXPECT_THROW(x + builder.input("wider", DType::Float32, {4}), ModelError);
    EXPECT_THROW(builder.input("X", DType::Float32, {}), InputError);
    ModelBuilder other;
    EXPECT_THROW(x + other.input("X", DType::Float32, {3}), InputError);
}

}  // namespace
}  // namespace onnxweld
