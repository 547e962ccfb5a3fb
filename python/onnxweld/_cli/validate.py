"""Convert scikit-learn's estimators with skl2onnx, and check and time them on each runtime."""

from __future__ import annotations

import argparse
import functools
import inspect

from onnxweld._cli.arguments import NAME_LIST, count, counts, partition
from onnxweld._cli.results import add_result_arguments, finish
from onnxweld.bench._run import DEFAULT_RUNTIMES
from onnxweld.bench._validate import BATCH_SIZES, RUNTIMES, validate_sklearn
from onnxweld.bench._validate.problems import DTYPES, PROBLEMS

#: The options of `validate_sklearn` that have a flag here. One that is not given is left to its default.
_OPTIONS = inspect.signature(validate_sklearn).parameters.keys() - {"output", "executor", "on_error", "progress"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add = parser.add_argument_group("what to convert", argument_default=argparse.SUPPRESS).add_argument
    add("--models", **NAME_LIST, help="estimators, or patterns with * (default: all that skl2onnx converts)")
    add("--exclude", **NAME_LIST, help="likewise, to leave out")
    add("--problems", **NAME_LIST, help=f"of {', '.join(PROBLEMS)}")
    add("--dtypes", **NAME_LIST, help=f"of {', '.join(DTYPES)}")
    add("--opsets", type=counts, action="extend", metavar="N,...", help="default: skl2onnx's own")
    add("--partition", type=partition, metavar="I/N", help="the I-th of N parts, from 0")

    group = parser.add_argument_group("running", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("--runtimes", **NAME_LIST, help=f"of {', '.join(RUNTIMES)} (default: {','.join(DEFAULT_RUNTIMES)})")
    sizes = group.add_mutually_exclusive_group().add_argument
    sizes("--batch-sizes", type=counts, metavar="N,...", help=f"default: {','.join(map(str, BATCH_SIZES))}")
    sizes("--no-timing", dest="batch_sizes", action="store_const", const=(), help="only compare the results")
    add("--node-time", action="store_true", help="time each step of each graph too")
    add("--repeat", type=count, metavar="N", help="timed rounds (default: 5)")
    add("--time-limit", type=float, metavar="SECONDS", help="for each stage of each row (default: 60)")
    add_result_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    """Run the command."""
    given = {name: value for name, value in vars(options).items() if name in _OPTIONS}
    return finish(options, functools.partial(validate_sklearn, **given))
