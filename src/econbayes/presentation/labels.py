"""Readable names for the rows of a table."""

import re
from collections.abc import Mapping

_PARAMETERS = {"coef_sd": "sd of {}", "cutpoints": "cutpoint {}", "coef": "{}", "cov": "covariance of {}"}
_POWERS = {"2": "²", "3": "³"}


def readable(name: str, labels: Mapping[str, str]) -> str:
    """`labels` renames whole rows, or columns of the data wherever they stand as a term or a factor."""
    if name in labels:
        return labels[name]
    if (match := re.fullmatch(r"(\w+)\[(.*)\]", name)) and match[1] in _PARAMETERS:
        return _PARAMETERS[match[1]].format(readable(match[2], labels))
    if match := re.fullmatch(r"([^~\[]+)~(.+)", name):
        return f"{readable(match[1], labels)}: {readable(match[2], labels)}"
    if match := re.fullmatch(r"([^:\[(]+): (.+)", name):  # a marginal effect
        return f"{readable(match[1], labels)}: {match[2]}"
    return " × ".join(_factor(part, labels) for part in _outside_brackets(name))


def _outside_brackets(term: str) -> list[str]:
    """The factors of an interaction."""
    parts, depth = [""], 0
    for sign in term:
        depth += (sign in "([") - (sign in ")]")
        parts[-1:] = [parts[-1], ""] if sign == ":" and not depth else [parts[-1] + sign]
    return parts


def _factor(text: str, labels: Mapping[str, str]) -> str:
    if match := re.fullmatch(r"(?:C\(`?([^,`()]+)`?(?:,.*)?\)|([^\[(]+))\[T\.(.*)\]", text):
        return f"{labels.get(column := match[1] or match[2], column)}: {match[3]}"
    if match := re.fullmatch(r"I\((\w+) \*\* ([23])\)", text):
        return labels.get(match[1], match[1]) + _POWERS[match[2]]
    return labels.get(text, text[2:-1] if re.fullmatch(r"I\([^()]*\)", text) else text)
