import html
import json
import math
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from browser import Browser

from pcfgspn import Grammar
from pcfgspn.parsing.core import CoreParser
from pcfgspn.parsing.page import overview
from pcfgspn.parsing.page.captions import format_probability
from pcfgspn.report import latex, svg
from pcfgspn.trees.tree import Tree

SENTENCE = "astronomers saw stars with ears"
SPECIAL_TOKENS = [
    "<b>",
    "&",
    "&amp;",
    "</style><script>x()</script>",
    "\"'>",
    "{{7*7}}",
    "]a,b=c[",
    "\\end{x}%$#_^~|",
    "--",
]


@pytest.fixture
def special_grammar(tmp_path):
    (tmp_path / "odd.pcfg").write_text("<i>& -> W <i>& | W E\nW -> '<unk>'\nE ->")
    return tmp_path / "odd.pcfg"


def find_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def evaluate_in_browser(page, script, directory):
    """The script's return value. The Content-Security-Policy is removed, so only escaping protects it."""
    page = re.sub(r'<meta http-equiv="Content-Security-Policy".*', "", page)
    probe = f"""<script>
        const all = (selector, root = document) => [...root.querySelectorAll(selector)];
        const texts = (selector, root) => all(selector, root).map(node => node.textContent.trim());
        const box = node => node.getBoundingClientRect();
        const runScript = () => {{ {script} }};
        // No element matches :focus until the window has it, which can be after the page has loaded.
        const wait = () => document.hasFocus() ? report(JSON.stringify(runScript())) : setTimeout(wait, 1);
        const report = result => document.body.textContent = "RESULT" + result + "RESULT";
        wait();
    </script>"""
    (directory / "page.html").write_text(page + probe)
    command = [find_program("chromium"), "--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,900"]
    command += ["--disable-background-networking", f"--user-data-dir={directory / 'profile'}"]
    command += ["--virtual-time-budget=100000"]
    process = subprocess.run(
        [*command, "--dump-dom", (directory / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    return json.loads(html.unescape(process.stdout.split("RESULT")[1]))


def test_page_shows_the_textbook_figures(run, tmp_path):
    page = run("parse", "-g", "astronomers", "--format", "html", "--kbest", 2, SENTENCE).stdout
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", page)
    script = """
        const cell = document.querySelector('[data-span="2 5"]');
        const open = () => all(".tip").filter(t => box(t).width);
        const before = open().length;
        cell.focus();
        const tips = open().map(tip => texts("td", tip));
        return [before, tips, texts("h2 small"), texts(".bits"), texts(".face b")];"""
    before, tips, captions, bits, labels = evaluate_in_browser(page, script, tmp_path)
    assert (before, tips) == (0, [["NP", "0.5714", "0.01296", "0.07"]])  # 0.4 * 0.18 * 0.18, and 0.1 * 0.7
    assert [caption[:20] for caption in captions[:2]] == ["p = 0.0009072, 57.1%", "p = 0.0006804, 42.9%"]
    assert bits[0] == f"{-math.log2(0.1 / 0.6):.2f}"
    assert sum(map(float, bits)) == pytest.approx(-math.log2(0.0015876), abs=0.03)
    assert labels == ["S", "NP", "VP", "VP", "V", "NP", "NP", "PP", "P", "NP"]


def test_the_keyboard_steps_down_the_garden_path(run, tmp_path):
    run("parse", "-g", "garden-path", "-o", tmp_path / "page.html", "the horse raced past the barn fell", "a boat sank")
    step_script = """{
        const texts = (root, selector) => [...root.querySelectorAll(selector)].map(node => node.textContent);
        const [step] = [...document.querySelectorAll("#sentence-1 .step")].filter(step => step.checkVisibility());
        ({
            word: texts(step.previousElementSibling, "bdi, .bits"),
            readings: texts(step, "figcaption"),
            leader: texts(step.querySelector("figure"), ".labels text"),
            lost: texts(step, ".lost"),
        });
    }"""
    with Browser(find_program("chromium"), tmp_path / "page.html") as browser:
        for _ in range(40):
            if browser.evaluate("document.activeElement.type") == "radio":
                break
            browser.press("Tab")
        steps = [browser.evaluate(step_script)]
        for key in [*["ArrowRight"] * 6, "ArrowLeft"]:
            browser.press(key)
            steps.append(browser.evaluate(step_script))
        assert browser.evaluate("document.querySelector('#sentence-2 input').checked")

    *_, barn, fell, back = steps
    assert [step["word"][0] for step in steps[:7]] == ["the", "horse", "raced", "past", "the", "barn", "fell"]
    # The main verb against the reduced relative, whose noun phrase may grow on; and then "the barn" does not grow.
    main_verb = 0.35 * 0.3 / (0.35 * 0.3 + 0.04 * 0.4 * 0.2 / 0.88) * 0.88
    assert barn["readings"][0] == f"A {100 * main_verb:.3g}%"
    assert ("Intransitive" in barn["leader"], "Relative" in barn["leader"], barn["lost"]) == (True, False, [])
    assert (fell["word"], fell["readings"], "Relative" in fell["leader"]) == (["fell", "7.63"], ["B 100%"], True)
    assert fell["lost"] == [f"Reading A led with {100 * main_verb:.3g}%, and is now ruled out."]
    assert barn["readings"][2].startswith("B ")
    assert back == barn


def test_only_a_pages_first_sentences_have_steps(run, monkeypatch):
    monkeypatch.setattr(overview, "STEPS_PER_PAGE", 7)
    page = run("parse", "-g", "astronomers", "--format", "html", "stars saw saw saw", SENTENCE, SENTENCE).stdout
    assert [sentence.count('class="step"') for sentence in page.split("<details")[1:]] == [3, 6, 0]
    assert page.count("give it on its own") == 1


def test_page_keeps_tokens_as_text(run, special_grammar, tmp_path):
    page = run("parse", "-g", special_grammar, "--format", "html", " ".join(SPECIAL_TOKENS)).stdout
    script = """return [document.title, all("script").length, texts(".labels text")[0], texts(".face b")[0],
        texts(".leaves text", all(".tree")[0]), texts(".words li"), texts(".surprisal .word"), texts(".sentence")];"""
    line = " ".join(SPECIAL_TOKENS)
    assert evaluate_in_browser(page, script, tmp_path) == [
        line,
        1,
        "<i>&",
        "<i>&",
        [*SPECIAL_TOKENS, "ε"],
        SPECIAL_TOKENS,
        SPECIAL_TOKENS,
        [line],
    ]


def test_page_is_readable_at_forty_words_and_a_hundred_sentences(run, tmp_path):
    lines = ["astronomers saw stars" + " with telescopes" * 19, "stars stars", "", "<b>", *[SENTENCE] * 96]
    page = run("parse", "-g", "astronomers", "--format", "html", stdin="\n".join(lines)).stdout
    script = """
        const first = document.querySelector("details");
        const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        all("input", first).at(-2).checked = true;
        const shown = selector => all(selector, first).map(box).filter(one => one.width);
        const words = shown("svg text, .words bdi, .surprisal bdi");
        const frame = box(first.querySelector(".spans .scroll"));
        const cut = all(".cell", first).filter(cell => {
            cell.focus();
            const tip = box(cell.querySelector(".tip")), now = box(cell.closest(".scroll"));
            return !tip.width || tip.left < now.left || tip.right > now.right
                || tip.top < now.top || tip.bottom > now.bottom;
        });
        return {
            overlaps: words.filter((a, i) => words.slice(i + 1).some(b => meet(a, b))).length,
            tiny: shown("svg text").filter(text => text.height < 10).length,
            cut: cut.length,
            sideways: document.documentElement.scrollWidth > innerWidth
                || box(first.querySelector(".chart")).width > frame.width,
            sentences: [all("details").length, all("details[open]").length],
            failures: texts("summary .failed"),
        };"""
    assert evaluate_in_browser(page, script, tmp_path) == {
        **{"overlaps": 0, "tiny": 0, "cut": 0, "sideways": False, "sentences": [100, 1]},
        "failures": ["no_parse", "empty", "unknown_word"],
    }


def test_page_omits_surprisal_when_the_weight_diverges(run, tmp_path):
    (tmp_path / "g.cfg").write_text("S -> S S | 'a'")
    result = run("parse", "-g", tmp_path / "g.cfg", "--weights", "raw", "--format", "html", "a a a")
    assert "p = 2<" in result.stdout
    assert "no surprisal" in result.stderr


def test_chart_for_a_notebook():
    fragment = CoreParser(Grammar.load("astronomers")).chart(SENTENCE)._repr_html_()
    assert "0.01296" in fragment
    assert "<html" not in fragment
    selectors = re.findall(r"^(.*) \{", fragment.split("</style>")[0], re.MULTILINE)
    assert selectors
    assert all(selector.startswith(".pcfgspn") for selector in selectors)


def extract_svg_texts(picture):
    return [node.text for node in ElementTree.fromstring(picture).iter("{http://www.w3.org/2000/svg}text")]


def test_svg_is_one_document(run, special_grammar):
    picture = run("parse", "-g", special_grammar, "--format", "svg", " ".join([*SPECIAL_TOKENS, "a\x01"])).stdout
    assert extract_svg_texts(picture)[-len(SPECIAL_TOKENS) - 2 :] == [*SPECIAL_TOKENS, "a\ufffd", "ε"]
    several = extract_svg_texts(
        run("parse", "-g", "astronomers", "--format", "svg", "--kbest", 2, SENTENCE, "saw").stdout
    )
    assert (several.count("S"), several.count("NOPARSE")) == (2, 1)
    rejected = run("parse", "-g", "astronomers", "--format", "svg", stdin="saw\n" * 1001, code=1)
    assert "at most 1,000" in rejected.stderr


def test_deep_trees_are_drawn():
    tree = Tree("A", ["x"])
    for _ in range(3000):
        tree = Tree("A", ["x", tree])
    assert extract_svg_texts(svg.draw(tree).svg()).count("x") == latex.forest(tree).count("{x}") == 3001


def test_forest():
    assert latex.forest(Tree("S", [Tree("PRP$", ["a_b"]), ",", Tree("E", [])])).split("\n") == [
        *(r"\begin{forest}", "  [{S}", r"    [{PRP\$} [{a\_b}]]", "    [{,}]"),
        *(r"    [{E} [{$\varepsilon$}]]]", r"\end{forest}", ""),
    ]


def test_latex_compiles_and_keeps_tokens(run, special_grammar, tmp_path):
    if subprocess.run([find_program("kpsewhich"), "forest.sty"], capture_output=True).returncode:
        pytest.skip("forest is not installed")
    trees = run("parse", "-g", special_grammar, "--format", "latex", " ".join(SPECIAL_TOKENS), "").stdout
    (tmp_path / "t.tex").write_text(
        r"\documentclass{article}\usepackage{forest}\pdfpagewidth=50cm\begin{document}"
        f"\n{trees}\\end{{document}}"
    )
    subprocess.run([find_program("pdflatex"), "-halt-on-error", "t"], cwd=tmp_path, capture_output=True, check=True)
    text = subprocess.run(
        [find_program("pdftotext"), "t.pdf", "-"], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    for token in ("<b>", "&amp;", "{{7*7}}", "]a,b=c[", "\\end{x}%$#", "--", "NOPARSE"):
        assert token in text


@pytest.mark.parametrize(
    ("log_prob", "text"),
    [
        (-math.inf, "0"),
        (0, "1"),
        (-1000 * math.log(10) - 1e-9, "1e-1000"),
        (math.log(2.5) - 400 * math.log(10), "2.5e-400"),
    ],
)
def test_probabilities_of_any_size(log_prob, text):
    assert format_probability(log_prob) == text
