#include "base/memory.h"

#include <gtest/gtest.h>

#include "onnxweld/error.h"
#include "onnxweld/tensor.h"

namespace onnxweld {
namespace {

TEST(Memory, ALargeBlockIsRecycled) {
    const void* first = allocate(1'000'000).get();
    EXPECT_EQ(allocate(1'000'001).get(), first);
}

TEST(Memory, ThePoolIsBounded) {
    for (size_t megabytes = 1; megabytes < 200; ++megabytes) allocate(megabytes << 20);
    EXPECT_GT(recycled_bytes(), 0U);
    EXPECT_LE(recycled_bytes(), size_t{256} << 20);
}

TEST(Memory, NestedScratchDoesNotOverlap) {
    const Scratch outer(100);
    *outer.data<int>() = 1;
    {
        const Scratch inner(100'000);
        *inner.data<int>() = 2;
    }
    EXPECT_EQ(*outer.data<int>(), 1);
}

TEST(Memory, ASizeThatOverflowsIsAnError) {
    EXPECT_THROW(Tensor(DType::Float64, {int64_t{1} << 40, int64_t{1} << 22}), InputError);
    EXPECT_THROW(Tensor(DType::Float32, {-1, -1}), InputError);
}

}  // namespace
}  // namespace onnxweld
