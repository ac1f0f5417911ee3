"""A sweep's results as a picture: the problems against the roofline, and beside it the variants of each."""

from __future__ import annotations

import io
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ptoc.cli.bench.table import Data, speedup
from ptoc.cli.output import refuse_unwritable
from ptoc.errors import Error

_FORMATS = (".png", ".svg", ".pdf")
_H100_FLOPS, _H100_BYTES = 989e12, 3.35e12  # a second, from the SXM card's data sheet, for dense 16-bit products
_OTHERS = "ptoc, other variants"
_INK = "#333333"
_STYLES: dict[str, dict[str, Any]] = {
    _OTHERS: {"marker": "o", "s": 26, "color": "#a9c6e0", "linewidths": 0, "zorder": 2},
    "ptoc": {"marker": "o", "s": 56, "color": "#0b62a4", "linewidths": 0, "zorder": 4},
    "cuBLAS": {"marker": "s", "s": 46, "facecolors": "none", "edgecolors": "#4d8c00", "linewidths": 1.4, "zorder": 3},
    "Triton": {"marker": "^", "s": 46, "facecolors": "none", "edgecolors": "#d55e00", "linewidths": 1.4, "zorder": 3},
}


def refuse_undrawable(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise Error(f"a plot's name ends in {', '.join(_FORMATS)}, and {path} does not")
    if not find_spec("matplotlib"):
        raise Error("--plot needs matplotlib: install ptoc with its `plot` extra")
    refuse_unwritable(path)


def draw(results: Data, format: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure((11.5, max(4.4, 1.6 + 0.3 * len(results["problems"]))), dpi=150, layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1.1, 1))
    where = results["gpu"] if results["measured"] else "counted without a GPU, so nothing here is a time"
    figure.suptitle(f"ptoc {results['operation']} for {results['target']}: {where}", x=0.01, ha="left", weight="bold")
    _roofline(left, results)
    _variants(right, results)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8e8e8", linewidth=0.8)
        axes.set_axisbelow(True)
    figure.legend(*right.get_legend_handles_labels(), loc="outside lower right", ncols=len(_STYLES), frameon=False)
    stream = io.BytesIO()
    figure.savefig(stream, format=format)
    return stream.getvalue()


def _series(results: Data) -> dict[str, list[tuple[int, Data, Data]]]:
    """The rows that have figures, each with its problem and that one's number, by the style to draw them in."""
    series: dict[str, list[tuple[int, Data, Data]]] = {name: [] for name in _STYLES}
    for index, problem in enumerate(results["problems"]):
        for row in (row for row in problem["rows"] if "error" not in row):
            ours = "ptoc" if row["variant"] == "default" else _OTHERS
            series[row["variant"].split()[0] if row.get("peer") else ours].append((index, problem, row))
    return {name: points for name, points in series.items() if points}


def _roofline(axes: Any, results: Data) -> None:
    problems = results["problems"]
    intensities = np.array([problem["flops"] / problem["bytes"] for problem in problems])
    if results["measured"]:
        bandwidth, peak = results["copy_bytes_per_second"], 0.0
        for name, points in _series(results).items():
            rates = np.array([problem["flops"] / row["sustained_seconds"] for _, problem, row in points])
            if name != _OTHERS:
                axes.scatter([intensities[index] for index, _, _ in points], rates / 1e12, **_STYLES[name])
            peak = max(peak, rates.max())
        flat = f", the fastest here {peak / 1e12:.3g} TFLOP/s" if results["operation"] == "matmul" else ""
        peak = peak if flat else np.inf
        title = f"Sustained rate\nThe roof: a copy's {bandwidth / 1e12:.3g} TB/s{flat}"
    else:
        bandwidth, peak = _H100_BYTES, _H100_FLOPS
        title = "The most that each problem could reach\nThe roof: an H100 SXM's data sheet, for 16-bit types"
        _mark_ceilings(axes, problems, intensities, np.minimum(intensities * bandwidth, peak) / 1e12)
    span = np.geomspace(intensities.min() / 3, intensities.max() * 3, 400)
    axes.plot(span, np.minimum(span * bandwidth, peak or np.inf) / 1e12, color=_INK, linewidth=1.3, zorder=1)
    axes.set(xscale="log", yscale="log", xlabel="flops for each byte that must move", ylabel="TFLOP/s")
    axes.margins(x=0, y=0.15)
    axes.set_title(title, loc="left", fontsize=10)
    _plain_ticks(axes.xaxis, axes.yaxis)


def _mark_ceilings(axes: Any, problems: list[Data], intensities: np.ndarray, ceilings: np.ndarray) -> None:
    """Problems that lie together share one label, of their numbers in the other panel."""
    axes.scatter(intensities, ceilings, s=40, facecolors="white", edgecolors=_INK, zorder=2)
    places = np.round(np.log2(intensities) * 2)
    for place in np.unique(places):
        [here] = np.nonzero(places == place)
        label, at = ", ".join(str(index + 1) for index in here), (intensities[here[0]], ceilings[here[0]])
        axes.annotate(label, at, (0, 8), textcoords="offset points", ha="right" if len(here) > 1 else "center")


def _measure_for(results: Data) -> tuple[str, str, Callable[[Data, Data], float]]:
    """A title, a label, and a figure of a problem's row for which 1 is the mark to compare with."""
    if not results["measured"]:
        title = "What the blocks fetch, from the emulator\nThe caches must serve all beyond 1"
        return title, "bytes fetched / bytes that must move", lambda _, row: row["fetched_over_least"]
    title = "Each variant, sustained\nHigher is better"
    if results["operation"] == "gemv":
        copy = results["copy_bytes_per_second"]
        return title, "bandwidth / a copy's", lambda problem, row: problem["bytes"] / row["sustained_seconds"] / copy
    if all(speedup(problem, row) for points in _series(results).values() for _, problem, row in points):
        return title, "speed / cuBLAS's", lambda problem, row: speedup(problem, row) or 0
    return (
        title,
        "speed / the fastest variant's",
        lambda problem, row: _least_seconds(problem) / row["sustained_seconds"],
    )


def _least_seconds(problem: Data) -> float:
    return min(row["sustained_seconds"] for row in problem["rows"] if "error" not in row)


def _variants(axes: Any, results: Data) -> None:
    title, label, figure_of = _measure_for(results)
    for name, points in _series(results).items():
        figures = [figure_of(problem, row) for _, problem, row in points]
        axes.scatter(figures, [index for index, _, _ in points], label=name, **_STYLES[name])
    names = [problem["problem"].replace("x", "\N{MULTIPLICATION SIGN}") for problem in results["problems"]]
    labels = names if results["measured"] else [f"{name}   {index + 1}" for index, name in enumerate(names)]
    axes.set_yticks(range(len(names)), labels, fontsize=9)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_xlim(0, max(axes.get_xlim()[1], 1) * 1.05)
    axes.tick_params(axis="y", length=0)
    axes.axvline(1, color=_INK, linewidth=1, zorder=1)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xlabel(label)


def _plain_ticks(*both: Any) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    for axis in both:
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
