// Builds a small classifier, saves it, loads it again, runs it and profiles it.
#include <onnxweld/onnxweld.h>

#include <iostream>

namespace ow = onnxweld;

int main() try {
    ow::ModelBuilder builder;
    const ow::Expr x = builder.input("X", ow::DType::Float32, {"N", 2});
    const ow::Expr weights = builder.constant(ow::Tensor::of<float>({2, 2}, {1, -1, 0, 2}));
    builder.output("Y", softmax(matmul(x, weights) + 1, -1));
    builder.build().save("classifier.onnx");

    const ow::Session session(ow::Model::load("classifier.onnx"));
    const ow::Feeds feeds{{"X", ow::Tensor::of<float>({1, 2}, {1, 0})}};
    const ow::Tensor y = session.run(feeds).front().tensor();
    std::cout << "probabilities: " << y.values<float>()[0] << ' ' << y.values<float>()[1] << '\n';

    for (const ow::ProfileRow& row : profile(session, feeds).rows) {
        std::cout << row.op_type << ": " << row.timing.median * 1e9 << " ns\n";
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
