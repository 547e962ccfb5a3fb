#include "base/memory.h"

#include <gtest/gtest.h>

#include "base/os.h"
#include "onnxweld/error.h"
#include "onnxweld/tensor.h"

namespace onnxweld {
namespace {

#ifdef ONNXWELD_EXACT_BLOCKS
constexpr bool kRecycles = false;
#else
constexpr bool kRecycles = true;
#endif

TEST(Memory, ALargeBlockIsRecycled) {
    if (!kRecycles) GTEST_SKIP();
    const void* first = allocate(1'000'000).get();
    EXPECT_EQ(allocate(1'000'001).get(), first);
}

TEST(Memory, ThePoolIsBounded) {
    if (!kRecycles) GTEST_SKIP();
    for (size_t megabytes = 1; megabytes < 200; ++megabytes) allocate(megabytes << 20);
    EXPECT_GT(recycled_bytes(), 0U);
    EXPECT_LE(recycled_bytes(), size_t{256} << 20);
}

TEST(Memory, TheLastBlockThatIsTooLargeForThePoolServesTheNext) {
    constexpr size_t kBytes = size_t{300} << 20;
    if (!kRecycles || os::usable_memory() < 8 * kBytes) GTEST_SKIP();
    const void* first = allocate(kBytes).get();
    // Freed memory could come back at the same address by chance, but not while another mapping has taken it.
    const std::shared_ptr<void> other = os::zero_pages(kBytes);
    const std::shared_ptr<void> second = allocate(kBytes - 1000);
    EXPECT_EQ(second.get(), first);
    EXPECT_NE(allocate(kBytes).get(), first);
}

TEST(Memory, ScratchOfChangingSizesSharesOneBlock) {
    if (!kRecycles) GTEST_SKIP();
    release_free_memory();
    for (const size_t megabytes : {5, 3, 9, 16, 7, 12}) const Scratch scratch(megabytes << 20);
    EXPECT_EQ(recycled_bytes(), size_t{16} << 20);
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

TEST(Memory, ABudgetCountsWhatIsHeldAndEndsWithItsScope) {
    std::shared_ptr<void> held;
    {
        const MemoryBudget budget(1000);
        held = allocate(600);
        EXPECT_THROW(allocate(401), InputError);
        EXPECT_NO_THROW(allocate(400));
        EXPECT_NO_THROW(allocate(400));
        const MemoryBudget inner(1'000'000);
        EXPECT_THROW(allocate(401), InputError);
    }
    EXPECT_NO_THROW(allocate(1'000'000));
}

TEST(Memory, ASizeThatOverflowsIsAnError) {
    EXPECT_THROW(Tensor(DType::Float64, {int64_t{1} << 40, int64_t{1} << 22}), InputError);
    EXPECT_THROW(Tensor(DType::Float32, {-1, -1}), InputError);
}

}  // namespace
}  // namespace onnxweld
