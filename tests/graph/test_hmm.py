"""The HMM of docs/engine.md against the textbook's algorithms."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies
from scipy.special import logsumexp

from pcfgspn.graph.arithmetic import MAXIMA


@pytest.fixture(scope="module")
def hmm():
    page = (Path(__file__).parents[2] / "docs/engine.md").read_text("utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    return namespace["hmm"]


def run_forward(log_start, log_transitions, log_emitted, total=logsumexp):
    """(n, S): the log probability of the observations up to t, with state s at t."""
    rows = [log_start + log_emitted[0]]
    for emitted in log_emitted[1:]:
        rows.append(total(rows[-1][:, None] + log_transitions, axis=0) + emitted)
    return np.array(rows)


@settings(max_examples=15)
@given(strategies.integers(0, 2**32), strategies.integers(1, 6), strategies.integers(1, 12))
@example(0, 3, 1)
@example(0, 4, 900)  # Its probability is far below the smallest float.
def test_it_agrees_with_forward_backward_and_viterbi(hmm, seed, states, length):
    rng = np.random.default_rng(seed)
    start = rng.dirichlet(np.ones(states))
    transitions = rng.dirichlet(np.ones(states), states)
    emissions = rng.dirichlet(np.ones(5), states)
    observations = rng.integers(5, size=(2, length))

    graph, messages, outputs = hmm(start, transitions, emissions, observations)
    tallies = messages.new_tallies(["move"])
    messages.seed(outputs, 1.0, tallies)
    graph.downward(messages)
    posteriors = np.exp(messages.log_values() + messages.log_adjoints())[:, :length]
    best = hmm(start, transitions, emissions, observations, MAXIMA)[1].log_z(outputs)

    moves = np.zeros((states, states))
    log_transitions = np.log(transitions)
    for item, sequence in enumerate(observations):
        emitted = np.log(emissions.T[sequence])
        before = run_forward(np.log(start), log_transitions, emitted)
        after = run_forward(0, log_transitions.T, emitted[::-1])[::-1]
        log_z = logsumexp(before[-1])
        assert messages.log_z(outputs)[item] == pytest.approx(log_z, rel=1e-12)
        assert posteriors[item] == pytest.approx(np.exp(before + after - emitted - log_z), rel=1e-9)
        assert best[item] == pytest.approx(run_forward(np.log(start), log_transitions, emitted, np.max)[-1].max())
        moves += np.exp(before[:-1, :, None] + log_transitions + after[1:, None, :] - log_z).sum(axis=0)
    assert messages.tables["move"].counts(tallies["move"]) == pytest.approx(moves.ravel(), rel=1e-9)


def test_underflow_between_states_falls_back_to_logs(hmm):
    """There are no transitions. The first 900 observations need the state that the last 400 make 1e-400 as likely."""
    observations = np.repeat([[0, 1]], [900, 400], axis=1)
    _, messages, outputs = hmm(np.full(2, 0.5), np.eye(2), np.array([[0.9, 0.1], [0.001, 0.999]]), observations)
    assert messages.log_z(outputs)[0] == pytest.approx(np.log(0.5) + 900 * np.log(0.9) + 400 * np.log(0.1))
