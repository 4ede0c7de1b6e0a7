"""`train --resume`: the options stored in the checkpoint become the defaults of the command line."""

import click

from pcfgspn.cli import options, paths
from pcfgspn.errors import logger
lazy from pcfgspn.learning.checkpoint import Checkpoint

STORED_ARGUMENTS = "pcfgspn.stored_arguments"
"""The key in `Context.meta` of the unparsed option values to store, by flag."""
# A checkpoint must not decide which files are written or which cluster is contacted, and may move to another machine.
_UNSTORED_FLAGS = {
    *("--output", "--checkpoint", "--resume", "--trace", "--plot", "--failures"),
    *("--threads", "--scheduler", "--max-memory", "--help"),
}
_TEXT_SOURCES = {"arguments", "--input", "--corpus"}  # Mutually exclusive


class ResumableCommand(options.GuardedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values, _, _ = self.make_parser(ctx).parse_args(list(args))
        names = {max(parameter.opts, key=len): parameter.name or "" for parameter in self.params}
        given = {flag: values[name] for flag, name in names.items() if _is_given(values.get(name))}
        restored = {}
        if "--resume" in given and (
            path := paths.get_checkpoint_path(given.get("--checkpoint"), given.get("--output"))
        ):
            excluded = _UNSTORED_FLAGS | given.keys() | (_TEXT_SOURCES if _TEXT_SOURCES & given.keys() else set())
            stored = Checkpoint(path).read_arguments()
            restored = {flag: value for flag, value in stored.items() if flag in names.keys() - excluded}
            ctx.default_map = {names[flag]: value for flag, value in restored.items()}
        if restored:
            logger.info(f"From the checkpoint: {', '.join(restored)}.")
        ctx.meta[STORED_ARGUMENTS] = restored | {flag: given[flag] for flag in given if flag not in _UNSTORED_FLAGS}
        return super().parse_args(ctx, args)


def _is_given(value: object) -> bool:
    """The parser represents an absent parameter by a sentinel or an empty tuple."""
    return isinstance(value, str | bool | list | tuple) and value != ()
