"""The saved fit: one netCDF file with no pickle in it. docs/saved-fits.md describes the format."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from econbayes.data.columns import as_labels, label_array
from econbayes.errors import DataError
from econbayes.files import FileKind
from econbayes.inference.sampler import Arrays

FORMAT_VERSION = 2
_CHECKSUM = "econbayes_checksum"


def _is_saved_fit(file: BinaryIO) -> bool:
    """A user's own data may be HDF5 or netCDF too. So may a file that is too damaged to tell."""
    import h5py

    try:
        with h5py.File(file, "r") as content:
            return "econbayes_format" in content.attrs and "posterior" in content
    except (OSError, LookupError, ValueError, RuntimeError):
        return False


SAVED_FIT = FileKind("saved fit", _is_saved_fit)


class Contents(NamedTuple):
    groups: dict[str, xr.Dataset]
    record: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    state: Arrays


def write(
    path: str | os.PathLike[str],
    tree: xr.DataTree,
    record: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
    state: Arrays,
) -> None:
    SAVED_FIT.check(path)
    for name, table in tables.items():
        tree[f"table_{name}"] = xr.DataTree(_table_to_dataset(table))
    if state:
        variables = {
            name: (("chain", *(f"{name}_{i}" for i in range(1, array.ndim))), array) for name, array in state.items()
        }
        tree["sampler_state"] = xr.DataTree(xr.Dataset(variables))
    tree.attrs = {"econbayes_format": FORMAT_VERSION, "econbayes": json.dumps(record)}
    tree.attrs[_CHECKSUM] = _checksum({name: node.to_dataset() for name, node in tree.children.items()}, tree.attrs)
    checksums = {
        node.path: {
            name: {"fletcher32": True}
            for name, array in node.data_vars.items()
            if array.size and array.dtype.kind in "iuf"
        }
        for node in tree.subtree
    }
    # The file is made in memory, since HDF5 does not survive a failed write.
    # Beside a Dask client xarray would take a lock on the cluster, which fails for such a file, or if that is down.
    with sys.modules["dask"].config.set(scheduler="synchronous") if "distributed" in sys.modules else nullcontext():
        content = tree.to_netcdf(engine="h5netcdf", encoding=checksums)
    SAVED_FIT.write(path, content)


def read(path: str | os.PathLike[str]) -> Contents:
    source = Path(path).expanduser()
    if not source.is_file():
        raise DataError(f"There is no file {str(path)!r}.")
    with xr.open_datatree(source.resolve(), engine="h5netcdf") as tree:
        if "econbayes_format" not in tree.attrs:
            raise DataError(f"{source.name} is a netCDF file, but not a fit that econbayes saved.")
        if (version := tree.attrs["econbayes_format"]) > FORMAT_VERSION:
            raise DataError(f"{source.name} has format {version}, from a later econbayes. Upgrade to open it.")
        groups = {name: node.to_dataset().load().drop_encoding() for name, node in tree.children.items()}
        record = json.loads(tree.attrs["econbayes"])
        if (version > 1 or _CHECKSUM in tree.attrs) and tree.attrs.get(_CHECKSUM) != _checksum(groups, tree.attrs):
            raise DataError(f"{source.name} is damaged: its labels fail their checksum. Copy it again, or refit.")
    tables = {name[6:]: _dataset_to_table(groups.pop(name)) for name in list(groups) if name.startswith("table_")}
    state = {str(name): array.values for name, array in groups.pop("sampler_state", xr.Dataset()).items()}
    return Contents(groups, record, tables, state)


def _checksum(groups: Mapping[str, xr.Dataset], attrs: Mapping[Any, Any]) -> str:
    """Of all that HDF5's own checksums leave out: the record, the coordinates, and every array but of numbers."""
    digest = hashlib.sha256(attrs["econbayes"].encode())
    for group in sorted(groups):
        for name, array in sorted(groups[group].variables.items()):
            digest.update(json.dumps([group, name, array.shape, array.attrs], sort_keys=True).encode())
            if array.dtype.kind in "OU":
                digest.update(json.dumps(array.values.tolist()).encode())
            elif name in groups[group].coords or array.dtype.kind not in "iuf":
                digest.update(array.values.astype("M8[us]" if array.dtype.kind == "M" else "<f8").tobytes())
    return digest.hexdigest()


def _table_to_dataset(table: pd.DataFrame) -> xr.Dataset:
    """Columns go by position, since netCDF cannot hold every name. Text is stored as codes and labels."""
    levels = range(0 if table.index.equals(pd.RangeIndex(len(table))) else table.index.nlevels)
    index = [(table.index.names[level], pd.Series(table.index.get_level_values(level))) for level in levels]
    variables: dict[str, Any] = {}
    for position, (name, column) in enumerate([*index, *table.items()]):
        attrs = {"name": json.dumps(name, default=str), "role": "index" if position < len(index) else "column"}
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufbM":
            values = column.to_numpy()
        else:
            labels = as_labels(column)
            values = labels.codes
            variables[f"labels_{position}"] = (f"label_{position}", label_array(labels.categories))
            keeps_order = isinstance(column.dtype, pd.CategoricalDtype) or not labels.categories.is_monotonic_increasing
            is_ordered = getattr(column.dtype, "ordered", False)
            attrs["kind"] = "ordered" if is_ordered else "categorical" if keeps_order else "plain"
        variables[f"column_{position}"] = ("row", values, attrs)
    return xr.Dataset(variables)


def _dataset_to_table(dataset: xr.Dataset) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    index: list[pd.Index] = []
    for position in range(sum(str(name).startswith("column_") for name in dataset)):
        column = dataset[f"column_{position}"]
        values: Any = column.values
        if "kind" in column.attrs:
            labels = pd.Index(dataset[f"labels_{position}"].values.tolist())
            values = pd.Categorical.from_codes(values, labels, ordered=column.attrs["kind"] == "ordered")
            values = np.asarray(values) if column.attrs["kind"] == "plain" else values
        if column.attrs["role"] == "index":
            index.append(pd.Index(values, name=json.loads(column.attrs["name"])))
        else:
            columns[json.loads(column.attrs["name"])] = values
    return pd.DataFrame(columns, index=pd.MultiIndex.from_arrays(index) if index[1:] else next(iter(index), None))
