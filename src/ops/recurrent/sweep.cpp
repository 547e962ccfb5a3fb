// The kernel of a sweep. Going forward, the inputs of every step are first projected at once, by one GEMM.
#include "ops/recurrent/sweep.h"

#include <map>

#include "base/context.h"
#include "base/dtypes.h"
#include "base/memory.h"
#include "base/shapes.h"
#include "cpu/gemm/bfloat16.h"
#include "cpu/gemm/matmul.h"
#include "ops/formula.h"
#include "ops/packed_weights.h"
#include "ops/recurrent/step_matmul.h"
#include "ops/simple_kernel.h"

namespace onnxweld::recurrence {
namespace {

constexpr int64_t kHandedBlocks = 2;

/// Recurrent weights that are not constant are packed at each call, if several steps multiply so many rows in all.
constexpr int64_t kLeastRowsToPack = 8;

/// What a phase needs whatever the sizes.
struct PhaseKernels {
    Kernel matmul;
    Kernel loop;
    std::vector<Block> operands;  ///< Of the loop.
};

struct Direction {
    Cell cell;  ///< Without its equations.
    Kernel project;
    std::vector<PhaseKernels> phases;
};

struct Layer {
    bool batch_first;
    size_t input_count;
    std::vector<Direction> directions;
};

/// Some rows of weights as the right operand of a GEMM, which going forward is their transpose.
Operand weights_layout(DType dtype, Pass pass, int64_t rows, int64_t depth) {
    return pass == Pass::Backward ? Operand{dtype, {rows, depth}, {depth, 1}}
                                  : Operand{dtype, {depth, rows}, {1, depth}};
}

/// The GEMM by the weights of `gate_count` gates, counted through all the directions. It packs them if they are
/// constant.
Kernel gates_matmul(const KernelCall& c, size_t input, const Cell& cell, int64_t first_gate, int64_t gate_count,
                    std::optional<LoopProgram> epilogue = {}) {
    const gemm::MicroKernel& micro = gemm::float_micro_kernel(c.dtype(input));
    std::optional<ConstantOperand> gates = c.constant_operand(input);
    if (!gates || gates->layout.shape.count() == 0) return gemm::matmul_kernel(micro, nullptr, std::move(epilogue));
    const int64_t hidden = gates->layout.shape[1] / cell.gate_count;
    const int64_t depth = gates->layout.shape[2];
    gates->offset += first_gate * hidden * depth;
    gates->layout = weights_layout(c.dtype(input), cell.pass, gate_count * hidden, depth);
    const auto pack_for = [&](const gemm::MicroKernel& kernel) {
        return pack_weights(c, input, *gates, kernel, gemm::WeightLayout::of_matrices(gates->layout));
    };
    if (c.attributes.flag(gemm::bfloat16::kFlag) && gemm::bfloat16::repays(depth, hidden)) {
        return gemm::rounding_matmul_kernel(pack_for(gemm::bfloat16::best_kernels().micro), std::move(epilogue));
    }
    return gemm::matmul_kernel(micro, pack_for(micro), std::move(epilogue));
}

LoopProgram add_bias(DType dtype) {
    LoopProgram program;
    const int product = program.load(dtype, Level::Full);
    program.store(program.apply(Opcode::Add, product, program.load(dtype, Level::Full)));
    return program;
}

/// Makes a loop of a phase's equations. A block that it both reads and writes is read only by a sum that comes first.
PhaseKernels loop_of(const Phase& phase, DType dtype, Pass pass) {
    PhaseKernels kernels;
    Formula formula;
    std::map<Block, Expr> inputs;
    const Writes writes = phase.equations([&](Buffer buffer, int64_t index) {
        const auto [entry, is_new] = inputs.try_emplace({buffer, index});
        if (is_new) {
            kernels.operands.push_back(entry->first);
            entry->second = formula.input(dtype);
        }
        return entry->second;
    });
    Exprs results;
    for (const auto& [block, x] : writes) {
        if (block.buffer == Buffer::Record && pass != Pass::Recording) continue;
        kernels.operands.push_back(block);
        results.push_back(x);
    }
    kernels.loop = formula.kernel(results);
    return kernels;
}

Direction prepare_direction(const KernelCall& c, const Cell& cell, int64_t index) {
    const DType dtype = c.dtype(kSequence);
    const int64_t first_gate = index * cell.gate_count;
    Direction direction{.cell = cell};
    if (cell.pass != Pass::Backward)
        direction.project = gates_matmul(c, kInputWeights, cell, first_gate, cell.gate_count, add_bias(dtype));
    for (Phase& phase : direction.cell.phases) {
        direction.phases.emplace_back(loop_of(phase, dtype, cell.pass)).matmul =
            gates_matmul(c, kRecurrentWeights, cell, first_gate + phase.first_gate, phase.gate_count);
        phase.equations = nullptr;
    }
    return direction;
}

/// One direction's pass over sequences of settled sizes.
template <class T>
class Sweep {
  public:
    Sweep(const Layer& layer, int64_t direction, std::span<const Operand> operands, int64_t length, int64_t batch)
        : cell_(layer.directions[direction].cell),
          direction_(direction),
          direction_count_(std::ssize(layer.directions)),
          batch_first_(layer.batch_first),
          length_(length),
          batch_(batch),
          hidden_(operands[kRecurrentWeights].shape[2]),
          gates_(cell_.gate_count * hidden_),
          record_width_(cell_.pass == Pass::Forward ? gates_ : cell_.record_blocks * hidden_) {
        const Direction& kernels = layer.directions[direction];
        if (!is_backward()) {
            const int64_t tokens = checked_product(length_, batch_);
            const int64_t depth = operands[kSequence].shape[2];
            project_ = kernels.project(std::array{matrix(tokens, depth, depth),
                                                  weights_layout(kDType, cell_.pass, gates_, depth),
                                                  matrix(tokens, gates_, 0), matrix(tokens, gates_, record_width_)});
        }
        for (size_t i = 0; i < cell_.phases.size(); ++i) {
            matmuls_.push_back(kernels.phases[i].matmul(matmul_operands(cell_.phases[i])));
            std::vector<Operand> blocks;
            for (const Block& block : kernels.phases[i].operands) blocks.push_back(layout_of(block, 1));
            loops_.push_back({kernels.phases[i].loop(blocks), kernels.phases[i].operands});
        }
    }

    double step_flops() const {
        double step = 0;
        for (size_t i = 0; i < loops_.size(); ++i) step += matmuls_[i].flops + loops_[i].task.flops;
        return step;
    }
    double flops() const { return project_.flops + static_cast<double>(length_) * step_flops(); }

    /// Whether a step has too little work for each of these threads to repay their meeting at its end.
    bool has_short_steps(int threads) const { return step_flops() / kFlopsPerCycle < kParallelCycles * threads; }

    void run(const Arrays& a) const {
        const Scratch unrecorded(cell_.pass == Pass::Forward ? bytes_of(kDType, {length_, batch_, gates_}) : 0);
        const Scratch work(bytes_of(kDType, {batch_, gates_ + 2 * states() + kHandedBlocks * hidden_}));
        Buffers buffers;
        buffers[Buffer::Product] = work.data<T>();
        buffers[Buffer::State] = buffers[Buffer::Product] + batch_ * gates_;
        buffers[Buffer::NextState] = buffers[Buffer::State] + batch_ * states();
        buffers[Buffer::Handed] = buffers[Buffer::NextState] + batch_ * states();
        buffers[Buffer::Bias] = own_part(a, kBias);
        buffers[Buffer::Peepholes] = own_part(a, kPeepholes);
        T* const record = cell_.pass == Pass::Forward
                              ? unrecorded.data<T>()
                              : own_part(is_backward() ? a.in(kRecord) : a.out(1 + cell_.state_count));

        const std::vector<StepMatmul> packed = pack_for_call(a);
        if (!is_backward()) project(a, record);
        load_state(a, buffers[Buffer::State]);
        for (int64_t step = 0; step < length_; ++step) {
            a.context.check_cancellation();
            const int64_t time = cell_.reversed ? length_ - 1 - step : step;
            move_to(a, record, time, buffers);
            // Going backward, a step's GEMM comes before the loop of the next step.
            const int64_t next = is_backward() ? time + (cell_.reversed ? -1 : 1) : time;
            const StepMatmul::Upcoming upcoming = packed.empty() ? StepMatmul::Upcoming() : touched_at(a, record, next);
            for (size_t phase = 0; phase < loops_.size(); ++phase) {
                run_phase(a, buffers, phase, [&](Addresses operands) {
                    packed.empty() ? matmuls_[phase].run(a.context, operands)
                                   : packed[phase].run(a.context, operands, upcoming);
                });
            }
            commit(a, buffers, time);
        }
        store_state(a, buffers[Buffer::State]);
    }

  private:
    static constexpr DType kDType = dtype_of<T>();

    struct Buffers {
        T*& operator[](Buffer buffer) { return starts[static_cast<size_t>(buffer)]; }

        std::array<T*, static_cast<size_t>(Buffer::Count)> starts{};
    };

    struct Loop {
        Task task;
        std::vector<Block> operands;
    };

    static Operand matrix(int64_t rows, int64_t columns, int64_t stride) {
        return {kDType, {rows, columns}, {stride, 1}};
    }

    bool is_backward() const { return cell_.pass == Pass::Backward; }
    int64_t states() const { return cell_.state_count * hidden_; }
    int64_t gradient_width() const { return cell_.gradient_blocks * hidden_; }

    /// From one member of the batch to the next.
    int64_t stride_of(Buffer buffer) const {
        const int64_t rows = batch_first_ ? length_ : 1;
        switch (buffer) {
            case Buffer::Record: return checked_product(rows, record_width_);
            case Buffer::OfGates: return checked_product(rows, gradient_width());
            case Buffer::Seed: return result_offset(0, 1) - result_offset(0, 0);
            case Buffer::Product: return gates_;
            case Buffer::State:
            case Buffer::NextState: return states();
            case Buffer::Handed: return kHandedBlocks * hidden_;
            default: return 0;
        }
    }

    Operand layout_of(Block first, int64_t count) const {
        return matrix(batch_, count * hidden_, stride_of(first.buffer));
    }

    std::array<Operand, 3> matmul_operands(const Phase& phase) const {
        return {layout_of(phase.left, is_backward() ? phase.gate_count : 1),
                weights_layout(kDType, cell_.pass, phase.gate_count * hidden_, hidden_),
                layout_of(phase.product, is_backward() ? 1 : phase.gate_count)};
    }

    /// This direction's part of an array that has the directions on its first axis.
    T* own_part(const Array& all) const { return all.data<T>() + direction_ * (all.shape.count() / direction_count_); }

    /// The same for an input. Null if it is left out, or packed.
    T* own_part(const Arrays& a, size_t input) const {
        return a.has(input) && a.in(input).address != nullptr ? own_part(a.in(input)) : nullptr;
    }

    T* weights_of(const Arrays& a, const Phase& phase) const {
        T* const all = own_part(a, kRecurrentWeights);
        return all == nullptr ? nullptr : all + phase.first_gate * hidden_ * hidden_;
    }

    /// The GEMM of each phase. Empty if the weights need no packing, or would not repay it.
    std::vector<StepMatmul> pack_for_call(const Arrays& a) const {
        if (own_part(a, kRecurrentWeights) == nullptr || length_ < 2 || length_ * batch_ < kLeastRowsToPack) return {};
        std::vector<StepMatmul> matmuls;
        for (const Phase& phase : cell_.phases)
            matmuls.emplace_back(a.context, matmul_operands(phase), weights_of(a, phase));
        return matmuls;
    }

    /// Points the buffers that are parts of sequences at one step.
    void move_to(const Arrays& a, T* record, int64_t time, Buffers& buffers) const {
        const int64_t first_row = time * (batch_first_ ? 1 : batch_);
        buffers[Buffer::Record] = record + first_row * record_width_;
        if (!is_backward()) return;
        buffers[Buffer::OfGates] = own_part(a.out(0)) + first_row * gradient_width();
        if (a.has(kSeed)) buffers[Buffer::Seed] = a.in(kSeed).data<T>() + result_offset(time, 0);
    }

    /// Those parts, if there is such a step and they are dense.
    StepMatmul::Upcoming touched_at(const Arrays& a, T* record, int64_t time) const {
        if (batch_first_ || time < 0 || time >= length_) return {};
        Buffers buffers;
        move_to(a, record, time, buffers);
        if (!is_backward())
            buffers[Buffer::Seed] = a.out(0).data<T>() + result_offset(time, 0);  // It lies as a seed does.
        const auto rows_of = [&](Buffer buffer) {
            return std::as_bytes(std::span(buffers[buffer], buffers[buffer] ? batch_ * stride_of(buffer) : 0));
        };
        return {rows_of(Buffer::Record), rows_of(Buffer::OfGates), rows_of(Buffer::Seed)};
    }

    /// Where a member of the batch is in an initial or final state.
    int64_t state_offset(int64_t member) const {
        return (batch_first_ ? member * direction_count_ + direction_ : direction_ * batch_ + member) * hidden_;
    }

    int64_t result_offset(int64_t time, int64_t member) const {
        return hidden_ * (batch_first_ ? (member * length_ + time) * direction_count_ + direction_
                                       : (time * direction_count_ + direction_) * batch_ + member);
    }

    void project(const Arrays& a, T* projected) const {
        const Scratch merged(bytes_of(kDType, {gates_}));
        T* const bias = merged.data<T>();
        if (const T* given = own_part(a, kBias)) {
            std::copy_n(given, gates_, bias);
            std::transform(bias, bias + cell_.merged_biases * hidden_, given + gates_, bias, std::plus());
        } else {
            std::fill_n(bias, gates_, T{0});
        }
        project_.run(a.context,
                     std::array<void*, 4>{a.in(kSequence).address, own_part(a, kInputWeights), bias, projected}.data());
    }

    void load_state(const Arrays& a, T* state) const {
        for (int64_t member = 0; member < batch_; ++member) {
            for (int64_t kind = 0; kind < cell_.state_count; ++kind, state += hidden_) {
                if (a.has(kInitialHidden + kind)) {
                    std::copy_n(a.in(kInitialHidden + kind).data<T>() + state_offset(member), hidden_, state);
                } else {
                    std::fill_n(state, hidden_, T{0});
                }
            }
        }
    }

    void store_state(const Arrays& a, const T* state) const {
        const size_t end = std::min<size_t>(a.output_count(), 1 + cell_.state_count);
        for (size_t output = 1; output < end; ++output, state += hidden_) {
            for (int64_t member = 0; member < batch_; ++member) {
                std::copy_n(state + member * states(), hidden_, a.out(output).data<T>() + state_offset(member));
            }
        }
    }

    void run_phase(const Arrays& a, Buffers& buffers, size_t index, const auto& multiply) const {
        const Phase& phase = cell_.phases[index];
        const Loop& loop = loops_[index];
        const auto address_of = [&](Block block) -> void* { return buffers[block.buffer] + block.index * hidden_; };
        const std::array<void*, 3> multiplied{address_of(phase.left), weights_of(a, phase), address_of(phase.product)};
        const Scratch addresses(loop.operands.size() * sizeof(void*));
        std::ranges::transform(loop.operands, addresses.data<void*>(), address_of);
        if (!is_backward()) multiply(multiplied.data());
        loop.task.run(a.context, addresses.data<void*>());
        if (is_backward()) multiply(multiplied.data());
    }

    void commit(const Arrays& a, Buffers& buffers, int64_t time) const {
        for (int64_t member = 0; member < batch_; ++member) {
            const auto row = [&](Buffer buffer) { return buffers[buffer] + member * stride_of(buffer); };
            T* const result = is_backward() ? row(Buffer::OfGates) : a.out(0).data<T>() + result_offset(time, member);
            if (a.has(kLengths) && time >= a.in(kLengths).integer(member)) {
                std::fill_n(result, is_backward() ? gradient_width() : hidden_, T{0});
                if (cell_.pass == Pass::Recording) std::fill_n(row(Buffer::Record), record_width_, T{0});
                std::copy_n(row(Buffer::State), states(), row(Buffer::NextState));
                continue;
            }
            if (cell_.pass == Pass::Recording) std::copy_n(row(Buffer::State), states(), row(Buffer::Record) + gates_);
            if (!is_backward()) std::copy_n(row(Buffer::NextState), hidden_, result);
        }
        std::swap(buffers[Buffer::State], buffers[Buffer::NextState]);
    }

    Cell cell_;
    int64_t direction_;
    int64_t direction_count_;
    bool batch_first_;
    int64_t length_;
    int64_t batch_;
    int64_t hidden_;
    int64_t gates_;  ///< The columns of all the gates.
    int64_t record_width_;
    Task project_;
    std::vector<Task> matmuls_;
    std::vector<Loop> loops_;
};

void check_lengths(const Array& lengths, int64_t longest) {
    for (int64_t member = 0; member < lengths.shape[0]; ++member) {
        const int64_t length = lengths.integer(member);
        if (length < 0 || length > longest) {
            fail<InputError>("a sequence's length must be from 0 to {}, not {}", longest, length);
        }
    }
}

/// Two directions take a thread each, unless more threads would finish each step sooner. `alone` has one thread.
template <class T>
void run_sweeps(std::span<const Sweep<T>> sweeps, const Arrays& arrays, const Arrays& alone) {
    const int threads = arrays.context.threads;
    if (sweeps.size() < 2 || (threads > 2 && !sweeps.front().has_short_steps(threads))) {
        for (const Sweep<T>& sweep : sweeps) sweep.run(arrays);
        return;
    }
    arrays.context.parallel_for(std::ssize(sweeps), sweeps.front().flops() / kFlopsPerCycle,
                                [&](int64_t first, int64_t last) {
                                    for (int64_t i = first; i < last; ++i) sweeps[i].run(alone);
                                });
}

template <class T>
Task make_task(const Layer& layer, std::span<const Operand> operands) {
    const Shape& sequence = operands[kSequence].shape;
    const size_t first_axis = sequence.size() - 3;  // A record starts with the directions.
    const int64_t length = sequence[first_axis + (layer.batch_first ? 1 : 0)];
    const int64_t batch = sequence[first_axis + (layer.batch_first ? 0 : 1)];
    // With no state at all, the length could be anything, and there is nothing to write.
    const bool has_state = batch > 0 && operands[kRecurrentWeights].shape[2] > 0;
    std::vector<Sweep<T>> sweeps;
    double flops = 0;
    for (int64_t direction = 0; has_state && direction < std::ssize(layer.directions); ++direction) {
        flops += sweeps.emplace_back(layer, direction, operands, length, batch).flops();
    }
    return {[sweeps = std::move(sweeps), kept = std::vector(operands.begin(), operands.end()), length,
             input_count = layer.input_count](const Context& context, Addresses addresses) {
                const Arrays arrays(context, kept, addresses, input_count);
                if (arrays.has(kLengths)) check_lengths(arrays.in(kLengths), length);
                const Context alone = context.alone();
                run_sweeps<T>(sweeps, arrays, Arrays(alone, kept, addresses, input_count));
            },
            flops};
}

}  // namespace

Kernel make_kernel(const KernelCall& c, const std::vector<Cell>& cells) {
    Layer layer{c.attributes.flag("layout"), c.input_count()};
    for (const Cell& cell : cells) {
        layer.directions.push_back(prepare_direction(c, cell, std::ssize(layer.directions)));
    }
    return with_float_type(c.dtype(kSequence), [&]<class T>() -> Kernel {
        return [layer](std::span<const Operand> operands) { return make_task<T>(layer, operands); };
    });
}

}  // namespace onnxweld::recurrence
