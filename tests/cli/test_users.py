"""Encodings, malformed files and resource limits."""

import json
import math
import subprocess
import sys

import pytest
from openpyxl import Workbook

from pcfgspn import Grammar, InputError
from pcfgspn.cli.main import COMMANDS
from pcfgspn.files import BLOCK_BYTES, read_blocks

SENTENCE = "astronomers saw stars with ears"


def read_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def catalan(tmp_path):
    (tmp_path / "catalan.pcfg").write_text("S -> S S [0.4] | 'z' [0.6]")
    return tmp_path / "catalan.pcfg"


def test_an_encoding_is_not_forced_on_bundled_files(run):
    parse = ["parse", "-g", "astronomers", "--strict"]
    assert run(*parse, "--encoding", "utf-16", stdin=SENTENCE.encode("utf-16")).stdout == run(*parse, SENTENCE).stdout
    corpus = ["parse", "-g", "astronomers", "--corpus", "astronomers"]
    assert run(*corpus, "--encoding", "utf-16").stdout == run(*corpus).stdout


def test_a_grammar_may_have_a_separate_encoding(run, tmp_path):
    (tmp_path / "g.pcfg").write_text("S -> 'café'", "utf-8")
    options = ["-g", tmp_path / "g.pcfg", "--grammar-encoding", "utf-8", "--encoding", "latin-1"]
    assert run("parse", *options, stdin="café".encode("latin-1")).stdout == "(S café)\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_threads_and_a_seed(run, command):
    assert "Usage" in run(command, "--threads", 2, "--seed", 1, "--help").stdout


@pytest.mark.parametrize("command", ["parse", "score", "query", "surprisal", "train"])
def test_the_input_is_not_overwritten(run, tmp_path, command):
    (path := tmp_path / "text.txt").write_text(SENTENCE)
    assert "names the input" in run(command, "-g", "astronomers", "-i", path, "-o", path, code=2).stderr
    assert path.read_text() == SENTENCE


def test_a_document_is_not_mistaken_for_another_encoding(run, tmp_path):
    (tmp_path / "rules.docx").write_bytes(b"PK\x03\x04\xff")
    assert "save it as a .txt" in run("check", "-g", tmp_path / "rules.docx", code=1).stderr


@pytest.mark.parametrize("side", ["(Det) N", "Det* N", "{Det, N}", "(Det N)", "dog, cat", "Det N;", "dog / cat"])
def test_shorthand_is_not_mistaken_for_words(side):
    with pytest.raises(InputError, match=r"line 2: .* shorthand"):
        Grammar.fromstring(f"S → NP\nNP → {side}\nDet → the\nN → owl")


def test_the_empty_set_sign_is_the_empty_string():
    assert Grammar.fromstring("Det → the | ∅").get_rule(1) == ("Det", (), 0.5)


def test_brackets_and_commas_alone_are_words():
    assert Grammar.fromstring("E → ( E ) | E , E | E * E | x").words == ("(", ")", ",", "*", "x")


@pytest.mark.parametrize(
    ("sentence", "hint"),
    [
        ("Stars saw ears", "but has 'stars'; --lowercase"),
        ("stars saw ears.", "'ears.' (token 3), but has 'ears'"),
        ("stars saw\u200b ears", r"'saw\u200b' (token 2), but has 'saw'"),
    ],
)
def test_a_similar_word_is_reported(run, sentence, hint):
    assert hint in run("parse", "-g", "astronomers", sentence).stderr


def test_merged_cells_count_in_each_of_their_rows(run, tmp_path):
    workbook = Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Items")
    for row in [
        ["Experiment 1"],
        ["item", "sentence", "reading times", None, "list"],
        [None, None, "first", "total"],
        [1, "stars saw ears", 200, 300, "A"],
        [None, "ears saw stars", 210],
        [2, "stars saw stars"],
    ]:
        sheet.append(row)
    for cells in ("A1:E1", "A2:A3", "B2:B3", "C2:D2", "A4:A5", "E4:E5"):
        sheet.merge_cells(cells)
    workbook.save(tmp_path / "items.xlsx")
    rows = read_records(run("surprisal", "-g", "astronomers", "-i", tmp_path / "items.xlsx", "--format", "jsonl"))
    assert [(row["item"], row["first"], row["total"], row["list"]) for row in rows[::4]] == [
        (1, 200, 300, "A"),
        (1, 210, None, "A"),
        (2, None, None, None),
    ]


def test_a_malformed_pattern_does_not_stop_the_batch(run):
    bad, good = read_records(run("query", "-g", "astronomers", stdin="<*> saw\nstars saw <*>\n"))
    assert (bad["status"], good["status"]) == ("no_parse", "ok")
    assert "can only end" in bad["reason"]


def test_lines_may_span_blocks_up_to_a_limit(tmp_path):
    lines = ["a", "é" * BLOCK_BYTES, "", "b" * (2 * BLOCK_BYTES)]
    (path := tmp_path / "long.txt").write_text("\r\n".join(lines), "utf-8")
    assert [line for block in read_blocks(path, max_line_length=2 * BLOCK_BYTES) for line in block] == lines
    with pytest.raises(InputError, match="line 4: the line has more than"):
        list(read_blocks(path, max_line_length=2 * BLOCK_BYTES - 1))


def test_an_endless_line_is_rejected(run):
    assert "5,000,000 characters" in run("score", "-g", "astronomers", stdin="a" * 6_000_000, code=1).stderr
    assert "NUL characters" in run("score", "-g", "astronomers", "-i", "/dev/zero", code=1).stderr


def test_a_huge_grammar_is_rejected_unread(tmp_path):
    with (tmp_path / "huge.pcfg").open("wb") as stream:
        stream.truncate(2**30 + 1)
    with pytest.raises(InputError, match="at most 1 GB"):
        Grammar.load(tmp_path / "huge.pcfg")


@pytest.mark.parametrize("command", [["parse", "--format", "jsonl"], ["query"]])
def test_only_trees_that_exist_count_against_memory(run, catalan, command):
    few, many = read_records(run(*command, "-g", catalan, "--kbest", 10**6, "--max-memory", "10M", "z " * 5, "z " * 30))
    assert len(few["trees"]) == math.comb(8, 4) // 5
    assert many["status"] == "too_long"
    assert "1,000,000 trees need about" in many["reason"]


def test_samples_count_against_memory(run, catalan):
    assert "too_long" in run("parse", "-g", catalan, "--samples", 10**6, "--max-memory", "10M", "z z").stderr


def test_one_tree_of_a_pattern_is_the_first_of_two(run):
    query = ["query", "-g", "astronomers", "--without", "NP:2:5", "astronomers <?> stars with <?>"]
    [[one]], [[first, _]] = ([answer["trees"] for answer in read_records(run(*query, "--kbest", k))] for k in (1, 2))
    assert one == {
        "tree": first["tree"],
        "log_prob": pytest.approx(math.log(0.0006804)),
        "posterior": pytest.approx(0.3),
    }


def test_options_of_a_missing_grammar_are_rejected(run):
    assert "name it with -g" in run("train", "--start", "S", "a b", code=2).stderr


def test_the_default_grammar_of_compare_is_small(run):
    assert run("compare", "--lengths", "3", "--method", "exact").stdout.splitlines()[1].startswith("3\texact\tok")


@pytest.mark.parametrize("kbest", [1, 2])
def test_an_exponential_tree_is_rejected(run, tmp_path, kbest):
    doubling = "".join(f"A{i} -> A{i + 1} A{i + 1}\n" for i in range(60))
    (path := tmp_path / "g.pcfg").write_text(f"S -> A0 'a'\n{doubling}A60 ->")
    assert "a tree has more than" in run("parse", "-g", path, "--kbest", kbest, "a", code=1).stderr


def test_a_huge_cycle_is_rejected(run, tmp_path):
    (path := tmp_path / "g.pcfg").write_text("".join(f"A{i} -> A{(i + 1) % 4001} | 'a'\n" for i in range(4001)))
    assert "4,001 symbols form one cycle" in run("parse", "-g", path, "a", code=1).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_default_memory_follows_ulimit():
    code = "from pcfgspn.execution.memory import get_default_memory as get; print(get())"
    capped = ["sh", "-c", 'ulimit -v 2097152; exec "$@"', "sh", sys.executable, "-c", code]
    assert 0 < int(subprocess.check_output(capped)) < 2**30
