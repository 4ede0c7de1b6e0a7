import io
import os
import sys

import psutil
import pytest

from pcfgspn import InputError, files

TEXT = "a\r\n上 é\r\n\rlast\r"


@pytest.mark.parametrize("block", [1, 2, 1000])
@pytest.mark.parametrize(
    ("file_encoding", "declared_encoding"),
    [("utf-8", "utf-8"), ("utf-16-le", "utf-8"), ("utf-16-be", "utf-16"), ("utf-32-le", "utf-32")],
)
def test_a_byte_order_mark_gives_the_encoding(tmp_path, monkeypatch, block, file_encoding, declared_encoding):
    monkeypatch.setattr(files, "BLOCK_BYTES", block)
    (tmp_path / "text").write_bytes(("\ufeff" + TEXT).encode(file_encoding))
    assert list(files.read_lines(tmp_path / "text", declared_encoding)) == ["a", "上 é", "", "last"]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"a\nb\n\xe9 c", "utf-8"), ("上\nb\n".encode("utf-16") + b"\x00\xdcc\x00", "utf-16")]
)
def test_invalid_bytes_are_reported_with_their_line(tmp_path, content, cause):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match=f"line 3: the text is not {cause}"):
        files.read_text(tmp_path / "text")


def test_a_short_first_line_is_given_before_more_is_read(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 2)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\nb\n")))
    assert next(files.read_lines(None)) == "a"
    assert sys.stdin.buffer.tell() == 2


def test_a_file_is_closed_before_it_is_moved(tmp_path):
    open_when_moved = []

    class WatchedPath(type(tmp_path)):
        def replace(self, target):
            open_when_moved.append(str(self) in [file.path for file in psutil.Process().open_files()])
            os.rename(self, target)  # noqa: PTH104

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "Path", WatchedPath)
        with files.replace_atomically(tmp_path / "out") as stream:
            stream.write("whole")
    assert open_when_moved == [False]
    assert (tmp_path / "out").read_text() == "whole"
