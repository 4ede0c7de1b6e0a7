"""Expression graphs by enumeration, and a strategy that makes random ones."""

import numpy as np
from hypothesis import strategies as st

from pcfgspn.expression import Indicator, Product, Sum, Table, Variable


def build_joint_table(root, variables, replaced=None):
    """The function's value at every assignment. `replaced` overrides the weights of some nodes."""
    replaced, known = replaced or {}, {}
    grid = dict(zip(variables, np.indices([len(variable) for variable in variables]), strict=True))

    def evaluate(node):
        if node not in known:
            if isinstance(node, Table):
                known[node] = replaced.get(node, node.values)[tuple(grid[each] for each in node.variables)]
            elif isinstance(node, Indicator):
                known[node] = 1.0 * (grid[node.variables[0]] == node.state)
            elif isinstance(node, Sum):
                weights = [1] * len(node.children) if node.weights is None else node.weights
                terms = zip(replaced.get(node, weights), node.children, strict=True)
                known[node] = sum(weight * evaluate(child) for weight, child in terms)
            else:
                known[node] = 1.0
                for child in node.children:
                    known[node] = known[node] * evaluate(child)
        return known[node]

    return np.broadcast_to(evaluate(root), [len(variable) for variable in variables])


def apply_evidence(table, variables, evidence):
    for axis, variable in enumerate(variables):
        observation = evidence.get(variable.name, np.ones(len(variable)))
        weights = np.array(variable.states) == observation if isinstance(observation, str) else np.asarray(observation)
        table = table * weights.reshape([-1 if other == axis else 1 for other in range(len(variables))])
    return table


def marginalize(table, axes):
    return np.einsum(table, range(table.ndim), list(axes))


def make_random_problem(seed):
    """A root with shared nodes, its variables (some unused, some with one state), and evidence."""
    random = np.random.default_rng(seed)
    variables = [Variable(f"x{i}", int(random.choice([1, 2, 2, 3, 3, 9]))) for i in range(random.integers(1, 6))]
    nodes = []
    for _ in range(random.integers(1, 8)):
        scope = [variables[i] for i in random.permutation(len(variables))[: random.integers(0, 4)]]
        shape = [len(variable) for variable in scope]
        if len(scope) == 1 and random.random() < 0.6:
            nodes.append(Indicator(scope[0], int(random.integers(shape[0]))))
        else:
            nodes.append(Table(scope, (0.1 + random.random(shape)) * (random.random(shape) > 0.15)))
    for i in range(random.integers(0, 8)):
        children = [nodes[-1], *(nodes[i] for i in random.integers(len(nodes), size=random.integers(0, 3)))]
        name = f"n{i}" if random.random() < 0.3 else None
        weights = random.random(len(children)) if random.random() < 0.5 else None
        nodes.append(Sum(children, weights, name) if random.random() < 0.45 else Product(children, name))
    evidence = {
        variable.name: str(random.integers(len(variable))) if random.random() < 0.6 else random.random(len(variable))
        for variable in variables
        if random.random() < 0.35
    }
    return nodes[-1], variables, evidence


problems = st.integers(0, 2**32).map(make_random_problem)
