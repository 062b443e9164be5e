"""R's .rds and .RData files."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from econbayes.data.io.labelled import Labeller
from econbayes.errors import DataError, listing, suggestion, unreadable

R_FILES = (".rds", ".rda", ".rdata")


def read_r(path: Path, name: str | None, encoding: str | None, labeller: Labeller) -> pd.DataFrame:
    """Without a `name`, the only table in the file. One in a list goes by its own name, or by `list$name`."""
    import rdata

    def data_frame(columns: Mapping[str, Any], _: object) -> pd.DataFrame:
        return pd.concat([_column(str(key), vector, labeller) for key, vector in columns.items()], axis=1)

    constructors: Any = {
        "data.frame": data_frame,
        "factor": lambda codes, attrs: _factor(codes, attrs, False),
        "ordered": lambda codes, attrs: _factor(codes, attrs, True),
        "Date": lambda days, _: pd.to_datetime(_plain(days), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(_plain(seconds), unit="s"),
        "haven_labelled": lambda values, attrs: (values, attrs.get("labels")),
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # about classes, such as a tibble's, that add nothing we need
            parsed = rdata.parser.parse_file(path, extension=path.suffix.lower())
            kinds, node = rdata.parser.RObjectType, parsed.object
            while node.info.type is kinds.LIST:  # a saved workspace's functions would stop the conversion
                attribute_value, node = node.value
                attribute_value.info.type = (
                    kinds.NILVALUE if attribute_value.info.type is kinds.CLO else attribute_value.info.type
                )
            encoding = encoding or parsed.extra.encoding or "utf-8"
            content = rdata.conversion.convert(parsed, constructors, default_encoding=encoding)
        tables = dict(_tables("", content))
    except Exception as error:  # the parser has no class of errors of its own
        raise unreadable(path, error) from error
    found = [table for table in tables if name in (None, table, table.rpartition("$")[2])]
    if not tables:
        raise DataError(f"{path.name} holds no data frame or matrix.")
    if not found:
        raise DataError(f"{path.name} has no table {name!r}. {suggestion(name, tables)}")
    if len(found) > 1:
        raise DataError(
            f"{path.name} has the tables {listing(found)}. Name one after a #, as in {f'{path.name}#{found[0]}'!r}."
        )
    return tables[found[0]]


def _plain(values: Any) -> Any:
    """With NaN for R's NA among integers and logicals."""
    return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)


def _factor(codes: Any, attrs: Mapping[str, Any], ordered: bool) -> pd.Categorical:
    levels, positions = pd.factorize(np.asarray(attrs["levels"], object))[::-1]
    codes = np.append(-1, positions)[np.nan_to_num(_plain(codes)).astype(int)]
    return pd.Categorical.from_codes(codes, pd.Index(levels).astype(str), ordered=ordered)


def _column(name: str, values: Any, labeller: Labeller) -> "pd.DataFrame | pd.Series[Any]":
    if isinstance(values, pd.DataFrame):  # as in mlogit's data, whose ids are a table within the table
        return values
    if isinstance(values, tuple):
        column, codes = pd.Series(_plain(values[0]), name=name), values[1]
        names = codes.coords[codes.dims[0]].values if hasattr(codes, "coords") else []
        labels = dict(zip(np.ravel(codes).tolist(), map(str, names), strict=False))
        return pd.Series(labeller(column, labels), name=name)
    if getattr(values, "ndim", 1) == 2:
        return _matrix(values).add_prefix(f"{name}.") if values.shape[1] > 1 else pd.Series(np.ravel(values), name=name)
    return pd.Series(values if isinstance(values, pd.Categorical | pd.Index | list) else _plain(values), name=name)


def _matrix(values: Any) -> pd.DataFrame:
    named = hasattr(values, "coords") and values.dims[1] in values.coords
    names = values.coords[values.dims[1]].values if named else [f"V{k + 1}" for k in range(values.shape[1])]
    return pd.DataFrame(_plain(values), columns=list(map(str, names)))


def _tables(name: str, value: Any) -> Iterator[tuple[str, pd.DataFrame]]:
    parts = list(value.values() if isinstance(value, dict) else value) if isinstance(value, dict | list) else []
    if isinstance(value, pd.DataFrame):
        yield name, value
    elif getattr(value, "ndim", 0) == 2:
        yield name, _matrix(value)
    elif parts and all(isinstance(part, dict) and {"y", "X"} <= set(part) for part in parts):
        yield name, pd.concat(map(_unit_rows, range(1, len(parts) + 1), parts), ignore_index=True)
    elif isinstance(value, dict):
        for key, element in value.items():
            yield from _tables(f"{name}${key}".removeprefix("$"), element)


def _unit_rows(unit: int, unit_list: Mapping[str, Any]) -> pd.DataFrame:
    """One unit of bayesm's lists. In `lgtdata`, X has a row for each alternative; in `regdata`, one for each y."""
    terms, y = _matrix(unit_list["X"]), _plain(unit_list["y"]).ravel()
    task, alternative = np.divmod(np.arange(len(terms)), len(terms) // len(y))
    choices = {"task": task + 1, "alternative": alternative + 1, "chosen": 1 * (y[task] == alternative + 1)}
    return pd.concat([pd.DataFrame({"id": unit} | (choices if len(terms) > len(y) else {"y": y})), terms], axis=1)
