"""The entry point.

Each command is the module of its name, which defines either a function `command` or a Typer
`app`. Those modules import the rest of the package inside their functions, so help is instant.
"""

import importlib
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from warpwright import __version__
from warpwright.cli.output import emit, show_error
from warpwright.contract.errors import UnavailableError, WarpwrightError

COMMANDS: tuple[str, ...] = (
    "optimize",
    "check",
    "batch",
    "accelerate",
    "serve",
    "worker",
    "runs",
    "show",
    "resume",
    "export",
    "tensilelite",
    "answer",
    "steer",
    "seeds",
    "mcp",
    "doctor",
    "gc",
    # One a line, in the order of the help page.
)


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit with its code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows takes only its code page
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _naming_the_store():
            build_app()(arguments, prog_name="warpwright")
    except WarpwrightError as error:
        show_error(error)
        if "--json" in arguments:
            emit({"error": error.cause, "mend": error.mend})
        sys.exit(error.exit_code)
    except SystemExit as leaving:
        # Typer shows a flag's fault itself, and exits while it handles that error.
        if "--json" in arguments and (
            words := getattr(leaving.__context__, "format_message", None)
        ):
            emit({"error": words(), "mend": "--help lists the options."})
        raise


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    for name in COMMANDS:
        module = importlib.import_module(f"warpwright.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(module.command)
    return app


@contextmanager
def _naming_the_store() -> Iterator[None]:
    """A full disk or a database that goes away can meet any command at any point."""
    try:
        yield
    except WarpwrightError:
        raise
    except Exception as error:
        from sqlalchemy.exc import OperationalError

        if not isinstance(error, OperationalError):
            raise
        cause = str(error.orig).strip().partition("\n")[0].rstrip(".")
        raise UnavailableError(
            f"The store failed: {cause}.", "Once it works again, `warpwright resume` goes on."
        ) from error


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"warpwright {__version__}")
        raise typer.Exit


def _root(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Say what should run faster; get a GPU kernel that is proven and honestly timed.

    Exit codes: 0 done, 1 refused or failed, 2 the input is at fault, 3 waiting for an answer.
    """
