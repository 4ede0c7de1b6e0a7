"""Reading text, replacing files atomically, and finding the bundled ones."""

import codecs
import gzip
import io
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import webencodings

from pcfgspn.errors import InputError

PathLike = str | os.PathLike[str]
BLOCK_BYTES = 1 << 18
MIN_BLOCK_LINES = 50
MAX_LINE_LENGTH = 250_000_000  # Characters. A JSON or UAI file may be all on one line.
DOCUMENTS = (".docx", ".doc", ".odt", ".rtf", ".pages", ".pdf", ".xlsx", ".xls", ".xlsb", ".ods", ".numbers")


def get_format_suffix(path: PathLike) -> str:
    """The extension that names a file's format, in lower case and without any `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _is_gzip(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def _decode_chunks(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """The text of the chunks, with `\\n` for every line end. A byte order mark overrules `encoding`."""
    try:
        b"x".decode(encoding, "ignore")  # Also rejects codecs that are not text encodings.
    except LookupError:
        raise InputError(f"`encoding` must be a text encoding such as utf-8 or cp1252, got {encoding!r}") from None
    codec = codecs.lookup(encoding)
    decoder: Any = webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codec), "strict")
    if codec.name.startswith("utf-32"):  # webencodings has no UTF-32, and reads its BOM as UTF-16's.
        decoder = codec.incrementaldecoder()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for index, chunk in enumerate(chunks):
        # The decoder would buffer an interactive first line that is shorter than a BOM.
        is_short_line = index == 0 and len(chunk) < len(codecs.BOM_UTF8) and chunk.endswith(b"\n")
        yield newlines.decode(decoder.decode(chunk, is_short_line))
    yield newlines.decode(decoder.decode(b"", True), final=True)


def _read_chunks(path: PathLike | None) -> Iterator[bytes]:
    """The bytes of a file, or of standard input, as they arrive."""
    with ExitStack() as stack:
        opener: Any = gzip.open if path is not None and _is_gzip(path) else open
        stream: Any = sys.stdin.buffer if path is None else stack.enter_context(opener(path, "rb"))
        try:
            while chunk := stream.read1(BLOCK_BYTES):
                yield chunk
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"truncated or invalid gzip file ({error})", path) from None


def read_blocks(
    path: PathLike | None, encoding: str = "utf-8", max_line_length: int = MAX_LINE_LENGTH
) -> Iterator[list[str]]:
    """The lines of a file, or of standard input, without their ends, in blocks as they arrive."""
    name = "standard input" if path is None else path
    if get_format_suffix(name) in DOCUMENTS:
        raise InputError(
            "this document format is not plain text; save it as a .txt file in UTF-8, or a table as .csv", name
        )
    remedy = "name its encoding with `encoding` (such as cp1252, utf-16 or utf-32)"
    line_count = 0
    block: list[str] = []
    partial_line = io.StringIO()
    try:
        for text in _decode_chunks(_read_chunks(path), encoding):
            first, *lines = text.split("\n")
            partial_line.write(first)
            if partial_line.tell() > max_line_length:
                raise InputError(f"the line has more than {max_line_length:,} characters", name, line_count + 1)
            if "\0" in text:
                line = line_count + text.count("\n", 0, text.index("\0")) + 1
                raise InputError(
                    f"the text has NUL characters, so it is binary or not {encoding}; {remedy}", name, line
                )
            if lines:
                block += [partial_line.getvalue(), *lines[:-1]]
                partial_line = io.StringIO()
                partial_line.write(lines[-1])
                line_count += len(lines)
            # The rest of a partial line is about to arrive, so a small file is one block even with no final newline.
            if block and (len(block) >= MIN_BLOCK_LINES or not partial_line.tell()):
                yield block
                block = []
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line_count += error.object[: error.start].decode(error.encoding, "ignore").count("\n")
            encoding = encoding if error.encoding == "charmap" else error.encoding
        raise InputError(f"the text is not {encoding}; {remedy}", name, line_count + 1) from None
    if partial_line.tell():
        yield [*block, partial_line.getvalue()]


def read_lines(path: PathLike | None, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a file, or of standard input, without their ends."""
    return chain.from_iterable(read_blocks(path, encoding))


def read_text(path: PathLike | None, encoding: str = "utf-8") -> str:
    """A whole file, or all of standard input, with `\\n` between its lines."""
    return "\n".join(read_lines(path, encoding))


@contextmanager
def replace_atomically(path: PathLike, binary: bool = False) -> Iterator[IO[Any]]:
    """A stream whose content replaces `path` only after all of it is on disk."""
    target = Path(os.path.realpath(path))
    is_special_file = Path(path).exists() and not Path(path).is_file()  # A device or a pipe cannot be replaced.
    temporary_name = f".{target.name[:200]}.{secrets.token_hex(4)}.part"
    temporary_path = Path(path) if is_special_file else target.with_name(temporary_name)
    try:
        with temporary_path.open("wb") as raw:
            if not is_special_file and target.exists():
                shutil.copymode(target, temporary_path)
            with ExitStack() as stack:
                stream: Any = stack.enter_context(open(raw.fileno(), "wb", closefd=False))
                if _is_gzip(path):
                    stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
                if not binary:
                    stream = stack.enter_context(io.TextIOWrapper(stream, "utf-8", "backslashreplace", ""))
                yield stream
            if not is_special_file:
                os.fsync(raw.fileno())
        if not is_special_file:
            temporary_path.replace(target)  # After closing it, since Windows cannot move an open file.
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        if not is_special_file and temporary_path.exists():
            temporary_path.unlink()


@contextmanager
def open_output(path: PathLike | None) -> Iterator[IO[str]]:
    """The stream for results: an atomically replaced file, or standard output."""
    if path is None or str(path) == "-":
        yield sys.stdout
        sys.stdout.flush()
    else:
        with replace_atomically(path) as stream:
            yield stream


def list_bundled_files(directory_name: str) -> dict[str, Path]:
    """The files of `grammars` or `corpora` by name. They are in the package if installed, else in the checkout."""
    package = Path(__file__).parent
    directory = package / directory_name if (package / directory_name).is_dir() else package.parent / directory_name
    return {path.stem: path for path in sorted(directory.iterdir()) if path.is_file() and path.suffix != ".md"}
