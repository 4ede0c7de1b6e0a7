"""Writing matplotlib figures to files."""

from pathlib import Path

lazy from matplotlib.figure import Figure

from pcfgspn.errors import InputError
from pcfgspn.files import PathLike, replace_atomically

FIGURE_FORMATS = ("png", "svg", "pdf")


def get_figure_format(path: PathLike) -> str:
    """The format of the extension of `path`. Call it before training or parsing, to fail early."""
    format = Path(path).suffix.lower()[1:]
    if format not in FIGURE_FORMATS:
        raise InputError("a plot's name must end in .png, .svg or .pdf", path)
    return format


def save_figure(figure: Figure, path: PathLike) -> None:
    format = get_figure_format(path)
    with replace_atomically(path, binary=True) as stream:
        figure.savefig(stream, format=format, dpi=300)
