// Prints a loop program as CUDA C.
//
// Each thread takes a few points at a time, and loads all of them before it computes any. That keeps enough loads in
// flight to reach the memory's bandwidth, which the compiler could not do, since a result may be an input's memory.
//
// With a reduction, a *row* is a point of the kept axes, and a team of threads sweeps along it once for each level of
// reductions. If there are too few rows to fill the GPU, they are cut into *parts*. Each sweep is then a launch of its
// own, which leaves its partial results in the workspace for the later ones. No sum uses atomics, so a result is the
// same at every call.
#include "cuda/kernels/loop.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/dtypes.h"
#include "cpu/loop/loop.h"

namespace onnxweld::cuda {
namespace {

constexpr int64_t kPointsPerThread = 4;
constexpr int kMostUnrolledInstructions = 96;

// What a thread loads for its points stays in registers, each value with its offset. A quarter of its 255 leaves room
// for the arithmetic.
constexpr int64_t kMostLoadedBytes = 256;
constexpr int64_t kOffsetBytes = 4;

// A part of a row gives each lane at least this many elements for each sweep, since each is one more launch.
constexpr int64_t kLeastPartPerLane = 4;

// Memory is busiest if blocks are short, and a new one takes the place of each that ends.
constexpr int64_t kMostPointwiseBlocksPerMultiprocessor = 1024;
constexpr int64_t kEnoughPartBlocks = 2 * kEnoughBlocks;

// The prelude's functions, in the order of Opcode from Cast on.
constexpr std::array<std::string_view, 46> kFunctions{
    "Cast",      "Neg",        "Abs",        "Sign",         "Not",         "Floor", "Ceil",  "Round", "Sqrt", "Exp",
    "Expm1",     "Log",        "Log1p",      "Sigmoid",      "Erf",         "Gelu",  "Sin",   "Cos",   "Tan",  "Asin",
    "Acos",      "Atan",       "Sinh",       "Cosh",         "Tanh",        "Asinh", "Acosh", "Atanh", "Add",  "Sub",
    "Mul",       "Div",        "FlooredMod", "TruncatedMod", "Pow",         "Min",   "Max",   "And",   "Or",   "Xor",
    "ShiftLeft", "ShiftRight", "Equal",      "Less",         "LessOrEqual", "Select"};
static_assert(kFunctions.size() == static_cast<size_t>(Opcode::Select) - static_cast<size_t>(Opcode::Cast) + 1);

std::string_view function_of(Opcode opcode) {
    return kFunctions[static_cast<size_t>(opcode) - static_cast<size_t>(Opcode::Cast)];
}

bool may_divide_by_zero(const Instruction& instruction) {
    return instruction.opcode >= Opcode::Div && instruction.opcode <= Opcode::Pow && !is_float(instruction.dtype);
}

/// Some of a loop's axes, as the kernel steps through them.
class AxisGroup {
  public:
    AxisGroup(Launch& launch, std::string name, std::vector<LoopAxis> axes)
        : launch_(launch), name_(std::move(name)), axes_(std::move(axes)) {
        collapse(axes_);
        std::vector<int64_t> extents;
        for (const LoopAxis& axis : axes_) count *= extents.emplace_back(axis.extent);
        launch.size(name_ + "_count", count);
        if (!extents.empty()) launch.divisors(name_ + "_extents", extents);
    }

    /// A statement that finds the coordinates of a point.
    std::string locate(std::string_view index) const {
        return axes_.empty() ? "" : text("const Coordinates {0}({1}, {0}_extents);\n", name_, index);
    }

    /// An expression for an operand's offset at that point. Strides of 0 and 1 are part of the text.
    std::string offset(int operand) {
        std::vector<std::string> terms;
        for (size_t axis = 0; axis < axes_.size(); ++axis) {
            const int64_t stride = axes_[axis].strides[operand];
            if (stride == 0) continue;
            terms.push_back(text("{}[{}]", name_, axis));
            if (stride == 1) continue;
            const auto [known, is_new] =
                strides_.try_emplace({axis, stride}, text("{}_stride_{}", name_, strides_.size()));
            if (is_new) launch_.size(known->second, stride);
            terms.back() += " * " + known->second;
        }
        return terms.empty() ? "0" : join(terms, " + ");
    }

    int64_t count = 1;

  private:
    Launch& launch_;
    std::string name_;
    std::vector<LoopAxis> axes_;
    std::map<std::pair<size_t, int64_t>, std::string> strides_;
};

/// What the two forms of loop share. Value i is called vi, and operand i is called pi.
class LoopPrinter {
  public:
    LoopPrinter(const Gpu& gpu, std::string_view family, const LoopProgram& program, Operands operands)
        : program_(program), launch_(gpu, family, operands) {
        for (size_t i = 0; i < operands.size(); ++i) launch_.operand(text("p{}", i), i);
        if (std::ranges::any_of(program.instructions(), may_divide_by_zero)) launch_.faults();
    }

  protected:
    std::string define(int value, std::string_view expression) const {
        return text("const {} v{} = {};\n", type_of(program_[value].dtype), value, expression);
    }

    /// For any instruction but a Load, a Store or a Reduce.
    std::string expression_of(int value) const {
        const Instruction& instruction = program_[value];
        std::vector<std::string> arguments;
        for (const int argument : instruction.arguments) {
            if (argument != Instruction::kNone) arguments.push_back(text("v{}", argument));
        }
        if (instruction.opcode == Opcode::Spread) return arguments.front();
        if (may_divide_by_zero(instruction)) arguments.emplace_back("faults");
        const std::string to = instruction.opcode == Opcode::Cast ? text("<{}>", type_of(instruction.dtype)) : "";
        return text("op::{}{}({})", function_of(instruction.opcode), to, join(arguments, ", "));
    }

    /// How many points a thread takes at a time.
    int64_t unrolled() const {
        if (program_.size() > kMostUnrolledInstructions) return 1;
        int64_t bytes = 0;
        for (const Instruction& instruction : program_.instructions()) {
            if (instruction.opcode == Opcode::Load)
                bytes += static_cast<int64_t>(size_of(instruction.dtype)) + kOffsetBytes;
        }
        return std::clamp<int64_t>(kMostLoadedBytes / std::max<int64_t>(bytes, 1), 1, kPointsPerThread);
    }

    /// Statements for the points `start + k * step` below `end`. `values` are computed in order, and then comes `last`.
    std::string at_points(const AxisGroup& points, std::string_view start, std::string_view step, std::string_view end,
                          const std::vector<int>& values, const std::function<std::string(const Instruction&)>& element,
                          const std::string& last) const {
        std::string arrays;
        std::string loads;
        std::string work;
        for (const int value : values) {
            const Instruction& instruction = program_[value];
            if (instruction.opcode == Opcode::Load) {
                arrays += text("{} loaded{}[{}];\n", type_of(instruction.dtype), value, unrolled());
                loads += text("loaded{}[k] = {};\n", value, element(instruction));
            }
            work +=
                define(value, instruction.opcode == Opcode::Load ? text("loaded{}[k]", value) : expression_of(value));
        }
        const auto at_each = [&](const std::string& statements) {
            return text(
                "#pragma unroll\nfor (int k = 0; k < {}; ++k) {{\nconst Index i = {} + k * {};\nif (i >= {}) "
                "continue;\n{}{}}}\n",
                unrolled(), start, step, end, points.locate("i"), statements);
        };
        return arrays + at_each(loads) + at_each(work + last);
    }

    const LoopProgram& program_;
    Launch launch_;
};

class PointwisePrinter : LoopPrinter {
  public:
    using LoopPrinter::LoopPrinter;

    std::optional<Task> print(std::vector<LoopAxis> axes) {
        AxisGroup points(launch_, "point", std::move(axes));
        const auto element = [&](const Instruction& access) {
            return text("p{}[{}]", access.operand, points.offset(access.operand));
        };
        std::vector<int> values;
        std::string stores;
        for (int value = 0; value < program_.size(); ++value) {
            if (program_[value].opcode == Opcode::Store) {
                stores += text("{} = v{};\n", element(program_[value]), program_[value].arguments[0]);
            } else {
                values.push_back(value);
            }
        }
        const int64_t blocks = divide_up(points.count, unrolled() * kBlockThreads);
        launch_.size("blocks", blocks);
        const std::string start = text("block * {} * kThreads + Index(threadIdx.x)", unrolled());
        launch_.code(text("FOR_EACH_BLOCK(block, blocks) {{\n{}}}",
                          at_points(points, start, "kThreads", "point_count", values, element, stores)));
        return launch_.fits() ? std::optional(launch_.in_blocks(blocks, kMostPointwiseBlocksPerMultiprocessor))
                              : std::nullopt;
    }
};

class ReductionPrinter : LoopPrinter {
  public:
    ReductionPrinter(const Gpu& gpu, const LoopProgram& program, Operands operands, const std::vector<LoopAxis>& axes)
        : LoopPrinter(gpu, "reduction", program, operands),
          rows_(launch_, "row", those_of(axes, false)),
          columns_(launch_, "column", those_of(axes, true)),
          teams_(rows_.count, columns_.count, axes.empty() || axes.back().reduced),
          sweeps_before_(program.sweeps_before()),
          sweep_count_(program.sweep_count()) {}

    std::optional<Task> print() {
        const int64_t parts = part_count();
        launch_.teams(teams_).size("blocks", teams_.blocks).size("parts", parts).workspace("partials", "uint64");
        launch_.size("part_length", round_up(divide_up(columns_.count, parts), kWarpThreads));
        launch_.code(R"cuda(
// The launch after the last sweep only stores the kept values.
const Index parts_now = launch < kSweeps ? parts : 1;
FOR_EACH_BLOCK(block, blocks * parts_now) {
const Index part = block / blocks, wanted_row = block % blocks * team.count + team.number;
const bool is_active = wanted_row < row_count;
const Index own_row = is_active ? wanted_row : row_count - 1;
const Index first = part * part_length + team.lane, end = is_active ? min((part + 1) * part_length, column_count) : 0;
)cuda" + rows_.locate("own_row"));
        for (int sweep = 0; sweep < sweep_count_; ++sweep) launch_.code(kept_values(sweep) + sweep_along(sweep));
        launch_.code(kept_values(sweep_count_) + kept_stores() + "}");

        std::vector<Task> tasks;
        const bool stores_kept = std::ranges::any_of(program_.instructions(), [](const Instruction& instruction) {
            return instruction.opcode == Opcode::Store && instruction.level == Level::Kept;
        });
        for (int number = 0; number < (parts == 1 ? 1 : sweep_count_ + int{stores_kept}); ++number) {
            Launch launch = launch_;
            if (!launch.size("launch", number).fits()) return std::nullopt;
            tasks.push_back(launch.in_blocks(teams_.blocks * (number < sweep_count_ ? parts : 1)));
        }
        return in_order(std::move(tasks));
    }

  private:
    static std::vector<LoopAxis> those_of(std::vector<LoopAxis> axes, bool reduced) {
        std::erase_if(axes, [&](const LoopAxis& axis) { return axis.reduced != reduced; });
        return axes;
    }

    int64_t part_count() {
        launch_.constant("kSweeps", sweep_count_);
        const int64_t totals =
            rows_.count * std::ranges::count(program_.instructions(), Opcode::Reduce, &Instruction::opcode);
        const int64_t fitting = kWorkspaceBytes / static_cast<int64_t>(sizeof(uint64_t)) / std::max<int64_t>(totals, 1);
        const int64_t useful = columns_.count / (teams_.lanes * kLeastPartPerLane * std::max(sweep_count_, 1));
        // Each later block reads all of a row's partial results, so they must be few beside a part's elements.
        const int64_t most = program_.has(Opcode::Spread) ? std::lround(std::sqrt(columns_.count)) / 2 : useful;
        const int64_t parts = std::min({kEnoughPartBlocks / teams_.blocks, fitting, useful, most});
        return parts < kLeastParts || teams_.blocks > kEnoughBlocks / kLeastParts ? 1 : parts;
    }

    std::string element(const Instruction& access) {
        const std::string along = access.level == Level::Full ? " + " + columns_.offset(access.operand) : "";
        return text("p{}[{}{}]", access.operand, rows_.offset(access.operand), along);
    }

    std::string compute(int value) {
        return define(value, program_[value].opcode == Opcode::Load ? element(program_[value]) : expression_of(value));
    }

    /// The kept values that can be computed after this many sweeps, and no sooner.
    std::string kept_values(int sweeps) {
        std::string code;
        for (int value = 0; value < program_.size(); ++value) {
            const Opcode opcode = program_[value].opcode;
            if (program_[value].level != Level::Kept || sweeps_before_[value] != sweeps) continue;
            if (opcode != Opcode::Store && opcode != Opcode::Reduce) code += compute(value);
        }
        return code;
    }

    std::string kept_stores() {
        std::string code;
        for (const Instruction& store : program_.instructions()) {
            if (store.opcode != Opcode::Store || store.level != Level::Kept) continue;
            code += text("if (is_active && team.lane == 0 && (parts == 1 || launch == kSweeps)) {} = v{};\n",
                         element(store), store.arguments[0]);
        }
        return code;
    }

    /// The statements at some points of a sweep: `ends`, which are reductions and stores, and all that they need.
    std::string point_of(const std::vector<int>& ends) {
        std::vector<bool> is_needed(program_.size());
        for (const int end : ends) is_needed[program_[end].arguments[0]] = true;
        for (int value = program_.size(); value-- > 0;) {
            if (!is_needed[value] || program_[value].level != Level::Full) continue;
            for (const int argument : program_[value].arguments) {
                if (argument != Instruction::kNone) is_needed[argument] = true;
            }
        }
        std::vector<int> values;
        for (int value = 0; value < program_.size(); ++value) {
            if (is_needed[value] && program_[value].level == Level::Full) values.push_back(value);
        }
        std::string code;
        for (const int end : ends) {
            const Instruction& last = program_[end];
            code += last.opcode == Opcode::Store
                        ? text("{} = v{};\n", element(last), last.arguments[0])
                        : text("total{0} = combine{0}(total{0}, v{1});\n", end, last.arguments[0]);
        }
        return at_points(
            columns_, "start", "team.lanes", "end", values, [&](const Instruction& load) { return element(load); },
            code);
    }

    std::string sweep_along(int sweep) {
        std::vector<int> ends;
        std::string before;
        std::string resumed;
        std::string combined;
        std::string saved;
        std::string after;
        for (int value = 0; value < program_.size(); ++value) {
            const Instruction& instruction = program_[value];
            // Every store waits for the last sweep, since it may overwrite what an earlier one loads.
            const bool stores = instruction.opcode == Opcode::Store && instruction.level == Level::Full;
            if (stores && sweep == sweep_count_ - 1) ends.push_back(value);
            if (instruction.opcode != Opcode::Reduce || sweeps_before_[value] != sweep + 1) continue;
            ends.push_back(value);
            before += start_total(value);
            const std::string partial =
                text("*reinterpret_cast<Total{}*>(partials + ({} * row_count + own_row) * parts", value, totals_++);
            resumed += text("total{0} = combine{0}(total{0}, {1} + i));\n", value, partial);
            combined += text("total{0} = team.combine(total{0}, combine{0});\n", value);
            saved += text("if (is_active && team.lane == 0) {} + part) = total{};\n", partial, value);
            after += define(value, text("{}(total{})", type_of(instruction.dtype), value));
        }
        return text(R"cuda({1}if (parts == 1 || launch == {0}) {{
for (Index start = first; start < end; start += {7} * team.lanes) {{
{2}}}
}} else {{
for (Index i = team.lane; i < parts; i += team.lanes) {{
{3}}}
}}
{4}if (parts > 1 && launch == {0}) {{
{5}continue;
}}
{6})cuda",
                    sweep, before, point_of(ends), resumed, combined, saved, after, unrolled());
    }

    std::string start_total(int value) const {
        const Opcode combine = program_[value].combine;
        const std::string_view type = type_of(program_[value].dtype);
        const std::string identity = combine == Opcode::Min   ? text("highest<{}>()", type)
                                     : combine == Opcode::Max ? text("lowest<{}>()", type)
                                                              : text("{}", int{combine == Opcode::Mul});
        return text(
            "using Total{0} = {1};\nTotal{0} total{0} = {2};\n"
            "const auto combine{0} = [](Total{0} a, Total{0} b) {{ return op::{3}(a, b); }};\n",
            value, combine == Opcode::Add ? text("Total<{}>", type) : std::string(type), identity,
            function_of(combine));
    }

    /// Fewer would not repay the launches.
    static constexpr int64_t kLeastParts = 4;

    AxisGroup rows_;
    AxisGroup columns_;
    Teams teams_;
    std::vector<int> sweeps_before_;
    int sweep_count_;
    int totals_ = 0;
};

bool is_supported(const LoopProgram& program) {
    return std::ranges::all_of(program.instructions(), [&](const Instruction& instruction) {
        const Opcode opcode = instruction.opcode;
        if (opcode == Opcode::Load || opcode == Opcode::Store || opcode == Opcode::Spread || opcode == Opcode::Select) {
            return true;
        }
        const DType from = program[instruction.arguments[0]].dtype;
        return opcode == Opcode::Cast ? has_arithmetic(from) && has_arithmetic(instruction.dtype) : is_native(from);
    });
}

}  // namespace

std::optional<Task> loop_task(const Gpu& gpu, const LoopProgram& program, AxisSet reduced, Operands operands) {
    if (!is_supported(program)) return std::nullopt;
    const std::vector<LoopAxis> axes = axes_in_memory_order(operands, reduced);
    if (std::ranges::any_of(axes, [](const LoopAxis& axis) { return axis.extent == 0 && !axis.reduced; })) {
        return in_order({});
    }
    const bool has_rows = std::ranges::count(program.instructions(), Level::Kept, &Instruction::level) > 0;
    std::optional<Task> task = has_rows ? ReductionPrinter(gpu, program, operands, axes).print()
                                        : PointwisePrinter(gpu, "loop", program, operands).print(axes);
    if (task) task->flops = static_cast<double>(operands.front().shape.count()) * program.flops();
    return task;
}

Task copy_task(const Gpu& gpu, Operands operands, size_t from, size_t to, int64_t offset) {
    const DType dtype = operands[to].dtype;
    const std::array pair{operands[from], Operand{dtype, operands[from].shape, operands[to].strides}};
    Task copy = loop_task(gpu, copy_program(dtype), 0, pair).value();
    copy.run = [=, run = std::move(copy.run), bytes = offset * static_cast<int64_t>(size_of(dtype))](
                   const Context& context, Addresses addresses) {
        const std::array<void*, 2> both{addresses[from], static_cast<std::byte*>(addresses[to]) + bytes};
        if (both[0] != both[1]) run(context, both.data());
    };
    return copy;
}

}  // namespace onnxweld::cuda
