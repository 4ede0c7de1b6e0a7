"""The installed command, outside the checkout and under I/O failures and signals."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "pcfgspn"]
PARSE = [*COMMAND, "parse", "-g", "astronomers"]
TREE = "(S (NP stars) (VP (V saw) (NP ears)))\n"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def run_pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, "-q", "--no-deps", "--no-build-isolation"], check=True)


def start_installed(directory, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(directory / "site"), **variables}
    return subprocess.Popen([*PARSE, "stars saw ears"], cwd=directory, env=environment, **PIPES)


def test_a_wheel_parses_with_nowhere_to_cache_its_kernels(tmp_path):
    shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    )
    run_pip("wheel", tmp_path / "source", "--wheel-dir", tmp_path)
    run_pip("install", *tmp_path.glob("*.whl"), "--target", tmp_path / "site", "--no-compile")
    package = tmp_path / "site/pcfgspn"
    for directory, inside in ("pcfgspn", "."), ("grammars", "grammars"), ("corpora", "corpora"):
        for path in (tmp_path / "source" / directory).rglob("*.*"):
            assert (package / inside / path.relative_to(tmp_path / "source" / directory)).exists()
    # A file in place of the cache directory makes it unwritable even for root.
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    output, errors = start_installed(tmp_path, XDG_CACHE_HOME=str(package / "__pycache__")).communicate()
    assert output == TREE, errors
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_an_install_from_git_survives_two_concurrent_first_runs(tmp_path):
    run_pip("install", f"git+{ROOT.as_uri()}", "--target", tmp_path / "site", "--no-compile")
    first_runs = [process.communicate() for process in [start_installed(tmp_path), start_installed(tmp_path)]]
    assert [output for output, _ in first_runs] == [TREE, TREE]
    assert any("Compiling" in errors for _, errors in first_runs)
    assert start_installed(tmp_path).communicate() == (TREE, "")


def test_help_imports_no_heavy_library():
    imports = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], check=True, **PIPES).stderr
    assert "click" in imports
    assert not [name for name in ("numpy", "numba", "nltk") if name in imports]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_output_is_line_buffered_and_a_signal_exits_cleanly(interruption):
    with subprocess.Popen(PARSE, **PIPES, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        print("stars saw ears", file=process.stdin, flush=True)
        assert process.stdout.readline() == TREE
        process.send_signal(interruption)
        assert process.wait() == 1
        assert "Traceback" not in process.stderr.read()


def test_a_closed_pipe_exits_quietly(tmp_path):
    (tmp_path / "text").write_text("stars saw ears\n" * 50_000)
    with subprocess.Popen([*PARSE, "-i", tmp_path / "text"], **PIPES) as process:
        assert process.stdout.readline() == TREE
        process.stdout.close()
        assert "Error" not in process.stderr.read()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
@pytest.mark.parametrize("redirection", ["-o /dev/full", "> /dev/full"])
def test_a_full_disk_is_one_message(redirection):
    process = subprocess.run(["bash", "-c", f'"$@" {redirection}', "bash", *PARSE, "stars saw ears"], **PIPES)
    assert process.returncode == 1
    assert process.stderr.count("No space left") == 1
    assert "Traceback" not in process.stderr
