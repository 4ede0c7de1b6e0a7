"""Evidence and raw text, as they are written on the command line."""

import json
import math

import pytest

SENTENCE = "astronomers saw stars with ears"
# Manning and Schütze (1999), figure 11.1
LOW = "(S (NP astronomers) (VP (V saw) (NP (NP stars) (PP (P with) (NP ears)))))"
HIGH = "(S (NP astronomers) (VP (VP (V saw) (NP stars)) (PP (P with) (NP ears))))"
PROBABILITIES = {LOW: 0.0009072, HIGH: 0.0006804}


def read_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "tree"),
    [
        (["--brackets", "astronomers (saw stars) with ears"], HIGH),
        (["--brackets", "astronomers saw (stars with ears)"], LOW),
        (["--brackets", "--tagged", HIGH], HIGH),
        (["--brackets", "--tagged", "--lowercase", "Astronomers/NP (SAW/V stars) with ears"], HIGH),
        (["--given", "VP:1:3", SENTENCE], HIGH),
        (["--without", "NP:2:5", SENTENCE], HIGH),
    ],
)
def test_parse_score_and_query_take_evidence(run, arguments, tree):
    common = ["-g", "astronomers", *arguments]
    assert run("parse", *common).stdout == tree + "\n"
    for command in ("parse", "score", "query"):
        [record] = read_records(run(command, *common, "--format", "jsonl"))
        assert math.exp(record["log_prob"]) == pytest.approx(PROBABILITIES[tree])


def test_a_tag_can_rule_out_every_tree_or_narrow_a_gap(run):
    result = run("parse", "-g", "astronomers", "--tagged", "astronomers saw/NP stars")
    assert result.stdout == "(NOPARSE astronomers saw stars)\n"
    assert "and tags" in result.stderr
    [answer] = read_records(run("query", "-g", "astronomers", "--tagged", "astronomers <?>/V stars"))
    assert answer["gaps"][0]["words"] == pytest.approx({"saw": 1})


@pytest.mark.parametrize("tag", ["VERB", "v"])
def test_a_tag_that_the_grammar_lacks_is_reported(run, tag):
    assert f"no tree has them: {tag}" in run("parse", "-g", "astronomers", "--tagged", f"stars saw/{tag} ears").stderr


def test_brackets_that_do_not_match_name_their_sentence(run):
    result = run("parse", "-g", "astronomers", "--brackets", SENTENCE, "(stars saw ears", code=1)
    assert "sentence 2: a `(` is never closed" in result.stderr


def test_characters(run, tmp_path):
    (grammar := tmp_path / "pairs.pcfg").write_text("S -> 'a' S 'b' [0.25] | 'a' 'b' [0.75]\n")
    assert run("parse", "-g", grammar, "--characters", "aa bb").stdout == "(S a (S a b) b)\n"
    assert run("parse", "-g", grammar, "--characters", "--brackets", "(aa)bb").stdout.startswith("(NOPARSE")
    [answer] = read_records(run("query", "-g", grammar, "--characters", "a<?>bb"))
    assert answer["gaps"][0]["words"] == pytest.approx({"a": 1})
    rows = read_records(run("surprisal", "-g", grammar, "--characters", "--unit", "word", "--format", "jsonl", "aa bb"))
    assert [row["surprisal"] for row in rows] == pytest.approx([2, -math.log2(0.75), 0])


def test_english_tokenises_around_the_evidence(run):
    [record] = read_records(
        run("parse", "--tagged", "--brackets", "--format", "jsonl", "They can/VBP (fish and/or meat).")
    )
    assert record["tokens"] == ["They", "can", "fish", "and", "/", "or", "meat", "."]
    assert "(VBP can)" in record["trees"][0]["tree"]


@pytest.mark.parametrize("text", ["(The dog) barked", "(The dog barked)", "(I barked)"])
def test_a_capital_in_a_bracket_is_not_a_label(run, text):
    [record] = read_records(run("parse", "--brackets", "--format", "jsonl", text))
    assert record["tokens"] == text.replace("(", "").replace(")", "").split()


def test_a_line_of_two_sentences_is_their_concatenation(run):
    parts = ["The dog barked.", "It was late."]
    *alone, together = read_records(run("parse", "--format", "jsonl", *parts, " ".join(parts)))
    assert together["log_prob"] == pytest.approx(sum(record["log_prob"] for record in alone))
    subtrees = [record["trees"][0]["tree"].removeprefix("(ROOT ")[:-1] for record in alone]
    assert together["trees"][0]["tree"] == f"(ROOT {' '.join(subtrees)})"
    assert together["trees"][0]["posterior"] == pytest.approx(math.prod(one["trees"][0]["posterior"] for one in alone))

    [limited] = read_records(run("score", "--max-length", 4, "--format", "jsonl", " ".join(parts)))
    assert limited["log_prob"] == pytest.approx(together["log_prob"])
    [whole] = read_records(
        run("score", "--max-length", 4, "--pretokenized", "--format", "jsonl", " ".join(together["tokens"]))
    )
    assert whole["status"] == "too_long"

    rows = read_records(run("surprisal", "--format", "jsonl", parts[1], " ".join(parts)))
    first, second = (row["surprisal"] for row in rows if row["token"] == "It")
    assert first == pytest.approx(second)
