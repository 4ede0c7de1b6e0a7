"""Files that a release stored must open whole in every later one. Add to `stored/`, and never rewrite it."""

import shutil
from pathlib import Path

import pytest

from pcfgspn import Grammar
from pcfgspn.parsing.core import CoreParser

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("name", "is_latent", "log_prob"),
    [("latent-1.npz", True, -13.561578814582417), ("estimated-1.pcfg", False, -13.445857379151764)],
)
def test_a_stored_grammar_gives_its_original_results(name, is_latent, log_prob):
    parser = CoreParser(Grammar.load(STORED / name))
    [result] = parser.analyse(["he likes the wolves"])
    assert parser.scheduler.model.is_latent == is_latent
    assert str(result.trees[0].tree) == "(ROOT (S (NP (PRP he)) (VP (VB likes) (NP (DT the) (NN wolves)))))"
    assert (result.unknown, result.log_prob) == (["wolves"], pytest.approx(log_prob, rel=1e-12))


def test_a_checkpoint_resumes(run, tmp_path):
    shutil.copy(STORED / "astronomers-1.checkpoint", tmp_path / "resumed.pcfg.checkpoint")
    job = ["train", "-g", "astronomers", "--corpus", "astronomers", "--iterations", 3, "-o"]
    assert "no checkpoint" not in run(*job, tmp_path / "resumed.pcfg", "--resume").stderr
    run(*job, tmp_path / "unbroken.pcfg")
    resumed, unbroken = (Grammar.load(tmp_path / f"{name}.pcfg").weights for name in ("resumed", "unbroken"))
    assert resumed == pytest.approx(unbroken, rel=1e-12)
