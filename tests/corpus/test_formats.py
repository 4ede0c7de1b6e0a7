"""The decision between input formats, and that each reader accounts for every word."""

import csv
import io
import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from pcfgspn import InputError, files
from pcfgspn.corpus.markup import Markup
from pcfgspn.corpus.sentences import Source, TableLayout
from pcfgspn.experiments.stimuli import read_stimuli

MARKUP = Markup(known_words={"a", "the", "owls"})
TREES = "( (S (NP (NNS Owls))\n     (VP (VBP hunt) (NP (-NONE- *))) (. .)))\n\n( (FRAG (NP (NN Night))))"
CONLLU = """# sent_id = 1
# text = Owls hunt.
1\tOwls\towl\tNOUN\tNNS\t_\t2\tnsubj\t_\t_
2-3\thunt.\t_\t_\t_\t_\t_\t_\t_\t_
2\thunt\thunt\tVERB\tVBP\t_\t0\troot\t_\t_
2.1\tmice\tmouse\tNOUN\tNNS\t_\t_\t_\t2:obj\t_
3\t.\t.\tPUNCT\t.\t_\t2\tpunct\t_\t_

1\tNight\tnight\tNOUN\t_\t_\t0\troot\t_\t_"""
SUBTITLES = "1\n00:00:01,000 --> 00:00:03,000\nThe owl left.\n\n2\n00:00:04,000 --> 00:00:06,500\nWe stayed\nat home.\n"


@pytest.fixture
def read_sentences(tmp_path):
    def read_sentences(text, name="input.txt", markup=MARKUP, **options):
        if text is not None:
            (tmp_path / name).write_text(text, "utf-8")
        return [*map(str, block) for block in read_stimuli(Source(path=tmp_path / name, **options), markup).blocks]

    return read_sentences


@pytest.mark.parametrize(
    "text",
    [
        "She left, and he stayed.\nWord, they say, travels fast.\nHe came, he saw, he left.\nYes, yes, I know.",
        "The judge then passed\nsentence, and the court rose. Nobody spoke\nfor a while, though many wept.",
        "Text, image, sound\nYes, no, maybe\nOne, two, three",
        "word; and so on\nmore; and more",
        "It was a long\nsentence,and it ended.",
        "“Yes,” he said.\n“No,” she said.",
        '"Yes," he said.\n"No," she said.',
        "1,000 men left.\n2,500 stayed.",
        "1990, he said, was cold.\nSo it was, we said, and dark.",
        "\tThe first paragraph.\n\tThe second one.",
        "stars\tsaw\tears\nears\tsaw\tword\nears\tsaw\tstars",
        "herbicides (e.g., atrazine),\nureas (e.g., diuron), and others (e.g.,",
        "Sentence\nText\nWord",
        "我来了,他走了。\n猫睡了,狗跑了。",
        "(NASA agreed.)",
        "1,000 men left.",
        "1990; then we left.",
        "(A note.)\n(Another (short) note.)",
        "( 1 + 2 ) * 3\n( ( 4 ) )",
        "[Laughter] We left.\n<unk> left .",
        "# of owls is low\n> So he wrote.\nWe left at 10:30, I think.",
        "I take vitamin B-12\nThe O\nwas round",
    ],
)
def test_prose_is_text(read_sentences, text):
    assert read_sentences(text) == text.split("\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mrg", TREES),
        ("a.txt", TREES),
        ("a.txt", "(ROOT (S (N Owls) (V hunt) (P .)))\n(NOPARSE Night)\n"),
        ("a.txt", "(smain (np (noun Owls)) (verb hunt) (punct .))\n(np (noun Night))\n"),
        ("a.CoNLLU", CONLLU),
        ("a.txt", CONLLU),
        ("a.txt", CONLLU.split("\n", 2)[2].replace("\n\n", "\n")),
        ("a.txt", "# global.columns = ID UPOS FORM\n1\tN\tOwls\n2\tV\thunt\n3\tP\t.\n\n1\tN\tNight\n"),
        ("a.txt", "item,sentence\n1,Owls hunt .\n2,Night"),
        ("a.txt", "sentence, item\nOwls hunt ., 1\nNight, 2"),
        ("a.txt", "item, sentence\n1, Owls hunt .\n2, Night"),
        ("a.txt", "Study 1\nSpring 2020\n\nText;cond\nOwls hunt .;a\nNight;b"),
        ("a.txt", "| item | sentence |\n|---|---|\n| 1 | Owls hunt . |\n| 2 | Night |"),
        ("a.txt", '"item" "sentence"\n"1" 7 "Owls hunt ."\n"2" 8 "Night"'),
        ("a.txt", '"sentence"\n"1" "Owls hunt ."\n"2" "Night"'),
        ("a.txt", "item zone word\n1 1 Owls\n1 2 hunt\n1 3 .\n2 1 Night"),
        ("a.txt", '{"text": ["Owls", "hunt", "."]}\n{"text": "Night"}'),
        ("a.csv", "id,text\n1,(S (N Owls) (V hunt) (P .))\n2,(NP (N Night))"),
    ],
)
def test_structured_input_gives_its_words(read_sentences, name, text):
    assert read_sentences(text, name) == ["Owls hunt .", "Night"]
    assert read_sentences(text, name, input_format="text") == text.splitlines()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.srt", SUBTITLES, "subtitles"),
        ("a.txt", SUBTITLES, "subtitles"),
        ("a.txt", "WEBVTT\n\n00:01.000 --> 00:03.000\nThe owl left.", "subtitles"),
        ("a.txt", '<?xml version="1.0"?>\n<s>The owl left.</s>', "XML"),
        ("a.txt", "{1}{50}The owl left.", "subtitles"),
        ("a.txt", "<p>The owl left.</p>", "HTML"),
        ("a.html", "The owl left.", "HTML"),
        ("a.txt", "@UTF8\n@Begin\n*CHI:\tmore cookie .", "CHAT"),
        ("a.txt", ">wild type\nacguacguacgu", "FASTA"),
        ("a.txt", "The DT O\nowl NN O\n\nAnn NNP B-PER\nleft VBD O", "IOB"),
        ("a.txt", "short;1;The owl left.\nlong;1;The old owl left.", "no header"),
        ("a.txt", "short; 1; The owl left.\nlong; 1; The old owl left.", "no header"),
        ("a.csv", "She left, and he stayed.\nWord, they say, travels fast.", "no header"),
        ("a.txt", "1,While Ann dressed, the baby cried.\n2,The dog ran.", "no header"),
        ("a.txt", "short;1;The owl left.", "no header"),
        ("a.txt", "1\tThe owl left.", "no header"),
        ("a.txt", "7,The owl left.", "no header"),
        ("a.txt", "The owl left.|good\nThe owl leave.|bad", "no header"),
        ("a.txt", "The owl left.\tThe owl leave.\nWe ran.\tWe runs.", "no header"),
        ("a.txt", "1\t1\tThe\n1\t2\tword\n1\t3\tfell.", "no header"),
        ("a.txt", "Owls\tNNS\nhunt\tVBP\n.\t.\n\nNight\tNN", "no header"),
        ("a.txt", '["Owls", "hunt"]\n["Night"]', "expected an object"),
    ],
)
def test_other_structured_input_is_rejected_with_the_override(read_sentences, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}.*input_format='text'"):
        read_sentences(text, name)
    assert read_sentences(text, name, input_format="text") == text.splitlines()


def test_the_option_overrides_the_extension(read_sentences):
    for input_format, text in ("trees", TREES), ("conllu", CONLLU), ("table", "sentence\nOwls hunt .\nNight"):
        assert read_sentences(text, "a.srt", input_format=input_format) == ["Owls hunt .", "Night"]
    with pytest.raises(InputError, match="`input_format` must be one of auto, .* got 'xml'"):
        read_sentences("", input_format="xml")
    with pytest.raises(InputError, match="conflict with `input_format='text'`"):
        read_sentences("", input_format="text", layout=TableLayout(["a"]))


def test_paragraphs_are_never_detected_as_another_format(read_sentences):
    assert read_sentences("id,text\n1,Owls hunt.", paragraphs=True) == ["id,text 1,Owls hunt."]
    assert read_sentences(TREES, "a.mrg", paragraphs=True, input_format="trees") == ["Owls hunt .", "Night"]
    with pytest.raises(InputError, match="subtitles"):
        read_sentences(SUBTITLES, paragraphs=True)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.mrg", "a.conllu", "a.json", "a.html"])
def test_paragraphs_override_the_extension(read_sentences, name, caplog):
    assert read_sentences("She left, and\nhe stayed. We ran.", name, paragraphs=True) == [
        "She left, and he stayed.",
        "We ran.",
    ]
    assert "`paragraphs` reads it as text" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "input_format"),
    [
        ("a.mrg", TREES, "trees"),
        ("a.conllu", CONLLU, "conllu"),
        ("a.csv", "id,text\n1,Go.", "table"),
        ("a.xlsx", "", "table"),
    ],
)
def test_paragraphs_reject_a_file_whose_content_confirms_its_extension(read_sentences, name, text, input_format):
    with pytest.raises(InputError, match=f"{name}.*`input_format='{input_format}'`.*`input_format='text'`"):
        read_sentences(text, name, paragraphs=True)


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("1 a The owl left.\n1 b We ran.", "first"),
        ("short 1 Owls hunt.\nlong 1 We ran.", "second"),
        ("1 + 2\n3 * 4", None),
    ],
)
def test_identifiers_before_a_space_are_reported(read_sentences, text, field, caplog):
    assert read_sentences(text) == text.split("\n")
    assert (f"the {field} field of each line has a digit" in caplog.text) if field else not caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(It ran. We hid.) They left.", ["(It ran. We hid.)", "They left."]),
        ("( It\nran. ) ( We hid. )\n\n(Go)", ["( It ran. )", "( We hid. )", "(Go)"]),
        ("(It ran)./. We/PRP hid./V They left.", ["(It ran)./.", "We/PRP hid./V", "They left."]),
    ],
)
def test_paragraphs_are_split_outside_brackets(read_sentences, text, expected):
    markup = Markup(brackets=True, tagged=True, tags={".", "PRP", "V"}, known_words={"It", "We", "Go"})
    assert read_sentences(text, markup=markup, paragraphs=True) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Owls hunt.", "line 1: cannot parse 'Owls hunt.'"),
        (CONLLU.replace("3\t.", "5\t."), "line 7: expected the CoNLL-U ID 3, got 5"),
        ("1\t\t_\t_", "line 1: .* no FORM"),
    ],
)
def test_invalid_conllu_is_rejected(read_sentences, text, message):
    with pytest.raises(InputError, match=message):
        read_sentences(text, "a.conllu")


def test_a_malformed_tree_keeps_its_index(read_sentences, caplog):
    assert read_sentences("(S (N a))\n(S (N b)\n(S (N c))", "a.mrg") == ["a", "", "c"]
    assert "line 2" in caplog.text


@pytest.mark.parametrize("record", [b"Owls hunt\n", b"(S (N Owls) (V hunt))\n", b"# sent_id = 1\n1\tOwls\n2\thunt\n\n"])
def test_standard_input_is_not_read_past_the_current_sentence(monkeypatch, record):
    monkeypatch.setattr(files, "BLOCK_BYTES", len(record))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(record * 3)))
    blocks = read_stimuli(Source(), MARKUP).blocks
    for count in (1, 2, 3):
        assert list(map(str, next(blocks))) == ["Owls hunt"]
        assert sys.stdin.buffer.tell() == count * len(record)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no /dev/fd")
def test_trees_are_read_from_a_named_pipe():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"):
        os.write(writer, TREES.encode())
        os.close(writer)
        [block] = read_stimuli(Source(path=f"/dev/fd/{reader}"), MARKUP).blocks
    assert list(map(str, block)) == ["Owls hunt .", "Night"]


VOCABULARY = ["owl", "Owls", "sentence", "Text", "word", "NA", "1,000", "a,b", "so,", "=x", '"Go', *'7猫é_#-.?();|"\\']
SENTENCES = st.lists(st.lists(st.sampled_from(VOCABULARY), min_size=1, max_size=6), min_size=1, max_size=6)
PROSE_WORDS = ["sentence,", "Word,", "text;", "Text", "1990,", "1,000", '"Yes,"', "(a", "b)", "I", "ran.", "\n", "\n"]


@given(st.lists(st.sampled_from(PROSE_WORDS)), st.booleans())
def test_every_word_of_prose_is_read(read_sentences, words, paragraphs):
    text = " ".join(["Then", *words])
    assert "".join("".join(read_sentences(text, paragraphs=paragraphs)).split()) == "".join(text.split())


@given(SENTENCES, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), st.booleans())
def test_every_word_of_a_delimited_table_is_read(read_sentences, sentences, delimiter, quoting, has_word_rows):
    rows = [["item", "position", "word"]] if has_word_rows else [["item", "sentence"]]
    for item, words in enumerate(sentences):
        rows += [[item, *pair] for pair in enumerate(words)] if has_word_rows else [[item, " ".join(words)]]
    csv.writer(buffer := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    assert " ".join(read_sentences(buffer.getvalue(), "a.csv")).split() == [*words for words in sentences]


@given(SENTENCES, st.booleans())
def test_every_word_of_json_lines_is_read(read_sentences, sentences, has_token_lists):
    lines = [json.dumps({"sentence": words if has_token_lists else " ".join(words)}) for words in sentences]
    assert " ".join(read_sentences("\n".join(lines))).split() == [*words for words in sentences]


@given(SENTENCES)
def test_every_word_of_a_workbook_is_read(read_sentences, tmp_path, sentences):
    workbook = Workbook()
    workbook.active.append(["item", "sentence"])
    for item, words in enumerate(sentences, 2):
        workbook.active.append([item, " ".join(words)])
        workbook.active.cell(item, 2).data_type = "s"
    workbook.save(tmp_path / "a.xlsx")
    assert " ".join(read_sentences(None, "a.xlsx")).split() == [*words for words in sentences]


@given(SENTENCES)
def test_every_word_of_conllu_is_read(read_sentences, sentences):
    blocks = ["\n".join(f"{i}\t{word}\t_\tX\t_\t_\t0\troot\t_\t_" for i, word in enumerate(s, 1)) for s in sentences]
    assert read_sentences("\n\n".join(blocks)) == list(map(" ".join, sentences))


def test_rows_above_a_header_are_counted(read_sentences, caplog):
    assert read_sentences("Study 1\nSpring\n\nitem,sentence\n1,Owls hunt.", "a.csv") == ["Owls hunt."]
    assert "line 4: rows skipped above this header: 2" in caplog.text
