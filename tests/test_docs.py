"""Runs every example in the README and in docs/.

A page's `console` and `python` blocks run in order in one empty directory. The lines after a `$ ` line are
its standard output, with `...` for anything. Python blocks share a namespace, and those with `>>>` are doctests.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pytorch_marks import get_pytorch_marks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def find_code_blocks(page):
    return re.findall(r"^```(console|python)\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run_console(block):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # A command continues after a backslash, and through a here-document.
    command_pattern = r"(.*<<'(\w+)'.*\n(?:.*\n)*?\2\n|(?:.*\\\n)*.*\n)"
    for command, _, expected in re.findall(rf"^\$ {command_pattern}((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        process = subprocess.run(
            ["bash", "-c", command], capture_output=True, text=True, env={**os.environ, "PATH": path}
        )
        assert process.returncode == 0, f"{command}{process.stderr}"
        assert not expected or doctest.OutputChecker().check_output(expected, process.stdout, FLAGS), (
            command + process.stdout
        )


def run_python(block, namespace):
    if ">>>" not in block:
        exec(block, namespace)
        return
    examples = doctest.DocTestParser().get_doctest(block, {}, "example", None, 0)
    examples.globs = namespace
    assert not doctest.DocTestRunner(optionflags=FLAGS, verbose=False).run(examples, clear_globs=False).failed


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=get_pytorch_marks(str(find_code_blocks(page))), id=page.name)
        for page in PAGES
        if find_code_blocks(page)
    ],
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, block in find_code_blocks(page):
        if language == "console":
            run_console(block)
        else:
            run_python(block, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
