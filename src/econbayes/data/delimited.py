"""Text files: CSV and its kin, as people save them."""

import csv
import gzip
import io
import itertools
import math
import re
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from econbayes.data.numerals import may_be_thousands
from econbayes.data.parquet import quoted
from econbayes.data.surroundings import HEAD_ROWS, header_row
from econbayes.errors import DataError, unreadable

BLANKS = ["", "NA"]
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # of those that can decode a file, the first is right
_DELIMITERS = "\t;|,"  # the comma comes last, since it may be a decimal mark
_QUOTED = re.compile(r"\"[^\"]*\"|'")  # kept from the sniffer, which would take its hints from them
_CSV_OPTIONS = {
    "header": True,
    "sample_size": -1,  # a sample would round a late 2.5 in a column of whole numbers
    "na_values": BLANKS,
    "quotechar": '"',
    "escapechar": '"',
    "comment": "",
    "auto_type_candidates": ["BIGINT", "DOUBLE", "VARCHAR"],  # yes/no and dates keep their spelling
}


def read_delimited(path: Path, has_decimal_commas: bool) -> pd.DataFrame:
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            return _read(connection, path, has_decimal_commas)
    except (duckdb.Error, OSError, csv.Error) as error:
        raise unreadable(path, error) from error


def read_text(path: Path) -> str:
    import charset_normalizer

    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path.name} could not be read: {getattr(error, 'strerror', None) or error}.") from error
    # Left to judge how much they look like prose, it takes a table of prices for garbled text.
    if not (matches := charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)):
        raise DataError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV.")
    return str(min(matches, key=lambda own: _ENCODINGS.index(own.encoding)))


def _read(connection: Any, path: Path, has_decimal_commas: bool) -> pd.DataFrame:
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "table.csv"
        with copy.open("w+", encoding="utf-8") as file:
            file.writelines(line if line.strip() else "\n" for line in io.StringIO(read_text(path), newline=None))
            file.seek(0)
            head = list(itertools.islice(file, HEAD_ROWS))
        delimiter, skip, names = _find_header(head)
        # Left to itself, DuckDB would skip every row up to one of the wrong length.
        options = _CSV_OPTIONS | {"sep": delimiter, "skiprows": skip}
        try:
            frame: pd.DataFrame = connection.read_csv(str(copy), **options).df()
        except duckdb.Error:
            _refuse_ragged_row(copy, path.name, delimiter, skip, len(names))
            raise
        if decimals := [name for name, column in frame.items() if column.dtype == float]:
            texts = connection.read_csv(str(copy), all_varchar=True, **options)
            merged = _merged_ids(texts, frame[decimals])
            # Where a comma may mark decimals, 1.440 may be a thousand and more. Doubtful columns stay text until used.
            commas = r'"-?\d+,(\d\d?|\d{4,})"' if delimiter == "," else r"\d,\d"
            suspect = has_decimal_commas or delimiter == ";" or re.search(commas, "".join(head))
            if doubtful := decimals if suspect else merged:
                for name, column in texts.project(", ".join(quoted(str(own)) for own in doubtful)).df().items():
                    if name in merged or may_be_thousands(column.dropna()):
                        frame[name] = column
    # The file's own names, since DuckDB tells repeated ones apart by renaming them.
    frame.columns = pd.Index([own.strip() or given for own, given in zip(names, frame.columns, strict=True)])
    return frame.dropna(how="all").reset_index(drop=True)


def _find_header(head: list[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines above the header, and its cells."""
    sniffer, delimiter = csv.Sniffer(), ","
    sniffer.preferred = list(_DELIMITERS)
    with suppress(csv.Error):  # a single column has no delimiter
        delimiter = sniffer.sniff(
            _QUOTED.sub("", "".join(line for line in head if line.strip())), _DELIMITERS
        ).delimiter
    reader = csv.reader(head, delimiter=delimiter)
    rows = [(reader.line_num, row) for row in reader]
    header = header_row([row for _, row in rows])
    return delimiter, rows[header - 1][0] if header else 0, rows[header][1]


def _refuse_ragged_row(copy: Path, name: str, delimiter: str, skip: int, width: int) -> None:
    with copy.open(encoding="utf-8") as file:
        reader = csv.reader(file, delimiter=delimiter)
        for row in reader:
            if reader.line_num > skip and row and len(row) != width:
                raise DataError(
                    f"Line {reader.line_num:,} of {name} has {len(row)} values, but the header in line {skip + 1} "
                    f"has {width}. Look there for a missing or stray {delimiter!r}, or an unclosed quote."
                )


def _merged_ids(texts: Any, numbers: pd.DataFrame) -> list[Any]:
    """The columns in which reading as numbers loses something: ids too long for a float, or 1.1 beside 1.10."""
    spellings = (rf"regexp_replace(trim({quoted(str(name))}), '\.0*$', '')" for name in numbers)  # but 1 is 1.0
    (counts,) = texts.aggregate(", ".join(f"count(DISTINCT {own})" for own in spellings)).fetchall()
    return [
        name
        for (name, own), count in zip(numbers.items(), counts, strict=True)
        if count > np.unique(own.dropna().to_numpy().view(np.int64)).size  # −0 is another value than 0
        or (own.abs().max() >= 2**53 and (own.dropna() % 1 == 0).all())
    ]
