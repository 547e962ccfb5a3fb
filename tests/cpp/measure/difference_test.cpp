#include "onnxweld/difference.h"

#include <gtest/gtest.h>

#include <cmath>

namespace onnxweld {
namespace {

TEST(MaxDiff, GoesThroughSequences) {
    const Sequence expected{Tensor::vector<float>({1, 2}), Datum(), Tensor::scalar<int64_t>(7)};
    const Sequence got{Tensor::vector<double>({1.5, 2}), Datum(), Tensor::scalar<int32_t>(9)};
    const Difference difference = max_diff(expected, got);
    EXPECT_EQ(difference.abs, 2);
    EXPECT_DOUBLE_EQ(difference.rel, 0.5 / 1.001);
    EXPECT_EQ(difference.sum, 2.5);
    EXPECT_EQ(difference.n, 3);
    EXPECT_EQ(difference.outside, 2);
    EXPECT_EQ(max_diff(expected, got, {.atol = 10}).outside, 1);
}

TEST(MaxDiff, MatchesMapsByKey) {
    const Datum expected = Datum::zip(Tensor::vector<std::string>({"a", "b"}), Tensor::of<float>({1, 2}, {0.25, 0.75}));
    const Datum got = Datum::zip(Tensor::vector<std::string>({"b", "a"}), Tensor::of<float>({1, 2}, {0.75, 0.25}));
    EXPECT_TRUE(max_diff(expected, got).within_tolerance());
    EXPECT_EQ(max_diff(expected, got).n, 2);
}

TEST(MaxDiff, GivesThePlaceOfAMismatch) {
    const Map one{Tensor::vector<int64_t>({1}), Tensor::vector<float>({0})};
    const Map two{Tensor::vector<int64_t>({1, 5}), Tensor::vector<float>({0, 0})};
    EXPECT_EQ(max_diff(Sequence{two}, Sequence{one}).mismatch, "[0][5]: expected a value, got no such key");
    EXPECT_EQ(max_diff(one, two).mismatch, "[5]: expected no such key, got a value");
    EXPECT_EQ(max_diff(one.values, two.values).mismatch, "expected float32[1], got float32[2]");
    EXPECT_TRUE(std::isinf(max_diff(Datum(), one).abs));
    EXPECT_FALSE(max_diff(Datum(), one).within_tolerance());
}

}  // namespace
}  // namespace onnxweld
