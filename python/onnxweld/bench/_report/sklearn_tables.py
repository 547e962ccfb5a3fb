"""The tables of a sweep over scikit-learn's estimators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean

from onnxweld._report.page import Cell, Number
from onnxweld.bench._report import cells
from onnxweld.bench._report.cells import Table
from onnxweld.bench._report.merging import case_of, grouped, name_of, runtime_of, runtimes_in, spelt, varying_settings
from onnxweld.bench._results import Row, has_failed

#: A browser is slow to sort and filter more lines.
_MOST_NODES = 5000


def counts(rows: Sequence[Row]) -> Table:
    """Count each runtime's outcomes, and the cases that it alone gets right."""
    by_runtime, alone = grouped(rows, runtime_of), _right_alone(rows)
    lines = [
        [name, *cells.tally(by_runtime[name]), cells.count(alone[name]) if len(by_runtime) > 1 else None]
        for name in runtimes_in(rows)
    ]
    caption = "A case is an estimator with a problem, a dtype, converter options and an opset."
    return Table(
        "Agreement with scikit-learn", caption, ["runtime", *cells.OUTCOMES, "pass rate", "right alone"], lines
    )


def _right_alone(rows: Sequence[Row]) -> Counter[str]:
    """A case that only one runtime was given says nothing of the others."""
    shared = (same for same in grouped(rows, case_of).values() if len(same) > 1)
    right = ([runtime_of(row) for row in same if row["status"] == "ok"] for same in shared)
    return Counter(names[0] for names in right if len(names) == 1)


def stages(rows: Sequence[Row]) -> Table:
    """Count where each runtime's cases went wrong."""
    runtimes = runtimes_in(rows)
    groups = grouped(filter(has_failed, rows), lambda row: (str(row.get("stage") or ""), str(row["status"])))
    lines: list[list[Cell]] = []
    for stage_and_status, same in sorted(groups.items()):
        found = Counter(map(runtime_of, same))
        lines.append([*stage_and_status, *(cells.count(found[name]) for name in runtimes)])
    return Table("Failures by stage", "The cases that are not ok.", ["stage", "status", *runtimes], lines, keys=2)


def speedups_of(row: Row) -> dict[int, float]:
    """Give a right row's speed-ups over scikit-learn, by batch size."""
    found = (row.get("speedups") or {}) if row["status"] == "ok" else {}
    return {int(size): ratio for size, ratio in found.items() if ratio}


def speedups_by_size(rows: Sequence[Row]) -> dict[str, dict[int, list[float]]]:
    """Gather each runtime's speed-ups at each batch size."""
    gathered: dict[str, dict[int, list[float]]] = {name: {} for name in runtimes_in(rows)}
    for row in rows:
        for size, ratio in speedups_of(row).items():
            gathered[runtime_of(row)].setdefault(size, []).append(ratio)
    return {name: dict(sorted(by_size.items())) for name, by_size in gathered.items() if by_size}


def speedups(rows: Sequence[Row]) -> Table:
    """Sum up the speed-ups at each batch size."""
    lines: list[list[Cell]] = []
    for name, by_size in speedups_by_size(rows).items():
        for size, ratios in by_size.items():
            figures = map(cells.factor, (geometric_mean(ratios), max(ratios), min(ratios)))
            lines.append([name, cells.count(size), cells.count(len(ratios)), *figures])
    columns = ["runtime", "batch size", "cases", "geometric mean", "greatest", "least"]
    return Table("Speed-ups over scikit-learn", "Over the cases that each runtime gets right.", columns, lines, keys=2)


def cases(rows: Sequence[Row]) -> Table:
    """Give a line for each row."""
    sizes = sorted({size for row in rows for size in speedups_of(row)})
    lines = [
        [
            str(row["model"]),
            *(spelt(row[key]) if row.get(key) else None for key in ("problem", "dtype", "converter_options")),
            cells.count(row.get("opset")),
            runtime_of(row),
            cells.status(row),
            *(cells.difference(row.get(key)) for key in ("abs_error", "rel_error")),
            *map(cells.factor, map(speedups_of(row).get, sizes)),
        ]
        for row in rows
    ]
    keys = ["model", "problem", "dtype", "options", "opset", "runtime"]
    columns = [*keys, "status", "abs error", "rel error", *(f"N={size:,}" for size in sizes)]
    caption = "The worst difference from scikit-learn, and the speed-up over it at each batch size."
    return Table("Cases", caption, columns, lines, keys=len(keys), is_detail=True)


def failures(rows: Sequence[Row]) -> Table:
    """Give a line for each thing that went wrong with a case, however many runtimes it stopped."""
    varying = varying_settings(rows)

    def cause(row: Row) -> tuple[str, str, str | None, str | None]:
        return name_of(row, varying), row["status"], row.get("stage"), row.get("error")

    lines = [
        [name, ", ".join(runtimes_in(same)), cells.status(same[0]), stage, error]
        for (name, _, stage, error), same in grouped((row for row in rows if row["status"] != "ok"), cause).items()
    ]
    columns = ["model", "runtimes", "status", "stage", "message"]
    return Table("Failures", "What was wrong, failed or was skipped.", columns, lines, keys=2, is_detail=True)


def nodes(rows: Sequence[Row]) -> Table:
    """Give a line for each node that was timed, or for the slowest of very many."""
    varying = varying_settings(rows)
    timed = [(row, node) for row in rows for node in row.get("node_times") or []]
    kept = sorted(sorted(range(len(timed)), key=lambda place: -timed[place][1]["median"])[:_MOST_NODES])
    lines = [
        [
            name_of(row, varying),
            runtime_of(row),
            str(node["name"]),
            str(node["op_type"]),
            cells.seconds(node["median"]),
            None if node.get("share") is None else Number(node["share"], f"{node['share']:.0%}", node["share"]),
        ]
        for row, node in (timed[place] for place in kept)
    ]
    caption = "Medians, and each one's share of its model's time."
    if len(kept) < len(timed):
        caption += f" These are the slowest {len(kept):,} of {len(timed):,}; a .csv report has all."
    columns = ["model", "runtime", "node", "operator", "time", "share"]
    return Table("Time per node", caption, columns, lines, keys=3, is_detail=True)
