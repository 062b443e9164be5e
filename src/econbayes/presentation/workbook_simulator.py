"""The workbook's simulator: drop-downs for the products, and formulas that give their shares in each segment."""

import textwrap
from typing import Any

import numpy as np

from econbayes.analysis.market.demand import Demand
from econbayes.analysis.market.rules import LOGIT
from econbayes.arrays import Floats, Integers
from econbayes.data.choice.attributes import Attribute
from econbayes.data.columns import label_text
from econbayes.data.numerals import amounts
from econbayes.presentation.contents import Contents
from econbayes.presentation.names import NONE
from econbayes.presentation.shelf import Shelf

MAIN, _BASE = "#1F5FA8", "#B8C0CA"
STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 14},
    "heading": {"bold": True, "bottom": 1},
    "column": {"bold": True, "bottom": 1, "align": "right", "text_wrap": True},
    "text": {"text_wrap": True, "valign": "vcenter"},
    "note": {"text_wrap": True, "valign": "vcenter", "font_color": "#5A6777"},
    "line": {"font_color": "#5A6777"},
    "share": {"num_format": "0.0%"},
    "change": {"num_format": "+0.0%;-0.0%;0.0%"},
    "figure": {"num_format": "#,##0.000"},
    "score": {"num_format": "#,##0.0"},
    "fault": {"font_color": "#B3261E", "bold": True, "align": "right"},
    "input": {
        "num_format": "@",
        "bg_color": "#EAF2FB",
        "border": 1,
        "border_color": "#FFFFFF",
        "align": "right",
        "text_wrap": True,
    },
    "cost": {"bg_color": "#EAF2FB", "border": 1, "border_color": "#FFFFFF"},
}
_MOST_PRODUCTS = 40
_LEVELS, _UNITS, _WEIGHTS, _SHEET = "Levels", "Draws", "Weights", "Simulator"
_NAMES_ROW = 3
_WIDTH = 18  # of a product's column, in letters


def why_no_simulator(demand: Demand) -> str:
    if demand.rule.name != LOGIT or demand.nest is not None or demand.product_set.has_state:
        return "With first choices, nests or loyalty, the simulator is in the report's page, and not in this workbook."
    if len(demand.product_set.labels) > _MOST_PRODUCTS:
        return f"With over {_MOST_PRODUCTS} products, the simulator is in the report's page, and not in this workbook."
    return ""


def bar_chart(book: Any, series: list[dict[str, Any]], count: int, is_share: bool) -> Any:
    chart = book.add_chart({"type": "bar"})
    for one in series:
        chart.add_series(one | {"gap": 50})
    chart.set_y_axis({"reverse": True, "label_position": "low"})
    grid = {"visible": True, "line": {"color": "#DFE4EA"}}
    chart.set_x_axis({"major_gridlines": grid, "num_format": "0%" if is_share else "General"})
    chart.set_legend({"position": "bottom"} if series[1:] else {"none": True})
    chart.set_title({"none": True})
    chart.set_size({"width": 620, "height": 100 + (12 + 12 * len(series)) * count})
    return chart


def _cells(sheet: str, row: int, column: int, height: int = 1, width: int = 1) -> str:
    from xlsxwriter.utility import xl_range_abs

    return f"{sheet}!{xl_range_abs(row, column, row + height - 1, column + width - 1)}"


class _Tables:
    """A hidden sheet, on which blocks stand one below the other. Each method returns the cells that it filled."""

    def __init__(self, book: Any, name: str) -> None:
        self._sheet, self._name, self.row = book.add_worksheet(name), name, 0
        self._sheet.hide()

    def add(self, values: Any, formulas: Any = None) -> str:
        """A formula needs its value too, since not every program computes on opening."""
        first = self.row
        for self.row, line in enumerate(np.asarray(values, dtype=object).tolist(), first):
            for column, value in enumerate(line):
                if formulas is not None:
                    self._sheet.write_formula(self.row, column, f"={formulas[self.row - first][column]}", None, value)
                else:
                    (self._sheet.write_string if isinstance(value, str) else self._sheet.write_number)(
                        self.row, column, value
                    )
        self.row += 1
        return _cells(self._name, first, 0, *np.shape(values))

    def add_array(self, values: Floats, formula: str) -> str:
        cells = self.add(values[None])
        self._sheet.write_array_formula(
            self.row - 1, 0, self.row - 1, len(values) - 1, f"{{={formula}}}", None, values[0]
        )
        return cells


class _Simulator:
    """The visible sheet has a column for each slot. Its inputs come first, and then its results."""

    def __init__(self, book: Any, contents: Contents, styles: dict[str, Any]) -> None:
        self._book, self._contents, self._styles, self._shelf = book, contents, styles, Shelf(contents)
        self.sheet, self._row, shelf = book.add_worksheet(_SHEET), _NAMES_ROW, self._shelf
        self._tables, self._draws = _Tables(book, _LEVELS), _Tables(book, _UNITS)
        self._weights = _Tables(book, _WEIGHTS)  # XlsxWriter visits every row as far as a sheet's longest
        self._is_on = 1.0 * ((slots := np.arange(len(shelf.slots))) < shelf.n_base) + (slots >= len(shelf.codes))

    def _line(self, label: str, values: Any, style: str, formulas: list[str] | None = None) -> list[str]:
        """Returns its cells."""
        row, self._row = self._row, self._row + 1
        self.sheet.write_string(row, 0, label, self._styles["heading" if style == "column" else "text"])
        for at, value in enumerate(values):
            if formulas:
                self.sheet.write_formula(row, 1 + at, f"={formulas[at]}", self._styles[style], value)
            else:
                (self.sheet.write_string if isinstance(value, str) else self.sheet.write_number)(
                    row, 1 + at, value, self._styles[style]
                )
        return [_cells(_SHEET, row, 1 + at) for at in range(len(values))]

    def _make_room(self, texts: list[str]) -> None:
        """In the next row, for the longest of them."""
        self.sheet.set_row(self._row, 15 * max(len(textwrap.wrap(text or " ", _WIDTH - 2)) or 1 for text in texts))

    def _menu(self, label: str, options: list[str], codes: Integers) -> list[str]:
        """A row of drop-downs. Returns cells with each one's position in the list, from 0."""
        listed, places = (
            self._tables.add([[option] for option in options]),
            self._tables.add(np.arange(len(options))[:, None] + 1),
        )
        self.sheet.data_validation(self._row, 1, self._row, len(codes), {"validate": "list", "source": f"={listed}"})
        self._make_room(options)
        cells = self._line(label, [options[code] for code in codes], "input")
        found = (f"SUMPRODUCT(EXACT({listed},{cell})*{places})" for cell in cells)
        self._tables.add(codes[None], [[f"IF({place}>0,{place}-1,NA())" for place in found]])
        return [_cells(_LEVELS, self._tables.row - 1, at) for at in range(len(codes))]

    def _position(self, attributes: tuple[int, ...], menus: list[list[str]], slot: int) -> str:
        steps = zip(attributes, self._shelf.strides(attributes), strict=True)
        return "+".join(["1", *(f"{stride}*{menus[at][slot]}" for at, stride in steps)])

    def write(self) -> None:
        shelf, contents, tables, size = self._shelf, self._contents, self._tables, len(self._shelf.slots)
        names = [
            name for name in contents.product_names(contents.full_demand) if name != NONE or size == len(shelf.codes)
        ]
        names += [f"New product {at + 1}" for at in range(len(shelf.codes) - shelf.n_base)] + [NONE] * (
            size - len(shelf.codes)
        )
        self._make_room(names)
        titles = self._line("Product", names, "input")
        is_on = self._menu("In the market", ["no", "yes"], self._is_on.astype(int))
        menus = [
            self._menu(contents.names.of(one.name), self._options(one), codes)
            for one, codes in zip(shelf.attributes, shelf.codes.T, strict=True)
        ]
        self._check_tested(menus, is_on)
        margins = self._margins(menus)
        formulas = [
            [
                f"INDEX({cells},{self._position(part.attributes, menus, slot)},{axis + 1})"
                if slot < len(shelf.codes)
                else "0"
                for slot in range(size)
            ]
            for part, cells in [(part, tables.add(part.loadings)) for part in shelf.parts]
            for axis in range(part.loadings.shape[1])
        ]
        loadings = tables.add(shelf.loadings, [*formulas, *np.eye(size, dtype=int).tolist()])
        offered = shelf.offered * self._is_on
        sets = tables.add(
            offered.T,
            [[f"{flag:.12g}*{cell}" for flag in flags] for flags, cell in zip(shelf.offered.T, is_on, strict=True)],
        )
        weighted = shelf.chances[:, None] * shelf.offered
        chances = tables.add(
            weighted * self._is_on,
            [[f"{x:.12g}*{cell}" for x, cell in zip(row, is_on, strict=True)] for row in weighted],
        )
        raw, sums, start = shelf.shares(self._is_on), [], 0
        for weights, values in zip(shelf.weights, raw, strict=True):
            odds = f"EXP(MMULT({self._draws.add(shelf.scores[start : (start := start + len(weights))])},{loadings}))"
            each = f"{odds}*MMULT(1/(MMULT({odds},{sets})+1E-200),{chances})"
            sums.append(tables.add_array(values, f"MMULT({self._weights.add(weights[None].round(10))},{each})"))
        self._write_results(names, titles, sums, raw / raw.sum(axis=1, keepdims=True), margins)

    def _options(self, attribute: Attribute) -> list[str]:
        levels = self._shelf.candidates.levels[attribute.name]
        texts = [self._contents.names.level(attribute, level) for level in levels]
        return texts if len(set(texts)) == len(texts) else list(map(label_text, levels))

    def _check_tested(self, menus: list[list[str]], is_on: list[str]) -> None:
        """A warning under a product whose attributes were not shown together."""
        shelf = self._shelf
        tests = [(some, table) for some, table in shelf.candidates.untested_combinations() if table.any()]
        if tests:
            flags, slots = (
                [(attributes, self._tables.add(1 * table[:, None])) for attributes, table in tests],
                range(len(shelf.codes)),
            )
            counts = (
                "+".join(f"INDEX({cells},{self._position(some, menus, slot)})" for some, cells in flags)
                for slot in slots
            )
            now = sum(table[shelf.combination(some, shelf.codes)] for some, table in tests) * self._is_on[slots]
            formulas = [f'IF({cell}*({count})>0,"not tested","")' for cell, count in zip(is_on, counts, strict=False)]
            self._line("Warning", ["not tested" * bool(flag) for flag in now], "fault", formulas)

    def _margins(self, menus: list[list[str]]) -> dict[str, tuple[list[str], Floats]]:
        """For revenue and for profit, each product's formula for what a sale brings, and its value."""
        shelf, product_set = self._shelf, self._shelf.product_set
        at = next((at for at, one in enumerate(shelf.attributes) if product_set.is_price(one.name)), None)
        if at is None:
            return {}
        prices = np.nan_to_num(amounts(shelf.candidates.levels[shelf.attributes[at].name]))
        listed, costs = (
            self._tables.add(prices[:, None]),
            [self._contents.costs.get(label_text(name), 0) for name in product_set.index[product_set.inside]],
        )
        formulas, cells = (
            [f"INDEX({listed},1+{cell})" for cell in menus[at]],
            self._line("Cost of a sale", costs, "cost"),
        )
        return {
            "Revenue": (formulas, prices[shelf.codes[:, at]]),
            "Profit": (
                [f"({price}-{cost})" for price, cost in zip(formulas, cells, strict=True)],
                prices[shelf.codes[:, at]] - costs,
            ),
        }

    def _write_results(
        self,
        names: list[str],
        titles: list[str],
        sums: list[str],
        shares: Floats,
        margins: dict[str, tuple[list[str], Floats]],
    ) -> None:
        segments, size, rows = self._contents.segment_names, len(names), {}

        def block(title: str, style: str, values: Floats, formulas: list[list[str]] | None) -> list[list[str]]:
            self._row += 1
            self._make_room(names)
            self._line(title, names[: values.shape[1]], "column", titles)
            rows[title] = self._row
            return [
                self._line(name, values[at].tolist(), style, formulas[at] if formulas else None)
                for at, name in enumerate(segments)
            ]

        now = block(
            "Share",
            "share",
            shares,
            [[f"INDEX({cells},1,{at + 1})/SUM({cells})" for at in range(size)] for cells in sums],
        )
        base = self._tables.add(shares)
        changes = [
            [f"ROUND({cell}-INDEX({base},{row + 1},{at + 1}),6)" for at, cell in enumerate(cells)]
            for row, cells in enumerate(now)
        ]
        block("Change from the base case", "change", 0 * shares, changes)
        for name, (formulas, values) in margins.items():
            money = [[f"100*{share}*{margin}" for share, margin in zip(cells, formulas, strict=False)] for cells in now]
            block(f"{name} per 100 people", "score", 100 * shares[:, : len(values)] * values, money)
        block("Share in the base case", "share", shares, None)
        series = [
            {
                "name": name,
                "categories": [_SHEET, row - 1, 1, row - 1, size],
                "values": [_SHEET, row, 1, row, size],
                "fill": {"color": colour},
            }
            for name, row, colour in (
                ("Base case", rows["Share in the base case"], _BASE),
                ("Scenario", rows["Share"], MAIN),
            )
        ]
        self.sheet.set_column(0, 0, 34)
        self.sheet.set_column(1, size, _WIDTH)
        self.sheet.insert_chart(_NAMES_ROW, size + 2, bar_chart(self._book, series, size, is_share=True))


def write_simulator(book: Any, contents: Contents, styles: dict[str, Any], warning: str) -> None:
    sheet = (simulator := _Simulator(book, contents, styles)).sheet
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.write_string(0, 0, f"{warning}Market simulator", styles["title"])
    sheet.write_string(
        1, 0, "Change the blue cells. The shares follow, to within about half a point of the model's.", styles["line"]
    )
    simulator.write()
