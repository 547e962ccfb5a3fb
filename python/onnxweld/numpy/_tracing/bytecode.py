"""What the statement that a frame is running says of a traced array."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from types import FrameType


def targets_in(frame: FrameType) -> int | None:
    """Give the number of targets, if a frame is running an assignment such as `a, b = x`."""
    running = _from(list(dis.get_instructions(frame.f_code)), frame.f_lasti)[0]
    return running.arg if running.opname == "UNPACK_SEQUENCE" else None


def asks_for_class(frame: FrameType) -> bool:
    """Tell whether a frame that reads a `__class__` does so itself, or by a `case`, and not through a function."""
    running = [each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti][-1]
    return running.opname == "MATCH_CLASS" or (running.opname == "LOAD_ATTR" and running.argval == "__class__")


def assertion_in(frame: FrameType) -> tuple[bool, str] | None:
    """For a condition that only decides whether to raise, give the truth that avoids it, and the error's message."""
    code = list(dis.get_instructions(frame.f_code))
    rest = _from(code, frame.f_lasti)
    # From Python 3.13, the instruction before a jump takes the truth.
    jump, *following = rest[1:] if rest[0].opname in ("TO_BOOL", "COMPARE_OP") else rest
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_if = jump.opname.endswith("TRUE")
    for truth, path in ((jumps_if, following), (not jumps_if, _from(code, jump.argval))):
        if (message := _raised_by(path)) is not None:
            return truth, message
    return None


def _from(code: Sequence[dis.Instruction], offset: int) -> list[dis.Instruction]:
    return [each for each in code if each.offset >= offset and each.opname != "EXTENDED_ARG"]


def _raised_by(path: Sequence[dis.Instruction]) -> str | None:
    """Give the fixed words of an error that these instructions raise, before any branch or return."""
    words: list[str] = []
    for instruction in path:
        if instruction.opname == "RAISE_VARARGS":
            return "...".join(words).strip() or "an assertion failed"
        if instruction.opcode in dis.hasjrel + dis.hasjabs or instruction.opname.startswith(("RETURN", "YIELD")):
            break
        if instruction.opname == "LOAD_CONST" and isinstance(instruction.argval, str):
            words.append(instruction.argval)
    return None
