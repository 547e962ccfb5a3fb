"""Long and wide graphs give the right results on a small stack. `benchmarks/long_graphs.py` times the same graphs."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import onnxweld as ow
from support import assert_same, parse

SCRIPT = Path(__file__).parents[3] / "benchmarks/long_graphs.py"
KINDS, X, Draft, draft_of, on_small_stack = map(
    runpy.run_path(str(SCRIPT)).get, ("KINDS", "X", "Draft", "draft_of", "on_small_stack")
)

# A recursion with frames of even 128 bytes would use up the stack.
SIZE = 4200


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_or_wide_graph_loads_runs_and_is_freed(kind):
    draft = draft_of(kind, SIZE)

    def run_twice(optimize):
        session = ow.InferenceSession(draft.to_bytes(), optimize=optimize)
        return [np.concatenate(session.run(None, draft.feeds)) for _ in range(2)]

    for optimize in (True, False):
        assert_same(on_small_stack(run_twice, optimize), [np.concatenate(draft.expected)] * 2)


def test_a_long_chain_is_shown_cut_and_differentiated():
    model = draft_of("reverse_order", SIZE).to_bytes()
    assert on_small_stack(ow.to_text, model).count("Add(") == SIZE
    assert on_small_stack(ow.to_dot, model).count("<b>Add</b>") == SIZE
    half = on_small_stack(ow.extract, model, ["v1999"])
    assert_same(ow.InferenceSession(half).run(None, {"x0": X}), [X * 2001])
    gradient = ow.InferenceSession(on_small_stack(ow.grad, model))
    assert_same(gradient.run(["x0_grad"], {"x0": X, f"v{SIZE - 1}_grad": X}), [X * (SIZE + 1)])


def test_a_long_chain_of_products_runs_forward_and_backward_apart():
    g = Draft()
    value, rotation = g.input(X), np.roll(np.eye(4, dtype="f"), 1, axis=1)
    weights = g.constant(rotation)
    for _ in range(1001):
        value = g.node("Relu", g.node("MatMul", value, weights))
    g.output(value, X @ rotation)
    halves = on_small_stack(lambda: ow.ForwardBackward(g.to_bytes(), wrt=["x0"]))
    results, saved = halves.forward(g.feeds)
    assert_same(results, g.expected)
    assert_same(halves.backward(saved, [X])["x0"], X @ rotation.T)


def test_a_profile_of_many_stages_has_only_the_users_nodes():
    draft = draft_of("stages", 1000)
    rows = ow.profile(draft.to_bytes(), draft.feeds, repeat=1, number=1).rows
    assert {name for row in rows for name in row["nodes"]} == {node.output[0] for node in draft.graph.node}
    assert all(row["nodes"] for row in rows)
    assert [row["op_type"] for row in rows].count("NonZero") == 200


def test_an_error_in_a_late_stage_names_only_its_node():
    draft = draft_of("stages", 1000)
    draft.output(draft.node("Gather", "v999", draft.node("Cast", "x0", to=7)), X)
    with pytest.raises(ow.InputError, match=r"^node 'v1001' \(Gather\) on"):
        ow.InferenceSession(draft.to_bytes()).run(None, draft.feeds)


def test_many_stages_hand_on_every_value_at_any_size():
    session = ow.InferenceSession(draft_of("stages", 500).to_bytes())
    for x in (X, np.vstack([X, X + 1]), X):
        values = session.intermediates({"x0": x})
        assert_same([values[f"v{5 * i + 4}"] for i in range(100)], [x * (i + 2) for i in range(100)])


def test_steps_do_not_each_name_a_whole_chain_of_views():
    g = Draft()
    value = g.input(X)
    for _ in range(500):
        value = g.node("Transpose", value)
        g.output(g.node("Hardmax", value), X)
    assert max(len(row["nodes"]) for row in ow.profile(g.to_bytes(), g.feeds, repeat=1, number=1).rows) < 100


def test_a_chain_of_containers_is_shown_without_its_whole_nesting():
    g = Draft()
    value = g.input(X)
    for _ in range(SIZE):
        value = g.node("Optional", value)
    g.output(value, X)
    assert max(line.count("optional(") for line in on_small_stack(ow.to_text, g.to_bytes()).splitlines()) == 64


def test_folding_a_chain_holds_only_a_few_of_its_results(tmp_path):
    g = Draft()
    value = g.constant(np.ones(1 << 18, "f"))
    for _ in range(1000):
        value = g.node("Neg", value)
    g.graph.output.append(helper.make_empty_tensor_value_info(value))
    (tmp_path / "model.onnx").write_bytes(g.to_bytes())
    script = (
        "import sys, onnxweld as ow; assert (ow.InferenceSession(sys.argv[1]).run(None, {})[0] == 1).all();"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    most_kilobytes = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.onnx"]))
    assert most_kilobytes < 300_000, "all the results together take a gigabyte"


def test_sequences_branches_and_sizes_pass_between_the_parts_of_many_stages():
    layer = """
        s{n} = SequenceInsert(s{p}, x{p})  shape{n} = Shape(x{p})  last{n} = SequenceAt(s{n}, back)
        total{n} = ReduceSum<keepdims=0>(last{n})  positive{n} = Greater(total{n}, zero)
        chosen{n} = If(positive{n}) <then_branch = t () => (a{n}) {{ a{n} = Sub(last{n}, one) }},
                                     else_branch = e () => (b{n}) {{ b{n} = Add(x{p}, x0) }}>
        flat{n} = Flatten<axis=0>(chosen{n})  x{n} = Reshape(flat{n}, shape{n})
    """
    body = "".join(layer.format(n=n + 1, p=n) for n in range(60))
    model = parse(
        "g (float[N,4] x0) => (Y, s60) <float zero = {0}, float one = {1}, int64 back = {-1}>"
        f"{{ s0 = SequenceEmpty() {body} Y = ConcatFromSequence<axis=0>(s60) }}"
    )
    session = ow.InferenceSession(model)
    for x in (X, np.vstack([X, X + 1])):
        items = [x]
        while len(items) < 60:
            items.append(items[-1] - 1 if items[-1].sum() > 0 else items[-1] + x)
        assert_same(session.run(None, {"x0": x}), [np.concatenate(items), items])
