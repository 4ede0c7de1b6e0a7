import csv
import io
import json
from itertools import combinations

import pandas
import pytest
from matplotlib.figure import Figure
from openpyxl import load_workbook

from pcfgspn.grammar.grammar import Grammar, Rule, Word
from pcfgspn.grammar.lexicon.english_tokens import tokenize_english

# After each word the sentence ends with probability 1/2, and each of the eight words is as likely.
WORDS = ["NA", '"', "=1+1", "007", "do", "n't", "$x$", "<unk>"]


@pytest.fixture
def run_surprisal(run, tmp_path):
    rules = [Rule("S", side, 0.5) for side in (("W",), ("W", "S"))]
    rules += [Rule("W", (Word(word),), 1 / 8) for word in WORDS]
    Grammar.from_rules(rules).save(tmp_path / "g.npz")

    def run_surprisal(*arguments, table=None, **options):
        if table is not None:
            (tmp_path / "in.csv").write_text(table)
            arguments += ("-i", tmp_path / "in.csv")
        return run("surprisal", "-g", tmp_path / "g.npz", *arguments, **options)

    return run_surprisal


def read_columns(result, *names):
    rows = csv.DictReader(io.StringIO(result.stdout), delimiter="\t")
    cells = [[row[name] for name in names] for row in rows]
    return [tuple(round(float(cell), 9) if "." in cell else cell for cell in row) for row in cells]


def test_tokens_read_back_exactly_in_every_format(run_surprisal, tmp_path):
    tokens = ["NA", '"', "=1+1", "007", "#N/A", "</s>"]
    table = 'token,id,sentence\n=2,1.5,"NA "" =1+1 007 #N/A"\n'
    for name in ("out.tsv", "out.jsonl", "out.xlsx"):
        run_surprisal("-o", tmp_path / name, table=table)
    frames = [
        pandas.read_csv(tmp_path / "out.tsv", sep="\t", keep_default_na=False, na_values=[""], dtype={"token": str}),
        pandas.DataFrame(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())),
    ]
    header, *rows = load_workbook(tmp_path / "out.xlsx").active.rows
    assert {row[2].data_type for row in rows} == {row[-2].data_type for row in rows} == {"s"}
    assert rows[0][-1].value == 1.5
    frames.append(pandas.DataFrame([[cell.value for cell in row] for row in rows], columns=[c.value for c in header]))
    for frame in frames:
        assert frame.token.tolist() == tokens
        assert frame.surprisal.tolist() == pytest.approx([3, 4, 4, 4, 4, 1])
        assert frame.unknown.tolist() == [False] * 4 + [True, False]
        assert set(frame.input_token) == {"=2"}


def test_a_workbook_takes_control_characters(run_surprisal, tmp_path):
    run_surprisal("a\x01b", "-o", tmp_path / "out.xlsx")
    assert load_workbook(tmp_path / "out.xlsx").active["C2"].value == "a_x0001_b"


def test_tokens_add_up_to_words_and_regions(run_surprisal, monkeypatch):
    monkeypatch.setattr(Grammar, "tokenize", lambda self, lines: list(map(tokenize_english, lines)))
    table = "item,region,text,rt\n1,a,DO İ,310\n1,b,,\n1,c,don't,295\n2,a,do,400\n"
    options = ("--column", "text", "--lowercase", "--entropy", "--next", 1, "--unit")
    assert read_columns(run_surprisal(*options, "token", table=table), "token", "rt")[2:5] == [
        ("do", "295"),
        ("n't", "295"),
        ("</s>", ""),
    ]
    words = run_surprisal(*options, "word", table=table)
    assert read_columns(words, "token_id", "token", "surprisal", "rt", "unknown", "next_word_1") == [
        ("1", "DO", 3, "310", "FALSE", "</s>"),
        ("2", "İ", 4, "310", "TRUE", "</s>"),
        ("3", "don't", 8, "295", "FALSE", "</s>"),
        ("4", "</s>", 1, "", "FALSE", ""),
        ("1", "do", 3, "400", "FALSE", "</s>"),
        ("2", "</s>", 1, "", "FALSE", ""),
    ]
    assert read_columns(words, "entropy", "entropy_reduction")[:4] == [(5, 3), (5, 0), (5, 0), (0, 5)]
    assert read_columns(run_surprisal(*options, "region", table=table), "region", "surprisal", "status")[:3] == [
        ("a", 7, "ok"),
        ("b", "", "empty"),
        ("c", 8, "ok"),
    ]


def test_the_batch_continues_after_failures(run, tmp_path):
    (grammar := tmp_path / "g.pcfg").write_text("S -> 'a' 'b'")
    arguments = ("surprisal", "-g", grammar, "--max-length", 3)
    text = "b a new\nnew\n\na\na a a a\na b\n"
    result = run(*arguments, stdin=text)
    assert read_columns(result, "sentence_id", "surprisal", "status") == [
        *[("1", "inf", "no_parse")] + [("1", "", "no_parse")] * 3,
        *[("2", "inf", "unknown_word"), ("2", "", "unknown_word")],
        ("3", "inf", "empty"),
        *[("4", 0, "ok"), ("4", "inf", "no_parse")],
        *[("5", "", "too_long")] * 5,
        *[("6", 0, "ok")] * 3,
    ]
    assert "'b' here (token 1)" in read_columns(result, "reason")[0][0]
    assert "5 of 6 sentences failed" in run(*arguments, "--strict", stdin=text, code=1).stderr
    first, second = map(json.loads, run(*arguments, "b", "--format", "jsonl").stdout.splitlines())
    assert (first["surprisal"], second["surprisal"]) == ("inf", None)
    assert run(*arguments, stdin="").stdout.startswith("sentence_id\ttoken_id\ttoken\tsurprisal")


@pytest.fixture
def figures(monkeypatch):
    """The figures that `savefig` receives."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (saved.append(self), save(self, *a, **k)))
    return saved


def get_line_points(axes):
    return [line.get_xydata().round(9).tolist() for line in axes.lines]


def test_the_plot_has_each_conditions_means(run_surprisal, tmp_path, figures):
    table = "condition,at,sentence\n$a^$,1,$x$ do\n$a^$,2,do do do\n_b,1,do\n"
    run_surprisal("--plot", tmp_path / "plot.svg", "--align", "at", table=table)
    [axes, _], [legend] = figures[0].axes, figures[0].legends
    assert [text.get_text() for text in legend.get_texts()] == ["$a^$", "_b"]
    assert get_line_points(axes) == [[[-1, 3], [0, 3.5], [1, 4]], [[0, 3]]]
    assert (tmp_path / "plot.svg").read_text().count("<path") > 10


def test_align_counts_words_unless_a_unit_is_given(run_surprisal, tmp_path, figures, monkeypatch):
    monkeypatch.setattr(Grammar, "tokenize", lambda self, lines: list(map(tokenize_english, lines)))
    table = "condition,at,sentence\na,2,don't 007\nb,2,do 007\n"
    result = run_surprisal("--plot", tmp_path / "plot.svg", "--align", "at", table=table)
    assert get_line_points(figures[0].axes[0]) == [[[-1, 7], [0, 4]], [[-1, 3], [0, 4]]]
    assert read_columns(result, "token")[:2] == [("do",), ("n't",)]
    run_surprisal("--plot", tmp_path / "plot.svg", "--align", "at", "--unit", "token", table=table)
    assert get_line_points(figures[1].axes[0])[0] == [[-1, 3], [0, 4], [1, 4]]


def test_panels_columns_and_size(run_surprisal, tmp_path, figures):
    table = "item,kind,condition,rt,word\n1,x,a,300,do\n1,x,a,,do\n2,y,a,500,do\n2,y,a,700,007\n"
    options = ("--panel", "kind", "--plot-column", "rt", "--plot-column", "depth", "--plot-size", "7x3")
    run_surprisal("--plot", tmp_path / "plot.pdf", "--structure", *options, table=table)
    [figure] = figures
    assert figure.get_size_inches().tolist() == [7, 3]
    drawn = [(axes.get_title("left"), axes.get_ylabel(), get_line_points(axes)) for axes in figure.axes if axes.axison]
    assert drawn == [
        *(("x", "rt", [[[1, 300]]]), ("", "depth", [[[1, 1], [2, 2]]])),
        *(("y", "rt", [[[1, 500], [2, 700]]]), ("", "depth", [[[1, 1], [2, 2]]])),
    ]


@pytest.mark.parametrize("size", [None, "10x5", "3.3x10", "2.5x4"])
def test_labels_do_not_overlap_or_overflow(run_surprisal, tmp_path, figures, size):
    text = "The CAMERAMAN WHOM the Wowwwwwwwwwwwwwwwwwwwww, followed wondered about it"
    rows = [
        f"{kind},{name},{at},{text.replace(',', '')}"
        for kind in "xy"
        for name, at in (("subject relative", 5), ("object relative", 7))
    ]
    table = "\n".join(["kind,condition,at,sentence", *rows])
    options = ("--align", "at", "--panel", "kind", *(("--plot-size", size) if size else ()))
    result = run_surprisal("--plot", tmp_path / "plot.png", *options, table=table)
    [figure] = figures
    texts = figure.legends[0].get_texts()
    for axes in figure.axes:
        texts += axes.texts
        for axis in (axes.xaxis, axes.yaxis) if axes.axison else ():
            low, high = axis.get_view_interval()
            texts += [axis.label, *(tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high)]
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in texts if text.get_visible() and text.get_text()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    has_examples = any(text.get_text() == "CAMERAMAN" for text in texts)
    assert has_examples == ("omits" not in result.stderr) == (size != "2.5x4")


def test_invalid_options_are_rejected(run_surprisal, run, tmp_path):
    table = "sentence\ndo do\n"
    assert "would be lost" in run_surprisal("-o", tmp_path / "in.csv", table=table, code=2).stderr
    assert ".png" in run_surprisal("--plot", "plot.bmp", table=table, code=1).stderr
    assert "no column 'c'" in run_surprisal("--plot", "plot.png", "--condition", "c", table=table, code=1).stderr
    for column, message in (("depth", "needs --structure"), ("entropy", "needs --entropy"), ("token", "needs numbers")):
        assert (
            message in run_surprisal("--plot", tmp_path / "p.png", "--plot-column", column, table=table, code=1).stderr
        )
    assert "such as 6.5x4" in run_surprisal("--plot", "plot.png", "--plot-size", "900x600", table=table, code=2).stderr
    assert "give --output a file name" in run_surprisal("--format", "xlsx", table=table, code=1).stderr
    (grammar := tmp_path / "g.pcfg").write_text("Big -> Big Big [1] | 'a' [1]")
    result = run("surprisal", "-g", grammar, "--weights", "raw", "a", "-o", tmp_path / "out.xlsx", code=1)
    assert "Big diverges" in result.stderr
    assert not list(tmp_path.glob("*out.xlsx*"))
