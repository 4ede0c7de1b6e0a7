"""All marginals of a Bayesian network given evidence: pcfgspn against pyAgrum, on one core.

    PCFGSPN_DATA=... python benchmarks/networks.py [NETWORK ...]

Each query observes another tenth of the variables, at the states of a sampled case. The first query
includes making the engine and planning. Neither side's time includes imports, loading compiled code or
reading the file. pyAgrum gets the better of two exact engines for each figure. Times are median CPU times.
"""

import random
import statistics
import sys
import time

import pyagrum
from common import get_data_directory

from pcfgspn.expression import ExpressionGraph

NETWORKS = ("alarm", "hepar2", "andes", "pigs")
REPEATS, LATER = 7, 5


def sample_evidence(graph, count):
    generator = random.Random(0)
    observed = max(1, len(graph.variables) // 10)
    return [dict(generator.sample(sorted(case.items()), observed)) for case in graph.sample(count)]


def build_our_query(model):
    graph = ExpressionGraph(model.root, model.variables)
    return lambda evidence: graph.marginals(evidence).marginals


def build_peer_query(network, kind):
    engine = kind(network)
    engine.setNumberOfThreads(1)

    def query(evidence):
        engine.setEvidence(evidence)
        engine.makeInference()
        return {name: engine.posterior(name) for name in network.names()}

    return query


def measure_queries(start, evidence):
    """Milliseconds for the first query and for a later one, and all the answers."""
    first, later, answers = [], [], []
    for offset in range(0, len(evidence), 1 + LATER):
        query = None
        for case in evidence[offset : offset + 1 + LATER]:
            times, start_time = later if query else first, time.process_time()
            query = query or start()
            answer = query(case)
            times.append(1000 * (time.process_time() - start_time))
            # pyAgrum's tables belong to its engine, so they are copied before it is freed.
            answers.append([p for _, each in sorted(answer.items()) for p in to_list(each)])
    return statistics.median(first), statistics.median(later), answers


def to_list(marginal):
    return list(marginal.values()) if isinstance(marginal, dict) else marginal.tolist()


def compare_speed(path):
    model, network = ExpressionGraph.load(path), pyagrum.loadBN(str(path))
    evidence = sample_evidence(model, REPEATS * (1 + LATER))
    first, later, answers = measure_queries(lambda: build_our_query(model), evidence)
    engines = (pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference)
    peer_first_times, peer_later_times, expected = zip(
        *(measure_queries(lambda kind=kind: build_peer_query(network, kind), evidence) for kind in engines), strict=True
    )
    max_difference = max(
        abs(p - q) for a, b in zip(answers, expected[0], strict=True) for p, q in zip(a, b, strict=True)
    )
    cells = [
        f"{a:.2f} | {b:.2f} | {b / a:.1f}x" for a, b in ((first, min(peer_first_times)), (later, min(peer_later_times)))
    ]
    return f"| {path.stem} | {' | '.join(cells)} | {max_difference:.0e} |"


def main():
    directory = get_data_directory() / "data" / "networks" / "bif"
    print("| Network | First query, ms | pyAgrum | Ratio | Later query, ms | pyAgrum | Ratio | Largest gap |")
    print("|---" * 8 + "|")
    for name in sys.argv[1:] or NETWORKS:
        print(compare_speed(directory / f"{name}.bif"), flush=True)


if __name__ == "__main__":
    main()
