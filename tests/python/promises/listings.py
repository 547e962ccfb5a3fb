"""The stored listings, and how the package differs from them."""

import ast
import re
from pathlib import Path

from promises import command_line, python_names, result_keys

LISTERS = {
    Path(__file__).with_name("python_names.txt"): python_names.lines,
    Path(__file__).with_name("result_keys.txt"): result_keys.lines,
    Path(__file__).with_name("command_line.txt"): command_line.lines,
}


def subject_of(line):
    return re.split(r"\(|:| = ", line)[0]


def parameters_in(line):
    """Give a signature's positional parameters and its others, each as its kind, name and default."""
    found = ast.parse(f"def f{line[line.index('(') : line.rindex(')') + 1]}: ...").body[0].args
    kinds = ["position"] * len(found.posonlyargs) + ["either"] * len(found.args)
    defaults = [None] * (len(kinds) - len(found.defaults)) + found.defaults
    positional = zip(kinds, found.posonlyargs + found.args, defaults, strict=True)
    keywords = [("keyword", *pair) for pair in zip(found.kwonlyargs, found.kw_defaults, strict=True)]
    rest = [(kind, "", "()") for kind, name in (("*", found.vararg), ("**", found.kwarg)) if name]

    def as_text(parameters):
        return [(kind, name.arg, default and ast.unparse(default)) for kind, name, default in parameters]

    return as_text(positional), {*as_text(keywords), *rest}


def only_adds_options(old, new):
    """Say whether every call of the old signature means the same under the new one."""
    are_signatures = all(re.match(r"[\w.]+\(", line) for line in (old, new))
    if not are_signatures or old.rpartition(")")[2] != new.rpartition(")")[2]:
        return False
    (old_positional, old_others), (new_positional, new_others) = parameters_in(old), parameters_in(new)
    kept, appended = new_positional[: len(old_positional)], new_positional[len(old_positional) :]
    if kept != old_positional or not old_others <= new_others or (appended and ("*", "", "()") in old_others):
        return False
    return all(default for _, _, default in [*appended, *(new_others - old_others)])


def differences(stored, live):
    """Give the breaks and the additions, as lines of a message."""
    new = {subject_of(line): line for line in live if line not in stored}
    breaks, additions = [], []
    for old in (line for line in stored if line not in live):
        if (now := new.pop(subject_of(old), None)) is None:
            breaks.append(f"removed: {old}")
        elif only_adds_options(old, now):
            additions.append(f"extended: {now}")
        else:
            breaks.append(f"changed: {old}\n       to: {now}")
    for line in new.values():
        command = line.partition(" -")[0]
        is_new_duty = line.endswith(", required") and command in stored
        (breaks if is_new_duty else additions).append(f"added: {line}")
    return breaks, additions


def message_for(path, breaks, additions):
    sections = {
        f"BREAK: code that relies on {path.name} would stop working. Put these back as they were.": breaks,
        f"ADDITION: {path.name} lacks these. If they are to be public for good, run `make promises`.": additions,
    }
    return "\n".join("\n  ".join([heading, *lines]) for heading, lines in sections.items() if lines)
