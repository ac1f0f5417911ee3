"""The `ptoc` command."""

from __future__ import annotations

import errno
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import ptoc
from ptoc.cli import bench, commands, selftest
from ptoc.emulator import Fault
from ptoc.errors import Error, Mismatch

WRONG_RESULT, BAD_INPUT = 1, 2

app = typer.Typer(
    help="A tile compiler for NVIDIA GPUs, which runs and checks its PTX without one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(commands.run)
app.command("compile")(commands.compile_kernel)
app.command("explain")(commands.explain)
app.command("bench")(bench.bench)
app.command("selftest")(selftest.selftest)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ptoc {ptoc.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 1 for a wrong result or a fault, and with 2 for a mistake in the input."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a name or a comment may be beyond the terminal's encoding
    try:
        _run(arguments)
    except Error as error:
        _fail("error", error, BAD_INPUT)
    except MemoryError:
        _fail("error", "there is not enough memory for arrays of these sizes", BAD_INPUT)
    except Mismatch as mismatch:
        _fail("mismatch", mismatch, WRONG_RESULT)
    except Fault as fault:
        _fail("fault", fault, WRONG_RESULT)


def _run(arguments: Sequence[str] | None) -> None:
    try:
        try:
            app(arguments, prog_name="ptoc")
        finally:
            sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EPIPE):
            raise
        with suppress(OSError):
            sys.stdout.close()  # or Python would try to write the rest as it exits
        raise Error(f"cannot write the output: {error.strerror}") from None


def _fail(label: str, message: object, status: int) -> NoReturn:
    typer.echo(f"{typer.style(label + ':', fg='red', bold=True)} {message}", err=True)
    sys.exit(status)
