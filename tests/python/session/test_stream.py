"""A stream gives what a loop over `run` gives, with no copy of a cache, and survives a call that fails."""

import threading

import numpy as np
import pytest

import onnxweld as ow
from support import assert_same, ints, normal, open_in_onnxruntime, parse
from support.decoders import (
    HEADS,
    PASTS,
    PRESENTS,
    SPELLINGS,
    STAGES,
    WIDTH,
    conversation,
    decoder,
    merged,
    run_in_a_loop,
    staged,
    tokens,
)


def run_all(stream, calls):
    return [stream.run(["y"], feeds)[0] for feeds in calls]


# Caches


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_stream_matches_onnxruntime_while_its_cache_grows(spelling):
    calls = conversation(254, 1, 1, 1, 1)
    stream = ow.InferenceSession(decoder(spelling)).stream()
    results, cache = run_in_a_loop(open_in_onnxruntime(decoder(spelling)), calls)
    assert_same(run_all(stream, calls), results, atol=1e-5)
    assert_same(stream.state, cache)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_half_precision_cache_holds_the_same_rows(spelling):
    calls = conversation(3, 1, 2, dtype=np.float16)
    session = ow.InferenceSession(decoder(spelling, "float16"))
    results, cache = run_in_a_loop(session, calls)
    stream = session.stream()
    assert_same(run_all(stream, calls), results, atol=4e-3)
    assert_same(stream.state, cache, rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "numpy_type"), [("float", np.float32), ("float16", np.float16)])
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_token_does_not_copy_the_cache(spelling, is_merged, dtype, numpy_type):
    """The limit holds the keys and values once. A call that returns them has no room for another copy."""
    length = 30_000
    keys = np.zeros((1, HEADS, length, WIDTH), numpy_type)
    model, switch = decoder(spelling, dtype), {"use_cache_branch": np.array([True])} if is_merged else {}
    session = ow.InferenceSession(merged(model) if is_merged else model, threads=1, memory_limit=int(2.9 * keys.nbytes))
    stream = session.stream(initial=dict.fromkeys(PASTS, keys))
    first, second, third = (tokens(1, np.ones((1, length + new)), numpy_type) | switch for new in (1, 2, 3))
    stream.run(["y"], first)
    stream.run(["y", *PRESENTS], second)
    with pytest.raises(ow.InputError, match="memory"):
        stream.copy().run(["y", *PRESENTS], third)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("count", [1, 20])
def test_a_model_with_stages_has_the_same_cache(spelling, stage, count):
    calls, empty = conversation(254, 1, 1, 1, 300, 1, batch=1), np.zeros((1, HEADS, 0, WIDTH), np.float32)
    stream = ow.InferenceSession(staged(decoder(spelling), stage, count)).stream(initial=dict.fromkeys(PASTS, empty))
    results, cache = run_in_a_loop(open_in_onnxruntime(decoder(spelling)), calls)
    assert_same(run_all(stream, calls[:2]), results[:2], atol=1e-5)
    other, [presents] = stream.copy(), stream.copy().run(PRESENTS[:1], calls[2])
    presents[...] = 0
    other.run(["y"], tokens(2, np.ones((1, 257))))
    assert_same(run_all(stream, calls[2:]), results[2:], atol=1e-5)
    assert_same(stream.state, cache)


@pytest.mark.parametrize(("dtype", "numpy_type"), [("float", np.float32), ("float16", np.float16)])
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("count", [1, 20, 21, 22, 23])
def test_a_token_does_not_copy_the_cache_of_a_model_with_stages(spelling, stage, count, dtype, numpy_type):
    length = 30_000
    keys = np.zeros((1, HEADS, length, WIDTH), numpy_type)
    model = staged(decoder(spelling, dtype), stage, count)
    stream = ow.InferenceSession(model, threads=1, memory_limit=int(2.9 * keys.nbytes)).stream(
        initial=dict.fromkeys(PASTS, keys)
    )
    for new in (1, 2, 3):
        stream.run(["y"], tokens(1, np.ones((1, length + new)), numpy_type))
    assert stream.state[PASTS[0]].shape[2] == length + 3


@pytest.mark.parametrize("optimize", [True, False])
def test_padded_sequences_go_on_from_their_own_lengths(optimize):
    masks = [[[1, 1, 1, 1] + [1] * new, [1, 1, 0, 0] + [1] * new] for new in range(4)]
    calls = [tokens(1 if i else 4, mask) for i, mask in enumerate(masks)]
    model = decoder("GroupQueryAttention")
    results, cache = run_in_a_loop(open_in_onnxruntime(model), calls)
    stream = ow.InferenceSession(model, optimize=optimize).stream()
    assert_same(run_all(stream, calls)[1:], results[1:], atol=1e-5)
    assert_same(stream.state, cache)


def test_rows_that_a_mask_skips_are_zeros_though_a_failed_call_wrote_there():
    session = ow.InferenceSession(decoder("GroupQueryAttention"))
    calls = [tokens(2, np.ones((1, 2))), tokens(1, np.ones((1, 6)))]
    stream = session.stream()
    stream.run(["y"], calls[0])
    with pytest.raises(ow.InputError, match="out of range"):
        stream.run(["z"], tokens(3, np.ones((1, 5))) | {"pick": np.int64(999)})
    results, cache = run_in_a_loop(session, calls)
    assert_same(stream.run(["y"], calls[1]), results[1:])
    assert_same(stream.state, cache)


@pytest.mark.parametrize(("count", "total"), [(1, 6), (300, 305), (2, 3)], ids=["appends", "grows", "overwrites"])
@pytest.mark.parametrize("stages", [0, 1])
def test_a_failed_call_leaves_the_stream_as_it_was(count, total, stages):
    session = ow.InferenceSession(staged(decoder("GroupQueryAttention"), "a size", stages))
    prompt, token = conversation(5, 1)
    stream = session.stream()
    stream.run(["y"], prompt)
    before = stream.state
    with pytest.raises(ow.InputError, match="out of range"):
        stream.run(None, tokens(count, np.ones((2, total))) | {"pick": np.int64(99_999)})
    assert_same(stream.state, before, rtol=0, atol=0)
    assert_same(stream.run(["y"], token), run_in_a_loop(session, [prompt, token])[0][1:])


def test_copies_go_their_own_ways_and_a_reset_takes_another_batch():
    session = ow.InferenceSession(decoder("Concat"))
    prompt, one, _ = mine = conversation(4, 1, 1)
    theirs = [prompt, one | {"x": -one["x"]}, mine[2]]
    stream = session.stream()
    stream.run(None, prompt)
    other = stream.copy()
    for a, b in zip(mine[1:], theirs[1:], strict=True):
        stream.run(None, a)
        other.run(None, b)
    assert_same(stream.state, run_in_a_loop(session, mine)[1])
    assert_same(other.state, run_in_a_loop(session, theirs)[1])
    stream.reset()
    assert stream.state == {}
    assert_same(run_all(stream, conversation(2, 1, batch=3)), run_in_a_loop(session, conversation(2, 1, batch=3))[0])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_reset_leaves_nothing_of_a_longer_conversation_and_spares_a_copy_of_it(spelling):
    session, long, short = ow.InferenceSession(decoder(spelling)), conversation(600, 1), conversation(3, 1, 1)
    stream = session.stream()
    stream.run(["y"], long[0] | {"x": np.full_like(long[0]["x"], np.nan)})
    stream.reset()
    assert_same(run_all(stream, short), run_all(session.stream(), short), rtol=0, atol=0)
    stream.reset()
    stream.run(["y"], long[0])
    kept = stream.copy()
    stream.reset()
    run_all(stream, short)
    assert_same(run_all(kept, long[1:]), run_all(session.stream(), long)[1:], rtol=0, atol=0)


def test_a_stream_goes_on_from_a_saved_state_and_shares_no_memory_with_the_caller():
    session = ow.InferenceSession(decoder("Attention"))
    calls = conversation(4, 1)
    results, cache = run_in_a_loop(session, calls)
    saved = run_in_a_loop(session, calls[:1])[1]
    stream = session.stream(initial=saved)
    for array in [*saved.values(), *stream.state.values()]:
        array[...] = np.nan
    for _ in range(2):
        y, key = stream.run(["y", PRESENTS[0]], calls[1])
        assert_same([y, key], [results[1], cache[PASTS[0]]])
        key[...] = np.nan
        assert_same(stream.state, cache)
        stream.reset()


def test_a_cache_may_keep_only_a_window():
    model = parse("""g (float[N, T] x, float[N, past_length] past) => (float[N, ?] present)
        <int64[1] start = {-3}, int64[1] end = {99}, int64[1] axis = {1}> {
        all = Concat <axis = 1> (past, x)  present = Slice(all, start, end, axis)
    }""")
    stream = ow.InferenceSession(model).stream()
    for end in range(1, 6):
        assert stream.run(None, {"x": np.float32([[end]])}) == []
        assert stream.state["past"].tolist() == [list(range(max(end - 2, 1), end + 1))]


def test_a_cache_of_fixed_size_is_put_back_after_a_failure():
    text = """g (float[N, 4, 1] cache, float[N, T, 1] x, int64[N] at, int64 pick) => (float[N, 4, 1] new_cache, y) {
        new_cache = TensorScatter(cache, x, at)  y = Gather(new_cache, pick)
    }"""
    stream = ow.InferenceSession(parse(text, opset=24)).stream()
    stream.run(None, {"x": np.float32([[[1], [2]]]), "at": ints(1), "pick": np.int64(0)})
    with pytest.raises(ow.InputError, match="out of range"):
        stream.run(None, {"x": np.float32([[[8], [9]]]), "at": ints(2), "pick": np.int64(5)})
    assert stream.state["cache"].ravel().tolist() == [0, 1, 2, 0]


# Other state


def test_state_that_a_later_stage_scatters_into_or_returns_is_kept_apart():
    stream = session_of("""g (int64[1] at, int64 pick, float[4] s) => (float z, float[4] old, float[4] s_out)
        <float[1] one = {1}> { n = NonZero(at) s_out = ScatterND<reduction = "add">(s, n, one) old = Identity(s)
                               z = Gather(s_out, pick) }""").stream()
    feeds = {"at": ints(1), "pick": np.int64(0)}
    assert stream.run(["z"], feeds) == [1]
    with pytest.raises(ow.InputError, match="out of range"):
        stream.run(["z"], feeds | {"pick": np.int64(9)})
    stream.run(["old"], feeds)[0][...] = 7
    assert stream.run(["z"], feeds) == [3]


@pytest.mark.parametrize("front", ["u = Identity(x)", "k = Equal(at, at) u = Compress<axis = 0>(x, k)"])
def test_a_failure_undoes_a_scatter_that_follows_the_new_rows(front):
    stream = session_of(f"""g (float[1,1,1] x, int64[1] at, int64 pick, float[1,3,1] s)
        => (float[3,1] z, float[1,3,1] s_out) <int64[1,3] corner = {{0, 0, 0}}, float[1] much = {{100}}> {{
        {front} w = TensorScatter<axis = 1>(s, u, at) s_out = ScatterND<reduction = "add">(w, corner, much)
        z = Gather(s_out, pick) }}""").stream()
    feeds = {"x": np.ones((1, 1, 1), np.float32), "at": ints(1), "pick": np.int64(0)}
    stream.run(["z"], feeds)
    with pytest.raises(ow.InputError, match="out of range"):
        stream.run(["z"], feeds | {"at": ints(2), "pick": np.int64(9)})
    assert stream.state["s"].ravel().tolist() == [100, 1, 0]


def accumulator(state="h_in", successor="h_out", shape="N, 3"):
    return ow.InferenceSession(
        parse(f"""g (float[N, 3] x, float[{shape}] "{state}") => (float[N, 3] y, float[{shape}] "{successor}") {{
            "{successor}" = Add(x, "{state}")  y = Neg("{successor}")
        }}""")
    )


@pytest.mark.parametrize(
    "names",
    [
        "past_key_values.0.decoder.key present.0.decoder.key",
        "past_key_0 present_key_0",
        "past.0 present.0",
        "past_key_values.1.value present_key_values.1.value",
        "s s_out",
        "s_in s_out",
        "in_s out_s",
        "state stateN",
        "h hn",
        "h0 hn",
        "s new_s",
        "s next_s",
        "cache cache_next",
    ],
)
def test_the_usual_names_pair_and_state_starts_as_zeros(names):
    stream, x = accumulator(*names.split()).stream(), normal(2, 3)
    assert_same([stream.run(None, {"x": x}) for _ in range(2)], [[-x], [-2 * x]])
    assert_same(stream.state, {names.split()[0]: 2 * x})


def test_an_unnamed_axis_is_the_batch_and_two_need_an_initial_value():
    x = normal(2, 3)
    assert_same(accumulator(shape="?, 3").stream().run(None, {"x": x}), [-x])
    model = parse("g (float[N] x, float[A, B] h) => (float[A, B] hn) { hn = Add(h, x) }")
    with pytest.raises(ow.InputError, match=r"state 'h' is float32\[A,B\].*give its initial value"):
        ow.InferenceSession(model).stream().run(None, {"x": x[0]})


def test_any_names_can_be_paired_and_an_initial_value_without_a_pair_stays():
    x, start = normal(2, 3), normal(2, 3, seed=1)
    stream = accumulator("a", "b").stream({"a": "b"}, initial={"a": start, "x": x})
    assert_same([stream.run(None, {})[0] for _ in range(2)], [-(start + x), -(start + x + x)])
    assert_same(stream.state["x"], x)


def test_state_with_a_default_starts_from_it():
    model = parse("g (float x, float n) => (float m) <float n = {5}> { m = Add(n, x) }")
    stream = ow.InferenceSession(model).stream({"n": "m"})
    assert [stream.run(["m"], {"x": np.float32(2)})[0] for _ in range(2)] == [7, 9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give the pairs; the inputs are 'x', 'a', and the outputs are 'y', 'b'"),
        ({"pairs": {"c": "b"}}, "no input 'c'"),
        ({"pairs": {"a": "c"}}, "no output 'c'"),
        ({"pairs": ["a", "b"]}, "must be a dict"),
        ({"pairs": {"a": "b"}, "initial": {"c": 1}}, "no input 'c'"),
        ({"pairs": {"a": "b"}, "initial": {"a": normal(3)}}, r"initial value of 'a': expected float32\[N,3\]"),
    ],
)
def test_a_stream_that_cannot_work_is_refused(arguments, message):
    with pytest.raises(ow.InputError, match=message):
        accumulator("a", "b").stream(**arguments)


def test_bad_feeds_are_refused_and_do_not_settle_the_batch():
    stream, x = accumulator().stream(), normal(2, 3)
    for feeds, message in [({"x": x, "h_in": x}, "cannot be fed"), ({}, "missing"), ({"x": normal(5, 4)}, "expected")]:
        with pytest.raises(ow.InputError, match=message):
            stream.run(None, feeds)
    assert_same(stream.run(None, {"x": x}), [-x])


def test_an_output_that_outgrows_its_input_is_refused():
    model = parse("g (float[N] x, float[2] h) => (float[?] hn) { hn = Concat <axis = 0> (h, x) }")
    with pytest.raises(ow.InputError, match=r"'hn' is float32\[3\], and cannot replace input 'h'"):
        ow.InferenceSession(model).stream().run(None, {"x": normal(1)})


COUNTER = parse("""g (int64 n, float s) => (float s_out) <float one = {1}> {
    s_out = Loop(n, "", s)
        <body = b (int64 i, bool c, float a) => (bool d, float t) { d = Identity(c) t = Add(a, one) }>
}""")


def test_a_cancelled_call_leaves_the_stream_as_it_was():
    stream = ow.InferenceSession(COUNTER).stream()
    stream.run(None, {"n": np.int64(3)})
    with pytest.raises(ow.Cancelled):
        stream.run(None, {"n": np.int64(2**62)}, time_limit=0.01)
    assert stream.run(["s_out"], {"n": np.int64(1)}) == [4]


def test_a_second_thread_is_kept_off_a_running_stream():
    stream, options, refusals = ow.InferenceSession(COUNTER).stream(), ow.RunOptions(), []

    def run_until_stopped():
        try:
            stream.run(None, {"n": np.int64(2**62)}, options, time_limit=30)
        except ow.Error as error:
            refusals.append(str(error))
            options.terminate = True

    threads = [threading.Thread(target=run_until_stopped) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert "running in another thread" in refusals[0]


def session_of(text):
    return ow.InferenceSession(parse(text, opset=24))


def test_a_window_starts_empty_whatever_its_axis_is_called():
    stream = session_of("""g (float[1, s0, 4] x, float[1, s1, 4] past) => (float y, float[1, s2, 4] present)
        <int64[1] axis = {1}, int64[1] first = {-16}, int64[1] last = {999}>
        { all = Concat <axis = 1> (past, x)  y = ReduceMean <keepdims = 0> (all)
          present = Slice(all, first, last, axis) }
    """).stream()
    assert stream.run(None, {"x": np.ones((1, 3, 4), np.float32)}) == [1]
    assert stream.state["past"].shape == (1, 3, 4)


def test_a_length_is_not_taken_for_the_batch():
    text = "g (float[{}, 4] x, float[hb, 4] h) => (float[?, 4] h_out) <int64[1] a = {{0}}> {{ {} }}"
    body = "sum = ReduceSum <keepdims = 0> (x, a)  h_out = Add(sum, h)"
    feeds = {"x": np.ones((5, 1, 4), np.float32)}
    assert_same(session_of(text.format("T, B", body)).stream().run(["h_out"], feeds), [np.full((1, 4), 5, "f")])
    with pytest.raises(ow.InputError, match="give its initial value"):
        session_of(text.format("s0, s1", body)).stream().run(["h_out"], feeds)


def test_an_axis_that_a_fed_input_shares_is_no_cache():
    stream = session_of(
        "g (float[seq_len] x, float[seq_len] h) => (float[seq_len] h_out) { h_out = Add(h, x) }"
    ).stream()
    assert_same(stream.run(["h_out"], {"x": normal(3)}), [normal(3)])


def test_state_that_the_model_only_hands_on_needs_an_initial_value():
    text = (
        "g (float[N] x, float[seq] past) => (float[N] y, float[seq] present) { y = Neg(x)  present = Identity(past) }"
    )
    with pytest.raises(ow.InputError, match="never changes state 'past'"):
        session_of(text).stream().run(None, {"x": normal(2)})


def test_a_merged_decoders_placeholder_leaves_the_cross_attention_cache():
    stream = session_of("""
        g (float[B, S, 4] encoded, float[B, seq, 4] past, bool use_cache) => (float y, float[B, seq, 4] present) {
            y, present = If (use_cache) <
                then_branch = later () => (float a, float[0, 1, 4] none) {
                    a = ReduceSum <keepdims = 0> (past)  none = Constant <value = float[0, 1, 4] {}> () },
                else_branch = first () => (float b, float[B, S, 4] keys) {
                    keys = Neg(encoded)  b = ReduceSum <keepdims = 0> (keys) }> }""").stream()
    for step in range(3):
        assert stream.run(None, {"encoded": np.ones((1, 5, 4), np.float32), "use_cache": np.array(step > 0)}) == [-20]


def test_a_cache_that_the_model_itself_widens_is_not_rounded():
    session = session_of("""g (float16[1, 2, 1] h, float[1, 2, 1] x, int64[1] i) => (y, h_out)
        { wide = Cast <to = 1> (h)  y = TensorScatter(wide, x, i)  h_out = Cast <to = 10> (y) }""")
    x = np.float32([[[1.0003], [1e5]]])
    np.testing.assert_array_equal(session.run(None, {"h": np.zeros((1, 2, 1), "e"), "x": x, "i": np.int64([0])})[0], x)


def test_layers_that_look_alike_keep_their_own_constants_at_each_new_length():
    """Steps that differ only in their addresses share a task. These differ in a factor, an operator or an axis."""
    layers = {
        "a = Mul(x, two)": lambda x: x * 2,
        "b = Mul(x, three)": lambda x: x * 3,
        "c = Add(x, two)": lambda x: x + 2,
        "d = CumSum(x, first)": lambda x: x.cumsum(0),
        "e = CumSum(x, second)": lambda x: x.cumsum(1),
        "f = CumSum<reverse = 1>(x, second)": lambda x: x[:, ::-1].cumsum(1)[:, ::-1],
        "g = CumSum(a, second)": lambda x: (x * 2).cumsum(1),
    }
    # Most of a plan's steps must stay as they are, or it is laid out in full.
    fixed = " ".join(f"w{i + 1} = MatMul(w{i}, w0)" for i in range(20))
    constants = "float two = {2}, float three = {3}, int64 first = {0}, int64 second = {1}"
    outputs = ", ".join(layer[0] for layer in layers)
    session = session_of(
        f"g (float[N, M] x, float[2, 2] w0) => ({outputs}, w20) <{constants}> {{ {' '.join(layers)} {fixed} }}"
    )
    for length in range(5, 12):
        x = normal(3, length)
        got = session.run(None, {"x": x, "w0": np.eye(2, dtype="f")})[:-1]
        assert_same(got, [np.float32(formula(x)) for formula in layers.values()])


def test_steps_that_first_had_equal_sizes_may_go_their_own_ways():
    fixed = " ".join(f"w{i + 1} = MatMul(w{i}, w0)" for i in range(20))
    body = f"a = Softmax(x) b = Softmax(y) {fixed}"
    session = session_of(f"g (float[N] x, float[M] y, float[2, 2] w0) => (a, b, w20) {{ {body} }}")
    for lengths in [(5, 5), (6, 6), (7, 9), (5, 8), (8, 5)]:
        x, y = (np.zeros(length, "f") for length in lengths)
        got = session.run(None, {"x": x, "y": y, "w0": np.eye(2, dtype="f")})[:2]
        assert_same(got, [x + 1 / len(x), y + 1 / len(y)])
