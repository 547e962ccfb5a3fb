"""The package has the names, keys and flags that the .txt files beside this one list, and no others."""

import pkgutil
from pathlib import Path

import pytest

import onnxweld
from promises import python_names
from promises.listings import LISTERS, differences, message_for


@pytest.mark.parametrize("path", LISTERS, ids=lambda path: path.stem)
def test_the_package_is_as_listed(path):
    if message := message_for(path, *differences(path.read_text().splitlines(), list(LISTERS[path]()))):
        pytest.fail(message, pytrace=False)


def public_modules(folder, suffix=""):
    yield suffix
    for module in pkgutil.iter_modules([str(folder)]):
        if module.name[0] != "_":
            yield from public_modules(folder / module.name, f"{suffix}.{module.name}")


def test_every_public_module_is_listed():
    assert sorted(public_modules(Path(onnxweld.__file__).parent)) == python_names.MODULES


@pytest.mark.parametrize(
    ("stored", "live", "verdict"),
    [
        (["f(a, *, b=1)"], ["f(a, *, b=1)"], ""),
        (["f(a)"], ["f(a)", "g()"], "ADDITION"),
        (["f(a, *, c=1)"], ["f(a, *, b=None, c=1)"], "ADDITION"),
        (["f(a)"], ["f(a, b=0, **others)"], "ADDITION"),
        (["run"], ["run", "run --fast: takes no value"], "ADDITION"),
        (["run"], ["run", "fit", "fit --data: takes a value, required"], "ADDITION"),
        (["f(a)", "g()"], ["f(a)"], "BREAK"),
        (["f(a)"], ["f(b)"], "BREAK"),
        (["f(a)"], ["f(a, /)"], "BREAK"),
        (["f(a)"], ["f(a, *, b)"], "BREAK"),
        (["f(a=1)"], ["f(a=2)"], "BREAK"),
        (["f(a=1)"], ["f(b=0, a=1)"], "BREAK"),
        (["f(*, a=1)"], ["f(*, a=2)"], "BREAK"),
        (["f(*rest)"], ["f(a=0, *rest)"], "BREAK"),
        (["C.f(a) of the class"], ["C.f(a)"], "BREAK"),
        (["C.size = (1, 2)"], ["C.size = (1, 2, 3)"], "BREAK"),
        (["run -n: takes a value, by default (1, 2)"], ["run -n: takes a value, by default (1, 3)"], "BREAK"),
        (["run"], ["run", "run --data: takes a value, required"], "BREAK"),
    ],
)
def test_a_break_is_told_from_an_addition(stored, live, verdict):
    message = message_for(Path("names.txt"), *differences(stored, live))
    assert [line.partition(":")[0] for line in message.splitlines() if line[0] != " "] == verdict.split()
