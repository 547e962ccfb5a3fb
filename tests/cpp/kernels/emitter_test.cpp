#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <deque>
#include <fstream>

#include "base/errors.h"
#include "kernels/emitter/machine_code.h"
#include "kernels/interpreted_loop.h"
#include "kernels/loop.h"
#include "kernels/simd.h"
#include "random_loop.h"

namespace onnxweld {
namespace {

using emitter::MachineCode;

class Emitter : public testing::TestWithParam<const char*> {
  protected:
    void SetUp() override {
        if (std::ranges::count(simd_targets(), GetParam()) == 0) GTEST_SKIP() << "this machine lacks it";
        use_simd_target(GetParam());
        emitter::use_emitter(true);
    }

    void TearDown() override { use_simd_target(before_); }

  private:
    std::string before_ = simd_target();
};

INSTANTIATE_TEST_SUITE_P(, Emitter, testing::Values("avx512", "avx2"), [](const auto& test) { return test.param; });

/// The first element that differs, where all NaNs are the same and so are all true bytes.
std::optional<size_t> first_difference(DType dtype, const GuardedBuffer& a, const std::vector<std::byte>& b) {
    const size_t size = size_of(dtype);
    for (size_t at = 0; at < a.size(); at += size) {
        if (std::memcmp(a.data() + at, b.data() + at, size) == 0) continue;
        const auto is_special = [&](const std::byte* x) {
            if (dtype == DType::Float32) return std::isnan(*reinterpret_cast<const float*>(x));
            if (dtype == DType::Float64) return std::isnan(*reinterpret_cast<const double*>(x));
            return dtype == DType::Bool && *x != std::byte{0};
        };
        if (!is_special(a.data() + at) || !is_special(b.data() + at)) return at / size;
    }
    return std::nullopt;
}

std::string describe(const RandomLoop& loop, std::span<const Operand> operands) {
    std::string listing = text(", reducing axes {:b}", loop.reduced);
    for (int value = 0; value < loop.program.size(); ++value) {
        const auto& [opcode, dtype, level, arguments, operand, combine, narrowing] = loop.program[value];
        listing += text("\n{} = {} op{}({})", value, dtype, static_cast<int>(opcode), join(arguments, " "));
        if (operand != Instruction::kNone) listing += text(" operand {} by {}", operand, operands[operand].strides);
    }
    return listing;
}

/// Gives whether code was emitted.
bool expect_executors_agree(RandomLoop& loop, int64_t rows, int64_t columns) {
    const std::vector<Operand> operands = loop.operands(rows, columns);
    const Task task = loop_kernel(loop.program, loop.reduced)(operands);
    if (task.executor != Executor::Emitter) return false;
    std::deque<GuardedBuffer> buffers;
    std::vector<std::vector<std::byte>> copies;
    std::vector<void*> addresses;
    std::vector<void*> copy_addresses;
    for (const Operand& operand : operands) {
        const auto count = static_cast<size_t>(offset_of({rows - 1, columns - 1}, operand.strides) + 1);
        const GuardedBuffer& buffer = buffers.emplace_back(count * size_of(operand.dtype));
        loop.fill(operand.dtype, buffer);
        addresses.push_back(buffer.data());
        copy_addresses.push_back(copies.emplace_back(buffer.data(), buffer.data() + buffer.size()).data());
    }
    task.run(addresses.data());
    interpreted_loop(std::make_shared<TileProgram>(loop.program), operands, loop.reduced).run(copy_addresses.data());
    for (size_t i = 0; i < operands.size(); ++i) {
        EXPECT_EQ(first_difference(operands[i].dtype, buffers[i], copies[i]), std::nullopt)
            << "operand " << i << " of " << rows << " x " << columns << describe(loop, operands);
    }
    return true;
}

TEST_P(Emitter, GivesTheInterpretersBitsAndStaysWithinItsOperands) {
    const char* asked = std::getenv("ONNXWELD_RANDOM_CASES");
    const unsigned seeds = asked != nullptr ? 25 * std::stoul(asked) : 300;
    unsigned emitted = 0;
    for (unsigned seed = 0; seed < seeds && !HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        RandomLoop loop(seed);
        const int64_t tail = seed % 64;
        emitted += expect_executors_agree(loop, 1, 1 + tail) ? 1 : 0;
        emitted += expect_executors_agree(loop, 3, 128 + tail) ? 1 : 0;
        emitted += expect_executors_agree(loop, 70 + seed % 17, 1 + seed % 37) ? 1 : 0;
        if (loop.program.operand_count() < 8)
            expect_executors_agree(loop, seed % 2 == 0 ? 7001 : 2, seed % 2 == 0 ? 10 : 40'001);
    }
    EXPECT_GT(emitted, 2 * seeds) << "of " << 3 * seeds;
}

LoopProgram chain(Opcode opcode, int length) {
    LoopProgram program;
    int value = program.load(DType::Float32, Level::Full);
    for (int i = 0; i < length; ++i) value = program.apply(opcode, value);
    program.store(value);
    return program;
}

Task task_for(const LoopProgram& program, int64_t count) {
    return loop_kernel(program, 0)(std::vector<Operand>(2, {DType::Float32, {count}, {1}}));
}

TEST_P(Emitter, OneFunctionServesEveryCount) {
    task_for(chain(Opcode::Ceil, 3), 2);
    const size_t before = MachineCode::cached_count();
    for (const int64_t count : {1, 17, 1000, 10'000'000}) {
        EXPECT_EQ(task_for(chain(Opcode::Ceil, 3), count).executor, Executor::Emitter);
    }
    EXPECT_EQ(MachineCode::cached_count(), before);
}

TEST_P(Emitter, CodeOutlivesItsEvictionFromTheBoundedCache) {
    const Task first = task_for(chain(Opcode::Neg, 1), 1);
    for (const Opcode opcode : {Opcode::Abs, Opcode::Floor, Opcode::Ceil, Opcode::Round, Opcode::Sqrt, Opcode::Sign}) {
        for (int length = 1; length < 200; ++length) task_for(chain(opcode, length), 1);
    }
    EXPECT_EQ(MachineCode::cached_count(), MachineCode::kMostCached);
    float x = 3;
    first.run(std::array<void*, 2>{&x, &x}.data());
    EXPECT_EQ(x, -3);
}

TEST_P(Emitter, NoPageIsBothWritableAndExecutable) {
    const Task held = task_for(chain(Opcode::Exp, 1), 100);
    ASSERT_EQ(held.executor, Executor::Emitter);
    std::ifstream maps("/proc/self/maps");
    int executable = 0;
    for (std::string line; std::getline(maps, line);) {
        EXPECT_EQ(line.find(" rwx"), std::string::npos) << line;
        executable += line.find(" r-xp 00000000 00:00 0 ") != std::string::npos ? 1 : 0;
    }
    EXPECT_GT(executable, 0);
}

TEST_P(Emitter, WhatItLacksIsInterpreted) {
    EXPECT_EQ(task_for(chain(Opcode::Atan, 1), 100).executor, Executor::Interpreter);
}

/// Makes this process's mprotect refuse to make memory executable, as a hardened system does.
bool forbid_executable_memory() {
    std::array<sock_filter, 6> filter{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog program{filter.size(), filter.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

[[noreturn]] void negate_without_executable_memory() {
    if (!forbid_executable_memory()) _exit(2);
    const Task task = task_for(chain(Opcode::Neg, 301), 1);
    float x = 3;
    task.run(std::array<void*, 2>{&x, &x}.data());
    _exit(task.executor == Executor::Interpreter && x == -3 ? 0 : 1);
}

TEST_P(Emitter, ASystemThatForbidsExecutableMemoryGetsTheInterpreter) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(negate_without_executable_memory(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace onnxweld
