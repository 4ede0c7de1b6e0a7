import csv
import math

import pytest
from loopback import start_cluster

from pcfgspn import Grammar, InputError, Parser, train
from pcfgspn.learning.settings import TrainingSettings
from pcfgspn.learning.trace import TraceRow, get_stop_reason
from pcfgspn.parsing import scheduling

COIN = Grammar.fromstring("S -> 'a' [0.1] | 'b' [0.8] | 'c' [0.1]")
# EM moves the weight of "a" from 0.2 towards 1 in many small steps.
SLOW = Grammar.fromstring("S -> A [0.1] | B [0.9]\nA -> 'a' [1]\nB -> 'a' [0.1] | 'b' [0.9]")
TEXT = [" ".join(["astronomers saw stars", *["with ears"] * (n % 9), *["with stars"] * (n // 9)]) for n in range(45)]


def read_table(path):
    with path.open() as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def test_the_command(run, tmp_path):
    out, trace, plot = (tmp_path / name for name in ("out.pcfg", "trace.tsv", "curve.svg"))
    options = ["-o", out, "--trace", trace, "--plot", plot, "--iterations", 3, "--tolerance", 0]
    result = run("train", "-g", "astronomers", *options, *TEXT)
    assert "reached the limit of 3 iterations" in result.stderr
    rows = read_table(trace)
    assert [(row["restart"], row["iteration"]) for row in rows] == [("1", str(i)) for i in range(4)]
    for row, grammar in ((rows[0], "astronomers"), (rows[-1], out)):
        total = Parser(Grammar.load(grammar)).score(TEXT).sum()
        assert float(row["log_likelihood"]) == pytest.approx(total, rel=1e-12)
        assert float(row["perplexity"]) == pytest.approx(math.exp(-total / sum(len(s.split()) for s in TEXT)))
    assert "kept: iteration 3" in plot.read_text()


def test_convergence_is_distinguished_from_the_limit():
    assert train(["a", "b"], COIN).best.stop_reason.startswith("converged")
    assert len(train(["a", "b"], COIN).trace) == 3
    assert train(["a", "b"], COIN, iterations=1).best.stop_reason.startswith("reached the limit")
    assert train(["a", "b"], COIN, iterations=2).best.stop_reason.startswith("reached the limit")


@pytest.mark.parametrize(
    ("method", "objectives", "is_converged"),
    [
        ("em", [-200, -100, -99.95], True),
        ("em", [-math.inf, -100], False),
        ("stepwise", [-200, -100, -99.95], False),
        ("stepwise", [-100, -99.95], False),
        ("stepwise", [-200, -100, -99.95, -100], True),
    ],
)
def test_mini_batch_convergence_needs_two_small_changes(method, objectives, is_converged):
    rows = [TraceRow(1, iteration, value, value, 1, 0) for iteration, value in enumerate(objectives)]
    assert bool(get_stop_reason(rows, TrainingSettings(method, tolerance=1e-3), "objective")) == is_converged


def test_failures_are_counted_and_named(run, tmp_path):
    (tmp_path / "text").write_text(
        "stars saw stars\nsaw\nstars saw Mars\n\nsaw\n" + "".join(f"x{i}\n" for i in range(20)) + TEXT[3]
    )
    command = ["train", "-g", "astronomers", "-i", tmp_path / "text", "--max-length", 5]
    result = run(*command, "--failures", tmp_path / "failures", "--strict", code=1)
    assert "25 of 26 training sentences have no parse" in result.stderr
    assert "text, line 2 (and 1 more like it): no tree" in result.stderr
    assert "line 3: the grammar does not have the word 'Mars'" in result.stderr
    failures = read_table(tmp_path / "failures")
    assert sum(int(row["copies"]) for row in failures) == 25
    assert "raise --max-length" in failures[-1]["reason"]
    assert run(*command).stdout == result.stdout


@pytest.mark.parametrize(
    ("text", "cause"), [("saw\n", "no sentence of the training text has a parse"), ("", "no sentences")]
)
def test_a_corpus_with_no_parse_is_an_error(run, tmp_path, text, cause):
    assert cause in run("train", "-g", "astronomers", "-o", tmp_path / "out", stdin=text, code=1).stderr
    assert not (tmp_path / "out").exists()


def test_restarts_are_reported_and_the_best_is_selected(caplog):
    caplog.set_level("INFO", "pcfgspn")
    options = {"nonterminals": 2, "preterminals": 2, "restarts": 4, "iterations": 3}
    training = train(TEXT[:9], **options)
    finals = [row.log_likelihood for row in training.trace if row.iteration == 3]
    assert len(set(finals)) == 4
    assert sum(message.startswith("Restart") for message in caplog.messages) == 4
    assert Parser(training.grammar).score(TEXT[:9]).sum() == pytest.approx(max(finals))
    assert train(TEXT[:9], **options).trace == training.trace != train(TEXT[:9], seed=1, **options).trace


def test_a_given_grammar_is_jittered_only_when_asked():
    def get_initial_log_likelihoods(**options):
        return [row.log_likelihood for row in train(["a"], COIN, iterations=0, **options).trace]

    assert [start == pytest.approx(math.log(0.1)) for start in get_initial_log_likelihoods(restarts=2)] == [True, False]
    assert get_initial_log_likelihoods(jitter=0.1) != pytest.approx([math.log(0.1)])


def test_early_stopping_selects_the_best_iteration():
    held_out = ["a", "b"]
    training = train(["a"] * 9 + ["b"], SLOW, held_out=held_out, method="stepwise", step_decay=1, patience=2)
    scores = [row.held_out_log_likelihood for row in training.trace]
    best = scores.index(max(scores))
    assert 0 < best == training.best.selected.iteration == len(scores) - 3
    assert Parser(training.grammar).score(held_out).sum() == pytest.approx(max(scores))
    assert "held-out" in training.best.stop_reason


def test_an_unused_rule_does_not_select_the_untrained_grammar():
    training = train(["a", "b"], COIN, held_out=["a", "c"])
    assert training.grammar.weights.tolist() == [0.5, 0.5, 0]
    assert [failure.tokens for failure in training.failures] == [["c"]]


def test_pruning_uses_expected_counts():
    grammar = Grammar.fromstring("S -> 'a' | 'rare' | X | Y\nX -> 'a' | Z\nZ -> 'a'\nY -> 'y'")
    text, weights = ["a", "rare"], [1, 1e9]
    assert len(train(text, grammar, weights=weights, prune=0).grammar) == 6
    # The count of S -> X is 0.5, but that of each rule of X is 0.25.
    pruned = train(text, grammar, weights=weights, prune=0.3).grammar
    assert [rule.children for rule in pruned.rules()] == [("a",), ("rare",)]
    assert pruned.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--nonterminals", 3], "omit either it or --grammar"),
        (["--batch-size", 3], "needs --method stepwise"),
        (["--method", "neural"], "induces a new grammar"),
        (["--learning-rate", 0.1], "needs --method neural"),
        (["--iterations", -1], "--iterations must be"),
        (["--prior", "nan"], "--prior must be"),
        (["--resume"], "no checkpoint"),
        (["--plot", "curve.txt"], ".png"),
        (["-o", "out.gr"], "can be written"),
        (["-o", "missing/out.pcfg"], "does not exist, or cannot be written to"),
    ],
)
def test_bad_options_are_rejected_before_training(run, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text(TEXT[0])
    assert cause in run("train", "-g", "astronomers", "-i", "text", *options, code=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["text"]


def test_the_arguments_in_the_wrong_order():
    with pytest.raises(InputError, match="sentences first"):
        train(COIN, ["a"])


def test_threads_and_a_cluster_that_loses_a_worker_give_the_same_result(run, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduling, "CHUNK_COST", 1)
    grammar, options = Grammar.load("astronomers"), {"iterations": 3, "tolerance": 0}
    expected = train(TEXT, grammar, threads=1, **options)
    assert train(TEXT, grammar, threads=3, **options).trace == expected.trace
    with start_cluster(tmp_path, workers=2) as running:
        for command in ("parse", "score"):
            local = run(command, "-g", "astronomers", *TEXT).stdout
            assert run(command, "-g", "astronomers", "--scheduler", running.address, *TEXT).stdout == local

        def split_and_kill_worker(*arguments, split_into_chunks=scheduling._split_into_chunks):
            for number, chunk in enumerate(split_into_chunks(*arguments)):
                if number == 6 and len(running.workers) == 2:
                    running.kill_worker()
                yield chunk

        monkeypatch.setattr(scheduling, "_split_into_chunks", split_and_kill_worker)
        actual = train(TEXT, grammar, scheduler=running.address, **options)
        assert len(running.workers) == 1
    assert actual.trace == expected.trace
    assert actual.grammar.weights.tolist() == expected.grammar.weights.tolist()
