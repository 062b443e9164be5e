"""The shape of the source, which `make lint` cannot see."""

import ast
from pathlib import Path

import pytest

import econbayes as eb
from econbayes.models.model import Model

SOURCE = Path(eb.__file__).parent
MODELS = [kind for name in eb.__all__ if isinstance(kind := getattr(eb, name), type) and issubclass(kind, Model)]


@pytest.mark.parametrize("model", MODELS)
def test_a_model_has_one_parent_and_at_most_four_classes_behind_it(model):
    ours = [kind for kind in model.__mro__ if kind.__module__.startswith("econbayes")]
    assert len(ours) <= 5
    assert all(len(kind.__bases__) == 1 for kind in ours)


def test_no_folder_holds_more_than_fifteen_modules():
    sizes = {path.parent: len(list(path.parent.glob("[!_]*.py"))) for path in SOURCE.rglob("__init__.py")}
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}


def test_no_analysis_plot_or_report_imports_a_concrete_model():
    """The analyses of a `NormalMixture` are its own."""
    paths = [SOURCE / "plot.py", *SOURCE.glob("analysis/**/*.py"), *SOURCE.glob("presentation/*.py")]
    imported = {
        node.name for path in paths for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.alias)
    }
    assert imported & {model.__name__ for model in MODELS} <= {"NormalMixture"}
