#include "cpu/loop/jit/machine_code.h"

#include <atomic>
#include <cstdlib>
#include <string>

#include "base/errors.h"
#include "base/lru_cache.h"
#include "base/memory.h"
#include "base/os.h"
#include "cpu/loop/jit/registers.h"
#include "cpu/loop/jit/vector_program.h"
#include "cpu/simd/targets.h"

#ifdef __x86_64__
#include "cpu/loop/jit/x86/assembler.h"
#endif

namespace onnxweld::jit {
namespace {

// A longer program is bound by decoding, and gains nothing over the interpreter.
constexpr int kMostInstructions = 512;

// 16 KB of a stack that may be a small one.
constexpr int kMostFrameSlots = 256;

enum class Setting : uint8_t { Unread, Off, On };

constinit std::atomic<Setting> setting = Setting::Unread;

bool is_on() {
    if (setting == Setting::Unread) {
        const char* given = std::getenv("ONNXWELD_EMITTER");
        const std::string_view word = given != nullptr && *given != '\0' ? given : "1";
        if (word != "0" && word != "1") fail<InputError>("ONNXWELD_EMITTER must be 0 or 1, not '{}'", word);
        use_jit(word == "1");
    }
    return setting == Setting::On;
}

/// Pages with the constants, and then the function.
std::shared_ptr<void> assemble([[maybe_unused]] const VectorProgram& program, const Allocation& allocation) {
    if (allocation.frame_slots > kMostFrameSlots) throw NotCovered();
#ifdef __x86_64__
    const size_t most = Assembler::most_bytes(program, allocation);
    const Scratch scratch(most);
    const std::span buffer(scratch.data<uint8_t>(), most);
    return os::executable_copy(buffer.first(Assembler(program, allocation, buffer).assemble()));
#else
    throw NotCovered();
#endif
}

/// The cache key: all that the code depends on. Operands are numbered in order, and no cast that is covered heeds its
/// Narrowing.
std::string key_of(const LoopProgram& program, const TileLayout& layout) {
    std::string key;
    key.reserve(12 * static_cast<size_t>(program.size()) + 8);
    const auto put = [&key](auto... fields) { (key.push_back(static_cast<char>(fields)), ...); };
    put(layout.set, layout.reduced, layout.partial, layout.wrapped, layout.stashes, layout.most_unrolling);
    for (const Instruction& instruction : program.instructions()) {
        put(instruction.opcode, instruction.dtype, instruction.level, instruction.combine);
        for (const int argument : instruction.arguments) put(argument, argument >> 8);
        if (instruction.operand == Instruction::kNone) continue;
        const auto [column_stride, moves, streams, is_staged] = layout.operands[instruction.operand];
        put(column_stride, moves, streams, is_staged, instruction.is_never_nan);
    }
    return key;
}

struct Cached {
    std::string key;
    std::shared_ptr<const MachineCode> code;
};

// Never destroyed: a thread may still be making a plan while the process exits.
LruCache<Cached>& cache = *new LruCache<Cached>(MachineCode::kMostCached);

}  // namespace

std::shared_ptr<const MachineCode> MachineCode::emit(const LoopProgram& program, const TileLayout& layout) try {
    const VectorProgram vectors = vectorise(program, layout);
    std::shared_ptr<void> pages = assemble(vectors, allocate_registers(vectors));
    if (!pages) return nullptr;
    const auto function = reinterpret_cast<Function>(static_cast<Words*>(pages.get()) + vectors.constants.size());
    return std::make_shared<const MachineCode>(
        MachineCode{function, vectors.stashes, vectors.lanes * vectors.unrolling, std::move(pages)});
} catch (const NotCovered&) {
    return nullptr;
}

std::shared_ptr<const MachineCode> MachineCode::find_or_emit(const LoopProgram& program, const TileLayout& layout) {
    if (program.size() > kMostInstructions) return nullptr;
    std::string key = key_of(program, layout);
    if (const auto found = cache.find([&](const Cached& cached) { return cached.key == key; })) return found->code;
    return cache.insert(std::make_shared<const Cached>(Cached{std::move(key), emit(program, layout)}))->code;
}

size_t MachineCode::cached_count() {
    return cache.size();
}

std::optional<InstructionSet> instruction_set() {
    if (!is_on()) return std::nullopt;
    const std::string target = simd_target();
    if (target == "avx512") return InstructionSet::Avx512;
    return target == "avx2" ? std::optional(InstructionSet::Avx2) : std::nullopt;
}

void use_jit(bool on) {
    setting = on ? Setting::On : Setting::Off;
}

}  // namespace onnxweld::jit
