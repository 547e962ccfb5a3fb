"""What an index gives shares memory with the array just where it does in numpy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import onnxweld as ow
import onnxweld.numpy as xp
from support.traced import check, seeded


def step(arrays, action, target, index, source):
    x = arrays[target]
    if action == "read":
        arrays.append(x[index])
    elif action == "fill":
        x[index] = -len(arrays) - source
    elif action == "add":
        x[index] += 100
    elif action == "double":
        arrays[target] *= 2
    else:
        x[index] = arrays[source]


def draw_step(data, arrays):
    """Draws a step that is valid for these arrays of numpy's."""
    target = data.draw(st.sampled_from([i for i, x in enumerate(arrays) if isinstance(x, np.ndarray)][::-1]))
    x = arrays[target]
    indices = hnp.basic_indices(x.shape, allow_newaxis=True)
    if x.ndim > 0 and len(x) > 0:
        positions = st.integers(-len(x), len(x) - 1)
        indices = st.one_of(indices, positions, st.lists(positions, max_size=3))
    index = data.draw(indices)
    action = data.draw(st.sampled_from(["read", "read", "fill", "add", "double", "copy"]))
    shape = x[index].shape
    fitting = [i for i, y in enumerate(arrays) if y.shape == shape[max(len(shape) - y.ndim, 0) :]]
    if action == "copy" and fitting:
        return action, target, index, data.draw(st.sampled_from(fitting))
    return "read" if action == "copy" else action, target, index, data.draw(st.integers(0, 9))


@settings(seeded, max_examples=150)
@given(st.data(), hnp.array_shapes(min_dims=1, max_dims=3, min_side=2, max_side=4), st.integers(3, 9))
def test_programs_of_views_and_writes(data, shape, length):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    arrays, steps = [x.copy()], []
    for _ in range(length):
        steps.append(draw_step(data, arrays))
        step(arrays, *steps[-1])

    def program(_, x):
        arrays = [x.copy()]
        for each in steps:
            step(arrays, *each)
        return arrays

    check(program, (x,), roundings=0)


def column_is_incremented(x, i):
    x[:, 0] += 1
    return x


def row_writes_through(x, i):
    row = x[0]
    row[1] = 5
    return x, row


def view_sees_a_later_write(x, i):
    flipped = x[::-1, None]
    x[i] = -1
    return flipped


def element_is_a_copy(x, i):
    element = x[0, 1]
    x[0] = 9
    element += 1
    return x, element


def element_with_an_ellipsis_is_a_view(x, i):
    element = x[0, 1, ...]
    element += 1
    return x, element


def arrays_pick_a_copy(x, i):
    copies = x[[0]], x[np.array(0)], x[x[:, 0] >= 0]
    for copy in copies:
        copy[...] = 7
    return x, copies


def overlapping_parts(x, i):
    x[1:] = x[:-1]
    x[:, 1:] += x[:, :-1]
    return x


def rows_are_swapped(x, i):
    x[0], x[i] = x[i].copy(), x[0].copy()
    x[:, [0, 1]] = x[:, [1, 0]]
    return x


def repeated_positions_are_incremented_once(x, i):
    x[[i, i, 0]] += 1
    return x


def stale_copy_is_written_back(x, i):
    other = x.copy()
    row = other[0]
    x[0] = 3
    x[0] = row
    return x


def slice_of_flat_is_a_copy(x, i):
    before, changed = x.flat[1:4], x.flat[:]
    changed += 10
    x[0] = -1
    return x, before, changed


def flat_writes_through_any_view(x, i):
    flat = x.T.flat
    flat[i] = -1
    flat[::2] += 10
    x[:, 1].flat[:1] = 7
    np.asarray(x.flat)[2:][0] = 8
    return x, flat[1:]


def flat_repeats_what_is_assigned(x, i):
    x.flat[1:] = [-1, -2]
    x.flat[[0, 2]] = x[1:] * 3
    x.flat[:3] = x[:0]
    z = x * 1j
    z.flat[:3] = [1, 2j]
    z.flat[:2][0] = 9
    return x, z


@pytest.mark.parametrize(
    "program",
    [
        column_is_incremented,
        row_writes_through,
        view_sees_a_later_write,
        element_is_a_copy,
        element_with_an_ellipsis_is_a_view,
        arrays_pick_a_copy,
        overlapping_parts,
        rows_are_swapped,
        repeated_positions_are_incremented_once,
        stale_copy_is_written_back,
        slice_of_flat_is_a_copy,
        flat_writes_through_any_view,
        flat_repeats_what_is_assigned,
    ],
)
def test_sharing(program):
    calls = [(np.arange(6.0).reshape(2, 3), 1), (np.arange(8.0).reshape(4, 2), -2)]
    check(lambda _, x, i: program(x.copy(), i), *calls)


def test_a_loop_reads_a_view_from_outside_and_writes_its_own_array():
    def recurrence(x):
        x = x.copy()
        flipped = x[::-1]
        x[0] = 10

        def body(state):
            i, y = state
            y[i] = y[i - 1] + flipped[i]
            y[:i] *= 2
            return i + 1, y

        return xp.while_loop(lambda state: state[0] < x.shape[0], body, (1, x.copy()))[1]

    np.testing.assert_array_equal(ow.jit(recurrence)(np.array([1.0, 2.0, 3.0])), [40, 24, 22])


def test_an_augmented_assignment_writes_once():
    model = ow.jit(column_is_incremented).to_onnx(np.ones((2, 2)), 0)
    assert [node.op_type for node in model.graph.node].count("Where") == 1


@pytest.mark.parametrize("pack", [np.ascontiguousarray, lambda x: np.asarray(x, order="C")])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0],
        lambda x: x[1:],
        lambda x: x.reshape(-1),
        lambda x: x[:, :2],
        lambda x: x.T,
        lambda x: x[::-1].T[0],
    ],
)
@pytest.mark.parametrize("unit", [1, 1j])
def test_an_array_in_c_order_shares_memory_at_the_sizes_where_it_is_contiguous(pack, view, unit):
    def function(_, x):
        x = x * unit
        packed = pack(view(x))
        packed.reshape(-1)[:1] = -5
        x *= 2
        packed += 1
        return x, packed

    check(function, *[(np.arange(1.0, 1 + m * n).reshape(m, n),) for m, n in [(3, 4), (3, 2), (1, 3), (2, 1)]])


def test_a_contiguous_copy_of_a_broadcast_takes_writes():
    def function(_, x):
        packed = np.ascontiguousarray(np.broadcast_to(x, (2, len(x))))
        packed[0] = 0
        return x, packed

    check(function, (np.arange(1.0, 4),))
