"""Show the time of each step of a model, with the nodes that it does the work of."""

from __future__ import annotations

import argparse
import dataclasses
import json

from onnxweld import Profile
from onnxweld._cli.inputs import add_model_arguments, count, open_model
from onnxweld._cli.terminal import duration, print_table
from onnxweld._profile import profile_session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser)
    parser.add_argument("--repeat", type=count, help="rounds to time (default: 10)")
    parser.add_argument("--number", type=count, help="calls in a round (default: as many as take 10 ms)")
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")


def execute(options: argparse.Namespace) -> None:
    """Run the command."""
    session, feeds = open_model(options)
    result = profile_session(session, feeds, options.repeat, options.number)
    if options.json:
        print(json.dumps(dataclasses.asdict(result)))
    else:
        _print_profile(result)


def _print_profile(result: Profile) -> None:
    rows = [
        [
            str(row["index"]),
            "  " * row["depth"] + row["op_type"],
            duration(row["median"]),
            f"{row['share']:.1%}",
            ", ".join(row["nodes"]),
        ]
        for row in result.rows
    ]
    print_table(["#", "step", "time", "share", "nodes"], rows, right=["#", "time", "share"])
    for batch_size, wall in result.wall.items():
        print(f"\nAn unprofiled call at batch size {batch_size} takes {duration(wall['median'])}.")
