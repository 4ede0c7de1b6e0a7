import gzip
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import nltk
import numpy as np
import oracle
import pytest
from hypothesis import given, settings, strategies

from pcfgspn import Grammar, InputError
from pcfgspn.files import list_bundled_files
from pcfgspn.grammar.duplicates import find_duplicate_rules
from pcfgspn.parsing.core import CoreParser

TEXTS = {
    "g.pcfg": "V -> 'ran' [1]\nROOT -> N V [1]\nN -> 'we' [0.75] | 'they' [0.25]\n%start ROOT",
    "g.lt": "# 2 A --> b\nROOT --> N V\n3 N --> we\n1\t-0.5  N --> they\n\nV --> ran",
    "g.gr": "# counts\n7 V ran\n1\tROOT\tN V # a clause\n3 N we\n1 N they",
    "g.grammar": "V->[_ran] : 1.0\nROOT->[N V] : 1e0\nN->[_we] : 0.75\n-0.5 N->[_they] : 2.5E-1",
    "g.rules": "0x1.8p+1\tROOT\tN\tV",
    "g.lex": "we\tN 3\nthey N 1\nran\tV 1/2",
}
RULES = {("ROOT", ("N", "V"), 1), ("N", ("we",), 0.75), ("N", ("they",), 0.25), ("V", ("ran",), 1)}


@pytest.fixture
def grammar_directory(tmp_path):
    for name, text in TEXTS.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("name", list(TEXTS)[:-1])
@pytest.mark.parametrize("windows", [False, True])
def test_each_format(tmp_path, name, windows):
    for other, text in TEXTS.items():
        data = gzip.compress(text.replace("\n", " \r\n").encode("utf-8-sig")) if windows else text.encode()
        (tmp_path / (other + ".gz" * windows)).write_bytes(data)
    grammar = Grammar.load(tmp_path / (name + ".gz" * windows))
    assert set(grammar.rules()) == RULES
    assert (grammar.symbols[grammar.start], set(grammar.words)) == ("ROOT", {"we", "they", "ran"})
    if name in ("g.lt", "g.grammar"):
        [given] = np.flatnonzero(~np.isnan(grammar.pseudocounts))
        assert (grammar.get_rule(given).children, grammar.pseudocounts[given]) == (("they",), -0.5)


@pytest.mark.parametrize("name", ["o.pcfg", "o.npz", "o.lt", "o.rules", "o.rules.gz", "o.pcfg.gz"])
def test_convert_keeps_rules_and_start(run, grammar_directory, name):
    assert not run("convert", "-g", grammar_directory / "g.pcfg", "-o", grammar_directory / name).stderr
    grammar = Grammar.load(grammar_directory / name)
    assert (set(grammar.rules()), grammar.symbols[grammar.start]) == (RULES, "ROOT")


def test_convert_to_cnf(run):
    grammar = Grammar.fromstring(run("convert", "-g", "arithmetic", "--cnf").stdout)
    assert grammar.to_nltk().is_chomsky_normal_form()
    expected = 0.2 * 0.7 * (0.75 * 0.85 * 0.1) ** 2
    assert np.exp(CoreParser(grammar).score(["1 + 2"])) == pytest.approx([expected])


def test_pseudocounts_add_up_and_are_written(run, tmp_path):
    (tmp_path / "g.lt").write_text("1 2 S --> a\n2 S --> b\n1 0.5 S --> a")
    assert run("convert", "-g", tmp_path / "g.lt", "--format", "johnson").stdout == (
        "0.5\t2.5\tS --> a\n0.5\tS --> b\n"
    )
    assert "pseudocounts" in run("convert", "-g", tmp_path / "g.lt").stderr


def test_eisner_without_root_starts_at_the_first_rule(run, tmp_path):
    (tmp_path / "g.gr").write_text("1 S x")
    assert "start symbol is S" in run("convert", "-g", tmp_path / "g.gr").stderr


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("S -> 'x' |", "o.lt", "empty rule of S"),
        ("S -> 'S'", "o.lt", "both a symbol and a word"),
        ("S -> 'x' A", "o.lt", "A, a symbol without rules"),
        ("S -> 'x y'", "o.rules", "white space"),
        ("S -> 'x' S | 'x'", "o.rules", "word inside a longer rule"),
        ("S -> TOP\nTOP -> 'x'", "o.rules", "would take TOP"),
        ("S -> 'WORD=x'", "o.lt", "the name WORD=x"),
        ("S -> 'x'", "o.gr", "can be written"),
    ],
)
def test_writers_reject_unsupported_grammars(tmp_path, text, name, message):
    with pytest.raises(InputError, match=message):
        Grammar.fromstring(text).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("eisner", "1\tN\towls\n1\tROOT\tN N\t1"),
        ("eisner", "1\tN\towls\n1\tROOT\tN N\tN"),
        ("eisner", "1\tROOT\tN N\n1\tN\towls\tplural"),
        ("johnson", "1\tN --> owls\n1\tROOT --> N N\tcompound"),
    ],
)
def test_an_extra_column_is_rejected(format, text):
    with pytest.raises(InputError, match=r"line 2: .* extra column"):
        Grammar.fromstring(text, format=format)
    assert len(Grammar.fromstring(text.replace(" ", "\t"), format=format)) == 2


@settings(max_examples=150)
@pytest.mark.parametrize("name", list(TEXTS))
@given(strategies.data())
def test_no_word_is_dropped_without_a_message(tmp_path, caplog, name, data):
    """A word that is inserted anywhere is in the grammar, in a comment or in a message, or the file is rejected."""
    text = TEXTS[name]
    offset = data.draw(strategies.sampled_from([match.start() for match in re.finditer(r"\s|^|$", text)]))
    before, after = (data.draw(strategies.sampled_from([*" \t\n|,;:()[]%", " # ", " // ", " 1 "])) for _ in range(2))
    text = f"{text[:offset]} {before}wug{after} {text[offset:]}"
    for other_name, other_text in (TEXTS | {name: text}).items():
        (tmp_path / other_name).write_text(other_text)
    caplog.clear()
    with suppress(InputError):
        grammar = Grammar.load(tmp_path / name.replace(".lex", ".rules"))
        assert re.search("#.*wug", text) or "wug" in " ".join([*grammar.words, *grammar.symbols, *caplog.messages])


def test_bad_files_are_named(run, grammar_directory):
    (grammar_directory / "g.lex").write_text("we\tN 3\nthey\tN")
    assert "g.lex, line 2" in run("convert", "-g", grammar_directory / "g.rules", code=1).stderr
    (grammar_directory / "g.lex").unlink()
    assert "needs its lexicon" in run("convert", "-g", grammar_directory / "g.rules", code=1).stderr
    assert "astronomers" in run("convert", "-g", "astronomer", code=1).stderr
    assert (
        "eisner format"
        in run("convert", "-g", grammar_directory / "g.pcfg", "--grammar-format", "eisner", code=1).stderr
    )


@pytest.mark.parametrize("suffix", [".pcfg", ".txt", ".lt", ".gr", ".grammar", ".rules"])
@pytest.mark.parametrize(
    "text",
    [
        "ROOT -> N V [1]\nN -> 'we' [0.75] | 'they' [0.25]\nV -> 'ran' [1]",
        "ROOT --> N V 1.0\nN --> we 0.75\nN --> they 0.25\nV --> ran 1.0",
        "1 ROOT → N V\n3 N → we\n1 N → they\n1 V → ran",
        "1 ROOT->N V\n3 N->we\n1 N->they\n1 V->ran",
        "ROOT\tN V\t1\nN\twe\t0.75\nN\tthey\t0.25\nV\tran\t1",
    ],
)
def test_nltk_rules_under_any_extension(tmp_path, text, suffix):
    (tmp_path / f"g{suffix}").write_text(text)
    assert set(Grammar.load(tmp_path / f"g{suffix}").rules()) == RULES


def test_a_file_of_another_format_is_read_or_named(grammar_directory):
    Grammar.load(grammar_directory / "g.pcfg").save(grammar_directory / "binary.pcfg", "npz")
    assert set(Grammar.load(grammar_directory / "binary.pcfg").rules()) == RULES
    assert set(Grammar.load(grammar_directory / "g.gr", format="nltk").rules()) == RULES
    for name, format in [("g.grammar", "earleyx"), ("g.lt", "johnson")]:
        with pytest.raises(InputError, match=f"{format} format"):
            Grammar.load((grammar_directory / name).rename(grammar_directory / "g.txt"))


@pytest.mark.parametrize(
    ("format", "text", "sides"),
    [
        ("johnson", "1 S --> N N # the start\n1 N --> the", ["N N", "the"]),
        ("johnson", "1 S --> # N # N #\n1 N --> #yes", ["# N # N #", "#yes"]),
        ("eisner", "1 ROOT # N\n1 ROOT N # N\n1 # #\n1 N 5 # a number", ["# N", "N # N", "#", "5"]),
        ("eisner", "1 ROOT N # N\n1 N #\n1 N # nothing", ["N", "#", ""]),
    ],
)
def test_pound_signs_and_comments(format, text, sides):
    assert [" ".join(rule.children) for rule in Grammar.fromstring(text, format=format).rules()] == sides


@pytest.mark.parametrize(
    "texts",
    [
        {"a.gr": "1 ROOT N V", "b.gr": "3 N we\n1 N they\n1 V ran"},
        {"a.pcfg": "ROOT\nN -> 'we' [0.75]", "b.pcfg": "N -> 'they' [0.25]\nROOT -> N V [1]\nV -> 'ran' [1]"},
        {"a.pcfg": "ROOT -> N V [1]", "b.lt": "3 N --> we\n1 N --> they", "c.grammar": "V->[_ran] : 1"},
        {"words.lex": TEXTS["g.lex"], "a.rules": TEXTS["g.rules"]},
    ],
)
def test_one_grammar_in_several_files(tmp_path, texts):
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    grammar = Grammar.load([tmp_path / name for name in texts])
    assert (set(grammar.rules()), grammar.symbols[grammar.start]) == (RULES, "ROOT")


def test_several_files_have_common_labels_and_separate_locations(tmp_path):
    paths = [tmp_path / "a.cfg", tmp_path / "b.cfg"]
    paths[0].write_text("S -> S|<A> [1]")
    paths[1].write_text("S|<A> -> 'x' [1]")
    assert Grammar.load(paths).get_rule(0).children == ("S|<A>",)
    paths[1].write_text("\nS|<A> -> 'x' [0.5]")
    with pytest.raises(InputError, match=r"b\.cfg, line 2"):
        Grammar.load(paths)
    with pytest.raises(InputError, match="whole grammar"):
        Grammar.load(["english", paths[0]])


def test_bitpar_gets_counts_that_it_does_not_smooth(tmp_path):
    grammar = Grammar.fromstring("S -> N N [1]\nN -> 'a' [1e-9] | 'b' [0.1] | 'c' [0.899999999]")
    grammar.save(tmp_path / "g.rules")
    assert min(float(line.split()[-1]) for line in (tmp_path / "g.lex").read_text().splitlines()) >= 1
    for policy in ("auto", "raw"):
        assert list(Grammar.load(tmp_path / "g.rules", weights=policy).rules()) == list(grammar.rules())


def test_johnson_files_have_only_what_io_takes(tmp_path):
    grammar = Grammar.fromstring("S -> -LRB- S '#' 'b' [0.25] | 'b' [0.75]\n-LRB- -> '(' [1]")
    grammar.save(tmp_path / "g.lt")
    assert (tmp_path / "g.lt").read_text().splitlines() == [
        "0.25\tS --> -LRB- S WORD=# WORD=b",
        "0.75\tS --> b",
        "1.0\t+0\t-LRB- --> (",
        "1.0\tWORD=# --> #",
        "1.0\tWORD=b --> b",
    ]
    reloaded = Grammar.load(tmp_path / "g.lt")
    assert (list(reloaded.rules()), reloaded.pseudocounts) == (list(grammar.rules()), None)


@pytest.mark.parametrize("name", ["o.npz", "o.pcfg"])
def test_metadata_round_trips(tmp_path, name):
    extras = {"a/b": np.float32([[0.1, np.inf]]), "name": np.array("é\n"), "flags": np.zeros((0, 2), bool)}
    dense = Grammar.from_arrays([0.25, 0.75], np.full((2, 5, 5), 0.04), np.full((3, 4), 0.25))
    grammar = replace(dense, labels=("X", "X", "", "T", "T", "R"), extras=extras)
    grammar = replace(grammar, pseudocounts=np.where(grammar.weights > 0.5, np.nan, 2))
    grammar.save(tmp_path / name)
    reloaded = Grammar.load(tmp_path / name)
    for field, value in vars(grammar).items():
        if field != "pseudocounts" or name == "o.npz":
            np.testing.assert_equal(getattr(reloaded, field), value)
    assert [array.dtype for array in reloaded.extras.values()] == [array.dtype for array in extras.values()]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("parents", lambda a: a + 1),
        ("children", lambda a: a - 1),
        ("children", lambda a: a * 0),
        ("children", lambda a: a.astype(object)),
        ("lengths", lambda a: a + 1),
        ("weights", lambda a: a * np.nan),
        ("weights", lambda a: a[1:]),
        ("start", lambda a: a - 1),
        ("header", lambda a: np.frombuffer(a.tobytes().replace(b'"version": 1', b'"version": 2'), np.uint8)),
    ],
)
def test_npz_is_checked(tmp_path, name, change):
    Grammar.load("astronomers").save(tmp_path / "g.npz")
    arrays = dict(np.load(tmp_path / "g.npz"))
    np.savez(tmp_path / "g.npz", **arrays)
    assert len(Grammar.load(tmp_path / "g.npz")) == 12
    np.savez(tmp_path / "g.npz", **arrays | {name: change(arrays[name])})
    with pytest.raises(InputError, match="npz format"):
        Grammar.load(tmp_path / "g.npz")


def test_corrupt_npz_is_rejected_or_intact(tmp_path):
    grammar, path = Grammar.load("astronomers"), tmp_path / "g.npz"
    grammar.save(path)
    data = path.read_bytes()
    for offset in range(0, len(data), 3):
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 0x41]) + data[offset + 1 :])
        with suppress(InputError):
            assert list(Grammar.load(path).rules()) == list(grammar.rules())


@settings(max_examples=300)
@given(
    strategies.sampled_from([("nltk", "g.pcfg"), ("johnson", "g.lt"), ("eisner", "g.gr"), ("earleyx", "g.grammar")]),
    strategies.lists(
        strategies.tuples(strategies.integers(0, 70), strategies.text("'\"[]|\\#%->_:/e0 \n", max_size=3))
    ),
)
def test_edited_text_is_rejected_or_valid(kind, edits):
    text = TEXTS[kind[1]]
    for offset, new in edits:
        text = text[:offset] + new + text[offset + 1 :]
    with suppress(InputError):
        grammar = Grammar.fromstring(text, format=kind[0])
        assert len({rule[:2] + (tuple(map(type, rule.children)),) for rule in grammar.rules()}) == len(grammar)
        assert set(np.bincount(grammar.parents, grammar.weights).round(9)) <= {0, 1}


@given(strategies.lists(strategies.lists(strategies.integers(-2, 1), max_size=3), min_size=1, max_size=30))
def test_repeated_rules(sides):
    offsets, children = np.cumsum([0, *map(len, sides)]), np.array(sum(sides, []), np.int32)
    expected = {i: sides.index(side) for i, side in enumerate(sides) if sides.index(side) < i}
    assert find_duplicate_rules(np.zeros(len(sides), np.int32), offsets, children) == expected


@given(oracle.seeds)
def test_through_nltk_objects(seed):
    rules = oracle.make_random_rules(seed)
    assert list(Grammar.from_nltk(Grammar.from_rules(rules).to_nltk()).rules()) == rules


@pytest.mark.parametrize("name", ["arithmetic", "astronomers", "garden-path", "palindromes"])
def test_bundled_grammars_parse_their_corpora(run, name):
    assert not run("convert", "-g", name).stderr
    rules = list(Grammar.load(name).rules())
    assert all(
        oracle.compute_total(rules, line.split()) > 0
        for line in list_bundled_files("corpora")[name].read_text().splitlines()
    )


def test_public_grammars(shared, tmp_path):
    suffixes = (".cfg", ".pcfg", ".lt", ".gr", ".rules", ".grammar")
    paths = [path for path in (shared / "data/grammars").glob("*/*") if path.suffix in suffixes]
    assert len(paths) == 41
    for path in paths:
        encoding = "latin-1" if path.stem in ("atis", "commandtalk") else "utf-8"
        if encoding == "latin-1" or path.stem.endswith("unk"):
            with pytest.raises(InputError, match="sum to 1.0" if encoding == "utf-8" else "encoding"):
                Grammar.load(path)
        grammar = Grammar.load(path, encoding=encoding, weights="raw" if path.stem.endswith("unk") else "auto")
        grammar.save(tmp_path / "again.pcfg")
        assert list(Grammar.load(tmp_path / "again.pcfg").rules()) == list(grammar.rules())
        if path.parent.name == "nltk":
            nltk_result = (nltk.PCFG if path.suffix == ".pcfg" else nltk.CFG).fromstring(path.read_text(encoding))
            assert list(Grammar.from_nltk(nltk_result).rules()) == list(grammar.rules())


def test_loading_imports_nothing_heavy():
    code = "import sys, pcfgspn; pcfgspn.Grammar.load('astronomers'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "scipy", "nltk"} & set(modules.split())
