#include "cuda/kernels/launch.h"

#include <algorithm>
#include <bit>

#include "base/dtypes.h"

namespace onnxweld::cuda {
namespace {

// Below this, an index has room in 32 bits for a step of the whole grid, and for the sum of two.
constexpr int64_t kNarrowIndexLimit = int64_t{1} << 29;

// A lane of a team takes about this many elements, before more lanes are worth their exchanges.
constexpr int64_t kElementsPerLane = 4;

int64_t power_of_two_from(int64_t least) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(least, 1, kBlockThreads))));
}

/// Granlund and Montgomery's multiplier for dividends of 31 bits, with its shift in the upper half.
uint64_t inverse_of(int64_t divisor) {
    const auto value = static_cast<uint64_t>(std::clamp<int64_t>(divisor, 1, kNarrowIndexLimit));
    const uint64_t shift = 31 + std::bit_width(value - 1);
    return shift << 32 | divide_up(uint64_t{1} << shift, value);
}

}  // namespace

bool has_arithmetic(DType dtype) {
    return is_native(dtype) || is_half(dtype);
}

std::string_view type_of(DType dtype) {
    return name_of(has_arithmetic(dtype) ? dtype : DType::UInt8);
}

Teams::Teams(int64_t jobs, int64_t length, bool is_along_memory, int64_t most_in_block) {
    const int64_t useful = power_of_two_from(length / kElementsPerLane);
    const int64_t to_fill = power_of_two_from(kEnoughBlocks * kBlockThreads / std::max<int64_t>(jobs, 1));
    // Either way, a warp reads neighbours.
    lanes = is_along_memory
                ? std::min(useful, std::max(to_fill, kWarpThreads))
                : std::min({useful, to_fill, kBlockThreads / power_of_two_from(std::min(jobs, kWarpThreads))});
    lanes = std::max(lanes, power_of_two_from(divide_up(kBlockThreads, most_in_block)));
    pitch = is_along_memory ? 1 : kBlockThreads / lanes;
    blocks = divide_up(jobs, kBlockThreads / lanes);
}

Launch::Launch(const Gpu& gpu, std::string_view family, Operands operands)
    : gpu_(gpu), family_(family), operands_(operands) {
    for (const Operand& operand : operands) {
        int64_t span = 0;
        for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
            span += std::abs(operand.strides[axis]) * std::max<int64_t>(operand.shape[axis] - 1, 0);
        }
        reaches(span).reaches(operand.shape.count());
    }
}

Launch& Launch::add(std::string_view type, std::string_view name, Argument argument) {
    parameters_.push_back(text("{} {}", type, name));
    arguments_.push_back(argument);
    return *this;
}

Launch& Launch::operand(std::string_view name, size_t index, int64_t offset) {
    const DType dtype = operands_[index].dtype;
    const uint64_t bytes = static_cast<uint64_t>(offset) * size_of(dtype);
    // Any byte but 0 is true, which C++ does not allow of a bool in memory.
    return add(text("{}*", type_of(dtype == DType::Bool ? DType::UInt8 : dtype)), name,
               {Argument::kOperand, bytes, index});
}

Launch& Launch::workspace(std::string_view name, std::string_view type, int64_t offset_bytes) {
    return add(text("{}*", type), name, {Argument::kWorkspace, static_cast<uint64_t>(offset_bytes)});
}

Launch& Launch::table(std::string_view name, std::string_view type, const Tensor& memory) {
    tables_.push_back(memory);
    reaches(memory.count());
    return add(text("const {}* __restrict__", type), name, {Argument::kValue, std::bit_cast<uint64_t>(memory.data())});
}

Launch& Launch::size(std::string_view name, int64_t value) {
    return reaches(value).add("Index", name, {Argument::kValue, static_cast<uint64_t>(value)});
}

Launch& Launch::sizes(std::string_view name, std::span<const int64_t> values) {
    std::vector<std::string> items;
    for (const int64_t value : values) size(items.emplace_back(text("{}_{}", name, items.size())), value);
    return code(text("const Index {}[] = {{{}}};", name, join(items, ", ")));
}

std::string Launch::add_divisor(std::string_view name, int64_t value) {
    size(text("{}_value", name), value).add("uint64", text("{}_inverse", name), {Argument::kValue, inverse_of(value)});
    return text("{{{0}_value, {0}_inverse}}", name);
}

Launch& Launch::divisor(std::string_view name, int64_t value) {
    return code(text("const Divisor<Index> {}{};", name, add_divisor(name, value)));
}

Launch& Launch::divisors(std::string_view name, std::span<const int64_t> values) {
    std::vector<std::string> items;
    for (const int64_t value : values) items.push_back(add_divisor(text("{}_{}", name, items.size()), value));
    return code(text("const Divisor<Index> {}[] = {{{}}};", name, join(items, ", ")));
}

Launch& Launch::real(std::string_view name, float value) {
    return add("float", name, {Argument::kValue, std::bit_cast<uint32_t>(value)});
}

Launch& Launch::type(std::string_view name, DType dtype) {
    return code(text("using {} = {};", name, type_of(dtype)));
}

Launch& Launch::constant(std::string_view name, int64_t value) {
    return code(text("constexpr int {} = {};", name, value));
}

Launch& Launch::teams(const Teams& teams) {
    return size("lanes", teams.lanes).size("pitch", teams.pitch).code("const Team team{int(lanes), int(pitch)};");
}

Launch& Launch::faults() {
    may_fault_ = true;
    workspace("fault_flag", "int", kWorkspaceBytes);
    add("FaultRecord*", "fault_record", {Argument::kFaultRecord}).add("int", "plan_step", {Argument::kStep});
    return code("const Faults faults{fault_flag, fault_record, plan_step};");
}

Launch& Launch::reaches(int64_t value) {
    largest_ = std::max(largest_, std::abs(value));
    return *this;
}

Launch& Launch::code(std::string_view statements) {
    body_ += text("    {}\n", statements);
    return *this;
}

Task Launch::in_blocks(int64_t blocks, int64_t most_per_multiprocessor) const {
    if (!fits()) fail<UnsupportedError>("it has too many axes or operands for a CUDA kernel");
    const std::string_view index = largest_ < kNarrowIndexLimit ? "int32" : "int64";
    const std::string parameters = join(parameters_, ", ", [&](const std::string& parameter) {
        return parameter.starts_with("Index ") ? std::string(index) + parameter.substr(parameter.find(' ')) : parameter;
    });
    auto function =
        gpu_.functions().request(family_, text("({}) {{\n    using Index = {};\n{}}}\n", parameters, index, body_));
    const auto grid =
        static_cast<unsigned>(std::clamp<int64_t>(blocks, 1, most_per_multiprocessor * gpu_.multiprocessors()));

    auto run = [function = std::move(function), arguments = arguments_, tables = tables_, grid](const Context& context,
                                                                                                Addresses addresses) {
        Stream& stream = Stream::of(context);
        const auto base_of = [&](const Argument& argument) -> uint64_t {
            switch (argument.kind) {
                case Argument::kOperand: return std::bit_cast<uint64_t>(addresses[argument.operand]);
                case Argument::kWorkspace: return std::bit_cast<uint64_t>(stream.workspace());
                case Argument::kFaultRecord: return stream.fault_address();
                case Argument::kStep: return stream.step;
                default: return 0;
            }
        };
        // A parameter of 32 bits is the low half of its slot.
        static_assert(std::endian::native == std::endian::little);
        std::array<uint64_t, kMostArguments> slots;
        std::array<void*, kMostArguments> pointers;
        for (size_t i = 0; i < arguments.size(); ++i)
            pointers[i] = &(slots[i] = base_of(arguments[i]) + arguments[i].bits);
        driver().launch(function->handle, grid, 1, 1, kBlockThreads, 1, 1, 0, stream.next_launch(), pointers.data(),
                        nullptr);
    };
    return {.run = std::move(run), .is_on_device = true, .may_fault = may_fault_};
}

Task in_order(std::vector<Task> tasks) {
    const bool may_fault = std::ranges::any_of(tasks, &Task::may_fault);
    auto run = [tasks = std::move(tasks)](const Context& context, Addresses addresses) {
        for (const Task& task : tasks) task.run(context, addresses);
    };
    return {.run = std::move(run), .is_on_device = true, .may_fault = may_fault};
}

}  // namespace onnxweld::cuda
