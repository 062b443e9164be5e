"""Runs the manual's examples, and writes what each one shows below it.

Usage:  python docs/outputs.py [PAGE ...]
"""

import ast
import contextlib
import io
import re
import sys
import tempfile
import textwrap
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.S | re.M)
_MOST_LINES = 18
_DISPLAY = "display.float_format", "{:.3f}".format, "display.width", 110, "display.max_columns", 12


def shown_by(code, names):
    """What it prints, and then the value of its last line, as in a notebook."""
    *statements, last = ast.parse(code).body
    is_value = isinstance(last, ast.Expr)
    with (
        contextlib.redirect_stdout(io.StringIO()) as screen,
        pd.option_context(*_DISPLAY),
        np.printoptions(legacy="1.25"),
    ):
        exec(compile(ast.Module(statements if is_value else [*statements, last], []), "example", "exec"), names)
        value = eval(compile(ast.Expression(last.value), "example", "eval"), names) if is_value else None
        if value is not None and not hasattr(value, "savefig"):
            print(value)
    text = re.sub(r"\d+\.\d{7,}", lambda number: f"{float(number[0]):.4g}", screen.getvalue().strip("\n"))
    lines = [part.rstrip() for line in text.splitlines() for part in textwrap.wrap(line, 120) or [""]]
    lines = lines if len(lines) <= _MOST_LINES + 1 else [*lines[:_MOST_LINES], "…"]
    return "".join(f"{line}\n" for line in lines)


def with_outputs(text):
    names = {}

    def rewritten(example):
        output = shown_by(example[1], names)
        return f"```python\n{example[1]}```\n" + f"\n```text\n{output}```\n" * bool(output)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return EXAMPLE.sub(rewritten, text)


if __name__ == "__main__":
    matplotlib.use("agg")
    for page in map(Path, sys.argv[1:] or PAGES):
        page.write_text(with_outputs(page.read_text(encoding="utf-8")), encoding="utf-8")
