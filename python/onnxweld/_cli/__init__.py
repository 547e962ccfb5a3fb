"""The `onnxweld` command. Each subcommand is a module with `add_arguments` and `execute`, which may give a status."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from onnxweld import Error, __version__
from onnxweld._cli import bench, compare, grad, profile, run, show, train, validate
from onnxweld._text import plain

_COMMANDS = {
    "run": run,
    "show": show,
    "profile": profile,
    "compare": compare,
    "grad": grad,
    "train": train,
    "bench": bench,
    "validate": validate,
}
_BAD_USE = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    parser = argparse.ArgumentParser(prog="onnxweld", description="Run, inspect and train ONNX models.")
    parser.add_argument("--version", action="version", version=f"onnxweld {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    status = 0
    try:
        status = _COMMANDS[options.command].execute(options) or 0
        sys.stdout.flush()
    except (Error, ImportError, MemoryError) as error:
        print(f"onnxweld: {plain(str(error) or 'out of memory')}", file=sys.stderr)
        return _BAD_USE
    except BrokenPipeError:
        # The reader has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
