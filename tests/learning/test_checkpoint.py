import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pcfgspn import InputError, train
from pcfgspn.learning.checkpoint import Checkpoint

TEXT = ["a b", "b a b", "a a b b", "c", "b c a a", "a b c"]
SMALL = {"nonterminals": 2, "preterminals": 2, "threads": 1, "tolerance": 0, "method": "em", "branching": "none"}
COMMAND = ["train", "--nonterminals", "2", "--preterminals", "2", "--tolerance", "0", "--threads", "1", *TEXT]
COMMAND += ["--method", "em", "--branching", "none"]


def interrupt_after(reports):
    counter = itertools.count()

    def on_progress(status):
        if next(counter) == reports:
            raise KeyboardInterrupt

    return on_progress


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "vb"},
        {"method": "viterbi"},
        {"method": "stepwise", "batch_size": 4},
        {"held_out": ["b b a", "c c"], "patience": 1},
    ],
)
def test_resuming_from_any_iteration_gives_the_same_result(tmp_path, options):
    options = {**SMALL, "iterations": 2, "restarts": 2, **options}
    reports = []
    uninterrupted = train(TEXT, on_progress=reports.append, **options)
    for point in range(len(reports)):
        checkpoint, resumed_reports = tmp_path / str(point), []
        with pytest.raises(KeyboardInterrupt):
            train(TEXT, checkpoint=checkpoint, on_progress=interrupt_after(point), **options)
        resumed = train(TEXT, checkpoint=checkpoint, resume=True, on_progress=resumed_reports.append, **options)
        assert (resumed.trace, resumed.runs) == (uninterrupted.trace, uninterrupted.runs)
        assert resumed.grammar.weights.tolist() == uninterrupted.grammar.weights.tolist()
        assert len(resumed_reports) <= len(reports) - point + 2


def test_a_guided_job_resumes_with_the_direction_that_it_chose(tmp_path):
    options = SMALL | {"branching": "auto", "restarts": 2, "iterations": 1}
    uninterrupted = train(TEXT, **options)
    assert uninterrupted.branching != "none"
    with pytest.raises(KeyboardInterrupt):
        train(TEXT, checkpoint=tmp_path / "c", on_progress=interrupt_after(2), **options)
    resumed = train(TEXT, checkpoint=tmp_path / "c", resume=True, **options | {"branching": uninterrupted.branching})
    assert resumed.trace == uninterrupted.trace


@pytest.mark.parametrize("overrides", [{"iterations": 5}, {"restarts": 3}])
def test_a_finished_job_can_be_extended(tmp_path, overrides):
    options = {**SMALL, "iterations": 2}
    train(TEXT, checkpoint=tmp_path / "c", **options)
    assert (
        train(TEXT, checkpoint=tmp_path / "c", resume=True, **options | overrides).trace
        == train(TEXT, **options | overrides).trace
    )


@pytest.mark.parametrize(
    ("text", "change", "cause"),
    [
        (TEXT[1:], {}, "training text differs"),
        (TEXT, {"without": ["N0:0:2"]}, "evidence on spans differs"),
        (TEXT, {"seed": 1}, "`seed` was 0"),
        (TEXT, {"iterations": 2}, "`iterations` was 1"),
    ],
)
def test_another_jobs_checkpoint_is_rejected(tmp_path, text, change, cause):
    options = {**SMALL, "iterations": 1, "restarts": 2, "checkpoint": tmp_path / "c"}
    train(TEXT, **options)
    with pytest.raises(InputError, match=cause):
        train(text, resume=True, **options | change)


def test_resume_takes_omitted_options_from_the_checkpoint(tmp_path):
    options = SMALL | {"method": "vb", "prior": 0.3, "seed": 7, "iterations": 3, "restarts": 2, "prune": 0.01}
    options |= {"dtype": "float32", "max_length": 3}
    expected = train(TEXT, **options)
    with pytest.raises(KeyboardInterrupt):
        train(TEXT, checkpoint=tmp_path / "c", on_progress=interrupt_after(2), **options)
    actual = train(TEXT, checkpoint=tmp_path / "c", resume=True, threads=1)
    assert actual.trace == expected.trace
    assert list(actual.grammar.rules()) == list(expected.grammar.rules())


@pytest.mark.parametrize("source", [["-i", "text.txt"], ["Stars saw ears", "stars saw STARS with ears"]])
def test_resume_takes_the_inputs_from_the_checkpoint(run, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    for name in ("text.txt", "copy.txt"):
        (tmp_path / name).write_text("Stars saw ears\nstars saw STARS with ears\n")
    options = ["-g", "astronomers", "--lowercase", "--without", "NP:2:5", "--held-out", "copy.txt", "--seed", 3]
    command = ["train", *source, *options, "--jitter", 1, "--tolerance", 0]
    run(*command, "--iterations", 1, "-o", "out.pcfg", "--trace", "trace.tsv")
    (tmp_path / "trace.tsv").unlink()
    assert "iteration 1." in run("train", "-o", "out.pcfg", "--resume", "--iterations", 2).stderr
    assert "limit of 2 iterations" in run("train", "-o", "out.pcfg", "--resume", "-i", "copy.txt").stderr
    assert (tmp_path / "out.pcfg").read_text() == run(*command, "--iterations", 2).stdout
    assert not (tmp_path / "trace.tsv").exists()
    assert "--seed was 3, and is now 0" in run("train", "-o", "out.pcfg", "--resume", "--seed", 0, code=1).stderr


SHORT_TEXT = "The dog barks\nthe cat purrs\nThe dog sees the cat\nthe cat sees the dog\nthe dog purrs\nthe cat barks\n"
LONG_TEXT = "".join(" ".join(words) + "\n" for words in list(itertools.product("abcd", repeat=5))[:1000])


@pytest.mark.parametrize(
    ("name", "text", "input_options", "training_options", "expected_objective"),
    [
        ("short-0.1.0", SHORT_TEXT, "--lowercase", "--seed 5", -37.903170695945775),
        ("long-0.1.0", LONG_TEXT, "", "", -8770.593041387994),
        (
            "short-0.2.0",
            SHORT_TEXT,
            "--lowercase --without N0:0:2",
            "--seed 5 --dtype float32 --max-length 4",
            -11.5007737,
        ),
    ],
    ids=["short-0.1.0", "long-0.1.0", "short-0.2.0"],
)
@pytest.mark.parametrize("repeats_options", [False, True])
def test_released_induction_checkpoint_resumes(
    run, tmp_path, name, text, input_options, training_options, expected_objective, repeats_options
):
    """Each was written after 2 iterations. `expected_objective` is that release's result after 4."""
    shutil.copy(Path(__file__).parents[1] / f"stored/induced-{name}.checkpoint", tmp_path / "out.pcfg.checkpoint")
    options = input_options + f" --nonterminals 2 --preterminals 2 {training_options}" * repeats_options
    outputs = ["-o", tmp_path / "out.pcfg", "--trace", tmp_path / "trace.tsv"]
    result = run("train", *options.split(), *outputs, "--resume", "--iterations", 4, "--threads", 1, stdin=text)
    assert "Resuming restart 1 at iteration 2" in result.stderr
    last_row = (tmp_path / "trace.tsv").read_text().splitlines()[-1].split("\t")
    assert float(last_row[3]) == pytest.approx(expected_objective, rel=1e-6)


def test_a_resumed_job_uses_the_same_sentences_under_any_memory_limit(tmp_path):
    text = [*TEXT, "a b " * 40]
    small = {**SMALL, "max_memory": 100_000}
    uninterrupted = train(text, iterations=3, **small)
    assert [failure.location for failure in uninterrupted.failures] == ["sentence 7"]
    train(text, iterations=1, checkpoint=tmp_path / "small", **small)
    assert train(text, iterations=3, checkpoint=tmp_path / "small", resume=True, **SMALL).trace == uninterrupted.trace

    train(text, iterations=1, checkpoint=tmp_path / "large", **SMALL)
    with pytest.raises(InputError, match="sentences of up to 80 tokens"):
        train(text, iterations=3, checkpoint=tmp_path / "large", resume=True, **small)


def test_a_corrupt_checkpoint_is_rejected(tmp_path):
    file = tmp_path / "c"
    train(TEXT, checkpoint=file, iterations=1, **SMALL)
    content = file.read_bytes()
    for corrupted in (b"", content[:-40], content.replace(b"training", b"draining")):
        file.write_bytes(corrupted)
        with pytest.raises(InputError, match="corrupt or unsupported checkpoint"):
            train(TEXT, checkpoint=file, resume=True, iterations=1, **SMALL)


def test_an_unfinished_checkpoint_is_backed_up(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(TEXT, checkpoint=tmp_path / "c", on_progress=interrupt_after(3), **SMALL)
    unfinished = (tmp_path / "c").read_bytes()
    for _ in range(2):
        train(TEXT, checkpoint=tmp_path / "c", iterations=1, **SMALL)
        assert (tmp_path / "c.previous").read_bytes() == unfinished


def test_a_full_disk_preserves_the_checkpoint_and_the_output(run, tmp_path, monkeypatch):
    out, writes = tmp_path / "out.pcfg", itertools.count()
    out.write_text("earlier")

    def fsync(descriptor):
        if next(writes) >= 3:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in run(*COMMAND, "--iterations", 6, "-o", out, code=1).stderr
    assert out.read_text() == "earlier"
    assert "Resuming restart 1 at iteration 2" in run(*COMMAND, "--iterations", 6, "-o", out, "--resume").stderr
    assert out.read_text() == run(*COMMAND, "--iterations", 6).stdout


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_process_resumes(run, tmp_path, signal_number):
    out, trace = tmp_path / "out.pcfg", tmp_path / "trace"
    out.write_text("earlier")
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import pcfgspn.__main__"
    command = [sys.executable, "-c", script, *COMMAND, "-o", out, "--trace", trace, "--iterations", "1000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            while process.poll() is None and not (trace.exists() and trace.read_text().count("\n") > 3):
                time.sleep(0.01)
        finally:
            process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
    assert out.read_text() == "earlier"
    iterations = len(Checkpoint(f"{out}.checkpoint")._read_file()[1].trace) + 3
    assert "Resuming" in run(*COMMAND, "--iterations", iterations, "-o", out, "--resume").stderr
    assert out.read_text() == run(*COMMAND, "--iterations", iterations).stdout
