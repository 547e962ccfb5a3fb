// Few processors have AMX. On the others its instructions trap, and are carried out here as Intel's manual says.
#ifdef __x86_64__
#include <gtest/gtest.h>
#include <ucontext.h>

#include <csignal>
#include <cstring>
#include <random>

#include "base/cpu.h"
#include "base/os.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/int8/micro_kernel.h"
#include "cpu/gemm/narrow/operands.h"
#include "cpu/simd/targets.h"

namespace onnxweld::gemm {
namespace {

/// Tiles of the full size, which is all that the kernels configure.
class Emulator {
  public:
    /// Carries out the instruction that trapped, and steps over it.
    void step(greg_t* registers) {
        constexpr std::array kNumbered{REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                       REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
        const auto* const code = std::bit_cast<const uint8_t*>(registers[REG_RIP]);
        const int prefix = code[2] & 3;
        const int opcode = code[3];
        const int mode = code[4] >> 6;
        const int rm = code[4] & 7;
        const bool has_index = mode != 3 && rm == 4;
        const int displacement_bytes = mode == 1 ? 1 : mode == 2 || (mode == 0 && rm == 5) ? 4 : 0;
        if (code[0] != 0xC4 || (code[1] & 31) != 2) std::abort();
        registers[REG_RIP] += 5 + int{has_index} + displacement_bytes;

        Register& tile = tiles_[code[4] >> 3 & 7];
        if (opcode == 0x49 && prefix == kNone) {  // ldtilecfg
            tiles_ = {};
        } else if (opcode == 0x49 && prefix == kF2) {  // tilezero
            tile = {};
        } else if (opcode == 0x5E && (prefix == k66 || prefix == kF3)) {
            (prefix == k66 ? add_products<uint8_t, int8_t> : add_products<int8_t, uint8_t>)(tile, tiles_[rm],
                                                                                            tiles_[~code[2] >> 3 & 7]);
        } else if (opcode == 0x4B && has_index && (displacement_bytes == 0 || code[6] == 0)) {
            const greg_t first = registers[kNumbered[(code[5] & 7) | (~code[1] >> 2 & 8)]];
            const greg_t stride = registers[kNumbered[(code[5] >> 3 & 7) | (~code[1] >> 3 & 8)]] << (code[5] >> 6);
            for (int64_t row = 0; row < kSide; ++row) {
                auto* const memory = std::bit_cast<uint8_t*>(first + row * stride);
                prefix == kF2 ? std::copy_n(memory, 4 * kSide, tile[row].data())
                              : std::copy_n(tile[row].data(), 4 * kSide, memory);
            }
        } else {
            std::abort();
        }
    }

  private:
    static constexpr int64_t kSide = 16;
    using Register = std::array<std::array<uint8_t, 4 * kSide>, kSide>;
    enum Prefix : uint8_t { kNone, k66, kF3, kF2 };

    template <class Left, class Right>
    static void add_products(Register& c, const Register& a, const Register& b) {
        for (int64_t row = 0; row < kSide; ++row) {
            auto sums = std::bit_cast<std::array<int32_t, kSide>>(c[row]);
            for (int64_t k = 0; k < 4 * kSide; ++k) {
                for (int64_t n = 0; n < kSide; ++n)
                    sums[n] += static_cast<Left>(a[row][k]) * static_cast<Right>(b[k / 4][4 * n + k % 4]);
            }
            c[row] = std::bit_cast<Register::value_type>(sums);
        }
    }

    std::array<Register, 8> tiles_{};
};

Emulator emulator;

class Amx : public testing::Test {
  protected:
    void SetUp() override {
        struct sigaction trap{};
        trap.sa_flags = SA_SIGINFO;
        trap.sa_sigaction = [](int, siginfo_t*, void* state) {
            emulator.step(static_cast<ucontext_t*>(state)->uc_mcontext.gregs);
        };
        sigaction(SIGILL, &trap, &before_);
        if (simd_target() != "avx512" || !kThisCpu.has_avx512_vnni) GTEST_SKIP() << "the kernels need AVX-512 VNNI too";
        if (kThisCpu.has_amx_int8 && !os::enable_amx()) GTEST_SKIP() << "this system does not allow AMX";
    }

    void TearDown() override { sigaction(SIGILL, &before_, nullptr); }

    template <class T>
    std::vector<T> random(int64_t count, unsigned limit) {
        std::vector<T> values(count);
        std::ranges::generate(values, [&] { return static_cast<T>(generator_() % limit); });
        return values;
    }

  private:
    struct sigaction before_{};
    std::mt19937 generator_;
};

TEST_F(Amx, SumsBytesAsVnniDoes) {
    constexpr int64_t kRows = 50;
    constexpr int64_t kDepth = 132;
    constexpr int64_t kColumns = 48;
    const auto a = random<uint8_t>(kRows * kDepth, 256);
    const auto b = random<uint8_t>(kDepth * kColumns, 256);
    const auto start = random<uint32_t>(kColumns, 1000);
    const auto product = [&](const MicroKernel& micro) {
        std::vector<uint32_t> sums(kRows * kColumns);
        micro.multiply({kRows,
                        {a.data(), {kDepth, 1}},
                        {b.data(), kColumns, kDepth, kColumns},
                        {start.data()},
                        {sums.data(), kColumns}});
        return sums;
    };
    EXPECT_EQ(product(int8::kAmx), product(int8::kAvx512Vnni));
}

class NarrowAmx : public Amx, public testing::WithParamInterface<std::tuple<int64_t, int64_t, bool>> {};

TEST_P(NarrowAmx, GivesTheBitsOfVnni) {
    constexpr int64_t kRows = 19;
    constexpr int64_t kDepth = 512;
    constexpr int64_t kColumns = 64 + 21;
    const auto [bits, block_size, has_zero_points] = GetParam();
    const int64_t blocks = kDepth / block_size;
    const narrow::Plane own_zero_points{has_zero_points ? DType::UInt8 : DType::Undefined, 0, blocks, 1};
    const narrow::Source source{
        .columns = kColumns,
        .depth = kDepth,
        .bits = bits,
        .block_size = block_size,
        .zero_point = 2,
        .planes = {{{DType::UInt8, 0, kDepth, 1}, {DType::Float32, 0, blocks, 1}, own_zero_points}}};
    const auto values = random<uint8_t>(kColumns * kDepth, 1U << bits);
    const auto scales = random<float>(kColumns * blocks, 1000);
    const auto zero_points = random<uint8_t>(kColumns * blocks, 1U << bits);
    const narrow::Matrix weights({}, source, {values.data(), scales.data(), zero_points.data()},
                                 narrow::kAmx.panel_width);

    const narrow::Int8Kernels& kernels = *narrow::int8_kernels(weights.format());
    const int64_t stride = kernels.row_bytes(kDepth, weights.format());
    std::vector<std::byte> rows(round_up(kRows, narrow::kAmx.register_rows) * stride);
    for (int64_t row = 0; row < kRows; ++row) {
        auto x = random<float>(kDepth, 2000);
        for (float& each : x) each -= 1000;
        kernels.quantise(&rows[row * stride], x.data(), kDepth, weights.format());
    }
    const auto product = [&](const MicroKernel& micro) {
        const narrow::Method method{micro, &kernels, kernels.widen};
        narrow::NarrowRight right(weights, method, {weights.at(0, 0), static_cast<size_t>(weights.bytes())});
        std::vector<float> y(kRows * kColumns, NAN);
        multiply_block(
            {},
            {micro, {0, {0, kRows}, {0, kColumns}}, kDepth, {rows.data(), {stride, 0}}, right, {y.data(), kColumns}});
        return y;
    };
    EXPECT_EQ(product(narrow::kAmx), product(kernels.for_widened));
}

INSTANTIATE_TEST_SUITE_P(, NarrowAmx,
                         testing::Combine(testing::Values(2, 4, 8), testing::Values(64, 128), testing::Bool()));

}  // namespace
}  // namespace onnxweld::gemm
#endif
