import math

import numpy as np
import pytest
import torch

from pcfgspn import Grammar, InputError, Parser, train

TEXT = ["the dog barks", "the cat purrs", "the dog sees the cat", "barks", "the cat sees the dog", "purrs", ""]
SMALL = {"method": "neural", "nonterminals": 2, "preterminals": 3, "threads": 1, "branching": "none"}


def test_the_command_saves_an_ordinary_grammar(run, tmp_path):
    (tmp_path / "dev").write_text("the dog purrs\n")
    options = ["--method", "neural", "--nonterminals", 2, "--preterminals", 3, "--held-out", tmp_path / "dev"]
    files = ["-o", tmp_path / "out.pcfg", "--trace", tmp_path / "trace.tsv"]
    assert "Chose --branching" in run("train", *options, *files, "--iterations", 2, "--threads", 1, *TEXT[:-1]).stderr
    rows = [line.split("\t") for line in (tmp_path / "trace.tsv").read_text().splitlines()[1:]]
    best = max(rows, key=lambda row: float(row[6]))
    parser = Parser(Grammar.load(tmp_path / "out.pcfg"))
    assert parser.score(TEXT[:-1]).sum() == pytest.approx(float(best[2]))
    assert parser.score(["the dog purrs"])[0] == pytest.approx(float(best[6]))
    assert "no problems" in run("check", "-g", tmp_path / "out.pcfg").stdout


def test_it_finds_the_weighted_frequencies():
    training = train(["a", "b", "a b"], weights=[4, 2, 2], iterations=50, learning_rate=3e-4, **SMALL)
    assert np.exp(Parser(training.grammar).score(["a", "b", "a b"])) == pytest.approx([0.5, 0.25, 0.25], abs=0.08)


def test_the_loss_is_the_likelihood_under_all_evidence(monkeypatch):
    """With steps of size 0, every batch is scored by the networks that give the saved grammar."""
    from pcfgspn.torch.induction import NeuralMethod

    seen = {}

    def record_log_probs(self, logs, batch, log_probs=NeuralMethod._compute_log_probs):
        values = log_probs(self, logs, batch)
        seen.update(zip(batch.sentence_indices.tolist(), values.tolist(), strict=True))
        return values

    monkeypatch.setattr(NeuralMethod, "_compute_log_probs", record_log_probs)
    text = TEXT[:5]
    evidence = {
        "brackets": [[(0, 2)], [], [(2, 5)], [], []],
        "given": [[], ["N1:1:3", "T0:0:1"], [], [], ["ROOT:0:5"]],
        "without": [[], [], ["N0:0:2"], ["T1:0:1"], []],
        "span_weights": [{("N0", 0, 2): math.log(5)}, None, None, {("T0", 0, 1): 1.0}, {("T2", 1, 2): -2.0}],
    }
    grammar = train(text, iterations=1, learning_rate=0, **SMALL, **evidence).grammar
    assert [seen[index] for index in range(5)] == pytest.approx(Parser(grammar).score(text, **evidence), rel=1e-5)


def test_resuming_ends_the_same(tmp_path):
    random_state = torch.get_rng_state()
    uninterrupted = train(TEXT, iterations=3, **SMALL)
    train(TEXT, iterations=1, checkpoint=tmp_path / "c", **SMALL)
    resumed = train(TEXT, iterations=3, checkpoint=tmp_path / "c", resume=True, **SMALL)
    assert resumed.trace == uninterrupted.trace
    assert resumed.grammar.weights.tolist() == uninterrupted.grammar.weights.tolist()
    assert uninterrupted.trace[-1].log_likelihood > uninterrupted.trace[0].log_likelihood
    assert [failure.tokens for failure in uninterrupted.failures] == [[]]
    assert torch.equal(random_state, torch.get_rng_state())
    with np.load(tmp_path / "c", allow_pickle=False) as arrays:
        assert all(arrays[name].dtype.kind in "uf" for name in arrays)


@pytest.mark.parametrize("option", [{"prior": 1}, {"jitter": 1}, {"step_decay": 1}])
def test_options_of_other_methods_are_rejected(option):
    with pytest.raises(InputError, match=f"`{next(iter(option))}` needs `method="):
        train(TEXT, **SMALL, **option)
