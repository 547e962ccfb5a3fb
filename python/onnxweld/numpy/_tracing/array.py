"""The traced array. Its operators and methods are the namespace's functions."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from onnxweld._base.errors import TraceError
from onnxweld.numpy._tracing.bytecode import asks_for_class, assertion_in, targets_in
from onnxweld.numpy._tracing.forms import Form, answer_for
from onnxweld.numpy._tracing.scope import CURRENT, Value, current_scope, is_users, needs_value, place_in_source


@dataclass
class View:
    """How an array follows from another whose memory it shares in numpy, so that a write to either shows in both.

    Attributes:
        base: The other array.
        derive: Gives the view, from any array of the base's shape.
        write: Gives the base with the view's elements replaced. None if numpy may have made a copy instead.
        seen: The base's value that the view's own was derived from.
    """

    base: Array
    derive: Callable[[Array], Array]
    write: Callable[[Array, Array], Array] | None
    seen: Value


class Dispatch(NamedTuple):
    """The functions behind the operators and methods of `Array`.

    They are written in terms of `Array`, so this module cannot import them. `onnxweld.numpy` supplies them instead.
    """

    namespace: ModuleType
    as_operator: Callable[..., Array]
    write_result: Callable[[Array, Array, str], Array]
    size_of: Callable[[Array, int], Any]
    read: Callable[[Array, Any], Any]
    written: Callable[[Array, Any, Any], Array]
    call_ufunc: Callable[..., Any]
    call_function: Callable[..., Any]
    call_complex: Callable[..., Any]
    stand_in_for: Callable[[Any], Any]
    unpacked: Callable[[Array, int], Array]
    flat_of: Callable[[Array], Array]


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(
            isinstance(x, Array | np.ndarray | np.generic | int | float | complex | list | tuple) for x in operands
        ):
            return NotImplemented
        return Array._dispatch.as_operator(name, *(operands[::-1] if reflected else operands))

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Array, other: Any) -> Array:
        result = self._dispatch.as_operator(name, self, other)
        return result if self._is_scalar and self._view is None else self._dispatch.write_result(self, result, name)

    return method


def _method(name: str) -> Callable[..., Any]:
    """Make a method whose options may be given by position, as numpy's can."""

    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return getattr(np, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `numpy.{name}`."
    return method


def _refusal(action: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(self: Array, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise needs_value(f"{self!r} has no value while the function is traced, so it cannot {action}. {advice}")

    return refuse


_STATIC = "If it comes from an argument that should be fixed in each trace, name that in static_argnames."
_LOOP = (
    "For a loop use xp.scan or an operation on the whole array, or first reshape it to plain ints, which fixes them."
)


class Array:
    """What stands for an array while a function is traced. It has a dtype and a rank, and its sizes are traced too."""

    __module__ = "onnxweld.numpy"
    __hash__ = None  # type: ignore[assignment]
    _dispatch: ClassVar[Dispatch]
    #: How often it has been used, directly or through a view.
    _uses = 0
    _known_form: Form | None = None
    #: If it stands for a Python number in some calls and for a numpy scalar in others, that scalar's dtype.
    _scalar_dtype: np.dtype[Any] | None = None

    def __init__(self, value: Value, *, weak: bool = False, view: View | None = None) -> None:
        self._held, self._view, self._home = value, view, CURRENT.get()
        #: Whether it stands for a Python number, whose dtype yields to that of the array that it meets.
        self._weak = weak

    @property
    def _value(self) -> Value:
        """The graph's value that the array holds now. A view is derived again if its base was written to."""
        self._uses += 1
        view = self._view
        if view is None or view.base._value is view.seen:
            return self._held
        if view.write is None:
            raise _unsure_of_sharing()
        value = view.derive(Array(view.base._value))._value
        if CURRENT.get() is self._home:
            self._held, view.seen = value, view.base._value
        return value

    def _overwrite(self, new: Array) -> None:
        """Replace all the elements by those of an array of the same dtype and shape."""
        if current_scope() is not self._home:
            raise TraceError(
                "a branch or a loop's body writes to an array from outside it: write to a copy, and return that"
            )
        value = new._value
        if (view := self._view) is not None:
            if view.write is None:
                raise _unsure_of_sharing()
            view.base._overwrite(view.write(Array(view.base._value), Array(value)))
            view.seen = view.base._value
        self._held = value

    @property
    def _owner(self) -> Array:
        """The array that owns its memory."""
        return self if self._view is None else self._view.base._owner

    def _is_view_of(self, base: Array, derive: Callable[[Array], Array]) -> bool:
        """Tell whether it is what a function derives from the elements that an array holds now."""
        return self._view is not None and self._view.derive == derive and self._view.base._value is base._value

    def _copied(self, *, weak: bool) -> Array:
        copy = Array(self._value, weak=weak)
        copy._scalar_dtype = self._scalar_dtype if weak else None
        return copy

    @property
    def _form(self) -> Form:
        """What it may be in a plain run."""
        if self.ndim > 0 or self._view is not None:
            return Form.ARRAY
        return self._known_form or (Form.NUMBER if self._weak else Form.SCALAR | Form.ARRAY)

    def _as(self, form: Form, *, is_new: bool = False) -> Array:
        """Give it a form, if it has no axes. Unless it is new, one that may be an array already is left as it is."""
        may_be_shared = not is_new and Form.ARRAY in self._form & form
        if self.ndim > 0 or self._view is not None or self._form == form or may_be_shared:
            return self
        result = self._copied(weak=self._weak)
        result._known_form = form
        return result

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To the user's `match` and `functools.singledispatch`, it is the class of the real array or number."""
        frame = sys._getframe(1)
        if frame.f_code is np.isscalar.__code__:  # It first asks whether this is one of numpy's scalars.
            return np.generic if answer_for(self, np.isscalar, "isscalar") else type(self)
        is_asked = is_users(frame) and CURRENT.get() is not None and asks_for_class(frame)
        return answer_for(self, type, "its class") if is_asked else type(self)

    @property
    def _extents(self) -> tuple[int | None, ...]:
        return self._held.extents

    @property
    def _is_scalar(self) -> bool:
        """Whether it has no axes. Unless it is a view, `+=` then rebinds it, as it does one of numpy's scalars."""
        return self.ndim == 0

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self._held.dtype

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self._extents)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Its sizes: ints where those are the same in every call, and otherwise traced ints."""
        return tuple(self._dispatch.size_of(self, axis) for axis in range(self.ndim))

    @property
    def size(self) -> Any:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def flat(self) -> Any:
        """Its elements along one axis. An index gives a copy, and an assignment writes to the array."""
        return self._dispatch.flat_of(self)

    @flat.setter
    def flat(self, new: Any) -> None:
        self[...] = np.resize(self._dispatch.namespace.asarray(new, dtype=self.dtype), self.shape)

    @property
    def device(self) -> str:
        """Always "cpu"."""
        return "cpu"

    @property
    def T(self) -> Any:
        """The array with its axes reversed."""
        return self._dispatch.namespace.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Any:
        """The array with its last two axes swapped."""
        return self._dispatch.namespace.matrix_transpose(self)

    @property
    def real(self) -> Any:
        """The real parts, as a view."""
        return self._dispatch.namespace.real(self)

    @real.setter
    def real(self, new: Any) -> None:
        self.real[...] = new

    @property
    def imag(self) -> Any:
        """The imaginary parts: a view, if it is complex."""
        return self._dispatch.namespace.imag(self)

    @imag.setter
    def imag(self, new: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = new

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        """Convert it to another dtype."""
        return self._dispatch.namespace.astype(self, dtype, copy=copy)

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Any:
        """See `numpy.clip`."""
        return np.clip(self, min, max, **options)

    def fill(self, value: Any) -> None:
        """Write one value to all the elements."""
        self[...] = value

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Sort in place."""
        self[...] = self._dispatch.namespace.sort(self, axis=axis)

    def partition(self, kth: Any, axis: int = -1) -> None:
        """Partition in place."""
        self[...] = self._dispatch.namespace.partition(self, kth, axis=axis)

    def bit_length(self) -> Array:
        """Count the bits of an integer's magnitude, as Python's int does."""
        if self.dtype.kind not in "iu" or self.ndim > 0:
            raise AttributeError(f"{self!r} has no attribute 'bit_length'")
        powers = np.uint64(1) << np.arange(64, dtype=np.uint64)
        return Array((abs(self).astype(np.uint64) >= powers).sum()._value, weak=True)

    def item(self) -> Array:
        """Give its one element, as what stands for a Python number."""
        wide = {"b": np.bool_, "f": np.float64, "c": np.complex128}.get(self.dtype.kind, np.int64)
        return self.reshape(()).astype(wide)._copied(weak=True)  # type: ignore[no-any-return]

    def conj(self) -> Any:
        """Give the complex conjugates. As in numpy, a real array gives itself, and no copy."""
        return np.conjugate(self) if self.dtype.kind == "c" else self

    def copy(self) -> Array:
        """Give an array that later writes to this one do not change."""
        return self._copied(weak=False)

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        """Give it another shape."""
        return self._dispatch.call_function(np.reshape, (self, shape[0] if len(shape) == 1 else shape, order), {})

    def transpose(self, *axes: Any) -> Any:
        """Permute its axes; by default, reverse them."""
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        return self.T if order is None else self._dispatch.namespace.permute_dims(self, order)

    def flatten(self, order: Any = "C") -> Any:
        """Give a copy with one axis."""
        return self.ravel(order).copy()

    def to_device(self, device: str, /, *, stream: None = None) -> Any:
        """Give itself, since there is only the CPU."""
        return self._dispatch.namespace.asarray(self, device=device)

    all, any, argmax, argmin, argsort = map(_method, ("all", "any", "argmax", "argmin", "argsort"))
    cumprod, cumsum, dot, max, mean = map(_method, ("cumprod", "cumsum", "dot", "max", "mean"))
    min, nonzero, prod, ravel, repeat, round = map(_method, ("min", "nonzero", "prod", "ravel", "repeat", "round"))
    squeeze, std, sum, swapaxes, take, var = map(_method, ("squeeze", "std", "sum", "swapaxes", "take", "var"))
    argpartition, choose, diagonal = map(_method, ("argpartition", "choose", "diagonal"))
    put, searchsorted, trace = map(_method, ("put", "searchsorted", "trace"))
    conjugate = conj

    # The in-place forms write through to whatever shares the array's memory.
    __add__, __radd__, __iadd__ = _operator("add"), _operator("add", reflected=True), _in_place("add")
    __sub__, __rsub__, __isub__ = _operator("subtract"), _operator("subtract", reflected=True), _in_place("subtract")
    __mul__, __rmul__, __imul__ = _operator("multiply"), _operator("multiply", reflected=True), _in_place("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __itruediv__ = _in_place("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __ifloordiv__ = _in_place("floor_divide")
    __mod__, __rmod__, __imod__ = _operator("remainder"), _operator("remainder", reflected=True), _in_place("remainder")
    __pow__, __rpow__, __ipow__ = _operator("pow"), _operator("pow", reflected=True), _in_place("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operator("matmul"), _operator("matmul", reflected=True), _in_place("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", reflected=True)
    __iand__, __ior__, __ixor__ = _in_place("bitwise_and"), _in_place("bitwise_or"), _in_place("bitwise_xor")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift"), _operator("bitwise_left_shift", reflected=True)
    __rshift__, __rrshift__ = _operator("bitwise_right_shift"), _operator("bitwise_right_shift", reflected=True)
    __ilshift__, __irshift__ = _in_place("bitwise_left_shift"), _in_place("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__, __abs__, __invert__ = map(_operator, ("negative", "positive", "abs", "bitwise_invert"))

    def __getitem__(self, index: Any) -> Any:
        return self._dispatch.read(self, index)

    def __setitem__(self, index: Any, new: Any) -> None:
        self._overwrite(self._dispatch.written(Array(self._value), index, new))

    def __len__(self) -> int:
        if self._is_scalar:
            raise TypeError("len() of unsized object")
        if (extent := self._extents[0]) is None:
            raise needs_value(f"the length of {self!r} is not fixed. {_LOOP}")
        return extent

    def __iter__(self) -> Iterator[Any]:
        count = None if self._is_scalar else targets_in(sys._getframe(1))
        rows = self if count is None else self._dispatch.unpacked(self, count)
        return (rows[i] for i in range(len(rows)))

    def __round__(self, decimals: int | None = None) -> Array:
        rounded = self._dispatch.namespace.round(self, decimals or 0)
        if decimals is None:
            return Array(rounded.astype(np.int64)._value, weak=True)
        return Array(rounded._value, weak=self._weak)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return self._dispatch.namespace

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._dispatch.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._dispatch.call_function(function, args, kwargs)

    def __bool__(self) -> bool:
        """Go on past an `assert`, or an `if` that only raises, and leave its check to each call."""
        assertion = assertion_in(sys._getframe(1)) if self._is_scalar else None
        if assertion is None:
            return self._refuse_branch()
        truth, message = assertion
        holds = self.astype(bool) if truth else ~self.astype(bool)
        current_scope().assertions.append((holds._value, f"{place_in_source()}: {message}"))
        return truth

    _refuse_branch = _refusal(
        "decide an `if` or a `while`", f"Use xp.where, xp.cond, xp.while_loop or xp.scan instead. {_STATIC}"
    )
    __index__ = __int__ = __float__ = __complex__ = tolist = _refusal(
        "become a Python number",
        f"Use xp's functions, such as xp.zeros and xp.arange, and xp.scan in place of a loop over a range. {_STATIC}",
    )
    __array__ = _refusal(
        "become a numpy array", "Use xp.asarray, and make an array that is written to or indexed with xp's functions."
    )

    def __format__(self, spec: str) -> str:
        return self._refuse_format() if spec else repr(self)

    _refuse_format = _refusal("be formatted", "Return it, and format it outside the function.")

    def __repr__(self) -> str:
        if self._weak:
            return f"<traced {type(self.dtype.type(0).item()).__name__}>"
        return f"<traced {self.dtype}[{', '.join('?' if n is None else str(n) for n in self._extents)}]>"


def _unsure_of_sharing() -> TraceError:
    return TraceError(
        "an array is written to, and numpy would share its memory with a reshape only for some sizes: use .copy()"
    )
