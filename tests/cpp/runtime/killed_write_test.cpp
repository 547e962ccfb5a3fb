// A model with external data is two files. Only one of over 2 GB is saved so, unless the writer is told otherwise.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "format/write_model.h"
#include "runtime/access.h"

namespace onnxweld {
namespace {

using testing::MatchesRegex;
using testing::UnorderedElementsAre;

constexpr size_t kWeights = 1000;
constexpr size_t kDataBytes = kWeights * sizeof(float);

class KilledWriteDeathTest : public testing::Test {
  protected:
    void SetUp() override {
        create_directory(folder_);
        save(1);
    }

    void TearDown() override { remove_all(folder_); }

    /// The graph's long name makes the model's file larger than that of its data.
    void save(float weight) const {
        ModelBuilder builder(std::string(2 * kDataBytes, 'g'));
        const Expr x = builder.input("X", DType::Float32, {});
        builder.output("Y", reduce_sum(x * builder.constant(Tensor::vector(std::vector(kWeights, weight))), {0}));
        write_model_file(ModelAccess::data(builder.build()), folder_ / "m.onnx", 0);
    }

    /// The system kills the process when a file reaches the size.
    void save_within(rlim_t bytes) const {
        const rlimit no_core{0, 0};
        const rlimit file_size{bytes, bytes};
        setrlimit(RLIMIT_CORE, &no_core);
        setrlimit(RLIMIT_FSIZE, &file_size);
        std::signal(SIGXFSZ, SIG_DFL);
        save(2);
    }

    float saved_weight() const {
        const Session session(Model::load(folder_ / "m.onnx"));
        return session.run({{"X", Tensor::scalar(1.0F)}})[0].tensor().values<float>()[0] / kWeights;
    }

    std::vector<std::string> files() const {
        std::vector<std::string> names;
        for (const auto& entry : std::filesystem::directory_iterator(folder_)) names.push_back(entry.path().filename());
        return names;
    }

  private:
    std::filesystem::path folder_ = std::filesystem::temp_directory_path() / text("onnxweld-killed-{}", getpid());
};

TEST_F(KilledWriteDeathTest, InTheDataLeavesTheOldModelWhole) {
    EXPECT_EXIT(save_within(kDataBytes / 2), testing::KilledBySignal(SIGXFSZ), "");
    EXPECT_EQ(saved_weight(), 1);
    EXPECT_THAT(files(), UnorderedElementsAre("m.onnx", "m.onnx.data", MatchesRegex(R"(m\.onnx\.1\.data\..*\.part)")));
}

TEST_F(KilledWriteDeathTest, AfterTheDataLeavesTheOldModelWithItsOwnData) {
    EXPECT_EXIT(save_within(kDataBytes + 1), testing::KilledBySignal(SIGXFSZ), "");
    EXPECT_EQ(saved_weight(), 1);
    EXPECT_THAT(files(),
                UnorderedElementsAre("m.onnx", "m.onnx.data", "m.onnx.1.data", MatchesRegex(R"(m\.onnx\..*\.part)")));
    save(3);
    EXPECT_EQ(saved_weight(), 3);
}

}  // namespace
}  // namespace onnxweld
