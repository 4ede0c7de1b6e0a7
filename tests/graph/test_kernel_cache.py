import importlib
import subprocess
import sys

import pytest
from numba.core import caching

from pcfgspn.graph.native import compiler

SOURCES = {
    "toy_constants": "SCALE = 2\n",
    "toy_steps": "from pcfgspn.graph.native.jit import step\n@step\ndef shift(x): return x + 1\n",
    "toy_kernels": (
        "from pcfgspn.graph.native.jit import kernel\n"
        "from toy_constants import SCALE\n"
        "from toy_steps import shift\n"
        "@kernel\ndef toy(x): return SCALE * shift(x)\n"
    ),
}


class Project:
    """A kernel, a step that it inlines and a compile-time constant, in three files."""

    def __init__(self, directory):
        self.directory = directory
        for name, source in SOURCES.items():
            (directory / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        (self.directory / f"{name}.py").write_text(SOURCES[name].replace(old, new))

    def import_kernel(self):
        for name in SOURCES:
            sys.modules.pop(name, None)
        return importlib.import_module("toy_kernels").toy

    def run(self):
        """A fresh import's result, and whether it had to compile."""
        toy = self.import_kernel()
        return toy(10), not toy.stats.cache_hits


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    return project


def test_only_a_change_to_compiled_code_recompiles(project):
    assert project.run() == (22, True)
    project.edit("toy_constants", "\n", "\nUNUSED = 5\n")
    assert project.run() == (22, False)
    project.edit("toy_constants", "2", "3")
    assert project.run() == (33, True)
    project.edit("toy_steps", "+ 1", "+ 2")
    assert project.run() == (36, True)


def test_an_upgrade_under_a_running_program_leaves_no_old_code(project):
    running = project.import_kernel()
    project.edit("toy_steps", "+ 1", "+ 2")
    assert running(10) == 22
    assert project.run() == (24, True)


def test_a_truncated_file_is_compiled_again(project):
    project.run()
    [file] = project.directory.rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:500])
    assert [project.run(), project.run()] == [(22, True), (22, False)]


def test_kernels_run_without_numbas_private_hooks(project, monkeypatch):
    monkeypatch.delattr(caching.Cache, "cache_path")
    assert [project.run(), project.run()] == [(22, True)] * 2


def test_kernels_use_the_default_pipeline_if_numba_has_changed(tmp_path):
    script = tmp_path / "changed.py"
    script.write_text(
        "from numba.core import codegen\n"
        "del codegen.JITCodeLibrary\n"
        "import numpy as np\n"
        "from pcfgspn.graph.native import bits, compiler, jit\n"
        "@jit.kernel\n"
        "def has_bit(words, index): return bits.has_bit(words, index)\n"
        "print(compiler.IS_AVAILABLE, has_bit(np.array([0, 2]), 65), has_bit(np.array([0, 2]), 1))\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "False True False\n"
    assert compiler.IS_AVAILABLE
