"""Text files: CSV and its kin, as people save them. Every cell is read as text."""

import csv
import gzip
import io
import math
import re
import statistics
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from econbayes.data.columns import UNCLEAR_ANSWER
from econbayes.data.io.headers import HEAD_ROWS, header_row
from econbayes.errors import DataError, unreadable

# What UTF-8, or another script, looks like when it is taken for Windows-1252.
GARBLED = re.compile(r"[Â-Å][^\0-\x7fÀ-ÿ]|â[€\x80]|(?<![A-Za-z])([^\0-\x7f€\xa0])(?!\1)[^\0-\x7f€\xa0]+(?![A-Za-z])")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # of those that can decode a file, the first is right
_SEPARATORS = "\t;|,"  # the comma comes last, since it may be a decimal mark
_QUOTED = re.compile(r"\"[^\"]*\"|'")  # kept from the sniffer, which would take its hints from them
Row = tuple[int, list[str]]  # the number of its last line, and its cells


def read_text(path: Path, encoding: str | None = None) -> str:
    import charset_normalizer

    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        if encoding:
            return content.decode(encoding).removeprefix("\ufeff")
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise DataError(f"{path.name} could not be read: {getattr(error, 'strerror', None) or error}.") from error
    # Left to judge how much they look like prose, it takes a table of prices for garbled text.
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda candidate: _ENCODINGS.index(candidate.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and GARBLED.search(str(match))):
        raise DataError(
            f"{path.name} is not wholly in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, or name its encoding, such "
            "as cp1251, gbk or shift_jis, with --encoding or eb.read.table(..., encoding=)."
        )
    return str(match)


def read_delimited(
    path: Path, encoding: str | None, separator: str | None, header: int | None
) -> tuple[pd.DataFrame, str]:
    """The table, and the decimal mark that its layout suggests."""
    content = read_text(path, encoding).encode().replace(b"\0", b"")  # with which fixed-width exports pad text
    sample = "".join(line for line in islice(_lines(content), header or 0, (header or 0) + HEAD_ROWS) if line.strip())
    try:
        separator = separator or _sniff(sample)
        head = list(islice(_rows(content, separator), (header or 0) + HEAD_ROWS))
        at = header_row(head, header, path.name)
        skip, names = head[at] if at >= 0 else (0, [""] * len(head[0][1]))
        names, lines = _completed(names, head[at + 1 :], separator, sample), _lines(content, marks_na=True)
        _refuse_ragged(head[at + 1 :], len(names), path.name)
        try:
            list(islice(lines, skip))
            form = r"\s+" if separator == " " else separator
            frame = pd.read_csv(
                lines, sep=form, names=range(len(names)), dtype=object, na_filter=False, skipinitialspace=True
            )
        except pd.errors.ParserError:
            _refuse_ragged(islice(_rows(content, separator), at + 1, None), len(names), path.name)
            raise
        if frame.iloc[:, -1].eq("").any():  # as pandas fills a short row
            _refuse_ragged(islice(_rows(content, separator), at + 1, None), len(names), path.name)
    except (csv.Error, pd.errors.ParserError) as error:
        raise unreadable(path, error) from error
    commas = re.search(r'"-?\d+,(\d\d?|\d{4,})"' if separator == "," else r"\d,\d", sample)
    return frame.set_axis(names, axis=1), "," if separator == ";" else "?" * bool(commas)


def _lines(content: bytes, marks_na: bool = False) -> io.TextIOWrapper:
    """R puts the label NA in quotes and a missing value in none, but other programs quote everything."""
    if marks_na:
        content = re.sub(rb'"NA"(?<!""NA")(?!")', f'"{UNCLEAR_ANSWER}NA"'.encode(), content)
    return io.TextIOWrapper(io.BytesIO(content), "utf-8")


def _sniff(sample: str) -> str:
    """Without any of the usual separators, it is spaces if they divide every line alike."""
    sniffer, lines = csv.Sniffer(), _QUOTED.sub("q", sample).splitlines()
    sniffer.preferred = sorted(
        _SEPARATORS, key=lambda mark: -sum(mark in line for line in lines)
    )  # the header has it too
    lines = lines[len(lines) // 2 :]  # which are below any title
    try:
        return sniffer.sniff("\n".join(lines), _SEPARATORS).delimiter
    except csv.Error:
        usual = sniffer.preferred[0]  # of a table whose rows are uneven
        return usual if sample.count(usual) > len(lines) or len({len(line.split()) for line in lines}) > 1 else " "


def _rows(content: bytes, separator: str) -> Iterator[Row]:
    lines = (line.strip().expandtabs(1) if separator == " " else line for line in _lines(content))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if any(map(str.strip, row)))


def _completed(names: list[str], rows: list[Row], separator: str, sample: str) -> list[str]:
    """Rows may have one more cell than the header: an empty last one, or R's row names."""
    if not rows or statistics.mode(len(row) for _, row in rows) != len(names) + 1 or len(rows[-1][1]) <= len(names):
        return names
    if not any(row[-1].strip() for _, row in rows):
        return [*names, ""]
    # Where commas separate, the further cell is more likely due to a decimal comma, unless the row name is in quotes.
    is_named = len({row[0] for _, row in rows}) == len(rows) and (separator != "," or f'"{rows[0][1][0]}",' in sample)
    return [""] * is_named + names


def _refuse_ragged(rows: Iterable[Row], width: int, name: str) -> None:
    if faulty := next((row for row in rows if len(row[1]) != width), None):
        raise DataError(
            f"Line {faulty[0]:,} of {name} has {len(faulty[1])} values, but the header has {width}. Look there for a "
            "missing or stray separator, or an unclosed quote. If the file was misjudged, give --separator or "
            "--header, or eb.read.table(..., separator=, header=)."
        )
