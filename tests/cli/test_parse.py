"""`parse`, `score` and `check`, as the interface describes them."""

import gzip
import json
import math

import nltk
import pytest

AMBIGUOUS = "astronomers saw stars with ears"


@pytest.fixture
def write_grammar(tmp_path):
    def write(text):
        (tmp_path / "g.pcfg").write_text(text, "utf-8")
        return ["-g", tmp_path / "g.pcfg"]

    return write


def test_each_line_gets_one_result(run):
    lines = "stars saw ears\nstars saw owls\n\nsaw\nsaw saw saw saw\n"
    options = ["-g", "astronomers", "--max-length", 3]
    result = run("parse", *options, stdin=lines)
    assert result.stdout.splitlines() == [
        "(S (NP stars) (VP (V saw) (NP ears)))",
        "(NOPARSE stars saw owls)",
        "(NOPARSE)",
        "(NOPARSE saw)",
        "(NOPARSE saw saw saw saw)",
    ]
    assert "'owls' (token 3)" in result.stderr
    assert "4 of 5 sentences failed" in result.stderr
    assert run("parse", *options, "--strict", stdin=lines, code=1).stdout == result.stdout
    assert run("score", *options, "--count", stdin=lines).stdout.splitlines()[2:] == [
        "2\tunknown_word\t3\t-inf\t0",
        "3\tempty\t0\t-inf\t0",
        "4\tno_parse\t1\t-inf\t0",
        "5\ttoo_long\t4\t\t",
    ]


def test_json_fields(run, write_grammar):
    options = write_grammar("S -> 'é' '<unk>' [0.25] | 'x' [0.75]")
    [line] = run("parse", *options, 'E\u0301 "q"', "--lowercase", "--spans", 1).stdout.splitlines()
    assert json.loads(line) == {
        "id": 1,
        "tokens": ["e\u0301", '"q"'],
        "status": "ok",
        "reason": None,
        "unknown": ['"q"'],
        "log_prob": math.log(0.25),
        "trees": [{"tree": '(S e\u0301 "q")', "log_prob": math.log(0.25), "posterior": 1.0}],
        "spans": [{"label": "S", "start": 0, "end": 2, "posterior": 1.0}],
    }


@pytest.mark.parametrize("options", [[], ["--decode", "mbr"], ["--samples", 1]])
def test_printed_trees_read_back(run, write_grammar, options):
    text = run("parse", *write_grammar("S -> W W W\nW -> '<unk>'"), *options, "f(x) ) a\\").stdout
    assert nltk.Tree.fromstring(text).leaves() == ["f-LRB-x-RRB-", "-RRB-", "a\\"]


def test_lists_of_trees_end_in_a_blank_line(run):
    text = run("parse", "-g", "astronomers", "--kbest", 5, AMBIGUOUS, "saw").stdout
    assert [len(block.splitlines()) for block in text.split("\n\n")] == [2, 1, 0]


def test_pretty(run):
    lines = run("parse", "-g", "astronomers", "--format", "pretty", "--spans", 0.5, AMBIGUOUS).stdout.splitlines()
    assert "tree 1: log probability -7.00515, 57.1% of the sentence's" in lines
    assert "      └─ PP" in lines
    assert "0.5714  NP   2   5  stars with ears" in lines


def test_files_in_and_out(run, tmp_path):
    (tmp_path / "in.txt.gz").write_bytes(gzip.compress("\ufeffstars  saw\u00a0ears\r\n".encode()))
    result = run("score", "-g", "astronomers", "-i", tmp_path / "in.txt.gz", "-o", tmp_path / "out.tsv")
    assert float((tmp_path / "out.tsv").read_text().split()[-1]) == pytest.approx(math.log(0.18 * 0.7 * 0.18))
    assert f"Perplexity {(0.18 * 0.7 * 0.18) ** (-1 / 3):.6g}" in result.stderr


def test_bad_text_names_its_line_and_preserves_the_old_output(run, tmp_path):
    (tmp_path / "in.txt").write_bytes(b"stars saw ears\ncaf\xe9\n")
    (tmp_path / "out").write_text("old")
    result = run("parse", "-g", "astronomers", "-i", tmp_path / "in.txt", "-o", tmp_path / "out", code=1)
    assert "in.txt, line 2" in result.stderr
    assert "--encoding" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.txt", "out"]
    assert (tmp_path / "out").read_text() == "old"


@pytest.mark.parametrize("command", ["check", "score", "generate"])
def test_results_never_replace_the_grammar(run, write_grammar, command):
    options = write_grammar("S -> 'a'")
    assert "would be lost" in run(command, *options, "-o", options[1], stdin="a", code=2).stderr
    assert options[1].read_text() == "S -> 'a'"


def test_a_cycle_gives_infinitely_many_parses(run, write_grammar):
    table = run("score", *write_grammar("S -> A | 'b' 'b'\nA -> A | 'a'"), "--count", "a", "b b").stdout
    assert [row.split("\t")[4] for row in table.splitlines()] == ["parses", "inf", "1"]


def compute_entropy(*probabilities):
    return -sum(p * math.log2(p) for p in probabilities)


@pytest.mark.parametrize(
    ("text", "mass", "length", "bits", "problem"),
    [
        ("S -> S S [0.4] | 'a' [0.6]", 1, 3, 5 * compute_entropy(0.4, 0.6), None),
        ("S -> S S [0.6] | 'a' [0.4]", 2 / 3, 3, 5 * compute_entropy(0.4, 0.6), "total mass"),
        ("S -> S S | 'a'", 1, "inf", "inf", "critical"),
        ("S -> 'a' S [0.5] | [0.5]\nU -> 'u' [1]", 1, 1, 2, "reached from S: U"),
        ("S -> 'a' [0.5] | L [0.5]\nL -> L [1]", 0.5, 1, 0, "no finite string: L"),
        ("%weights raw\nS -> S S [1] | 'a' [1]", "inf", None, None, "S diverges"),
        ("%weights raw\nS -> 'a' [1]\nU -> U U [1] | 'u' [1]", 1, 1, 0, "U (2)"),
    ],
)
def test_check(run, write_grammar, text, mass, length, bits, problem):
    report = json.loads(run("check", *write_grammar(text), "--json").stdout)
    assert [report["total_mass"], report["expected_length"], report["entropy"]] == pytest.approx([mass, length, bits])
    assert any(problem in message for message in report["problems"]) if problem else not report["problems"]
    assert (problem or "no problems") in run("check", *write_grammar(text), "--strict", code=int(bool(problem))).stdout
