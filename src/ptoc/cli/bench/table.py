"""A sweep's results as a table."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import geometric_mean
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

Data = Mapping[str, Any]

_WIDTH = 140
_COUNTS = {
    "blocks": "blocks",
    "threads": "threads",
    "shared_bytes": "shared\nbytes",
    "registers": "regs",
    "spill_bytes": "spill\nbytes",
    "loop_instructions": "loop\nSASS",
    "loop_tensor_instructions": "of which\ntensor",
    "loop_barriers": "loop\nbarriers",
    "bank_conflicts": "bank\nconflicts",
    "fetched_over_least": "fetched\n/ least",
}
_TIMES = ["burst\nus", "sustained\nus", "TFLOP/s", "GB/s", "x cuBLAS", "x copy"]


def print_table(results: Data) -> None:
    console = Console(markup=False, highlight=False)
    console.width = console.width if console.is_terminal else _WIDTH
    table = Table("problem", "variant", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in _TIMES if results["measured"] else _COUNTS.values():
        table.add_column(heading, justify="right")
    remarks = []
    for problem in results["problems"]:
        for index, row in enumerate(problem["rows"]):
            if "error" in row:
                remarks.append(f"{problem['problem']}, {row['variant']}: {row['error']}")
                cells = ["-"]
            else:
                cells = _times(results, problem, row) if results["measured"] else _counts(row)
            table.add_row("" if index else problem["problem"], row["variant"], *cells)
        table.add_section()
    console.print(_title(results), "", table, *remarks, *_summary(results), sep="\n")


def speedup(problem: Data, row: Data) -> float | None:
    """Over cuBLAS, sustained."""
    cublas = next((each for each in problem["rows"] if each["variant"] == "cuBLAS" and "error" not in each), None)
    return cublas["sustained_seconds"] / row["sustained_seconds"] if cublas and "error" not in row else None


def _title(results: Data) -> str:
    subject = f"{results['operation']} for {results['target']}"
    if results["measured"]:
        return f"{subject} on {results['gpu']}. Medians; the rates and ratios are sustained."
    return f"{subject}. Nothing was timed, since there is no GPU: {results['no_gpu']}."


def _summary(results: Data) -> list[str]:
    if not results["measured"]:
        return ["Static counts from ptxas, and emulator counters for one block, which `fetched` scales to the grid."]
    rows = [(problem, row) for problem in results["problems"] for row in problem["rows"] if row["variant"] == "default"]
    ratios = [ratio for problem, row in rows if (ratio := speedup(problem, row))]
    return (
        [f"default against cuBLAS: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}"]
        if ratios
        else []
    )


def _counts(row: Data) -> list[str]:
    return [f"{value:.2f}" if isinstance(value := row.get(key, "-"), float) else str(value) for key in _COUNTS]


def _times(results: Data, problem: Data, row: Data) -> list[str]:
    seconds, ratio = row["sustained_seconds"], speedup(problem, row)
    return [
        f"{row['burst_seconds'] * 1e6:.1f}",
        f"{seconds * 1e6:.1f}",
        f"{problem['flops'] / seconds / 1e12:.1f}",
        f"{problem['bytes'] / seconds / 1e9:.0f}",
        "-" if ratio is None else f"{ratio:.2f}",
        f"{problem['bytes'] / seconds / results['copy_bytes_per_second']:.2f}",
    ]
