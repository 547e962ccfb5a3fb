#include "graph/dim.h"

#include <gtest/gtest.h>

#include "graph/view.h"

namespace onnxweld {
namespace {

std::vector<Datum> input_of_length(int64_t length) {
    return {Tensor::borrow(DType::Float32, {length}, nullptr)};
}

TEST(Dim, DivisionRoundsDown) {
    EXPECT_TRUE((Dim(-7) / 2).is(-4));
    EXPECT_TRUE((Dim(-7) % 2).is(1));
    EXPECT_TRUE(ceil_div(7, 2).is(4));
}

TEST(Dim, WhatIsUnknownOrOverflowsDecidesNothing) {
    EXPECT_FALSE(holds(Dim::unknown() == 1));
    EXPECT_FALSE(holds(Dim::unknown() != 1));
    EXPECT_THROW(Dim(int64_t{1} << 62) * 4, ModelError);
    EXPECT_THROW(Dim::unknown().settle(), Undetermined);
}

TEST(Dim, AnExpressionServesOtherSizesUntilAGuardFails) {
    Symbols symbols;
    const Dim length = symbols.input_extent(0, 0, 6);
    const Dim half = length / 2;
    ASSERT_TRUE(holds(length % 2 == 0));
    EXPECT_EQ(half.value_in(symbols.evaluate(input_of_length(40)).value()), 20);
    EXPECT_FALSE(symbols.evaluate(input_of_length(41)).has_value());
}

TEST(Dim, AFailedRequirementBlamesTheInputsOnlyIfItDependsOnThem) {
    Symbols symbols;
    EXPECT_THROW(require(symbols.input_extent(0, 0, 6) == 5, "no"), InputError);
    EXPECT_THROW(require(Dim(6) == 5, "no"), ModelError);
}

TEST(View, AReshapeSplitsAStridedAxisButCannotMergeAcrossAGap) {
    const View transposed{{6, 4}, {1, 6}, 0};
    EXPECT_EQ(constants_of(transposed.reshaped({2, 3, 4}).value().strides), (std::vector<int64_t>{3, 1, 6}));
    EXPECT_FALSE(transposed.reshaped({24}).has_value());
}

}  // namespace
}  // namespace onnxweld
