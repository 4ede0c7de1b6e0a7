"""The `pcfgspn` command: loads the subcommand, and converts errors to one-line messages."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from typing import Any

import click

from pcfgspn import __version__
from pcfgspn.cli.flags import COMMANDS, load_command, translate_to_flags
from pcfgspn.errors import InputError, logger


class _StandardErrorHandler(logging.Handler):
    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(translate_to_flags(self._command, record.getMessage()), err=True)


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command = load_command(name)
        # Every command accepts these options, even a single-threaded or deterministic one.
        for flag in {"--threads", "--seed"}.difference(*(parameter.opts for parameter in command.params)):
            command.params.append(click.Option([flag], type=click.IntRange(0), hidden=True, expose_value=False))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(translate_to_flags(ctx.invoked_subcommand or "", str(error))) from None
        except BrokenPipeError:
            raise  # click exits silently.
        except OSError as error:
            location = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{location}{error.strerror or error}") from None
        except MemoryError:
            raise click.ClickException("out of memory; lower --max-memory or --threads") from None


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="pcfgspn")
def main() -> None:
    """Exact probabilistic parsing, grammar learning and surprisal."""
    # Chunks of work already run on a thread pool, so BLAS needs no second one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and token lists make many objects and few cycles. Garbage collection took a fifth of the time.
    gc.set_threshold(200_000)
    # Skips the final collection, except after PyTorch, whose nanobind modules would report their objects as leaked.
    atexit.register(lambda: None if "torch" in sys.modules else gc.freeze())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that `kill` leaves no half-written file.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger.handlers = [_StandardErrorHandler(click.get_current_context().invoked_subcommand or "")]
    logger.setLevel(logging.INFO)
