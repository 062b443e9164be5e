"""Runs the studies whose names start with the arguments. Without any it runs all, and rewrites the manual's table."""

import argparse
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

from calibration.harness import STUDIES, replicate, tabulate

PAGE = Path(__file__).parents[2] / "docs" / "calibration.md"


def write_page(tables):
    lines = ["| Model | Data | Interval | Samples | Bias | Coverage |", "| --- | --- | --- | ---: | ---: | ---: |"]
    for name in sorted(tables, key=lambda name: STUDIES[name].model):
        labels = STUDIES[name].model, STUDIES[name].shape.replace("|", r"\|")
        for kind, row in tables[name].iterrows():
            coverage = f"{100 * row.coverage:.1f} ± {100 * row.error:.1f}"
            lines.append(f"| {' | '.join(labels)} | {kind} | {row.samples} | {row.bias:+.2f} | {coverage} |")
            labels = "", ""
    table = "\n".join(lines) + "\n"
    PAGE.write_text(re.sub(r"^\| Model \|.*\n(\|.*\n)*", lambda _: table, PAGE.read_text("utf-8"), flags=re.M), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*")
    parser.add_argument("--replications", type=int, help="in place of each study's own number")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    arguments, tables = parser.parse_args(), {}
    with ProcessPoolExecutor(arguments.processes) as pool:
        for name, study in STUDIES.items():
            if name.startswith(tuple(arguments.prefixes) or ""):
                started, numbers = time.perf_counter(), range(arguments.replications or study.replications)
                tables[name] = tabulate(list(pool.map(partial(replicate, name), numbers)))
                print(f"\n{name}: {study.model}, {study.shape} ({time.perf_counter() - started:.0f} s)")
                print(tables[name].to_string(float_format="{:.3f}".format), flush=True)
    if not arguments.prefixes and not arguments.replications:
        write_page(tables)
    holds = pd.concat(tables)["holds"]
    print(f"\n{holds.sum()} of {len(holds)} hold", *holds.index[~holds], sep="\n")
    return int(not holds.all())


if __name__ == "__main__":
    sys.exit(main())
