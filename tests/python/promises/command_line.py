"""The commands, with their arguments, flags, defaults and choices, a line each."""

import argparse
import contextlib
from unittest import mock

from onnxweld import _cli

COUNTS = {None: "a value", 0: "no value", "?": "an optional value", "*": "any number of values", "+": "values"}


def the_parser():
    stopped = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with stopped as parse_args, contextlib.suppress(SystemExit):
        _cli.main([])
    return parse_args.call_args.args[0]


def action_lines(path, action):
    line = f"{path}: takes {COUNTS.get(action.nargs, action.nargs)}"
    if action.option_strings and action.required:
        line += ", required"
    if action.nargs != 0 and action.default not in (None, argparse.SUPPRESS, []):
        line += f", by default {action.default!r}"
    yield line
    if isinstance(action, argparse._AppendAction):
        yield f"{path} may be repeated"
    yield from (f"{path} may be {choice}" for choice in sorted(action.choices or ()))


def lines(parser=None):
    parser = parser or the_parser()
    arguments = [action for action in parser._actions if not action.option_strings]
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    yield parser.prog
    for flag, action in sorted(flags.items()):
        yield from action_lines(f"{parser.prog} {flag}", action)
    for place, action in enumerate(arguments, 1):
        if isinstance(action, argparse._SubParsersAction):
            for _, command in sorted(action.choices.items()):
                yield from lines(command)
        else:
            yield from action_lines(f"{parser.prog} argument {place}", action)
