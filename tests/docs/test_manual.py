"""The README and the manual say what the library does."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import pymc_bftest as bft

ROOT = Path(__file__).parents[2]


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [path for path in sorted((ROOT / "docs").rglob("*.md")) if blocks(path, "python")]


def test_the_readme_shows_the_example_and_its_output(capsys):
    example, readme = ROOT / "examples" / "sleep.py", ROOT / "README.md"
    assert blocks(readme, "python")[0] == example.read_text()
    # By two-dimensional quadrature in SciPy.
    assert runpy.run_path(str(example))["result"].bf == pytest.approx(11.891, abs=5e-4)
    assert capsys.readouterr().out.splitlines()[0] == blocks(readme, "text")[0].splitlines()[0]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)
    assert namespace["bft"] is bft


@pytest.mark.parametrize("name", bft.__all__)
def test_a_public_name_has_an_example_and_is_in_the_reference(name):
    assert re.search(rf"\b{name}\b", (ROOT / "docs" / "api.md").read_text())
    if not inspect.ismodule(thing := getattr(bft, name)):
        assert ">>>" in thing.__doc__


def test_the_map_of_the_source_names_only_what_exists():
    quoted = re.findall(r"`([^`\s]+)`", (ROOT / "docs" / "internals.md").read_text())
    paths = [name for name in quoted if re.search(r"(/|\.pyi?|\.md|\.json)$", name)]
    assert len(paths) > 50
    files = [*ROOT.glob("[a-z]*/"), *(ROOT / "pymc_bftest").glob("*/"), ROOT]
    assert [name for name in paths if not any((base / name).exists() for base in files)] == []
    source = "".join(path.read_text() for path in (ROOT / "pymc_bftest").rglob("*.py"))
    names = {part for name in quoted if re.fullmatch(r"[\w.]+", name) for part in name.split(".")}
    assert [name for name in names - {"py", "pyi"} if name not in source] == []
