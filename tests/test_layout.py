"""Tests and benchmarks share problems through references/, and never import each other."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "tests": {"benchmarks"},
    "benchmarks": {"tests"},
    "references": {"tests", "benchmarks"},
    "pymc_bftest": {"tests", "benchmarks", "references"},
}


def imported_packages(source):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            found.add(node.module)
    return {name.partition(".")[0] for name in found}


def test_imports_are_found_in_any_form():
    source = "import a.b as c, d\nfrom . import e\ndef f():\n    from g.h import i"
    assert imported_packages(source) == {"a", "d", "g"}


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_a_folder_imports_only_what_it_may(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        assert not imported_packages(path.read_text(encoding="utf-8")) & FORBIDDEN[folder], path
