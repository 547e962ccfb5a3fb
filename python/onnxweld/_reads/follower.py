"""Following the bytecode of one frame on a shadow of its stack, from Python 3.10 on."""

from __future__ import annotations

import dis
import functools
import importlib.util
import inspect
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from onnxweld import _core
from onnxweld._core import Step, missing
from onnxweld._reads.kinds import UNKNOWN, is_a, is_observed, is_plain
from onnxweld._reads.operations import Group, Operations
from onnxweld._reads.recorder import Recorder
from onnxweld._reads.stand_ins import Proxy
from onnxweld._reads.tallies import is_tally

_NULL = object()  # What the interpreter keeps beside a function that is not a method.
_NULL_COMES_FIRST = sys.version_info < (3, 13)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# Each function of `operator`, with the symbol that `dis` shows, and the instruction's name in Python 3.10.
_OPERATOR_NAMES = """
    add + ADD, sub - SUBTRACT, mul * MULTIPLY, truediv / TRUE_DIVIDE, floordiv // FLOOR_DIVIDE, mod % MODULO,
    pow ** POWER, matmul @ MATRIX_MULTIPLY, and_ & AND, or_ | OR, xor ^ XOR, lshift << LSHIFT, rshift >> RSHIFT,
    lt <, le <=, eq ==, ne !=, gt >, ge >=, neg NEGATIVE, pos POSITIVE, invert INVERT
"""
_OPERATORS = {
    key: getattr(operator, name) for name, *keys in map(str.split, _OPERATOR_NAMES.split(",")) for key in keys
}

#: A dict or a cell, the key in a dict, and what the next instruction is to find there.
Substitution = tuple[Any, Any, Any]

_HANDLERS: dict[str, Callable[[Follower, dis.Instruction], None]] = {}


class _Site(NamedTuple):
    instruction: dis.Instruction
    handler: Callable[[Follower, dis.Instruction], None]
    is_tally: bool
    following: tuple[str, ...]  # The names of the next three instructions.


def _handles(names: str) -> Callable[[Callable[[Follower, dis.Instruction], None]], Any]:
    return lambda handler: _HANDLERS.update(dict.fromkeys(names.split(), handler)) or handler


@functools.lru_cache(maxsize=1024)
def _sites_of(code: types.CodeType) -> dict[int, _Site]:
    """Give a code object's instructions by offset. A prefix, `EXTENDED_ARG`, stands for the instruction that it has."""
    instructions = list(dis.get_instructions(code))
    sites: dict[int, _Site] = {}
    for index, instruction in reversed(list(enumerate(instructions))):
        if instruction.opname == "EXTENDED_ARG":
            sites[instruction.offset] = sites[instructions[index + 1].offset]
        else:
            name = instruction.opname
            handler = _HANDLERS.get(name) or _HANDLERS.get(name.partition("_")[0] + "_*", Follower._give_up)
            following = tuple(later.opname for later in instructions[index + 1 : index + 4])
            sites[instruction.offset] = _Site(instruction, handler, is_tally(instructions, index), following)
    return sites


class Follower:
    """Takes each instruction of a frame just before the interpreter does.

    The shadow stack holds the top of the real one. Below it, all is unknown.
    """

    def __init__(self, recorder: Recorder, frame: types.FrameType, call_stack: list[Follower]) -> None:
        self._recorder, self._frame, self._sites = recorder, frame, _sites_of(frame.f_code)
        self._operations = Operations(recorder, frame)
        self._stack: list[Any] = []
        self._site: _Site | None = None
        self._offset = -1
        self._keywords: tuple[str, ...] = ()
        self._stored: list[str] = []
        self._loaded: str | None = None
        self._result: Any = UNKNOWN
        self._substitution: Substitution | None = None
        self._outer_loans = recorder.arrays.loans
        self._call_stack = call_stack
        call_stack.append(self)
        self._read_arguments()

    def step(self) -> Substitution | None:
        """Finish the last instruction, and begin the one that is about to run. Give any stand-in that it is to load."""
        offset = self._frame.f_lasti
        site = self._sites[offset]
        if site is not self._site or offset <= self._offset:
            self._finish()
            self._site, self._substitution = site, None
            site.handler(self, site.instruction)
        self._offset = offset
        return self._substitution

    def unwind(self) -> None:
        """Forget the stack, since an exception was raised."""
        self._operations.awaits_result = False
        self._give_up(None)

    def leave(self, result: Any) -> None:
        """Hand on what the frame returns or yields."""
        recorder, arrays = self._recorder, self._recorder.arrays
        if arrays.is_twin(self._result):
            arrays.loans = self._operations.loans
            arrays.lend(self._result, arrays.loans)
            arrays.adopt(result)
        else:
            self._operations.keep(self._result)
        self._finish()
        self._give_up(None)
        self._call_stack.pop()
        arrays.loans = self._outer_loans
        caller = self._call_stack[-1] if self._call_stack else None
        if caller and caller._operations.awaits_result and caller._frame is _caller_of(self._frame):
            caller._receive(result, suspends=bool(self._frame.f_code.co_flags & _SUSPENDS))
        else:
            recorder.escape(result, None if caller and not caller._operations.may_take else arrays.loans)

    def _receive(self, result: Any, *, suspends: bool) -> None:
        if suspends or not self._stack:
            self._recorder.expose([result])
        else:
            place = -2 if self._stack[-1] is _NULL else -1
            self._recorder.escape(self._stack[place])
            self._stack[place] = result

    def _read_arguments(self) -> None:
        code, variables, recorder = self._frame.f_code, self._frame.f_locals, self._recorder
        arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
        for argument in arguments:
            recorder.arrays.adopt(argument)
        # The interpreter itself finds special methods, properties and those of `super()`.
        if code.co_argcount and not is_plain(arguments[0]):
            kind: Any = arguments[0] if is_a(arguments[0], type) else type(arguments[0])
            for base in kind.__mro__:
                if code.co_name in vars(base) and is_observed(str(base.__module__)):
                    recorder.attribute(kind, code.co_name)
                    recorder.attribute(base, code.co_name)

    def _finish(self) -> None:
        arrays, operations = self._recorder.arrays, self._operations
        arrays.loans = operations.loans
        while self._stored:
            arrays.adopt(self._frame.f_locals.get(self._stored.pop()))
        arrays.settle(operations.loans)
        if self._loaded is not None:
            self._push(self._variable(self._loaded))
            self._loaded = None
        operations.awaits_result, operations.may_take = False, False

    def _pop(self, count: int) -> list[Any]:
        kept = max(len(self._stack) - count, 0)
        popped, self._stack[kept:] = self._stack[kept:], []
        return [UNKNOWN] * (count - len(popped)) + popped

    def _push(self, value: Any, instruction: dis.Instruction | None = None, popped: int = 0) -> None:
        """Push a value; and a null, if the instruction that loads it is followed by a call."""
        self._stack.append(UNKNOWN if value is missing else value)
        if instruction is not None and _effect_of(instruction) + popped == 2:
            self._stack.insert(len(self._stack) - _NULL_COMES_FIRST, _NULL)

    def _offer(self, holder: Any, key: Any) -> None:
        """Let the recorder replace what the instruction loads from a dict or a cell, which has just been pushed."""
        assert self._site is not None
        place = -2 if self._stack[-1] is _NULL else -1
        value = self._stack[place]
        if type(holder) is not types.CellType and (type(holder) is not dict or holder.get(key) is not value):
            return
        if (stand_in := self._stand_in_for(value, self._site.following)) is not None:
            self._substitution = holder, key, stand_in
            self._stack[place] = stand_in

    def _stand_in_for(self, value: Any, following: tuple[str, ...]) -> Any:
        stand_ins, next_name = self._recorder.stand_ins, following[0]
        if next_name == "IS_OP" and len(self._stack) > 1:
            other = self._stack[-2]
            return other if other is not value and stand_ins.original_of(other) is value else None
        if "IS_OP" in following or (is_a(value, type) and not self._is_callee(next_name)):
            return None
        stand_in = self._recorder.stand_in_for(value, self._frame)
        if stand_in is None or next_name in ("LOAD_ATTR", "LOAD_METHOD") or self._is_callee(next_name):
            return stand_in
        if id(value) in stand_ins.withheld:
            return None
        stand_ins.add(value, stand_in)
        return stand_in

    def _is_callee(self, next_name: str) -> bool:
        if next_name in ("LOAD_ATTR", "LOAD_METHOD"):
            return False
        if _NULL_COMES_FIRST:
            return (len(self._stack) > 1 and self._stack[-2] is _NULL) or _is_called_without_null(self._frame)
        return self._stack[-1] is _NULL or next_name == "PUSH_NULL"

    def _tallies(self, holder: Any, key: Any, value: Any) -> bool:
        is_tally = self._site is not None and self._site.is_tally and type(value) in (int, float)
        if is_tally:
            self._recorder.tally(holder, key)
        return is_tally

    @_handles("FOR_ITER")
    def _next(self, _: dis.Instruction) -> None:
        self._give_up(None)
        self._operations.awaits_result = True  # What a generator yields goes to the loop's variables.

    def _give_up(self, _: dis.Instruction | None) -> None:
        for value in self._pop(len(self._stack)):
            self._operations.escape(value)

    @_handles("MATCH_CLASS")
    def _match_attributes(self, _: dis.Instruction) -> None:
        self._recorder.escape(self._pop(3)[0], whole=True)
        self._give_up(None)

    @_handles("NOP RESUME PRECALL NOT_TAKEN JUMP_FORWARD JUMP_ABSOLUTE JUMP_BACKWARD SETUP_FINALLY POP_BLOCK")
    def _pass(self, _: dis.Instruction) -> None:
        pass

    @_handles("POP_TOP")
    def _drop(self, _: dis.Instruction) -> None:
        self._pop(1)

    @_handles("PUSH_NULL")
    def _push_null(self, _: dis.Instruction) -> None:
        self._stack.append(_NULL)

    @_handles("COPY DUP_TOP DUP_TOP_TWO")
    def _copy(self, instruction: dis.Instruction) -> None:
        count = 2 if instruction.opname == "DUP_TOP_TWO" else 1
        values = self._pop(instruction.arg or count)
        self._stack += values + values[:count]

    @_handles("SWAP")
    def _swap(self, instruction: dis.Instruction) -> None:
        first, *between, last = self._pop(instruction.argval)
        self._stack += [last, *between, first]

    @_handles("ROT_TWO ROT_THREE")
    def _rotate(self, instruction: dis.Instruction) -> None:
        *rest, last = self._pop(2 if instruction.opname == "ROT_TWO" else 3)
        self._stack += [last, *rest]

    @_handles("LOAD_CONST LOAD_SMALL_INT")
    def _load_constant(self, instruction: dis.Instruction) -> None:
        self._push(instruction.argval)

    @_handles("LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW")
    @_handles("LOAD_CLOSURE LOAD_FAST_AND_CLEAR")
    def _load_local(self, instruction: dis.Instruction) -> None:
        for name in _names_of(instruction):
            self._push(self._variable(name))

    def _variable(self, name: str) -> Any:
        is_cell = name in self._frame.f_code.co_cellvars or name in self._frame.f_code.co_freevars
        return UNKNOWN if is_cell else self._frame.f_locals.get(name, UNKNOWN)

    @_handles("STORE_FAST STORE_FAST_STORE_FAST")
    def _store_local(self, instruction: dis.Instruction) -> None:
        for name in _names_of(instruction):
            self._store(name)

    @_handles("STORE_FAST_LOAD_FAST")
    def _store_and_load(self, instruction: dis.Instruction) -> None:
        stored, loaded = instruction.argval
        self._store(stored)
        self._loaded = loaded  # It may be the same variable, so it is read once the instruction has run.

    def _store(self, name: str) -> None:
        [value] = self._pop(1)
        if self._recorder.arrays.is_twin(value):
            self._recorder.arrays.lend(value, self._operations.loans)
            self._stored.append(name)
        else:
            self._operations.keep(value)

    @_handles("LOAD_DEREF")
    def _load_cell(self, instruction: dis.Instruction) -> None:
        name, value = instruction.argval, self._frame.f_locals.get(instruction.argval, UNKNOWN)
        cells = self._recorder.cells_of(name, value) if name in self._frame.f_code.co_freevars else []
        if not all([self._tallies(cell, "cell_contents", value) for cell in cells]):  # noqa: C419
            self._recorder.free_variable(name, value)
        self._push(value)
        if len(cells) == 1:
            self._offer(cells[0], None)

    @_handles("STORE_DEREF")
    def _store_cell(self, instruction: dis.Instruction) -> None:
        name = instruction.argval
        if name in self._frame.f_code.co_freevars:
            for cell in self._recorder.cells_of(name, self._frame.f_locals.get(name, missing)):
                self._recorder.write(Step.ATTRIBUTE, cell, "cell_contents")
        self._store(name)

    @_handles("LOAD_GLOBAL LOAD_NAME")
    def _load_global(self, instruction: dis.Instruction) -> None:
        name, frame = instruction.argval, self._frame
        self._recorder.add_root(frame.f_globals)
        value = frame.f_locals.get(name, missing) if instruction.opname == "LOAD_NAME" else missing
        if value is missing and not self._tallies(frame.f_globals, name, _core.item_of(frame.f_globals, name)):
            value = self._recorder.item(frame.f_globals, name)
        is_builtin = value is missing and name not in frame.f_globals
        self._push(frame.f_builtins.get(name, UNKNOWN) if is_builtin else value, instruction)
        self._offer(frame.f_builtins if is_builtin else frame.f_globals, name)

    @_handles("STORE_GLOBAL")
    def _store_global(self, instruction: dis.Instruction) -> None:
        self._recorder.add_root(self._frame.f_globals)
        self._recorder.write(Step.ITEM, self._frame.f_globals, instruction.argval)
        self._operations.keep(*self._pop(1))

    @_handles("LOAD_ATTR LOAD_METHOD")
    def _load_attribute(self, instruction: dis.Instruction) -> None:
        [holder], name = self._pop(1), instruction.argval
        is_tally = self._site and self._site.is_tally and self._tallies(holder, name, _core.attribute_of(holder, name))
        self._push(UNKNOWN if is_tally else self._operations.attribute(holder, name), instruction, 1)
        if not is_plain(_core.attribute_of(holder, name)):
            self._offer(_core.attribute_of(holder, "__dict__"), name)

    @_handles("LOAD_SUPER_ATTR")
    def _load_inherited(self, instruction: dis.Instruction) -> None:
        function, *arguments = self._pop(3)
        inherited = self._operations.call(function, arguments, {})
        self._push(self._operations.attribute(inherited, instruction.argval), instruction, 3)

    @_handles("STORE_ATTR")
    def _store_attribute(self, instruction: dis.Instruction) -> None:
        value, holder = self._pop(2)
        self._operations.assign(Step.ATTRIBUTE, holder, instruction.argval, value)

    @_handles("BINARY_SUBSCR")
    def _load_item(self, _: dis.Instruction) -> None:
        holder, key = self._pop(2)
        may_tally = self._site and self._site.is_tally and type(key) in (int, str) and is_a(holder, dict | list)
        is_tally = may_tally and (type(key) is int or is_a(holder, dict))
        self._push(
            UNKNOWN
            if is_tally and self._tallies(holder, key, _core.item_of(holder, key))
            else self._operations.item(holder, key)
        )
        if type(key) in (int, str):
            self._offer(holder, key)

    @_handles("BINARY_SLICE")
    def _load_slice(self, _: dis.Instruction) -> None:
        holder, *bounds = self._pop(3)
        self._push(self._operations.item(holder, self._operations.compute(slice, *bounds)))

    @_handles("STORE_SLICE")
    def _store_slice(self, _: dis.Instruction) -> None:
        value, holder, *bounds = self._pop(4)
        self._operations.assign(Step.ITEM, holder, self._operations.compute(slice, *bounds), value)

    @_handles("STORE_SUBSCR")
    def _store_item(self, _: dis.Instruction) -> None:
        value, holder, key = self._pop(3)
        self._operations.assign(Step.ITEM, holder, key, value)

    @_handles("BINARY_* INPLACE_* UNARY_* COMPARE_OP")
    def _operate(self, instruction: dis.Instruction) -> None:
        name, symbol = instruction.opname, instruction.argrepr.removeprefix("bool(").removesuffix(")")
        if symbol == "[]":
            self._load_item(instruction)
            return
        function = _OPERATORS.get(symbol or name.removeprefix("BINARY_").removeprefix("UNARY_"))
        operands = self._pop(1 - _effect_of(instruction))
        if function is None or instruction.argrepr.startswith("bool("):
            self._push(self._operations.hand_over(operands))
        else:
            self._push(self._operations.compute(function, *operands))

    @_handles("CONTAINS_OP")
    def _contains(self, _: dis.Instruction) -> None:
        key, holder = self._pop(2)
        self._push(self._operations.contains(holder, key))

    @_handles("IS_OP")
    def _compare_identities(self, _: dis.Instruction) -> None:
        self._operations.compare_identities(*self._pop(2))
        self._push(UNKNOWN)

    @_handles("POP_JUMP_IF_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_BACKWARD_IF_NONE")
    @_handles("POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_NOT_NONE")
    def _test_for_none(self, _: dis.Instruction) -> None:
        self._pop(1)

    @_handles("POP_JUMP_IF_TRUE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_BACKWARD_IF_TRUE TO_BOOL UNARY_NOT")
    @_handles("POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_FALSE")
    def _test(self, instruction: dis.Instruction) -> None:
        self._operations.test(*self._pop(1))
        self._stack += [UNKNOWN] * (1 + _effect_of(instruction))

    @_handles("BUILD_TUPLE BUILD_LIST")
    def _build(self, instruction: dis.Instruction) -> None:
        items = self._pop(instruction.argval)
        self._push(tuple(items) if instruction.opname == "BUILD_TUPLE" else items)

    @_handles("BUILD_MAP BUILD_CONST_KEY_MAP")
    def _build_map(self, instruction: dis.Instruction) -> None:
        self._push(Group(self._pop(1 - _effect_of(instruction))))

    @_handles("LIST_APPEND LIST_EXTEND DICT_MERGE DICT_UPDATE MAP_ADD")
    def _extend(self, instruction: dis.Instruction) -> None:
        added = self._pop(-_effect_of(instruction))
        if instruction.opname not in ("LIST_APPEND", "MAP_ADD"):
            added = self._operations.spread(*added)
        if len(self._stack) < instruction.argval:
            self._operations.escape(added)
        else:
            self._stack[-instruction.argval] = Group([self._stack[-instruction.argval], *added])

    @_handles("LIST_TO_TUPLE CALL_INTRINSIC_1")
    def _freeze(self, instruction: dis.Instruction) -> None:
        is_list = "LIST_TO_TUPLE" in instruction.opname + instruction.argrepr
        values = self._pop(1)
        self._push(Group(values) if is_list else self._operations.hand_over(values))

    @_handles("BUILD_SLICE")
    def _build_slice(self, instruction: dis.Instruction) -> None:
        self._push(self._operations.compute(slice, *self._pop(instruction.argval)))

    @_handles("FORMAT_VALUE FORMAT_SIMPLE BUILD_STRING")
    def _format(self, instruction: dis.Instruction) -> None:
        parts = self._pop(1 - _effect_of(instruction))
        is_simple = (instruction.opname != "FORMAT_VALUE" or not instruction.arg) and all(map(is_plain, parts))
        self._push("".join(map(format, parts)) if is_simple else UNKNOWN)
        self._operations.escape(parts)

    @_handles("MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE")
    def _make_function(self, instruction: dis.Instruction) -> None:
        self._operations.keep(self._pop(1 - _effect_of(instruction)))  # Its defaults come back as its variables.
        self._push(UNKNOWN)

    @_handles("GET_ITER")
    def _iterate(self, _: dis.Instruction) -> None:
        self._operations.iterate(*self._pop(1))
        self._push(UNKNOWN)

    @_handles("UNPACK_SEQUENCE")
    def _unpack(self, instruction: dis.Instruction) -> None:
        [value] = self._pop(1)
        if type(value) in (tuple, list) and len(value) == instruction.argval:
            self._recorder.measure(value)
            self._stack += [self._recorder.item(value, index) for index in reversed(range(len(value)))]
        else:
            self._operations.iterate(value)
            self._stack += [UNKNOWN] * instruction.argval

    @_handles("RETURN_VALUE YIELD_VALUE")
    def _return(self, _: dis.Instruction) -> None:
        [self._result] = self._pop(1)

    @_handles("IMPORT_NAME")
    def _import(self, instruction: dis.Instruction) -> None:
        level, _ = self._pop(2)
        name = importlib.util.resolve_name("." * level + instruction.argval, self._frame.f_globals.get("__package__"))
        self._push(Imported(name))

    @_handles("IMPORT_FROM")
    def _import_from(self, instruction: dis.Instruction) -> None:
        [imported] = self._pop(1)
        module = sys.modules.get(imported.name) if type(imported) is Imported else None
        self._stack.append(imported)
        self._push(self._operations.attribute(module, instruction.argval) if module else UNKNOWN)
        if module:
            self._offer(vars(module), instruction.argval)

    @_handles("KW_NAMES")
    def _name_keywords(self, instruction: dis.Instruction) -> None:
        self._keywords = self._frame.f_code.co_consts[instruction.arg or 0]

    @_handles("CALL CALL_KW CALL_METHOD CALL_FUNCTION CALL_FUNCTION_KW")
    def _call(self, instruction: dis.Instruction) -> None:
        keywords, self._keywords = self._keywords, ()
        if instruction.opname.endswith("_KW"):
            [keywords] = self._pop(1)
        values = self._pop(instruction.argval + (1 if "FUNCTION" in instruction.opname else 2))
        function, *arguments = (value for value in values if value is not _NULL)
        by_position = len(arguments) - len(keywords)
        named = dict(zip(keywords, arguments[by_position:], strict=True))
        self._push(self._operations.call(function, arguments[:by_position], named))

    @_handles("CALL_FUNCTION_EX")
    def _call_with_stars(self, instruction: dis.Instruction) -> None:
        function, *packs = (value for value in self._pop(1 - _effect_of(instruction)) if value is not _NULL)
        self._push(
            self._operations.call(
                function, [Group(self._operations.spread(pack)) for pack in packs], {}, has_stars=True
            )
        )


class Imported(NamedTuple):
    """On the shadow stack, a module that may not have been loaded yet."""

    name: str


def _caller_of(frame: types.FrameType) -> types.FrameType | None:
    """Give the frame that called another, perhaps through a stand-in such as that of `getattr`."""
    caller = frame.f_back
    is_proxy = caller and caller.f_code.co_name == "__call__" and is_a(caller.f_locals.get("self"), Proxy)
    return caller.f_back if caller and is_proxy else caller


def _is_called_without_null(frame: types.FrameType) -> bool:
    """Tell whether what a frame is loading is the function of a call in Python 3.10, which does not mark those."""
    if sys.version_info >= (3, 11):
        return False
    above = 0
    for later in (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti):
        above += _effect_of(later)
        if above < 0 or later.opcode in dis.hasjabs:
            break
        if above == 0 and later.opname.startswith("CALL_FUNCTION"):
            return True
    return False


def _effect_of(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg)


def _names_of(instruction: dis.Instruction) -> tuple[str, ...]:
    names: str | tuple[str, ...] = instruction.argval
    return names if isinstance(names, tuple) else (names,)
