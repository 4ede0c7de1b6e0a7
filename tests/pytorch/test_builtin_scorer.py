"""The built-in scorer: its NumPy forward pass against PyTorch's, and its training."""

import logging
import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from treebanks import generate_attachment_trees, make_toy_trees

from pcfgspn import Grammar, InputError, Parser, estimate, evaluate, read_treebank
from pcfgspn.scorer import builtin, features
from pcfgspn.scorer.neural import inputs, training
from pcfgspn.scorer.neural.examples import TrainingExamples
from pcfgspn.scorer.neural.network import NetworkSizes, SpanNetwork, to_half_arrays, to_tensors
from pcfgspn.scorer.stored import StoredEmbeddings, StoredScorer

WORDS = ["the", "The", "dogs", "barked", "1990", "-LRB-", "\u72ac", "a" * 300, "\udc80", "", "unseen", None]
TRAINING_TREES = [tree for index, tree in enumerate(generate_attachment_trees()) if index % 9]
TEST_TREES = list(read_treebank(list(generate_attachment_trees())[::9]))


@pytest.fixture(autouse=True)
def small_network(monkeypatch):
    monkeypatch.setattr(inputs.EmbeddingInputs, "sizes", NetworkSizes(16, 16, 16, 2))


def create_random_scorer(sizes):
    """A `StoredScorer`, and a `SpanNetwork` with the same weights."""
    torch.manual_seed(0)
    network = SpanNetwork(sizes, 3, 5).eval()
    for values in network.parameters():
        torch.nn.init.normal_(values, std=0.4)
    arrays = to_half_arrays(dict(network.named_parameters()))
    network.load_state_dict(to_tensors(arrays))
    hashes = np.setdiff1d(features.hash_features(WORDS[:7]), [features.NO_FEATURE]).astype(np.uint32)
    generator = np.random.default_rng(0)
    values = generator.integers(-63, 64, (len(hashes) + 2, sizes.input_size), np.int8)
    values[features.ZERO_ROW] = 0
    embeddings = StoredEmbeddings(hashes, values, generator.random(len(values), np.float32) / 50)
    return StoredScorer(tuple("ABC"), tuple("VWXYZ"), arrays, embeddings=embeddings), network


@torch.no_grad()
def compute_reference_logits(stored, network, words):
    hashes, values, scales = stored.embeddings
    row_by_hash = {value: row for row, value in enumerate(hashes.tolist(), 2)}
    rows = [
        [1] + [0] * (features.SLOT_COUNT - 1)
        if word is None
        else [row_by_hash.get(value, 0) for value in features.hash_features([word])[0].tolist()]
        for word in words
    ]
    vectors = inputs.embed_rows(torch.from_numpy(values * scales[:, None]), torch.tensor([rows]))
    return [logits[0].numpy() for logits in network(vectors, [len(words)])]


@pytest.mark.parametrize(("layer_count", "batch_words", "threads"), [(2, 1500, 1), (3, 25, 2)])
def test_batched_numpy_scores_equal_pytorch_on_single_sentences(monkeypatch, layer_count, batch_words, threads):
    monkeypatch.setattr(builtin, "BATCH_WORDS", batch_words)
    stored, network = create_random_scorer(NetworkSizes(6, 7, 5, layer_count))
    generator = np.random.default_rng(1)
    sentences = [[WORDS[i] for i in generator.integers(len(WORDS), size=n)] for n in (3, 1, 30, 3, 2, 17, 3, 1, 8)]
    scorer = builtin.BuiltinScorer(StoredScorer.from_extras(stored.to_extras()), threads)
    for words, actual in zip(sentences, scorer.compute_scores(sentences), strict=True):
        spans, tags = compute_reference_logits(stored, network, words)
        valid_spans = np.triu_indices(len(words) + 1, 1)
        np.testing.assert_allclose(actual.spans[valid_spans], spans[valid_spans], atol=1e-3)
        np.testing.assert_allclose(actual.tags, tags - tags.max(axis=1, keepdims=True), atol=1e-4)
    assert scorer.compute_scores([]) == []


def test_long_sentence_needs_little_more_memory_than_its_scores():
    scorer = builtin.BuiltinScorer(create_random_scorer(NetworkSizes(6, 7, 5, 2))[0], 1)
    tracemalloc.start()
    [scores] = scorer.compute_scores([["dogs"] * 500])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2 * scores.spans.nbytes


def test_loss_is_the_cross_entropy_of_spans_and_tags():
    [tree] = read_treebank("(S (NP (NP (N dogs))) (VP (V bark)))")
    [batch] = TrainingExamples([tree], 1, 0, torch.device("cpu")).batches
    logits = SpanNetwork(NetworkSizes(4, 4, 4, 2), 4, 2)(torch.randn(1, 2, 4), [2])
    present = {(0, 1, 0), (0, 2, 1), (0, 2, 2), (1, 2, 3)}  # NP, ROOT, S and VP
    cells = [(start, end, label) for start, end in [(0, 1), (0, 2), (1, 2)] for label in range(4)]
    probabilities = logits.spans[0].double().sigmoid()
    expected = -sum((probabilities[cell] if cell in present else 1 - probabilities[cell]).log() for cell in cells)
    expected -= logits.tags[0].log_softmax(dim=1).trace()
    assert batch.compute_loss(logits).item() == pytest.approx(expected.item(), rel=1e-5)


def compute_f1(grammar):
    return evaluate(TEST_TREES, Parser(grammar, threads=1).best([tree.leaves() for tree in TEST_TREES]))["f1"]


def test_scorer_learns_what_the_grammar_cannot():
    assert compute_f1(estimate(TRAINING_TREES)) < 97
    assert compute_f1(estimate(TRAINING_TREES, scorer=True, threads=1)) == 100


def test_interrupted_training_resumes_to_the_same_scorer(tmp_path, monkeypatch, caplog):
    options = {"scorer": True, "epochs": 3, "device": "cpu", "threads": 1, "scorer_weight": 1}
    expected = estimate(make_toy_trees(9), **options).extras
    run_epoch = training._ScorerTrainer._run_epoch

    def interrupt_last_epoch(self, epoch):
        if epoch == 2:
            raise KeyboardInterrupt
        return run_epoch(self, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(training._ScorerTrainer, "_run_epoch", interrupt_last_epoch)
        with pytest.raises(KeyboardInterrupt):
            estimate(make_toy_trees(9), **options, checkpoint=tmp_path)
    with caplog.at_level(logging.INFO, "pcfgspn"):
        estimate(make_toy_trees(10), **options, checkpoint=tmp_path)
        assert "Resuming" not in caplog.text
        actual = estimate(make_toy_trees(9), **options, checkpoint=tmp_path).extras
    assert "Resuming the scorer after epoch 2 of 3." in caplog.messages
    assert all(np.array_equal(expected[name], actual[name]) for name in expected)


def test_scorer_trees_train_the_scorer_alone(run, tmp_path):
    (tmp_path / "gold.mrg").write_text("\n".join(TRAINING_TREES))
    (tmp_path / "extra.mrg").write_text("(S (ADJP (JJ good)))")
    common = ("--scorer", "--epochs", 1, "--threads", 1, "--scorer-trees", tmp_path / "extra.mrg")
    run("estimate", tmp_path / "gold.mrg", "-o", tmp_path / "plain.npz")
    run("estimate", tmp_path / "gold.mrg", *common, "--scorer-weight", 1, "-o", tmp_path / "joint.npz")
    run("estimate", tmp_path / "gold.mrg", *common, "-g", tmp_path / "plain.npz", "-o", tmp_path / "separate.npz")
    plain, joint, separate = (Grammar.load(tmp_path / f"{name}.npz") for name in ("plain", "joint", "separate"))
    assert "ADJP" in joint.extras["scorer/phrases"]
    assert np.array_equal(plain.weights, joint.weights)
    assert joint.extras.keys() == separate.extras.keys()
    assert all(np.array_equal(joint.extras[name], separate.extras[name]) for name in joint.extras)
    assert not list(tmp_path.glob("*.scorer"))


def test_words_and_contact_details_are_not_stored():
    trees = ["(S (N Zebedee) (N ann@example.org) (N 555-0123))"] * 3 + ["(S (N Quixote))"]
    extras = estimate(trees, scorer=True, epochs=1, threads=1).extras
    scorer_arrays = {name: values for name, values in extras.items() if name.startswith("scorer/")}
    assert {text for values in scorer_arrays.values() if values.dtype.kind == "U" for text in values} == {
        "ROOT",
        "S",
        "N",
    }
    words = ["zebedee", "quixote", "ann@example.org", "555-0123"]
    is_stored = [zlib.crc32(f"0{word}".encode()) in extras["scorer/embeddings/hashes"] for word in words]
    assert is_stored == [True, False, False, False]


@pytest.mark.parametrize(
    "name", ["embeddings/hashes", "embeddings/values", "network/context.weight_hh_l1", "network/widths", "tags"]
)
@pytest.mark.parametrize("is_missing", [False, True])
def test_damaged_scorer_is_rejected(name, is_missing):
    extras = {**create_random_scorer(NetworkSizes(6, 7, 5, 2))[0].to_extras(), f"scorer/{name}": np.zeros((3, 2))}
    if is_missing:
        del extras[f"scorer/{name}"]
    with pytest.raises(InputError, match="scorer is damaged"):
        Parser(replace(Grammar.load("astronomers"), extras=extras)).best(["astronomers saw stars"])
