#include <algorithm>

#include "cpu/loop/jit/lane_operations.h"

namespace onnxweld::jit {
namespace {

using enum VectorOp;
constexpr int kNone = VectorNode::kNone;
constexpr int kCacheLineBytes = 64;

/// A caller's array may hold any byte for true.
Lanes from_memory(const Lanes& x, DType dtype) {
    return dtype == DType::Bool ? compare(Test::Greater, x, x.number(0)) : x;
}

/// Bytes go to memory from lanes that hold 0 to 255. AVX-512 takes the low byte of any.
Lanes for_memory(const Lanes& x, DType dtype) {
    if (dtype == DType::Bool) return cast(x, dtype, DType::Int32);
    if (x.recorder->has_avx512()) return x.unwrapped.empty() ? x : Lanes{x.recorder, x.type, x.uniform, x.unwrapped};
    return dtype == DType::Int8 ? wrap(x, DType::UInt8) : x;
}

/// Loads or stores the vector that starts `offset` elements into a run.
int access(Recorder& recorder, const Run& run, int offset, int stored = kNone) {
    const bool stores_bfloat16 = stored != kNone && run.element.dtype == DType::BFloat16;
    VectorNode node{.op = stored == kNone ? Load : Store,
                    .type = stores_bfloat16 ? DType::Int32 : lane_type(run.element.dtype),
                    .element = run.element};
    node.element.offset += offset;
    node.element.streams &= offset * static_cast<int>(size_of(run.element.dtype)) % kCacheLineBytes == 0;
    if (run.ignores_column) node.element.stride = 0;
    node.arguments[0] = stored;
    if (recorder.is_limited() && (!run.padded || offset >= recorder.lanes_in_step())) {
        node.arguments[stored == kNone ? 0 : 1] = recorder.within_limit(node.type, offset, run.element.stride);
    }
    return recorder.add(node);
}

/// Lane i of the result is lane `source_of(i)` of `first` and `second`, laid end to end.
template <class SourceOf>
int pick(Recorder& recorder, DType type, int first, int second, SourceOf source_of) {
    const int table = recorder.table(type, source_of);
    if (recorder.has_avx512()) {
        return recorder.add({.op = Pick, .type = type, .arguments = {table, first, second, kNone}});
    }
    // A permutation heeds only an index's low bits, and a choice only a word's sign.
    const int lanes = recorder.lanes_in_vector(type);
    const int in_second = recorder.table(type, [&](int lane) { return source_of(lane) < lanes ? 0 : -1; });
    const int no = recorder.add({.op = Permute, .type = type, .arguments = {table, first, kNone, kNone}});
    const int yes = recorder.add({.op = Permute, .type = type, .arguments = {table, second, kNone, kNone}});
    return recorder.add({.op = Select, .type = type, .arguments = {in_second, no, yes, kNone}});
}

/// Reads as many vectors as the stride, and picks from them. The last ends with the last element that is wanted.
int load_strided(Recorder& recorder, const Run& run, int offset) {
    const DType type = lane_type(run.element.dtype);
    const int lanes = recorder.lanes_in_vector(type);
    const int stride = run.element.stride;
    int picked = access(recorder, run, offset);
    for (int index = 1; index < stride; ++index) {
        const int start = std::min(index * lanes, (lanes - 1) * (stride - 1));
        const int next = access(recorder, run, offset + start);
        picked = pick(recorder, type, picked, next, [&](int lane) {
            const int wanted = lane * stride;
            return wanted / lanes == index ? lanes + wanted - start : index == 1 ? wanted % lanes : lane;
        });
    }
    return picked;
}

}  // namespace

Lanes load(Recorder& recorder, const Run& run) {
    Lanes x{&recorder, lane_type(run.element.dtype)};
    const int span = recorder.lanes_in_vector(x.type) * run.element.stride;
    for (int part = 0; part < recorder.part_count(x.type); ++part) {
        x.parts.push_back(load_strided(recorder, run, part * span));
    }
    return from_memory(x, run.element.dtype);
}

void store(const Lanes& x, const Run& run) {
    if (run.element.stride != 1) throw NotCovered();
    Recorder& recorder = *x.recorder;
    const Lanes stored = for_memory(x, run.element.dtype);
    for (int part = 0; part < recorder.part_count(stored.type); ++part) {
        access(recorder, run, part * recorder.lanes_in_vector(stored.type), stored.part(part));
    }
}

Lanes load_one(Recorder& recorder, const Element& element) {
    const DType type = lane_type(element.dtype);
    const int node = recorder.add({.op = Broadcast, .type = type, .element = element});
    return from_memory({&recorder, type, true, {node}}, element.dtype);
}

void store_one(const Lanes& x, const Element& element) {
    if (element.dtype == DType::BFloat16) throw NotCovered();
    const Lanes stored = for_memory(x, element.dtype);
    x.recorder->add({.op = StoreFirst,
                     .type = stored.type,
                     .arguments = {stored.part(0), kNone, kNone, kNone},
                     .element = element});
}

}  // namespace onnxweld::jit
