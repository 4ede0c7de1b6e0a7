"""Expression graphs as JSON: the variables, then the nodes, children first and the root last."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pcfgspn.errors import InputError
from pcfgspn.expression.nodes import Indicator, Node, Product, Sum, Table, Variable
from pcfgspn.expression.structure import Structure
from pcfgspn.files import PathLike

FORMAT, VERSION = "pcfgspn expression graph", 1
FIELDS = {  # For each node type: the required fields, and the optional ones
    "table": ({"variables", "values"}, set()),
    "indicator": ({"variable", "state"}, set()),
    "sum": ({"children"}, {"weights"}),
    "product": ({"children"}, set()),
}

_dumps = json.JSONEncoder(ensure_ascii=False).encode


def format_json(structure: Structure) -> Iterator[str]:
    """One line for each variable and each node."""
    variables = ",\n".join(f"  {_dumps(each.name)}: {_dumps(each.states)}" for each in structure.variables)
    yield f'{{"format": "{FORMAT}", "version": {VERSION},\n "variables": {{\n{variables}\n }},\n "nodes": [\n'
    numbers = {node: number for number, node in enumerate(structure.nodes)}
    for node in structure.nodes:
        fields = {key: value for key, value in _to_fields(node, numbers).items() if value is not None}
        yield f"  {_dumps(fields)}" + ("\n ]}\n" if node is structure.root else ",\n")


def _to_fields(node: Node, numbers: dict[Node, int]) -> dict[str, Any]:
    names = [variable.name for variable in node.variables]
    if isinstance(node, Table):
        return {"type": "table", "name": node.name, "variables": names, "values": node.values.tolist()}
    if isinstance(node, Indicator):
        state = node.variables[0].states[node.state]
        return {"type": "indicator", "name": node.name, "variable": names[0], "state": state}
    children = [numbers[child] for child in node.children]
    if isinstance(node, Sum):
        weights = None if node.weights is None else node.weights.tolist()
        return {"type": "sum", "name": node.name, "children": children, "weights": weights}
    return {"type": "product", "name": node.name, "children": children}


def parse_json(text: str, path: PathLike) -> Any:
    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            keys = sorted(key for key, _ in pairs)
            raise ValueError(f"{next(a for a, b in pairwise(keys) if a == b)!r} occurs twice")
        return fields

    try:
        return json.loads(text, object_pairs_hook=reject_duplicate_keys)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg} at column {error.colno}", path, error.lineno) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}", path) from None


def read_json(text: str, path: PathLike) -> tuple[Node, list[Variable]]:
    document = parse_json(text, path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'not an expression graph, which starts with {{"format": "{FORMAT}"', path)
    if document.get("version") != VERSION:
        raise InputError(f"the format's version is {document.get('version')!r}, but must be {VERSION}", path)
    declared, entries = document.get("variables"), document.get("nodes")
    if not (isinstance(declared, dict) and isinstance(entries, list) and entries):
        raise InputError('expected "variables", with the states of each, and a list of "nodes"', path)
    nodes: list[Node] = []
    location = ""
    try:
        variables = {name: Variable(name, states) for name, states in declared.items()}
        for entry in entries:
            location = f"node {len(nodes)}: "
            nodes.append(_read_node(entry, variables, nodes))
    except InputError as error:
        raise InputError(f"{location}{error}", path) from None
    used = {child for node in nodes for child in node.children}
    for number, node in enumerate(nodes[:-1]):
        if node not in used:
            raise InputError(f"node {number} is no node's child; only the root, which comes last, has no parent", path)
    return nodes[-1], list(variables.values())


def _read_node(entry: Any, variables: dict[str, Variable], earlier: list[Node]) -> Node:
    kind = entry.get("type") if isinstance(entry, dict) else None
    if not isinstance(kind, str) or kind not in FIELDS:
        raise InputError(f'a node is an object whose "type" is one of {", ".join(FIELDS)}, got {str(kind)[:60]!r}')
    required, optional = FIELDS[kind]
    if missing := required - set(entry):
        raise InputError(f'a {kind} needs the field "{min(missing)}"')
    if unknown := set(entry) - required - optional - {"type", "name"}:
        raise InputError(f'a {kind} has no field "{min(unknown)}"')
    name = None if entry.get("name") is None else str(entry["name"])
    if kind in ("sum", "product"):
        numbers = entry["children"]
        if not (isinstance(numbers, list) and all(type(each) is int and 0 <= each < len(earlier) for each in numbers)):
            raise InputError(f'"children" must list the 0-based numbers of earlier nodes, got {_dumps(numbers)[:60]}')
        children = [earlier[number] for number in numbers]
        return Sum(children, entry.get("weights"), name) if kind == "sum" else Product(children, name)
    names = entry["variables"] if kind == "table" else [entry["variable"]]
    if not (isinstance(names, list) and all(isinstance(each, str) and each in variables for each in names)):
        raise InputError(f"{_dumps(names)[:60]} is not a list of declared variables")
    scope = [variables[each] for each in names]
    return Table(scope, entry["values"], name) if kind == "table" else Indicator(scope[0], entry["state"], name)
