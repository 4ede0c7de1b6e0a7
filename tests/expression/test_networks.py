"""Published networks, against the UAI competition's marginals and against pyAgrum."""

import json
import re
from functools import reduce
from operator import mul

import numpy as np
import pytest

from pcfgspn.expression import ExpressionGraph

UAI = (
    *("Promedus_24", "Promedus_26", "Promedus_30", "CSP_12", "Grids_11", "Grids_12", "Alchemy_11"),
    *("DBN_11", "ObjectDetection_11", "Pedigree_11", "Segmentation_11", "Segmentation_12", "linkage_14"),
)
BIF = (
    *("alarm", "andes", "asia", "cancer", "earthquake", "hailfinder", "hepar2", "insurance", "link"),
    *("child", "munin1", "munin2", "pathfinder", "pigs", "sachs", "survey", "water", "win95pts"),
)


@pytest.mark.parametrize("name", UAI)
def test_uai_reference_marginals(name, shared, run):
    path = shared / "data/networks/uai" / f"{name}.uai"
    marginals = json.loads(run("infer", path, "--evidence-file", f"{path}.evid", "--json").stdout)["marginals"]
    count, *expected = map(float, path.with_suffix(".uai.MAR").read_text().split()[1:])
    assert list(marginals) == [str(number) for number in range(int(count))]
    actual = [entry for each in marginals.values() for entry in (len(each), *(each[str(i)] for i in range(len(each))))]
    np.testing.assert_allclose(actual, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", BIF)
def test_marginals_agree_with_pyagrum(name, shared, tmp_path):
    pyagrum = pytest.importorskip("pyagrum")
    path = shared / "data/networks/bif" / f"{name}.bif"
    graph = ExpressionGraph.load(path)
    if name == "child":  # pyAgrum takes no punctuation in a state's name.
        text = re.sub(r"(?<=[ (])[^\s,(){}]*[-+/<>][^\s,(){}]*", lambda m: f"s{m[0].encode().hex()}", path.read_text())
        (path := tmp_path / "child.bif").write_text(text)
    case = graph.sample(1, seed=3)[0]
    evidence = {variable.name: variable.index(case[variable.name]) for variable in graph.variables[::5]}
    peer = pyagrum.LazyPropagation(pyagrum.loadBN(str(path)))
    peer.setNumberOfThreads(1)
    peer.setEvidence(evidence)
    peer.makeInference()
    log_evidence, marginals = graph.marginals({name: case[name] for name in evidence})
    for variable, marginal in marginals.items():
        expected = peer.posterior(variable).tolist()
        np.testing.assert_allclose(list(marginal.values()), expected, atol=1e-6, rtol=0)
    assert log_evidence == pytest.approx(np.log(peer.evidenceProbability()), abs=1e-5)


@pytest.mark.parametrize("name", ["asia", "sachs", "survey"])
def test_the_most_probable_assignment_is_the_peak_of_pyagrums_joint_table(name, shared):
    pyagrum = pytest.importorskip("pyagrum")
    path = shared / "data/networks/bif" / f"{name}.bif"
    network, best = pyagrum.loadBN(str(path)), ExpressionGraph.load(path).most_probable()
    joint = reduce(mul, map(network.cpt, network.nodes()))
    assert best.log_prob == pytest.approx(np.log(joint.max()), abs=1e-5)
    assert joint[best.assignment] == joint.max()
