"""What docs/architecture.md promises of the source's shape, where import-linter cannot check it."""

import ast
import tomllib
from collections import Counter

from tests.helpers import ROOT
from ulpwatch.subjects import registry

FOLDERS = ("ulpwatch", "service", "reports", "engine", "subjects", "kernels", "reference")
MODULES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]


def test_no_folder_has_more_than_a_dozen_modules():
    counts = Counter(path.parent for path in MODULES if not path.name.startswith("__"))
    assert max(counts.values()) <= 12


def test_each_type_name_is_defined_once():
    names = Counter()
    for node in (node for path in MODULES for node in ast.parse(path.read_text()).body):
        name = getattr(node.targets[0], "id", "") if isinstance(node, ast.Assign) else ""
        name = (node.name if isinstance(node, ast.ClassDef) else name).lstrip("_")
        names[name] += name[:1].isupper() and not name.isupper()
    assert [name for name, count in names.items() if count > 1] == []


def test_every_folder_is_packaged():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in MODULES}
    assert {name.removeprefix("ulpwatch.") for name in listed} == folders


def test_every_kind_of_subject_has_its_adapter():
    for kind in registry.KINDS:
        assert callable(registry.adapter(kind).load)
