"""`pcfgspn infer`, and the files that it reads."""

import json
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcfgspn import InputError
from pcfgspn.expression import ExpressionGraph

BIF = """network lawn {
}
variable rain {
  type discrete [ 2 ] { yes, no };
}
variable grass {
  type discrete [ 3 ] { <1, 1-5, >=5 };
}
probability ( rain ) {
  table 0.2, 0.8;
}
probability ( grass | rain ) {
  (yes) 0.1, 0.3, 0.6;
  (no) 0.7, 0.2, 0.1;
}
"""
UAI = "BAYES\n2\n2 3\n2\n1 0\n2 0 1\n\n2\n0.2 0.8\n\n6\n0.1 0.3 0.6\n0.7 0.2 0.1\n"
JSON = """{"format": "pcfgspn expression graph", "version": 1, "variables": {"x": ["a", "b"]}, "nodes": [
{"type": "table", "variables": ["x"], "values": [1, 2]},
{"type": "indicator", "variable": "x", "state": "b"},
{"type": "sum", "children": [0, 1], "weights": [1, 5]}]}"""
SAMPLES = {"bif": BIF, "uai": UAI, "json": JSON}


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_file


@pytest.mark.parametrize(
    "text",
    [
        BIF,
        "\ufeff" + BIF.replace("\n", "\r\n").replace(" ", "\u00a0"),
        re.sub(r"\s*([][(){};,|])\s*", r"\1", BIF),
        re.sub(r"\b(rain|grass|yes|no)\b", r'"\1"', BIF).replace(",", "").replace("|", ""),
        "/* a; {b} */ // c\n" + BIF.replace("{\n", '{\n property "position = (1; 2)" ;property url = http://x ;\n'),
        BIF.replace("(yes) 0.1, 0.3, 0.6;\n  (no) 0.7, 0.2, 0.1;", "table 0.1 0.7 0.3 0.2 0.6 0.1;"),
        BIF.replace("(no)", "default").replace("table", "default"),
        BIF.replace("(yes)", "default").replace("0.2, 0.8", "0.199, 0.796"),
        BIF[BIF.index("probability") :] + BIF[: BIF.index("probability")],
        BIF.replace("no", "not at all"),
    ],
)
def test_the_dialects_of_bif(text, write_file, run):
    answer = json.loads(run("infer", write_file("a.bif", text), "--evidence", "grass=>=5", "--json").stdout)
    assert answer["log_evidence"] == pytest.approx(math.log(0.2))
    assert answer["marginals"]["rain"]["yes"] == pytest.approx(0.6)
    assert answer["marginals"]["grass"] == {"<1": 0, "1-5": 0, ">=5": 1}


@pytest.mark.parametrize("text", ["1 1 2", "1\n1 1 2\n", "1\n1 2", "# seen\n1 = 2\n", '{"1": "2"}', '{"1": [0, 0, 1]}'])
def test_the_forms_of_an_evidence_file(text, write_file, run):
    result = run("infer", write_file("a.uai", UAI), "--evidence-file", write_file("a.evid", text), "--variable", "0")
    header, *rows = [line.split("\t") for line in result.stdout.splitlines()]
    assert header == ["variable", "state", "probability"]
    assert [(name, state, float(p)) for name, state, p in rows] == [
        ("0", "0", pytest.approx(0.6)),
        ("0", "1", pytest.approx(0.4)),
    ]


def test_the_other_tasks(write_file, run):
    def run_task(*arguments):
        return json.loads(run("infer", write_file("a.bif", BIF), "--json", *arguments).stdout)

    best = run_task("--task", "mpe")
    assert best["assignment"] == {"rain": "no", "grass": "<1"}
    assert best["log_prob"] == pytest.approx(math.log(0.56))
    joint = run_task("--task", "joint", "--variable", "grass", "--variable", "rain")["joint"]
    assert joint[2] == pytest.approx([0.12, 0.08])
    assert run_task("--likelihood", "rain=4,1")["marginals"]["rain"]["yes"] == pytest.approx(0.5)
    samples = run_task("--task", "sample", "-n", 2000, "-e", "grass=>=5")["samples"]
    assert sum(sample["rain"] == "yes" for sample in samples) == pytest.approx(1200, abs=70)
    assert run_task("--task", "cost")["largest"] <= 6
    assert run_task("--method", "loopy")["converged"]
    assert not run_task("--method", "loopy", "--iterations", 2)["converged"]
    assert json.loads(run("infer", write_file("a.json", JSON), "--json").stdout)["marginals"]["x"]["b"] == 7 / 8


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("bif", "0.3, 0.6", "0.3, 0.7", "line 13: the probabilities of 'grass' given rain=yes sum to 1.1"),
        ("bif", "0.3, 0.6", "1.3, -0.4", "line 13: .* negative"),
        ("bif", "0.3, 0.6", "0.3, nan", "line 13: .* sum to nan"),
        ("bif", "0.6;", "0.6", "line 13: .*"),
        ("bif", "0.2, 0.8", "0,2, 0,8", "line 10: expected 2 probabilities"),
        ("bif", "(no)", "(yes)", "line 14: 'grass' has a second row"),
        ("bif", "(no)", "(No)", "line 14: variable 'rain' has no state 'No'"),
        ("bif", "  (no) 0.7, 0.2, 0.1;\n", "", "line 12: there are no probabilities for 'grass' given rain=no"),
        ("bif", "[ 3 ]", "[ 4 ]", "line 6: variable 'grass' declares 4 states but lists 3"),
        ("bif", "| rain", "| snow", "line 12: variable 'snow' is not declared"),
        ("bif", "( rain ) {\n  table", "( rain | grass ) {\n  default", "has a cycle"),
        ("bif", "0.1;\n}", "0.1;", "line 12: this block has no closing }"),
        ("uai", "BAYES", "2", "line 1: a UAI file starts with"),
        ("uai", "2 0 1", "2 0 2", "line 6: a variable of table 1 is 2, but must be from 0 to 1"),
        ("uai", "\n6\n", "\n5\n", "line 11: the number of entries of table 1 is 5, but must be 6"),
        ("uai", "0.3", "0,3", "line 12: table 1 has '0,3'"),
        ("uai", " 0.1\n", "\n", "the file ends before"),
        ("uai", " 0.1\n", " 0.1 7\n", "line 13: '7' comes after the last table"),
        ("uai", "2 3", "2 99999999999", "line 3: .* states in all"),
        ("json", '"version": 1', '"version": 2', "version is 2"),
        ("json", "[0, 1]", "[0, 2]", "node 2: .* earlier nodes"),
        ("json", "[0, 1]", "[0, 0]", "node 1 is no node's child"),
        ("json", '"weights"', '"weight"', 'node 2: a sum has no field "weight"'),
        ("json", "2]},", "2]}", "line 3: not valid JSON"),
    ],
)
def test_an_invalid_file_is_reported_with_its_location(kind, old, new, message, write_file, run):
    assert re.search(message, run("infer", write_file(f"a.{kind}", SAMPLES[kind].replace(old, new)), code=1).stderr)


def test_invalid_queries_are_reported(write_file, run):
    def get_error(*arguments):
        return run("infer", write_file("a.bif", BIF), *arguments, code=1).stderr

    assert "both 'yes' and 'no'" in get_error("-e", "rain=yes,rain=no")
    assert "VARIABLE=STATE" in get_error("-e", "rain")
    assert "probability zero" in get_error("--likelihood", "rain=0,0")
    assert "line 2: there is no variable 'snow'" in get_error("--evidence-file", write_file("e", "rain=no\nsnow=1"))
    assert "2 cases" in get_error("--evidence-file", write_file("e", "2\n1 0 0\n1 0 1"))
    assert re.search(r"needs [\d.]+ KB.*--method loopy", get_error("--max-memory", "1K"))


PIECES = ["", "0", "-1", "9" * 30, "1e999", "null", "[]", "{}", '"', "x", *"{}[]();,|\n²"]


@settings(max_examples=300)
@given(
    kind=st.sampled_from(sorted(SAMPLES)),
    edits=st.lists(st.tuples(st.integers(0, 999), st.sampled_from(PIECES)), min_size=1, max_size=3),
)
def test_a_corrupted_file_loads_or_raises_input_error(kind, edits, tmp_path_factory):
    pieces = re.findall(r'"\w*"|[\w.]+|\W', SAMPLES[kind])
    for index, piece in edits:
        pieces[index % len(pieces)] = piece
    path = tmp_path_factory.getbasetemp() / f"damaged.{kind}"
    path.write_bytes("".join(pieces).encode())
    try:
        marginals = ExpressionGraph.load(path).marginals().marginals
    except InputError:
        return
    assert all(sum(marginal.values()) == pytest.approx(1) for marginal in marginals.values())
