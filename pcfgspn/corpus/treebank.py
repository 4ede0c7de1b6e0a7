"""Reading treebanks, and normalizing their trees."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

lazy import nltk

from pcfgspn.corpus.bracketed import ROOT_LABELS, Entry, MissingTree, parse_raw_entries
from pcfgspn.errors import InputError
from pcfgspn.files import PathLike, get_format_suffix, read_lines
from pcfgspn.trees.tree import NO_PARSE, Tree

type TreeSource = PathLike | Tree | nltk.Tree | Entry | None
type Treebank = TreeSource | Iterable[TreeSource]
"""Files, directories, `Tree` or `nltk.Tree` objects, and bracketed strings. None is a missing tree."""

ROOT = "ROOT"
TREEBANK_SUFFIXES = (".mrg", ".psd", ".ptb", ".penn", ".parse", ".tree", ".trees", ".bracket", ".tbf")
# The tags that evaluations of grammar induction ignore: punctuation, brackets and currency signs.
PUNCTUATION_TAGS = frozenset("""  . , : `` '' " ' -LRB- -RRB- -LSB- -RSB- $ # HYPH NFP PU  """.split())  # noqa: SIM905

_FEATURES = re.compile(r"(?<=.)(?:##.*##|\[[^\]=]+=.*\])")
_FUNCTION_TAGS = re.compile(r"(?<=\w)[-=;].+")
_INDICES = re.compile(r"(?<=\w)[-=]\d+(?!\w)")
_MARKUP_LABEL = re.compile(r"-NONE-|-DFL-|CODING\b|(?:CODE|METADATA|LEMMA|lemma|exp_seg|exp_abbrev)$")
_NULL_ELEMENT = re.compile(r"\*(?:[A-Z]+|pro|con|exp|arb|op|null|[t0?])\*(?:[-=]\w+)*|\*-\d+")


def read_treebank(paths: Treebank, encoding: str = "utf-8", normalize: bool = True) -> Iterator[Tree]:
    """The trees of a file or directory, or of a list of files, directories, trees and bracketed strings, in order.

    A malformed tree is reported and skipped. `normalize` removes traces, function tags, indices, markup and
    trees left with no words, and puts `ROOT` at the top. Words stay as they are written, `-LRB-` included;
    those of a file are in Unicode NFC.
    """
    return (entry.tree for entry in read_entries(paths, encoding, normalize) if entry.tree)


def read_raw_trees(paths: Treebank, encoding: str = "utf-8") -> Iterator[Tree]:
    """The trees as they are written, with function tags, traces and markup. See `normalized`."""
    return read_treebank(paths, encoding, normalize=False)


def read_entries(treebank: Treebank, encoding: str = "utf-8", normalize: bool = True) -> Iterator[Entry]:
    """As `read_treebank`, with each tree's location, and with entries for malformed trees and gaps."""
    is_single_source = isinstance(treebank, str | os.PathLike | Entry) or hasattr(treebank, "label")
    sources: Iterable[TreeSource] = [treebank] if is_single_source else treebank  # type: ignore[assignment]
    for number, source in enumerate(sources, 1):
        entries = _read_source(source, f"item {number}", encoding)
        yield from map(_normalize_entry, entries) if normalize else entries


def parse_entries(lines: Iterable[str], path: PathLike, normalize: bool = True, first_line: int = 1) -> Iterator[Entry]:
    """The trees in lines of text. `path` names the text in messages, and `first_line` numbers its lines."""
    entries = parse_raw_entries(lines, path, first_line)
    return (entry for entry in (map(_normalize_entry, entries) if normalize else entries) if type(entry) is Entry)


def _read_source(source: TreeSource, name: str, encoding: str) -> Iterator[Entry]:
    if isinstance(source, Entry):
        yield source
    elif source is None or isinstance(source, Tree):
        yield Entry(source, name, 0)
    elif isinstance(source, str) and not source.strip():
        yield Entry(None, name, 0)
    elif isinstance(source, str) and _is_bracketed(source):
        yield from parse_raw_entries(source.strip().split("\n"), name)
    elif source == "-":
        yield from parse_raw_entries(read_lines(None, encoding), "standard input")
    elif isinstance(source, str | os.PathLike):
        for file in list_treebank_files(source):
            yield from parse_raw_entries(read_lines(file, encoding), file)
    elif hasattr(source, "label"):
        yield Entry(Tree.from_nltk(source), name, 0)
    else:
        raise InputError(f"expected a path, a tree or a bracketed string, got a {type(source).__name__}", name)


def _is_bracketed(text: str) -> bool:
    """Whether a string is a tree, and not a path."""
    return text.lstrip().startswith("(") and text.rstrip().endswith(")") and not os.path.lexists(text)


def _normalize_entry(entry: Entry) -> Entry:
    if entry.tree is None:
        return entry
    tree = normalized(entry.tree)
    return Entry(tree, entry.path, entry.line) if tree else MissingTree(None, entry.path, entry.line)


def remove_punctuation(tree: Tree) -> Tree:
    """A copy without the words tagged as punctuation, or the phrases that become empty."""
    copies: dict[int, Tree] = {}
    for node, _, _ in tree.constituents():
        if node.is_preterminal and node.label in PUNCTUATION_TAGS:
            continue
        children = [child if isinstance(child, str) else copies.get(id(child)) for child in node.children]
        if remaining := [child for child in children if child]:
            copies[id(node)] = Tree(node.label, remaining)
    return copies.get(id(tree), Tree(tree.label, []))


def list_treebank_files(paths: PathLike | Iterable[PathLike]) -> Iterator[PathLike]:
    """The paths, with each directory replaced by the treebank files under it, in order of name."""
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not Path(path).is_dir():
            yield path
            continue
        descendants = sorted(Path(path).rglob("[!.]*"))
        files = [file for file in descendants if get_format_suffix(file) in TREEBANK_SUFFIXES and file.is_file()]
        if not files:
            raise InputError(f"no file in this directory ends in {', '.join(TREEBANK_SUFFIXES)}; name the files", path)
        yield from files


def normalized(tree: Tree, keep_function_tags: bool = False) -> Tree | None:
    """A copy of the tree as a parser should give it, or None if it has no words.

    Null elements, markup and indices are removed, and the root is `ROOT`. With `keep_function_tags`, `NP-SBJ-1`
    becomes `NP-SBJ`.
    """
    top = tree.children if tree.label in ROOT_LABELS else [tree]
    if not tree.label:
        top = [child for child in top if isinstance(child, str) or not _is_header(child)]
    # The Penn historical corpora identify their trees with ID nodes, and write null elements without `-NONE-`.
    is_historical = not tree.label and any(child[0] == "ID" for child in tree.children)
    while len(top) == 1 and isinstance(top[0], Tree) and top[0].label in ROOT_LABELS and not top[0].is_preterminal:
        top = top[0].children
    nodes = [(Tree(ROOT, list(top)), root := Tree(ROOT, []))]
    for node, copy in nodes:
        for child in node.children:
            if isinstance(child, str):
                if child[:1] not in "*0/-" or not _is_null_element(child, node.label, is_historical):
                    copy.children.append(child)
            elif (label := _simplify_label(child.label, keep_function_tags)) is not None:
                copy.children.append(child_copy := Tree(label, []))
                nodes.append((child, child_copy))
    for _, copy in reversed(nodes):
        if copy.children and not copy.is_preterminal:
            copy.children[:] = [child for child in copy.children if isinstance(child, str) or child.children]
    return root if root.children else None


def _is_header(node: Tree) -> bool:
    """Whether a child of an unlabeled root describes the sentence. `META` without an ID marks a stage direction."""
    if node.label == "META":
        return any(isinstance(child, Tree) and child.label.startswith("ID") for child in node.children)
    return node.label in ("ID", "VERSION")


def _is_null_element(word: str, tag: str, is_historical: bool) -> bool:
    if tag == NO_PARSE:
        return False
    if word == "0":
        return is_historical and not tag.startswith(("NUM", "CD"))
    if word.startswith("*"):
        return is_historical or bool(_NULL_ELEMENT.fullmatch(word)) or (word == "*" and tag.startswith("NP-"))
    return word == "-NONE-" or (tag == "SU" and word in ("/", "-/", "/-"))  # SU ends a unit of speech.


@functools.lru_cache(4096)
def _simplify_label(label: str, keep_function_tags: bool) -> str | None:
    """`NP` for `NP-SBJ-1`, `NP=2`, `NP;*SBJ*` or `NP##case=nom##`. None for markup. `-LRB-` is unchanged."""
    if _MARKUP_LABEL.match(label):
        return None
    label = _FEATURES.sub("", label)
    if label.startswith("-"):
        return label
    return (_INDICES if keep_function_tags else _FUNCTION_TAGS).sub("", label)
