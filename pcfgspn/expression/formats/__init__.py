"""Model files, by extension."""

from pcfgspn.errors import InputError
from pcfgspn.expression.formats.bif import read_bif
from pcfgspn.expression.formats.dot import format_dot
from pcfgspn.expression.formats.json_format import format_json, read_json
from pcfgspn.expression.formats.uai import read_uai
from pcfgspn.expression.nodes import Node, Variable
from pcfgspn.expression.structure import Structure
from pcfgspn.files import PathLike, get_format_suffix, read_text, replace_atomically

READERS = {".bif": read_bif, ".uai": read_uai, ".json": read_json}
WRITERS = {".json": format_json, ".dot": format_dot}


def read_model(path: PathLike, encoding: str) -> tuple[Node, list[Variable]]:
    if get_format_suffix(path) not in READERS:
        raise InputError(f"a model's extension must be .bif, .uai or .json, got {get_format_suffix(path)!r}", path)
    return READERS[get_format_suffix(path)](read_text(path, encoding), path)


def write_model(structure: Structure, path: PathLike) -> None:
    if get_format_suffix(path) not in WRITERS:
        raise InputError(f"a graph is saved as .json, or drawn as .dot; got {get_format_suffix(path)!r}", path)
    with replace_atomically(path) as stream:
        stream.writelines(WRITERS[get_format_suffix(path)](structure))
