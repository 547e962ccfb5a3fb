#include "backends/cpu/backend.h"

#include "backends/cpu/lowering.h"
#include "backends/cpu/passes.h"
#include "cpu/gemm/bfloat16.h"
#include "cpu/loop/loop.h"
#include "cpu/simd/targets.h"

namespace onnxweld {
namespace {

std::map<std::string_view, Lowering>& table() {
    static std::map<std::string_view, Lowering> lowerings;
    return lowerings;
}

class CpuBackend final : public Backend {
  public:
    explicit CpuBackend(Precision precision) : precision_(precision) {}

    std::string name() const override { return "cpu " + simd_target(); }

    /// Dot products of bfloat16 need weights that are packed their own way.
    NarrowKernels narrow_kernels() const override {
        return bfloat16_kernel() != nullptr ? NarrowKernels::Quantised : NarrowKernels::All;
    }

    void rewrite(Graph& stage, bool optimize) const override {
        find_distances(stage, optimize);
        if (!optimize) return;
        find_attention(stage);
        find_tables(stage);
        absorb_dequantising(stage);
        absorb_pads(stage);
        if (has_several_convolutions(stage)) find_window_gradients(stage);
        if (const gemm::MicroKernel* const micro = bfloat16_kernel()) use_bfloat16(stage, *micro);
        join_expansions(stage);
        budget_winograd(stage);
    }

    std::vector<Placement> place(Graph& stage, bool optimize) const override {
        return optimize ? choose_layouts(stage) : ViewPlacer(stage, false).run();
    }

    Kernel loop_kernel(LoopProgram program, AxisSet reduced) const override {
        return onnxweld::loop_kernel(std::move(program), reduced);
    }

    Kernel kernel(const KernelCall& call) const override {
        const Op& op = *call.node().op;
        if (const Lowering* const own = find_lowering(op)) return own->kernel(call);
        if (!op.kernel) fail<UnsupportedError>("{} is not supported here", call.dtype(0));
        return op.kernel(call);
    }

    bool takes_by_row(const Call& call, size_t input) const override {
        const Lowering* const own = find_lowering(*call.node().op);
        const auto& rule = own != nullptr && own->by_row ? own->by_row : call.node().op->by_row;
        return rule && rule(call, input);
    }

    std::vector<RowTiling> tile(const SymbolicPlan& symbolic, std::span<const int64_t> symbol_values) const override {
        return find_row_tilings(symbolic, symbol_values);
    }

  private:
    const gemm::MicroKernel* bfloat16_kernel() const {
        return precision_ == Precision::BFloat16 ? gemm::bfloat16::best_micro_kernel() : nullptr;
    }

    Precision precision_;
};

const CpuBackend kFullPrecision(Precision::Full);
const CpuBackend kBFloat16(Precision::BFloat16);

}  // namespace

RegisterLowerings::RegisterLowerings(std::initializer_list<Lowering> lowerings) {
    for (const Lowering& lowering : lowerings) table().emplace(lowering.op, lowering);
}

const Lowering* find_lowering(const Op& op) {
    return op.kernel_in_backend ? &table().at(op.name) : nullptr;
}

const Backend& cpu_backend(Precision precision) {
    return precision == Precision::Full ? kFullPrecision : kBFloat16;
}

}  // namespace onnxweld
