"""What `pcfgspn graph` writes about the SPN of a length."""

from typing import IO, Any

from pcfgspn.errors import logger
from pcfgspn.expression.formats.dot import format_dot
from pcfgspn.expression.formats.json_format import format_json
from pcfgspn.expression.sigma import SigmaModel, count_binary_spn_messages
from pcfgspn.parsing.expansion import Expansion
from pcfgspn.report.tables import write_jsonl

MAX_EVALUATED_LINKS = 250_000


def build_summary(expansion: Expansion) -> dict[str, Any]:
    """`built` is true if the SPN was constructed, checked and evaluated. A larger one is described from its wiring."""
    size, length = expansion.size, expansion.chart.length
    built = 0 < size.links <= MAX_EVALUATED_LINKS and expansion.memory <= expansion.max_memory
    if built:
        spn = expansion.spn
        messages, complete, decomposable = SigmaModel(spn).run().messages, spn.complete, spn.decomposable
    else:
        messages = count_binary_spn_messages(size.nodes, size.weighted_links, size.products)
        complete, decomposable = expansion.check_wiring()
    if not size.nodes:
        logger.warning(f"The grammar has no sentence of length {length}, so the SPN is empty.")
    return {
        "length": length,
        "nodes": size.nodes,
        "sums": size.sums,
        "products": size.products,
        "indicators": size.indicators,
        "links": size.links,
        "messages": messages,
        "complete": complete,
        "decomposable": decomposable,
        "built": built,
    }


def write_expansion(stream: IO[str], expansion: Expansion, format: str) -> None:
    if format == "json":
        write_jsonl(stream, [build_summary(expansion)])
    elif format == "summary":
        for name, value in build_summary(expansion).items():
            shown = ("no", "yes")[value] if isinstance(value, bool) else f"{value:,}"
            stream.write(f"{name:<13}{shown}\n")
    elif format == "sigma":
        stream.writelines(SigmaModel(expansion.spn).format_lines())
    else:
        stream.writelines((format_dot if format == "dot" else format_json)(expansion.spn.structure))
