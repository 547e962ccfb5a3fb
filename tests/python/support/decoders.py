"""One layer of attention with a KV cache, in each of the ways that exporters spell it."""

import numpy as np
import onnx.compose
import onnx.parser

from support import normal

HEADS, WIDTH = 2, 8
HIDDEN = HEADS * WIDTH
PASTS = ["past_key_values.0.key", "past_key_values.0.value"]
PRESENTS = ["present.0.key", "present.0.value"]

# `x` is the queries and the keys, and `v` the values.
_SPLIT = """
    ks = Reshape(x, split)  k = Transpose <perm = [0, 2, 1, 3]> (ks)
    vs = Reshape(v, split)  w = Transpose <perm = [0, 2, 1, 3]> (vs)
"""
_JOIN = """
    a = Attention(k, new_k, new_v)  t = Transpose <perm = [0, 2, 1, 3]> (a)  y = Reshape(t, join)
"""
_LAYERS = {
    "GroupQueryAttention": """
        counts = ReduceSum <keepdims = 0> (mask, one)  last = Sub(counts, one)  last32 = Cast <to = 6> (last)
        total = Shape <start = 1> (mask)  total32 = Cast <to = 6> (total)
        y, new_k, new_v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
            (x, x, v, old_k, old_v, last32, total32)
    """,
    "Attention": """
        y, new_k, new_v = Attention <q_num_heads = 2, kv_num_heads = 2, is_causal = 1> (x, x, v, "", old_k, old_v)
    """,
    "MultiHeadAttention": """
        y, new_k, new_v = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, v, "", "", "", old_k, old_v)
    """,
    "Concat": f"{_SPLIT} new_k = Concat <axis = -2> (old_k, k)  new_v = Concat <axis = -2> (old_v, w) {_JOIN}",
}
SPELLINGS = list(_LAYERS)


def decoder(spelling, dtype="float"):
    """`z` is the element of `y` that `pick` names, so an index that is out of range fails a call at its very end."""
    past, present = (f"{dtype}[batch, {HEADS}, {length}, kv_cache_dim]" for length in ("past_length", "total"))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>
        g ({dtype}[batch, length, {HIDDEN}] x, int64[batch, total] mask, int64 pick, {past} old_k, {past} old_v)
            => ({dtype}[batch, length, {HIDDEN}] y, {dtype} z, {present} new_k, {present} new_v)
        <int64[1] one = {{1}}, int64[1] flat = {{-1}}, int64[4] split = {{0, 0, {HEADS}, {WIDTH}}},
         int64[3] join = {{0, 0, {HIDDEN}}}>
        {{ v = Sin(x) {_LAYERS[spelling]} all = Reshape(y, flat)  z = Gather(all, pick) }}
    """)
    names = dict(zip(["old_k", "old_v", "new_k", "new_v"], PASTS + PRESENTS, strict=True))
    for port in [*model.graph.input, *model.graph.output]:
        port.name = names.get(port.name, port.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model


def merged(model):
    """As Optimum merges a decoder with and without a past: all of it is in an If. Here the branches are alike."""
    graph, helper = model.graph, onnx.helper
    branch = helper.make_graph(graph.node, "branch", [], graph.output, graph.initializer)
    branch = onnx.compose.add_prefix_graph(branch, "inner/", rename_inputs=False)
    outer = {f"inner/{port.name}": port.name for port in graph.input}
    for node in branch.node:
        node.input[:] = [outer.get(name, name) for name in node.input]
    results = [port.name for port in graph.output]
    choice = helper.make_node("If", ["use_cache_branch"], results, then_branch=branch, else_branch=branch)
    switch = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    whole = helper.make_graph([choice], "merged", [*graph.input, switch], graph.output)
    return helper.make_model(whole, ir_version=model.ir_version, opset_imports=model.opset_import)


_STAGES = {
    "a size": "s{0} = Abs(x{0}) m{0} = ReduceMax <keepdims = 0> (s{0}, others) k{0} = Equal(m{0}, m{0})"
    " x{1} = Compress <axis = 1> (x{0}, k{0})",
    "a branch": "m{0} = ReduceMax <keepdims = 0> (x{0}) k{0} = Equal(m{0}, m{0}) x{1} = If(k{0})"
    " <then_branch = t () => (a{0}) {{ a{0} = Identity(x{0}) }}, else_branch = e () => (b{0}) {{ b{0} = Neg(x{0}) }}>",
}
STAGES = list(_STAGES)


def staged(model, stage, count):
    """`x` first goes through so many steps that depend on its data, and that leave it as it is."""
    nodes = " ".join(_STAGES[stage].format(i, i + 1) for i in range(count))
    front = onnx.parser.parse_graph(f"g () => () <int64[2] others = {{0, 2}}> {{ x0 = Identity(x) {nodes} }}")
    own = [onnx.NodeProto.FromString(node.SerializeToString()) for node in model.graph.node]
    for node in own:
        node.input[:] = [f"x{count}" if name == "x" else name for name in node.input]
    del model.graph.node[:]
    model.graph.node.extend([*front.node, *own])
    model.graph.initializer.extend(front.initializer)
    return model


def tokens(count, mask, dtype=np.float32):
    """The feeds of a call that adds `count` tokens to each sequence."""
    mask = np.int64(mask)
    return {"x": normal(len(mask), count, HIDDEN, dtype=dtype, seed=mask.shape[1]), "mask": mask, "pick": np.int64(0)}


def conversation(*counts, batch=2, dtype=np.float32):
    totals = np.cumsum(counts)
    return [tokens(count, np.ones((batch, total)), dtype) for count, total in zip(counts, totals, strict=True)]


def run_in_a_loop(session, calls):
    """Each call's `y`, and the last cache by input, from plain calls of any runtime's session."""
    x = calls[0]["x"]
    cache, results = dict.fromkeys(PASTS, np.zeros((len(x), HEADS, 0, WIDTH), x.dtype)), []
    for feeds in calls:
        y, *presents = session.run(["y", *PRESENTS], {name: np.asarray(x) for name, x in feeds.items()} | cache)
        cache = dict(zip(PASTS, presents, strict=True))
        results.append(y)
    return results, cache
