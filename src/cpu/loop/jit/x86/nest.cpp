// The function's frame and loops, under the System V calling convention.
//
// From the stack pointer up, the frame has one vector for the argument of a rescue, the allocator's slots, and words.
#include <algorithm>
#include <numeric>

#include "cpu/loop/jit/x86/assembler.h"

namespace onnxweld::jit {
namespace {

using namespace Xbyak::util;

constexpr int kSlotBytes = sizeof(Words);
constexpr std::array kCalleeSaved{rbx, rbp, r12, r13, r14, r15};
constexpr std::array kCallerSaved{rcx, rsi, rdi, r8, r9, r10, r11};
constexpr std::array kPointerRegisters{r9, r10, r11, rbx, rbp, r12, r13, r14, r15};

}  // namespace

Assembler::Assembler(const VectorProgram& program, const Allocation& allocation, std::span<uint8_t> buffer)
    : CodeGenerator(buffer.size(), buffer.data()), program_(program), allocation_(allocation) {
    setDefaultJmpNEAR(true);
}

size_t Assembler::most_bytes(const VectorProgram& program, const Allocation& allocation) {
    // The longest node is a masked store of bytes for AVX2, and Head and Flush are written twice.
    constexpr size_t kNodeBytes = 192;
    constexpr size_t kBlockBytes = 128;
    constexpr size_t kOperandBytes = 32;
    constexpr size_t kFixedBytes = 1024;
    size_t bytes = kFixedBytes + program.constants.size() * sizeof(Words);
    for (const auto& block : allocation.blocks) {
        bytes += kBlockBytes + block.size() * kNodeBytes + program.moves.size() * kOperandBytes;
    }
    return bytes;
}

size_t Assembler::assemble() {
    for (const Words& constant : program_.constants) db(reinterpret_cast<const uint8_t*>(constant.data()), kSlotBytes);
    choose_pointer_registers();
    enter();
    emit_block(kPrologue);
    const auto sweeps = [&] {
        for (int sweep = 0; sweep < program_.sweep_count; ++sweep) emit_sweep(sweep);
    };
    program_.has_strips ? emit_strips() : program_.rows_outside ? for_each_row(sweeps) : sweeps();
    leave();
    for (; !out_of_line_.empty(); out_of_line_.pop_front()) out_of_line_.front()();
    if (calls_) emit_caller();
    return getSize();
}

/// The registers go to the operands that the innermost loops touch most.
void Assembler::choose_pointer_registers() {
    std::vector<int> touches(program_.moves.size());
    for (const VectorNode& node : program_.nodes) {
        if (node.op == VectorOp::Load || node.op == VectorOp::Store) ++touches[node.element.operand];
    }
    std::vector<size_t> operands(touches.size());
    std::iota(operands.begin(), operands.end(), 0);
    std::ranges::stable_sort(operands, std::greater(), [&](size_t operand) { return touches[operand]; });
    pointers_.resize(operands.size());
    for (size_t rank = 0; rank < std::min(operands.size(), kPointerRegisters.size()); ++rank) {
        if (touches[operands[rank]] > 0) pointers_[operands[rank]] = kPointerRegisters[rank];
    }
}

void Assembler::enter() {
    for (const Xbyak::Reg64& saved : kCalleeSaved) {
        if (std::ranges::count(pointers_, saved) > 0) push(saved);
    }
    const auto words = static_cast<int>(Word::End) + static_cast<int>(pointers_.size());
    mov(rax, rsp);
    sub(rsp, (1 + allocation_.frame_slots) * kSlotBytes + 8 * words);
    and_(rsp, -kSlotBytes);
    mov(word(Word::StackPointer), rax);
    mov(word(Word::Addresses), rdi);
    mov(word(Word::RowSteps), rsi);
    mov(word(Word::Rows), rdx);
    mov(word(Word::Columns), rcx);
    mov(word(Word::Group), r8);
    mov(columns_, rcx);
    load_pointers();
}

void Assembler::leave() {
    vzeroupper();
    mov(rsp, word(Word::StackPointer));
    for (auto saved = kCalleeSaved.rbegin(); saved != kCalleeSaved.rend(); ++saved) {
        if (std::ranges::count(pointers_, *saved) > 0) pop(*saved);
    }
    ret();
}

/// Loads the operands' addresses from the array at rdi.
void Assembler::load_pointers() {
    for (int operand = 0; operand < std::ssize(pointers_); ++operand) {
        mov(pointers_[operand].value_or(rax), qword[rdi + 8 * static_cast<size_t>(operand)]);
        if (!pointers_[operand]) mov(word(Word::End, operand), rax);
    }
}

void Assembler::advance_pointers() {
    mov(rdx, word(Word::RowSteps));
    for (int operand = 0; operand < std::ssize(pointers_); ++operand) {
        if (!program_.moves[operand]) continue;
        const Xbyak::Address step = qword[rdx + 8 * static_cast<size_t>(operand)];
        if (pointers_[operand]) {
            add(*pointers_[operand], step);
        } else {
            mov(rax, step);
            add(word(Word::End, operand), rax);
        }
    }
}

void Assembler::for_each_row(const std::function<void()>& body) {
    Xbyak::Label row;
    Xbyak::Label done;
    mov(rax, word(Word::Rows));
    mov(word(Word::RowsLeft), rax);
    L(row);
    if (program_.wrapped) {
        mov(columns_, word(Word::RowsLeft));
        cmp(columns_, word(Word::Group));
        cmovg(columns_, word(Word::Group));
        mov(word(Word::RowsInGroup), columns_);
        imul(columns_, word(Word::Columns));
    }
    body();
    mov(rax, word(Word::Group));
    sub(word(Word::RowsLeft), rax);
    jle(done);
    advance_pointers();
    jmp(row);
    L(done);
}

void Assembler::emit_sweep(int sweep) {
    const auto row = [&] {
        const int unrolled = program_.lanes * program_.unrolling;
        emit_block(block_of(sweep, Part::Head));
        xor_(column_.cvt32(), column_.cvt32());
        lea(last_start_, ptr[columns_ - unrolled]);
        emit_column_loop(sweep, Part::Whole, unrolled);
        lea(last_start_, ptr[columns_ - 1]);
        emit_column_loop(sweep, Part::Tail, program_.lanes * program_.tail_unrolling);
    };
    if (sweep > 0 && !program_.rows_outside) {
        mov(rdi, word(Word::Addresses));
        load_pointers();
    }
    emit_block(block_of(sweep, Part::Start));
    mov(steps_to_flush_.cvt32(), kStepsBetweenFlushes);
    program_.rows_outside ? row() : for_each_row(row);
    emit_block(block_of(sweep, Part::Finish));
}

void Assembler::emit_column_loop(int sweep, Part part, int step) {
    Xbyak::Label next;
    Xbyak::Label done;
    cmp(column_, last_start_);
    jg(done);
    L(next);
    emit_block(block_of(sweep, part));
    count_towards_flush(sweep);
    add(column_, step);
    cmp(column_, last_start_);
    jle(next);
    L(done);
}

void Assembler::emit_strips() {
    const int width = program_.lanes * program_.unrolling;
    Xbyak::Label strip;
    xor_(column_.cvt32(), column_.cvt32());
    L(strip);
    for (int sweep = 0; sweep < program_.sweep_count; ++sweep) {
        Xbyak::Label tail;
        Xbyak::Label done;
        mov(rdi, word(Word::Addresses));
        load_pointers();
        emit_block(block_of(sweep, Part::Start));
        mov(steps_to_flush_.cvt32(), kStepsBetweenFlushes);
        mov(rows_left_, word(Word::Rows));
        lea(rax, ptr[column_ + width]);
        cmp(rax, columns_);
        jg(tail);
        emit_strip_rows(sweep, Part::Whole);
        jmp(done);
        L(tail);
        emit_strip_rows(sweep, Part::Tail);
        L(done);
        emit_block(block_of(sweep, Part::Finish));
    }
    add(column_, width);
    cmp(column_, columns_);
    jl(strip);
}

void Assembler::emit_strip_rows(int sweep, Part part) {
    Xbyak::Label row;
    L(row);
    emit_block(block_of(sweep, Part::Head));
    emit_block(block_of(sweep, part));
    count_towards_flush(sweep);
    advance_pointers();
    dec(rows_left_);
    jg(row);
}

void Assembler::count_towards_flush(int sweep) {
    const int flush = block_of(sweep, Part::Flush);
    if (allocation_.blocks[flush].empty()) return;
    dec(steps_to_flush_.cvt32());
    rarely(true, [this, flush] {
        emit_block(flush);
        mov(steps_to_flush_.cvt32(), kStepsBetweenFlushes);
    });
}

void Assembler::emit_block(int block) {
    mask_in_k2_ = VectorNode::kNone;
    for (const PlacedNode& placed : allocation_.blocks[block]) emit(placed);
}

void Assembler::rarely(bool if_zero, std::function<void()> rare) {
    Xbyak::Label& there = labels_.emplace_back();
    if_zero ? jz(there) : jnz(there);
    out_of_line_.emplace_back([this, &there, back = getCurr(), rare = std::move(rare)] {
        L(there);
        rare();
        jmp(back);
    });
}

/// Calls the MapFunction at rax on edx elements of the frame's first vector, and keeps all registers but those two and
/// the masks.
void Assembler::emit_caller() {
    const int registers = register_count(program_.set);
    // With the return address, these pushes leave the stack aligned as it was.
    constexpr int kPushedBytes = 8 * (kCallerSaved.size() + 1);
    static_assert(kPushedBytes == kSlotBytes);
    const auto saved_vector = [&](int index) { return ptr[rsp + static_cast<size_t>(index) * kSlotBytes]; };
    const auto numbered = [&](int index) { return vector({Place::Kind::Register, index}); };
    L(caller_);
    for (const Xbyak::Reg64& saved : kCallerSaved) push(saved);
    lea(rdi, ptr[rsp + kPushedBytes]);
    sub(rsp, registers * kSlotBytes);
    for (int index = 0; index < registers; ++index) vmovups(saved_vector(index), numbered(index));
    vzeroupper();
    mov(rsi, rdi);
    mov(r8d, edx);
    call(rax);
    for (int index = 0; index < registers; ++index) vmovups(numbered(index), saved_vector(index));
    add(rsp, registers * kSlotBytes);
    for (auto saved = kCallerSaved.rbegin(); saved != kCallerSaved.rend(); ++saved) pop(*saved);
    ret();
}

Xbyak::Ymm Assembler::vector(Place place) const {
    return has_avx512() ? Xbyak::Zmm(place.index) : Xbyak::Ymm(place.index);
}

Xbyak::Xmm Assembler::half(Place place) const {
    return has_avx512() ? Xbyak::Ymm(place.index) : Xbyak::Xmm(place.index);
}

Assembler::Source Assembler::source(Place place) const {
    if (place.is_register()) return {vector(place)};
    const size_t offset = static_cast<size_t>(place.index) * kSlotBytes;
    if (place.kind == Place::Kind::Frame) return {Xbyak::Ymm(), ptr[rsp + kSlotBytes + offset]};
    return {Xbyak::Ymm(), ptr[rip + static_cast<const void*>(getCode() + offset)]};
}

Xbyak::Address Assembler::word(Word which, int after) const {
    const int offset = (1 + allocation_.frame_slots) * kSlotBytes + 8 * (static_cast<int>(which) + after);
    return qword[rsp + static_cast<size_t>(offset)];
}

Xbyak::RegExp Assembler::address_of(const Element& element) {
    const auto size = static_cast<int>(size_of(element.dtype));
    if (!pointers_[element.operand]) mov(rax, word(Word::End, element.operand));
    const Xbyak::RegExp start = pointers_[element.operand].value_or(rax) + static_cast<size_t>(element.offset * size);
    const int scale = element.stride * size;
    if (scale == 0) return start;
    if (scale == 1 || scale == 2 || scale == 4 || scale == 8) return start + column_ * scale;
    imul(rdx, column_, scale);
    return start + rdx;
}

}  // namespace onnxweld::jit
