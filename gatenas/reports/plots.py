"""Charts as inline SVG. Names never pass through matplotlib: legends are HTML, and hovers are added afterwards."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from markupsafe import Markup, escape
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

INK, MUTED, GRID, ALERT = "#1c2430", "#667085", "#e7eaf0", "#c2352b"
PALETTE = ("#2563c9", "#0f9488", "#8b5cc7", "#c2477f", "#6b8e23", "#56a8dd", "#a0642c", "#667085")
GOLD = "#e8930c"
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "gatenas", "text.usetex": False, "font.size": 9}

Format = Callable[[float], str]


def colour(index: int) -> str:
    """Return the colour of a chart's nth series."""
    return PALETTE[index % len(PALETTE)]


def as_number(value: float) -> str:
    """Write a tick as a bare number."""
    return f"{value:g}"


def as_percent(value: float) -> str:
    """Write a tick as a percentage."""
    return f"{100 * value:.4g}%"


@dataclass(frozen=True)
class Key:
    """An entry of a legend."""

    name: str
    colour: str
    symbol: str = "●"


@dataclass(frozen=True)
class Chart:
    """A finished chart."""

    title: str
    source: str
    """Which run and which images it comes from."""
    svg: Markup
    keys: Sequence[Key] = ()


class Plot:
    """A chart being drawn."""

    def __init__(
        self, title: str, source: str, x: str, write_x: Format = as_number, write_y: Format = as_percent
    ) -> None:
        self.title, self.source, self.write_x = title, source, write_x
        self.hovers: list[str] = []
        self.has_line = False
        self.figure = Figure(figsize=(3.7, 2.8))
        self.axes = axes = self.figure.add_axes((0.15, 0.16, 0.81, 0.81), facecolor="none")
        axes.set_xlabel(x, color=MUTED, fontsize=9)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0, labelcolor=MUTED, labelsize=8.5)
        axes.grid(color=GRID, linewidth=0.8)
        axes.set_axisbelow(True)
        axes.margins(0.07)
        for axis, write in ((axes.xaxis, write_x), (axes.yaxis, write_y)):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(_formatter(write))

    def span(self, values: Sequence[float]) -> None:
        """Fit the x axis to these positive values: logarithmic if need be, and wide enough for its ticks to differ."""
        if (ratio := max(values) / min(values)) < 1.2:
            self.axes.set_xlim(0.88 * min(values), 1.12 * max(values))
        elif ratio > 12:
            self.axes.set_xscale("log")
            self.axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if ratio < 300 else (1,)))
            self.axes.xaxis.set_minor_locator(NullLocator())
            self.axes.xaxis.set_major_formatter(_formatter(self.write_x))

    def line(self, xs: Sequence[float], ys: Sequence[float], colour: str, **style: Any) -> None:
        """Draw a line."""
        style.setdefault("linewidth", 1.6)
        self.axes.plot(xs, ys, color=colour, **style)
        self.has_line |= len(xs) > 1

    def dots(self, xs: Sequence[float], ys: Sequence[float], hovers: Sequence[str], colour: str, **style: Any) -> None:
        """Draw points, each with a text that shows under the pointer, or when the keyboard reaches it."""
        style = {"s": 22, "linewidths": 0, "zorder": 3} | style
        dots = self.axes.scatter(xs, ys, color=colour, **style)
        dots.set_urls([f"hover:{len(self.hovers) + k}" for k in range(len(hovers))])
        self.hovers += hovers

    def chart(self, keys: Sequence[Key] = ()) -> Chart:
        """Finish the chart."""
        file = io.StringIO()
        with matplotlib.rc_context(_STYLE):
            self.figure.patch.set_visible(False)
            FigureCanvasSVG(self.figure).print_svg(file)
        drawing = file.getvalue().partition("</metadata>")[2]
        drawing = re.sub(r'(?<=<g) id="[^"]*"|(?<=>)\s+(?=<)|font-family: [^;"]*;?', "", drawing)
        drawing = re.sub(r"(?<=\d\.\d\d)\d+(?=[\s\"])", "", drawing).replace("</a>", "</g>")
        drawing = re.sub(
            r'<a xlink:href="hover:(\d+)"[^>]*>',
            lambda found: f'<g class="dot"><title>{escape(self.hovers[int(found[1])])}</title>',
            drawing,
        )
        width, height = self.figure.get_size_inches() * 72
        opening = f'<svg viewBox="0 0 {width:g} {height:g}" role="group" aria-label="{escape(self.title)}">'
        return Chart(self.title, self.source, Markup(opening + drawing), keys)


def _formatter(write: Format) -> FuncFormatter:
    return FuncFormatter(lambda value, _: write(value))
