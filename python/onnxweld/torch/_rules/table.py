"""The rules by the names of torch's operators, and two ways to enter one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}


def translates(names: str) -> Callable[[_Rule], _Rule]:
    """Enter a rule for some operators, whose names have spaces between."""

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def by_table(rule: Callable[..., Any], **op_types: str) -> None:
    """Enter a rule for each keyword, with ONNX's operator for it as the first argument."""
    RULES.update({name: functools.partial(rule, op_type) for name, op_type in op_types.items()})
