"""The plots of a report's appendix. They are SVG, so that the reader's own fonts draw the labels in any script."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from econbayes import plot
from econbayes.errors import DataError, ModelError
from econbayes.presentation.contents import Contents

_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "econbayes", "interactive": False}
_TITLE_WIDTH, _LABEL_WIDTH = 36, 44


def pictures(contents: Contents) -> Iterator[tuple[str, str]]:
    """Each caption, and its picture in base 64."""
    fit, prob, percent = contents.fit, contents.prob, f"{100 * contents.prob:g}%"
    plots: dict[str, Callable[[], Figure]] = {
        f"Coefficients, with 50% and {percent} intervals.": lambda: plot.forest(fit, prob=prob),
        f"The distribution across the population, with a {percent} band.": lambda: plot.density(fit, prob=prob),
        "Priors and posteriors. Where the two are alike, the data said little.": lambda: plot.prior_posterior(fit),
        "Each chain's draws in order. They should overlap, with no trend.": lambda: plot.trace(fit),
    }
    if contents.has_rows:
        caption = "The outcomes beside those that the model would give. They should lie among them."
        plots = {caption: lambda: plot.predictive_check(fit, prob=prob)} | plots
    for caption, draw in plots.items():
        with pyplot.rc_context(_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            try:
                figure = draw()
            except (ModelError, DataError):  # this model has no such plot, or its fit was saved without the data for it
                continue
            _relabel(figure, contents.names.parameter)
            figure.savefig(picture := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None, "Creator": None})
        pyplot.close(figure)
        yield caption, base64.b64encode(picture.getvalue()).decode()


def _relabel(figure: Figure, name_of: Callable[[str], str]) -> None:
    def shown(text: str, width: int, lines: int) -> str:
        name = name_of(text.replace(r"\$", "$"))
        width = width if name.isascii() else width * 2 // 3  # letters of other scripts may be wider
        if lines == 1 and len(name) > width:
            name = f"{name[: width // 2 - 1]}…{name[-width // 2 :]}"
        return textwrap.fill(name, width, max_lines=lines, placeholder="…").replace("$", r"\$")

    for panel in figure.axes:
        panel.set_title(shown(panel.get_title(), _TITLE_WIDTH, 3), fontsize=9)
        if isinstance(panel.yaxis.get_major_locator(), FixedLocator):
            panel.set_yticks(
                panel.get_yticks(), [shown(label.get_text(), _LABEL_WIDTH, 1) for label in panel.get_yticklabels()]
            )
        for line in panel.lines:
            line.set_rasterized(len(line.get_xydata()) > 400)  # type: ignore[arg-type]
