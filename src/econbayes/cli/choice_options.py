"""The options by which a command reads choices, in any layout, and constrains their model."""

import inspect
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

import econbayes as eb
from econbayes.cli.running import UsageError


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class ChoiceOptions:
    layout: Literal["long", "numbered", "wide", "design", "cho", "best-worst", "qualtrics"] | None = None
    """By default cho for such a file, design with --answers, numbered with --answer, and otherwise long."""
    unit: str | None = None
    """Who chose. Without it, every task is a unit of its own."""
    task: str | None = None
    """The task, within its unit."""
    alternative: str | None = None
    """The alternative's name."""
    chosen: str | None = None
    """Marks the chosen row: 0/1, yes/no or true/false. Wide: names the chosen alternative."""
    available: str | None = None
    """Marks the rows that were on offer."""
    outside: str | None = None
    """The alternative that stands for choosing nothing."""
    weight: str | None = None
    """Each unit's weight in summaries and shares."""
    missing: Literal["error", "drop"] = "error"
    """What to do with a task that is incomplete."""
    levels: Path | None = None
    """A file of names for coded levels."""
    buy: str | None = None
    """The dual response. Design: the text that its columns' names share."""
    none: bool | None = None
    """Whether choosing nothing was on offer, as the number after the last alternative."""
    answer: str | None = None
    """Numbered: the number of the chosen alternative."""
    alternatives: str | None = None
    """Wide: as the headers spell them, such as "A,B,C" or "1=TRAIN,2=CAR"."""
    answers: Path | None = None
    """Design, best-worst: the file of answers."""
    version_column: str | None = None
    """Design, best-worst: the answers' column of versions."""
    tasks: str | None = None
    """Design, Qualtrics: the text that the names of the columns of answers share."""
    coded: Literal["position", "item"] | None = None
    """Best-worst: what the answers are."""
    best: str | None = None
    """Best-worst: the text that the names of those columns share. Qualtrics: the answer that marks the best."""
    worst: str | None = None
    """Best-worst, design: the text that the names of the columns of worst choices share."""
    anchor: str | None = None
    """Best-worst: the text that the names of the columns which say whether each item would be bought share."""
    prices: Path | None = None
    """A file of conditional prices, with columns such as brand, price and amount."""

    def read(self, data: Path) -> "eb.ChoiceData":
        given = {
            name: value
            for name, value in asdict(self).items()
            if value is not None and name not in ("layout", "prices")
        }
        implied = (
            "cho"
            if data.suffix.lower() == ".cho"
            else "design"
            if self.answers
            else "numbered"
            if self.answer
            else "long"
        )
        layout = self.layout or implied
        reader = getattr(eb.read, layout.replace("-", "_"))
        takes = dict(list(inspect.signature(reader).parameters.items())[1:])
        if layout == "long":
            takes |= inspect.signature(eb.ChoiceData).parameters
            reader = reader if self.levels or self.buy else eb.ChoiceData
        if self.version_column:
            given["version"] = given.pop("version_column")
        if self.alternatives:
            pairs = [part.partition("=") for part in self.alternatives.split(",")]
            given["alternatives"] = {code: name or code for code, _, name in pairs}
        needed = [
            name
            for name, parameter in takes.items()
            if parameter.default is parameter.empty and name not in ("data", "roles")
        ]
        if lacking := [name for name in needed if name not in given]:
            raise UsageError(f"The layout {layout} needs {' and '.join(f'--{name}' for name in lacking)}.")
        if extra := [name for name in given if name not in takes]:
            raise UsageError(f"The layout {layout} takes no {' or '.join(f'--{name}' for name in extra)}.")
        choices: eb.ChoiceData = reader(data, **given)
        return choices.with_prices(self.prices) if self.prices else choices

    def read_answers(self, data: Path) -> "eb.ChoiceData":
        if self.layout in ("design", "best-worst") and not self.answers:
            raise UsageError("A fit needs the answers. Name their file with --answers.")
        if self.task and not (self.chosen or self.answer or self.answers):
            raise UsageError("A fit needs the choices. Name their column with --chosen.")
        return self.read(data)


def as_mapping(option: str, texts: list[str] | None) -> dict[str, Any]:
    """From options of the form name=value."""
    if faulty := [text for text in texts or [] if "=" not in text]:
        raise UsageError(f"--{option} has the form name=value, not {faulty[0]!r}.")
    return {name.strip(): value.strip() for name, _, value in (text.rpartition("=") for text in texts or [])}


def as_levels(option: str, texts: list[str] | None) -> dict[str, list[str]]:
    """From options of the form size=S|M."""
    return {name: as_items(text) for name, text in as_mapping(option, texts).items()}


def as_items(text: str) -> list[str]:
    return [item.strip() for item in text.split("|")]


def as_prohibitions(texts: list[str] | None) -> list[dict[str, list[str]]]:
    """From options of the form brand=Acme&size=S|M. An & that no name and = follow is part of a level."""
    return [as_levels("prohibit", re.split(r"&(?=[^&=]+=)", text)) for text in texts or []]


def as_number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"--{option} needs a number, not {text!r}.") from None
