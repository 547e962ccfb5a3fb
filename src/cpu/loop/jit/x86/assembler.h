// Encodes a vector program for x86-64. nest.cpp has the frame and the loops, and nodes.cpp each operation.
#pragma once

#include <xbyak/xbyak.h>

#include <deque>
#include <functional>
#include <optional>
#include <span>

#include "cpu/loop/jit/registers.h"

namespace onnxweld::jit {

class Assembler : Xbyak::CodeGenerator {
  public:
    /// Writes the constants to `buffer`, and then a function, all of which may be moved. No protection is changed.
    Assembler(const VectorProgram& program, const Allocation& allocation, std::span<uint8_t> buffer);

    /// A size of buffer that is enough.
    static size_t most_bytes(const VectorProgram& program, const Allocation& allocation);

    /// Gives the bytes that it wrote.
    size_t assemble();

  private:
    /// The words of the frame, which come after its vectors. Each operand's address follows them.
    enum class Word : uint8_t { StackPointer, Addresses, RowSteps, Rows, Columns, Group, RowsLeft, RowsInGroup, End };

    /// A register or an address, for where an instruction takes either.
    struct Source {
        Xbyak::Ymm in_register;
        std::optional<Xbyak::Address> in_memory;

        const Xbyak::Operand& operator*() const {
            return in_memory ? static_cast<const Xbyak::Operand&>(*in_memory) : in_register;
        }
    };

    // The nest.
    void choose_pointer_registers();
    void enter();
    void leave();
    void load_pointers();
    void for_each_row(const std::function<void()>& body);
    void advance_pointers();
    void emit_sweep(int sweep);
    void emit_strips();
    void emit_strip_rows(int sweep, Part part);

    /// Counts one step, and flushes if it is time.
    void count_towards_flush(int sweep);

    /// Takes `step` columns at a time, for as long as they start no later than `last_start_`.
    void emit_column_loop(int sweep, Part part, int step);
    void emit_block(int block);
    void emit_caller();

    /// If the zero flag is as given, runs `rare`, which is put out of line.
    void rarely(bool if_zero, std::function<void()> rare);

    // The operations.
    void emit(const PlacedNode& placed);
    void emit_float_arithmetic(const PlacedNode& placed);
    void emit_integer_arithmetic(const PlacedNode& placed);
    void emit_mul_add(const PlacedNode& placed);
    void emit_convert(const PlacedNode& placed);
    void emit_compare(const PlacedNode& placed);
    template <class Register>
    void emit_compare_to(const Register& result, const PlacedNode& placed);
    void emit_select(const PlacedNode& placed);
    void emit_rescue(const PlacedNode& placed);
    void emit_broadcast(const PlacedNode& placed);
    void emit_load(const PlacedNode& placed);
    void emit_store(const PlacedNode& placed);
    void emit_store_first(const PlacedNode& placed);
    void copy(Place to, Place from);
    void broadcast_eax(Place to);
    void for_each_active_byte(Place mask, const Xbyak::RegExp& address, const std::function<void(uint8_t)>& body);

    /// The mask register that holds argument `index`.
    const Xbyak::Opmask& memory_mask(const PlacedNode& placed, size_t index);

    // Places.
    bool has_avx512() const { return program_.set == InstructionSet::Avx512; }
    Xbyak::Ymm vector(Place place) const;
    Xbyak::Xmm half(Place place) const;
    Source source(Place place) const;
    Xbyak::Address word(Word which, int after = 0) const;

    /// May use rax and rdx.
    Xbyak::RegExp address_of(const Element& element);

    const VectorProgram& program_;
    const Allocation& allocation_;
    const Xbyak::Reg64 column_ = rcx;
    const Xbyak::Reg64 columns_ = rsi;
    const Xbyak::Reg64 last_start_ = rdi;
    const Xbyak::Reg64 rows_left_ = rdi;  ///< In a strip, which has no loop over columns.
    const Xbyak::Reg64 steps_to_flush_ = r8;
    std::vector<std::optional<Xbyak::Reg64>> pointers_;  ///< By operand. The others are in the frame.
    int mask_in_k2_ = VectorNode::kNone;
    bool calls_ = false;
    Xbyak::Label caller_;
    std::deque<Xbyak::Label> labels_;
    std::deque<std::function<void()>> out_of_line_;
};

}  // namespace onnxweld::jit
