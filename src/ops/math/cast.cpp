#include <algorithm>

#include "graph/lookups.h"
#include "ops/quantise/quantised_values.h"
#include "ops/rules.h"
#include "ops/simple_kernel.h"
#include "ops/text/numerals.h"

namespace onnxweld {
namespace {

DType target_of(const Call& c) {
    return dtype_from_code(c.attributes.integer("to"));
}

bool is_narrow_integer(DType dtype) {
    return is_integer(dtype) && !is_native(dtype);
}

/// The node's cast, with its options, of another value.
Expr cast_instead(const Call& c, Expr x, DType target) {
    Attributes attributes = c.attributes;
    attributes.set("to", static_cast<int64_t>(target));
    return apply("Cast", {x}, std::move(attributes));
}

/// The dtype that a cast passes through, if it takes two steps. Otherwise it is the source or the target.
DType intermediate_of(DType source, DType target) {
    if (source == DType::String) {
        if (is_integer(target)) return target == DType::UInt64 ? target : DType::Int64;
        return target == DType::Float32 ? target : DType::Float64;
    }
    if (target == DType::String) {
        if (is_float(source)) return source == DType::Float64 ? source : DType::Float32;
        return source == DType::UInt64 ? source : DType::Int64;
    }
    // Narrow types are made from doubles, which drop the low bits of a large integer.
    return is_narrow_integer(target) && is_integer(source) && bits_of(source) == 64 ? DType::Int8 : target;
}

/// ONNX leaves a float that is out of range undefined. Its tests expect what ml_dtypes gives, which is 0.
Expr to_narrow_integer(Expr given, DType target) {
    const Expr x = is_native(given.dtype()) ? given : cast(given, DType::Float32);
    const auto [least, most] = range_of(target);
    return cast(cast(where(x > least - 1 && x < most + 1, x, 0), DType::Int8), target);
}

Exprs to_simpler_casts(const Call& c) {
    const DType source = c.dtype(0);
    const DType target = target_of(c);
    if (source == target) return {c.in(0)};
    if (const Node* const widening = producer_of(c.builder().graph(), c.node().inputs[0]);
        is_half(target) && source == DType::Float32 && widening != nullptr && widening->op == c.node().op) {
        const ValueId original = widening->inputs[0];
        if (c.builder().graph()[original].type.dtype == target) return {c.builder().expr(original)};
    }
    if (is_float(source) && is_narrow_integer(target)) return {to_narrow_integer(c.in(0), target)};
    const DType between = intermediate_of(source, target);
    if (between == source || between == target) return {};
    return {cast_instead(c, cast(c.in(0), between), target)};
}

Kernel make_string_kernel(const KernelCall& c) {
    const bool parses = c.dtype(0) == DType::String;
    return with_type_among<float, double, int64_t, uint64_t>(parses ? target_of(c) : c.dtype(0), [&]<class T>() {
        return simple_kernel(c, [parses](const Arrays& a) {
            const int64_t count = a.in(0).shape.count();
            if (parses) {
                std::ranges::transform(std::span(a.in(0).data<std::string>(), count), a.out(0).data<T>(),
                                       from_numeral<T>);
            } else {
                std::ranges::transform(std::span(a.in(0).data<T>(), count), a.out(0).data<std::string>(),
                                       to_numeral<T>);
            }
        });
    });
}

/// Before opset 6, the target was a name such as "FLOAT".
void upgrade_named_target(const Revision& r) {
    if (r.opset >= 6 || r.node.attributes.at("to").as<std::string>() == nullptr) return;
    std::string name = r.node.attributes.string("to");
    for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    for (int64_t code = 1; code <= static_cast<int64_t>(kLastDType); ++code) {
        if (onnx_name_of(dtype_from_code(code)) == name) return r.node.attributes.set("to", code);
    }
    fail<ModelError>("'{}' is not an element type", r.node.attributes.string("to"));
}

const Register kCast(Op{
    .name = "Cast",
    .keeps_half = true,
    .upgrade = upgrade_named_target,
    .infer = [](const Call& c) { return Type{target_of(c), c.dims(0)}; },
    .decompose = to_simpler_casts,
    .gradient = [](const Backward& b) { return cast(b.grad(), b.dtype(0)); },
    .element =
        [](const Call& c, LoopProgram& program, std::span<const int> arguments) {
            const auto rounding =
                static_cast<Narrowing::Rounding>(c.attributes.choice("round_mode", {"up", "down", "nearest"}));
            return program.cast(arguments[0], target_of(c), {c.attributes.flag("saturate", true), rounding});
        },
    .kernel = make_string_kernel,
});

const Register kCastLike(Op{
    .name = "CastLike",
    .since = 15,
    .inputs = {2},
    .keeps_half = true,
    .decompose = [](const Call& c) { return cast_instead(c, c.in(0), c.dtype(1)); },
});

const Register kBitCast(Op{
    .name = "BitCast",
    .since = 26,
    .keeps_half = true,
    .infer =
        [](const Call& c) {
            const DType target = target_of(c);
            if (c.dtype(0) == DType::String || bits_of(c.dtype(0)) != bits_of(target)) {
                fail<ModelError>("the bits of {} cannot be read as {}", c.dtype(0), target);
            }
            return Type{target, c.dims(0)};
        },
    .decompose = [](const Call& c) -> Exprs {
        if (target_of(c) == c.dtype(0)) return {c.in(0)};
        if (target_of(c) != DType::Bool) return {};
        // A bool may hold only 0 or 1.
        return {cast(apply("BitCast", {c.in(0)}, {{"to", static_cast<int64_t>(DType::UInt8)}}), DType::Bool)};
    },
    .kernel =
        [](const KernelCall& c) {
            return simple_kernel(c, [](const Arrays& a) {
                std::copy_n(a.in(0).data<std::byte>(), a.in(0).tensor().bytes(), a.out(0).data<std::byte>());
            });
        },
});

}  // namespace
}  // namespace onnxweld
