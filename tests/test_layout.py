"""Rules of the layout that the import linter does not check."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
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


def source_trees():
    for path in (ROOT / "pymc_bftest").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        yield ".".join(parts).removesuffix(".__init__"), ast.parse(path.read_text(encoding="utf-8"))


def test_no_modules_import_each_other_in_a_circle():
    trees = dict(source_trees())
    imports = {
        name: {
            full if (full := f"{node.module}.{alias.name}") in trees else node.module
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        for name, tree in trees.items()
    }
    assert set(TopologicalSorter(imports).static_order()) >= set(trees)


def test_a_class_name_has_one_meaning():
    nodes = (node for _, tree in source_trees() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
