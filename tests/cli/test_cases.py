"""Small inputs of the kinds that break other parsers. `tests/cases/README.md` explains their keys."""

import json
import math
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from pytorch_marks import get_pytorch_marks

CASES = Path(__file__).parents[1] / "cases"
INPUTS = {
    name: case for path in sorted(CASES.glob("*.toml")) for name, case in tomllib.loads(path.read_text("utf-8")).items()
}
COLUMN_FUNCTION = """column() { python -c '
import csv, sys
for row in csv.DictReader(sys.stdin, delimiter="\\t"): print(row[sys.argv[1]])' "$1"; }
"""
PARSING_KEYS = {"prob", "log_prob", "status", "parses", "best", "tree_probs", "posterior", "error", "notice"}


def test_every_case(run, tmp_path, subtests):
    cases = json.loads((CASES / "cases.json").read_text("utf-8"))
    assert cases
    for case in cases:
        with subtests.test(case["id"]):
            (tmp_path / "case.pcfg").write_text(case["grammar"])
            check_case(run, ["-g", tmp_path / "case.pcfg", *case.get("options", [])], case["sentences"], case["expect"])


def run_shell(case, command, directory):
    for name, text in case.get("files", {}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding=case.get("encoding", "utf-8"))
    directory.mkdir(exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", COLUMN_FUNCTION + command],
        cwd=directory,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def parse_field(field):
    try:
        return float(field)
    except ValueError:
        return field


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=get_pytorch_marks(str(case)), id=name) for name, case in INPUTS.items()]
)
def test_shell_case(case, tmp_path):
    result = run_shell(case, case["run"], tmp_path / "actual")
    assert "Traceback" not in result.stderr
    assert result.returncode in (0, 1, 2)
    if result.returncode and "or_error" in case and all(text in result.stderr for text in case["or_error"]):
        return
    assert bool(result.returncode) == ("error" in case), result.stderr
    for text in case.get("stderr", []) + case.get("error", []):
        assert text in result.stderr
    expected = case.get("expected")
    if "same_as" in case:
        clean = run_shell(case, case["same_as"], tmp_path / "clean")
        assert clean.returncode == 0
        assert (expected := clean.stdout)
    if expected is not None:
        actual, expected = (list(map(parse_field, text.split())) for text in (result.stdout, expected))
        assert actual == pytest.approx(expected, abs=1e-4, nan_ok=True)


def check_case(run, options, sentences, expect):
    assert set(expect) <= PARSING_KEYS | {"surprisal", "entropy"}
    lines = "".join(f"{sentence}\n" for sentence in sentences)
    output_options = ["--format", "jsonl", "--kbest", 3, "--spans", 0]
    invocation = run("parse", *options, *output_options, stdin=lines, code=1 if "error" in expect else 0)
    for text in expect.get("error", []) + expect.get("notice", []):
        assert text in invocation.stderr
    if "error" in expect:
        return
    results = [json.loads(line) for line in invocation.stdout.splitlines()]
    rows = [line.split("\t") for line in run("score", *options, "--count", stdin=lines).stdout.splitlines()[1:]]
    log_probs = [float(row[3]) for row in rows]
    assert [result["log_prob"] for result in results] == [value if value > -math.inf else None for value in log_probs]
    assert (
        [result["status"] for result in results]
        == [row[1] for row in rows]
        == expect.get("status", [row[1] for row in rows])
    )
    if "prob" in expect:
        assert list(map(math.exp, log_probs)) == pytest.approx(expect["prob"], rel=1e-9, abs=0)
    if "log_prob" in expect:
        assert log_probs == pytest.approx(expect["log_prob"], rel=1e-12)
    if "parses" in expect:
        assert [int(row[4]) for row in rows] == expect["parses"]
    if "best" in expect:
        assert run("parse", *options, stdin=lines).stdout.splitlines() == expect["best"]
    for result, probabilities in zip(results, expect.get("tree_probs", []), strict=False):
        assert [math.exp(tree["log_prob"]) for tree in result["trees"]] == pytest.approx(probabilities, rel=1e-9)
    posteriors = {"{label} {start} {end}".format(**span): span["posterior"] for span in results[0]["spans"] or ()}
    for span, posterior in expect.get("posterior", {}).items():
        assert posteriors[span] == pytest.approx(posterior, abs=1e-9)
