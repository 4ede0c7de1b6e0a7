import math
from itertools import product

import nltk
import pytest
from hypothesis import given, settings, strategies

from pcfgspn import Grammar, InputError
from pcfgspn.grammar.grammar import Rule, Word


def format_rules(grammar):
    """Each rule as text, with its words in angle brackets."""
    return {
        " ".join([parent, ">", *(f"<{c}>" if isinstance(c, Word) else c for c in children)]): weight
        for parent, children, weight in grammar.rules()
    }


@pytest.mark.parametrize(
    "text",
    [
        "S->A A[1]\nA->'x'[0.25]|'y'[0.75]",
        "S → A A [1]\nA → x [1/4] | y [3/4]",
        "\ufeff  S --> A\u00a0A\t[ 1.0 ]\r\n\r\nA ::= “x” [2.5e-1] | ‘y’ [0,75] # it's a comment \\\r\n",
        "S –> A A [1]\rA \uf0e0 ’x’ [.25]\r  | „y“ [0x1.8p-1]",
        "S -> A \\\n A [1]\nA -> 'x' [0.25] |  # more\n # below\n 'y' [0.75]",
        "A -> 'x' [0.25]\nA -> 'y'\n [0.75]\n% start S # here\nS \\\n -> A '' A ε [1]",
        'S -> A A [0.5] | A A [0.5]\nA -> \'x\' [0.125] | "y" [0.75]\nA -> "x" [0.125]',
    ],
)
def test_ways_to_type_one_grammar(text):
    grammar = Grammar.fromstring(text)
    assert format_rules(grammar) == {"S > A A": 1, "A > <x>": 0.25, "A > <y>": 0.75}
    assert grammar.symbols[grammar.start] == "S"


OWLS = [("S", "N V", 1), ("N", "owls", 0.75), ("N", "mice", 0.25), ("V", "hunt", 1)]
OWLS_RULES = {"S > N V": 1, "N > <owls>": 0.75, "N > <mice>": 0.25, "V > <hunt>": 1}
NUMBERS = [
    {1: "1.0", 0.75: "0.75", 0.25: "0.25"},
    {1: "1", 0.75: ".75", 0.25: "2.5e-1"},
    {1: "1", 0.75: "3/4", 0.25: "¼"},
    {1: "100%", 0.75: "75%", 0.25: "25 %"},
    {1: "p=1", 0.75: "p = 0.75", 0.25: "prob: 0.25"},
    {1: "1,0", 0.75: "0,75", 0.25: "0,25"},
]
AFTER = [" W", "\tW", " [W]", " (W)", "(W)", " {W}", " <W>", " # W", " #W", " ; W", ";W", " : W", ": W", ", W", " // W"]
BEFORE = ["W ", "W\t", "[W] ", "(W) ", "{W} ", "<W> ", "W: ", "W ; ", "W, "]
ARROWS = [" -> ", "->", " --> ", " => ", " ::= ", " → ", " ⟹ ", " ➔ ", " := ", "\t->\t", " ", "\t", ": ", " = "]
ARROWS += ["|->", " |--> ", "|=>", "--->", ":->", " ->> ", " ~> "]


@pytest.mark.parametrize("marking", [f"RULE{after}" for after in AFTER] + [f"{before}RULE" for before in BEFORE])
def test_every_marking_of_a_weight(marking):
    layouts = [*product(NUMBERS, [" -> ", " "], ["'"]), *product(NUMBERS[:1], ARROWS, [""])]
    for numbers, arrow, quote in layouts:
        rules = [
            (parent + arrow + (side if " " in side else quote + side + quote), weight) for parent, side, weight in OWLS
        ]
        text = "\n".join(marking.replace("W", numbers[weight]).replace("RULE", rule) for rule, weight in rules)
        assert format_rules(Grammar.fromstring(text)) == OWLS_RULES, text


@pytest.mark.parametrize(
    "text",
    [
        "N -> owls 0.75 | mice (0.25)  # nouns\nS\nS -> N V [1]\nV -> hunt 1",
        "S ; 1.0\nV -> hunt ; 1.0\nN -> owls ; 0.75 | mice ; 0.25\nS -> N V ; 1.0",
        "Start: S\nN -> 0.75 owls | 0.25 mice\nS -> 1 N V\nV -> 1 hunt",
        "S [1] -> N V\nN 0.75 -> owls\nN (0.25) -> mice\nV 1 -> hunt",
        "P(S -> N V) = 1\nP(N -> owls) = 0.75\nP(N → mice)=0.25\nq(V -> hunt) = 1",
        "Grammar\n1 S -> N V\nLexicon\n3 N -> owls\n1 N -> mice\n7 V -> hunt",
        "S -> N V # 4\nN -> owls # 3\nN -> mice # 1\nV -> hunt # 4",
        "(1) S -> N V [1]\n(2) N -> owls [0.75] | mice [0.25]\n(3) V -> hunt [1]",
        'lhs,rhs,probability\nS,"N V",1\n,,\nN,owls,0.75\nN,mice,0.25\nV,hunt,1',
        "S;N;V;1\nN;owls;;0,75\nN;mice;;0,25\nV;hunt;;1",
        "1,S,N V\n0.75,N,owls\n0.25,N,mice\n1,V,hunt",
        "1.0 S\nN -> owls # 0.75 | mice # 0.25\nS -> N V # [1]\nV -> hunt # 1",
        "S -> N V [1];\nN -> owls [0.75] | mice [0.25];\nV -> hunt [1],",
        "S ||| N V ||| 1\nN ||| owls ||| 0.75\nN ||| mice ||| 0.25\nV ||| hunt ||| 1",
        '"lhs","rhs","probability"\n"S","N V","1"\n"N","owls","0.75"\n"N","mice","0.25"\n"V","hunt","1"',
        "Parent, Children, Weight,\nS, N V, 1,\nN, owls, 0.75,\nN, mice, 0.25,\nV, hunt, 1,",
        "rule\tprob\nS -> N V\t1\nN -> owls\t0.75\nN -> mice\t0.25\nV -> hunt\t1",
        "My grammar,,\n\nP,note,RHS,LHS\n1,top,N V,S\n0.75,,owls,N\n0.25,rare,mice,N\n1,,hunt,V",
        "sep=;\nparent;;rhs1;rhs2;count\nS;;N;V;4\nN;;owls;;3\nN;;mice;;1\nV;;hunt;;4",
        "S N V 4\nN owls 3\nN mice 1\nV hunt 4",
    ],
)
def test_other_layouts(text):
    grammar = Grammar.fromstring(text)
    assert format_rules(grammar) == OWLS_RULES
    assert grammar.symbols[grammar.start] == "S"


@pytest.mark.parametrize("empty", ["ε", "epsilon", "Epsilon", "EPS", "<eps>", "lambda", "λ", "\\epsilon"])
def test_names_of_the_empty_string(empty):
    assert format_rules(Grammar.fromstring(f"S -> x S 0.75 | {empty} 0.25")) == {"S > <x> S": 0.75, "S >": 0.25}


def test_reads_what_nltk_prints_of_a_treebank():
    tree = nltk.Tree.fromstring(
        r"(S (`` ``) (NP (# #) (CD 1\/2) (POS 's) (-NONE- \*)) (, ,) (-LRB- -LRB-) ('' '') (-RRB- -RRB-))"
    )
    tree.chomsky_normal_form()
    nltk_result = nltk.induce_pcfg(nltk.Nonterminal("S"), tree.productions())
    assert format_rules(Grammar.fromstring(str(nltk_result))) == format_rules(Grammar.from_nltk(nltk_result))


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("NP -> D N' | N' P\nN' -> 'x'", ["NP > D N'", "NP > N' P", "N' > <x>"]),
        ("S -> `` A ''\n'' -> \"''\"", ["S > `` A ''", "'' > <''>"]),
        ("S -> S|<A-B> | 'x'\nS|<A-B> -> 'y'", ["S > S|<A-B>", "S > <x>", "S|<A-B> > <y>"]),
        ("S -> \\# S\\|X S\\NP C#\n\\# -> '#'", ["S > # S|X S\\NP C#", "# > <#>"]),
        ("S -> 'x' A\\→B", ["S > <x> A→B"]),
        ("-LRB-->'('", ["-LRB- > <(>"]),
        (r"S -> 'don\'t' '\' '1\/2' '\\' '\u00e9'", ["S > <don't> <\\> <1\\/2> <\\> <é>"]),
        ("S -> 'don't' | 'can't' | ‘won’t’", ["S > <don't>", "S > <can't>", "S > <won’t>"]),
        ("S -> don't | can't", ["S > <don't>", "S > <can't>"]),
        ("S -> S'x'S'y' | '|' '[' '->' |", ["S > S <x> S <y>", "S > <|> <[> <->>", "S >"]),
        ("S -> 0 S 1 | 0 1", ["S > <0> S <1>", "S > <0> <1>"]),
        ("S -> 0.5 [0.5] | 1.5 [0.5]", ["S > <0.5>", "S > <1.5>"]),
        ("S -> S , (0.1) | a (0.9)", ["S > S <,>", "S > <a>"]),
        ("S -> a # 1\nS -> b # 2\nS -> c # 3", ["S > <a>", "S > <b>", "S > <c>"]),
        ("1. S -> a\n2. S -> b\n3. S -> c", ["S > <a>", "S > <b>", "S > <c>"]),
        ("S -> a # 0.5 of them\nS -> b", ["S > <a>", "S > <b>"]),
        ("S -> S , 0.1 | a 0.9", ["S > S <,>", "S > <a>"]),
        ("S -> a , S . | b\n, -> ,\n. -> . | ?", ["S > <a> , S .", "S > <b>", ", > <,>", ". > <.>", ". > <?>"]),
        ("S -> id := S | id", ["S > <id> <:=> S", "S > <id>"]),
        ("S -> Sam | Bob", ["S > <Sam>", "S > <Bob>"]),
        ("S -> A|<B--RRB->\nA|<B--RRB-> -> 'x'", ["S > A|<B--RRB->", "A|<B--RRB-> > <x>"]),
        (
            "S -> # N\nS -> N # N\nS -> N # a note\n# -> '#'\nN -> '5'",
            ["S > # N", "S > N # N", "S > N", "# > <#>", "N > <5>"],
        ),
        ("# -> the rules\nS -> 'a' | # nothing at all", ["S > <a>", "S >"]),
        ("S -> a S b | #", ["S > <a> S <b>", "S > <#>"]),
        ("S -> lambda S | 'x'\nlambda -> 'l'", ["S > lambda S", "S > <x>", "lambda > <l>"]),
        ("S -> lambda x S | eps", ["S > <lambda> <x> S", "S >"]),
        ("S\tN 's\t1.0\nN\t'' [\t1.0", ["S > N <'s>", "N > <''> <[>"]),
        ("S -> ( S ) | ( | ) | { }", ["S > <(> S <)>", "S > <(>", "S > <)>", "S > <{> <}>"]),
        ("S,we,V\nV,must,count", ["S > <we> V", "V > <must> <count>"]),
        ("S -> S 0 | 1", ["S > S <0>", "S > <1>"]),
        ("S -> 'cafe\u0301' | 'café'", ["S > <café>"]),
    ],
)
def test_odd_labels_and_words(text, rules):
    assert list(format_rules(Grammar.fromstring(text))) == rules


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "no rules"),
        ("My grammar\nS -> 'x'", "line 1.*no arrow"),
        ("S -> 'x'\n\nS A -> 'x'", "line 3.*one symbol"),
        ("S -> 'x' A -> 'y'", "second arrow"),
        ("S -> 'x", "not closed"),
        ("S -> a\nS -> S ( b | c )", "line 2.*groups"),
        ("S -> (a|b)", "groups"),
        ("S -> 'a' { 'b' | S }*", "groups"),
        ("S -> a ( | b ) c", "groups"),
        ("S -> a (very) b", r"'\(very\)' looks like shorthand"),
        ("S -> ( a b )+", "looks like shorthand"),
        ("S -> a S\tnote\nS -> b", "line 1: 'note'.*extra column"),
        ("S -> a [0.5] plural\nS -> b [0.5]", "line 1: 'plural'.*extra column"),
        ("left,right,count,head\nS,N V,4,V\nN,owls,3,\nV,hunt,1,", "line 2.*extra column"),
        ("lhs,rhs,p\nS,a,1,x", "line 2: 'x'.*extra column"),
        ("lhs,rhs,p\n,a,1", "line 2.*lhs must hold one symbol"),
        ("lhs,rhs,p\nS,a,n/a", "line 2.*'n/a' is not a finite number"),
        ("S -> 'x' 0.5]", "unmatched"),
        ("S -> 'x' [0.5] 'y' [0.5]", "second weight"),
        ("S -> x (0.5) | y", "S has no weight"),
        ("S -> a S 0.5 | 0.5", "S has no weight"),
        ("S -> a | 0.9\nS -> b | 0.1", "0.9 looks like a weight"),
        ("S -> a /0.9/ | b /0.1/", "looks like a weight"),
        ("S -> x -0.7 | y -0.7", "negative"),
        ("S -> x 0.5 | y 0.2", "sum to 0.7"),
        ("S ; 0.7\nA ; 0.3\nS -> A\nA -> x", "line 1.*only the one start symbol"),
        ("Title\nS -> 'x'", "line 1.*no arrow"),
        ("the owls hunt\nsome mice run", "line 1.*no arrow"),
        ("S -> aSb | ab", "'aSb' looks like several items"),
        ("S -> AB\nA -> a\nB -> b", "'AB' looks like several items"),
        ("S->[A] : 1.0\nA->[_x] : 1.0", "earleyx format"),
        ("1 0.5 S --> x", "johnson format"),
        ("S -> 'x' [-0.7]", "negative"),
        ("S -> 'x' [nan]", "not a finite number"),
        ("S -> 'x' [1/0]", "not a finite number"),
        ("S -> 'x' [1,000]", "not a finite number"),
        ("NP[NUM=?n] -> 'x'", "features"),
        ("%begin S\nS -> 'x'", "%start"),
        ("%start s\nS -> 'x'", "'s' has no rules.*such as S"),
        ("S ->" + " 'x'" * 1001, "limit is 1,000"),
        ("S -> A [1]\nA -> 'p' [3] | 'q' [1]", "line 2.* A sum to 4,.*normalize.*raw"),
        ("S -> A [1]\nA -> 'p' [0.995] | 'q'", "line 2.* A has no weight.*0.995.*normalize.*raw"),
        ('#%pcfgspn {"version": 9}\nS -> "x"', "line 1.*version 9"),
    ],
)
def test_invalid_text_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        Grammar.fromstring(text)


@pytest.mark.parametrize(
    ("text", "policy", "weights"),
    [
        ("S -> a | b | c | d", "auto", [0.25] * 4),
        ("S -> a | b", "raw", [1, 1]),
        ("S -> a [0.495] | b [0.495]", "auto", [0.5, 0.5]),
        ("S -> a [0.3] | b [0.7000000000001]", "auto", [0.3, 0.7000000000001]),
        ("S -> a [3] | b", "normalize", [0.75, 0.25]),
        ("S -> a [1e308] | b [1e308]", "normalize", [0.5, 0.5]),
        ("S -> a [0] | b [0]", "normalize", [0, 0]),
        ("%weights raw\nS -> a [3] | b [1]", "auto", [3, 1]),
        ("%weights raw\nS -> a [3] | b [1]", "normalize", [0.75, 0.25]),
    ],
)
def test_weights_policy(text, policy, weights):
    assert Grammar.fromstring(text, weights=policy).weights.tolist() == weights


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("S -> N\nN -> 'owls' hunt", "line 2: no rules for 'hunt'"),
        ("N -> 'owls'\nS -> N N", "line 2: 'S' cannot be reached from the start symbol N"),
        ("S -> 'x'\nS -> 'y' | 'x'", "line 2: the rule 'S -> x' is repeated"),
        ("S -> NP V\nNP -> owls\nV -> hunt Np", "line 3: no rules for 'Np', so they are taken for words"),
        ("S -> N V\nN -> Adj N | John | I\nV -> hunt", "line 2: no rules for 'Adj', so"),
        ("s -> np vp\nnp -> owls\nvp -> hunt | hunt npp", "line 3: no rules for 'npp', so"),
        ("S -> a S b | aSb | c", "line 1: no rules for 'aSb', so"),
        ("S -> N VP\nN -> owls\nVP -> Vp | hunt", "line 3: no rules for 'Vp', so"),
        ("S -> a : [0.9] | b : [0.1]", "line 1: no rules for ':', so"),
        ("S -> a 1 | b 0", "line 1: no rules for '1', '0', so"),
        ("S -> a # about 0.9\nS -> b # about 0.1", "line 1: '# about 0.9' is taken for a comment"),
        ("S -> a S | lambda", "line 1: lambda is taken for the empty string"),
        ("Title\nlhs,rhs,note\nS,a,b", "the other columns: 'Title', 'note'"),
        ("S -> a 3 | b 1", "line 1: every rule has a number"),
        ("S -> 'x'\nS -> 'New York'", "line 2: no token can match 'New York'"),
    ],
)
def test_warnings(run, tmp_path, text, notice):
    (tmp_path / "g.cfg").write_text(text)
    [line] = run("convert", "-g", tmp_path / "g.cfg").stderr.splitlines()
    assert notice in line


LABELS = ["S", "A", "b", "NP/NP", "X^<Y>", "V-1", "é"]
items = strategies.sampled_from([*LABELS, "|", "'x'", '"it\'s"', "'#'", "'|'", "'[1]'", "'\"'", r"'1\/2'"])


@settings(max_examples=200)
@given(strategies.lists(strategies.tuples(items, strategies.sampled_from(["", " ", " ", "\t", " \\\n"])), max_size=8))
def test_reads_what_nltk_reads(side):
    text = "S -> " + "".join(item + (gap or " " * (item in LABELS)) for item, gap in side) + "\n\n"
    text += "".join(f"{label} -> 'w'\n" for label in LABELS)
    assert format_rules(Grammar.fromstring(text)) == format_rules(Grammar.from_nltk(nltk.CFG.fromstring(text)))


PIECES = [*"'\"\\|[]#% \t\n\u00a0\x00‘’“”→ε->=:u0Sa", "->", "::=", "\\u0041", "''"]
names = strategies.lists(strategies.sampled_from(PIECES), min_size=1, max_size=4).map("".join)


@settings(max_examples=300)
@given(names, names, names, names, strategies.floats(0, math.inf, exclude_max=True))
def test_any_names_and_floats_read_back(tmp_path_factory, parent, child, word, other, weight):
    rules = [Rule(parent, (child, Word(word), Word(other), parent), weight), Rule(child, (), 1 / 3)]
    path = tmp_path_factory.getbasetemp() / "names.pcfg"
    Grammar.from_rules(rules, child).save(path)
    reloaded = Grammar.load(path)
    assert format_rules(reloaded) == format_rules(Grammar.from_rules(rules))
    assert reloaded.symbols[reloaded.start] == child


def test_nltk_reads_what_we_write(run, tmp_path):
    (tmp_path / "g.pcfg").write_text("A -> \"it's\" [0.9999875] | 'q' S [1.25e-05]\nS -> A A [1]")
    nltk_result = nltk.PCFG.fromstring(run("convert", "-g", tmp_path / "g.pcfg", "--start", "S").stdout)
    assert str(nltk_result.start()) == "S"
    assert [rule.prob() for rule in nltk_result.productions()] == [0.9999875, 1.25e-05, 1]


@pytest.mark.parametrize("word", ["\\*", "\\*\\*", "1\\/2", "\\", "a\\", "\\up", "it's", '"'])
def test_nltk_reads_our_backslashes(tmp_path, word):
    Grammar.from_rules([Rule("S", (Word(word), Word(word)), 1)]).save(tmp_path / "g.pcfg")
    [rule] = nltk.PCFG.fromstring((tmp_path / "g.pcfg").read_text()).productions()
    assert rule.rhs() == (word, word)
    assert Grammar.load(tmp_path / "g.pcfg").words == (word,)
