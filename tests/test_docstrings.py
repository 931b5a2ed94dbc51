"""Every public name documents its parameters and errors, and has an example that runs."""

import doctest
import inspect
import re

import polars as pl
import pytest

import tallyveil

NAMES = [name for name in tallyveil.__all__ if name != "__version__"]


@pytest.mark.parametrize("name", NAMES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    found = doctest.DocTestFinder().find(getattr(tallyveil, name), name, globs={"tv": tallyveil, "pl": pl})
    assert any(each.examples for each in found if each.name == name)
    for each in found:
        (tmp_path / each.name).mkdir()
        monkeypatch.chdir(tmp_path / each.name)
        monkeypatch.setenv("TALLYVEIL_LEDGER", str(tmp_path / f"{each.name}.sqlite"))
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(each).failed


@pytest.mark.parametrize("name", [name for name in NAMES if inspect.isfunction(getattr(tallyveil, name))])
def test_a_function_names_its_parameters_and_errors(name):
    function = getattr(tallyveil, name)
    text = inspect.getdoc(function)
    assert "Raises:" in text
    described = text + (tallyveil.Release.table.__doc__ if "`Release.table`" in text else "")
    described += inspect.getsource(tallyveil.Ledger) if name == "ledger" else ""
    assert [each for each in inspect.signature(function).parameters if not re.search(rf"\b{each}[:`]", described)] == []
