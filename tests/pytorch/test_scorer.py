"""Training and running a scorer over an encoder, which in most tests is tiny and has random weights."""

import json
import logging
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from treebanks import generate_attachment_trees, make_toy_trees

from pcfgspn import Grammar, InputError, Parser, estimate, evaluate, read_treebank
from pcfgspn.files import list_bundled_files
from pcfgspn.scorer.source import load_scorer

transformers = pytest.importorskip("transformers")

import safetensors.torch  # noqa: E402

from pcfgspn.scorer.neural import training  # noqa: E402
from pcfgspn.scorer.neural.devices import find_device  # noqa: E402
from pcfgspn.scorer.neural.encoder.hub import locate_encoder  # noqa: E402
from pcfgspn.scorer.neural.encoder.inputs import EncoderInputs  # noqa: E402
from pcfgspn.scorer.neural.encoder.model import Encoder  # noqa: E402
from pcfgspn.scorer.neural.encoder.pieces import MAX_WORD_PIECES  # noqa: E402

CPU = torch.device("cpu")
WINDOW = 20
PIECES = "[PAD] [UNK] [CLS] [SEP] [MASK] a ##a ##s he they him them the dog cat saw like see near ( ) \" '".split()  # noqa: SIM905


def save_encoder(directory, seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.BertConfig(vocab_size=len(PIECES), max_position_embeddings=WINDOW + 4, **sizes)
    transformers.BertModel(config).save_pretrained(directory)
    (directory / "vocab.txt").write_text("\n".join(PIECES))
    return directory


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"), seed=0)


@pytest.fixture(scope="module")
def encoder(directory):
    return Encoder(locate_encoder(str(directory)), 2, CPU)


@pytest.fixture(scope="module")
def treebank(tmp_path_factory):
    trees = list(generate_attachment_trees())
    path = tmp_path_factory.mktemp("trees") / "train.mrg"
    path.write_text("\n".join(tree for number, tree in enumerate(trees) if number % 9))
    return path, list(read_treebank(trees[::9]))


@pytest.fixture(scope="module")
def grammar(directory, treebank):
    return estimate(treebank[0], encoder=directory, epochs=12, threads=1)


def compute_f1(grammar, gold, **options):
    return evaluate(gold, Parser(grammar, threads=1, **options).best([tree.leaves() for tree in gold]))["f1"]


def test_a_scorer_learns_what_the_grammar_cannot(grammar, treebank):
    path, gold = treebank
    plain = estimate(path)
    assert np.array_equal(plain.weights, grammar.weights)
    assert compute_f1(plain, gold) < 97
    assert compute_f1(grammar, gold) == 100


def test_fine_tuning_changes_the_encoder_as_training_did(directory):
    trained = Encoder(locate_encoder(str(directory)), 2, CPU)
    pieces = trained.splitter.build_batch(trained.splitter.split_words([["the", "dogs", "see"]]))
    before = trained(pieces)
    updates = trained.add_updates()
    for values in updates.values():
        torch.nn.init.normal_(values, std=0.1)
    loaded = Encoder(locate_encoder(str(directory)), 2, CPU)
    loaded.merge_updates({name: values.detach() for name, values in updates.items()})
    assert torch.allclose(loaded(pieces), trained(pieces), atol=1e-5)
    assert not torch.allclose(loaded(pieces), before, atol=0.1)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_interrupted_training_resumes_to_the_same_scorer(directory, tmp_path, monkeypatch, caplog, fine_tune):
    options = {"encoder": directory, "epochs": 3, "fine_tune": fine_tune, "device": "cpu", "threads": 1}
    trees = make_toy_trees(9)
    expected = estimate(trees, **options).extras
    assert any(values.any() for name, values in expected.items() if name.endswith(".up")) == fine_tune

    run_epoch = training._ScorerTrainer._run_epoch

    def interrupt_last_epoch(self, epoch):
        if epoch == 2:
            raise KeyboardInterrupt
        return run_epoch(self, epoch)

    monkeypatch.setattr(training._ScorerTrainer, "_run_epoch", interrupt_last_epoch)
    with pytest.raises(KeyboardInterrupt):
        estimate(trees, **options, checkpoint=tmp_path / "steps")
    monkeypatch.undo()
    monkeypatch.setattr(EncoderInputs, "_encode_block", lambda *_: pytest.fail("The words are encoded again."))
    with caplog.at_level(logging.INFO, "pcfgspn"):
        resumed = estimate(trees, **options, checkpoint=tmp_path / "steps").extras
    assert "Resuming the scorer after epoch 2 of 3." in caplog.messages
    assert all(np.array_equal(expected[name], resumed[name]) for name in expected)


@pytest.mark.parametrize("corruption", ["flipped bit", "truncated", "NaN without a checksum"])
def test_corrupt_word_vectors_are_recomputed(directory, tmp_path, caplog, corruption):
    options = {"encoder": directory, "epochs": 1, "device": "cpu", "threads": 1, "checkpoint": tmp_path}
    expected = estimate(make_toy_trees(9), **options).extras
    next(tmp_path.glob("*state*")).unlink()
    path = next(tmp_path.glob("*words*"))
    content = path.read_bytes()
    nan_vectors = {key: value * np.nan for key, value in safetensors.torch.load(content).items() if key != "checksum"}
    corrupt_contents = {
        "flipped bit": content[:-1] + bytes([content[-1] ^ 0x80]),
        "truncated": content[:-9],
        "NaN without a checksum": safetensors.torch.save(nan_vectors),
    }
    path.write_bytes(corrupt_contents[corruption])
    actual = estimate(make_toy_trees(9), **options).extras
    assert f"{path} is corrupt" in caplog.text
    assert all(np.array_equal(expected[name], actual[name]) for name in expected)


def test_nan_loss_stops_training(directory, tmp_path):
    weights_path = shutil.copytree(directory, tmp_path / "copy") / "model.safetensors"
    weights = safetensors.torch.load(weights_path.read_bytes())
    weights["encoder.layer.1.output.LayerNorm.bias"][0] = np.nan
    safetensors.torch.save_file(weights, weights_path)
    with pytest.raises(InputError, match="diverged in epoch 1, with loss nan"):
        estimate(make_toy_trees(9), encoder=weights_path.parent, epochs=2, threads=1)


def test_checkpoint_is_removed_only_after_the_grammar_is_saved(run, directory, treebank, tmp_path, monkeypatch):
    def fail_to_save(*_):
        raise OSError("No space left on device")

    command = (
        "estimate",
        treebank[0],
        "-o",
        tmp_path / "out.npz",
        "--encoder",
        directory,
        "--epochs",
        1,
        "--threads",
        1,
    )
    with monkeypatch.context() as patch:
        patch.setattr(Grammar, "save", fail_to_save)
        run(*command, code=1)
    assert "Resuming the scorer after epoch 1 of 1." in run(*command).stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "out.npz"]


def test_unsupported_encoder_family_is_rejected(directory, tmp_path):
    config = transformers.XLNetConfig(vocab_size=len(PIECES), d_model=32, d_inner=64, n_head=2, n_layer=2)
    transformers.XLNetModel(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(directory).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="type xlnet is not supported"):
        estimate(make_toy_trees(9), encoder=tmp_path, threads=1)


@pytest.mark.parametrize("accelerator", ["mps", "cuda", None])
def test_auto_device_is_the_available_accelerator(monkeypatch, accelerator):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: accelerator and torch.device(accelerator))
    monkeypatch.setattr(torch, "zeros", lambda *_, device: torch.ones(1))
    assert find_device("auto").type == (accelerator or "cpu")


def test_neural_command_exits_with_empty_stderr(grammar, tmp_path):
    grammar.save(tmp_path / "grammar.npz")
    command = [sys.executable, "-m", "pcfgspn", "parse", "-g", tmp_path / "grammar.npz", "he saw the dog"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


words = st.sampled_from(["the", "dogs", "a" * 60, "\u200b", "[SEP]", "-LRB-", "``", "\udc80", None])


@given(st.lists(st.lists(words, min_size=1, max_size=30), min_size=1, max_size=4))
def test_each_word_is_read_at_its_last_piece(encoder, sentences):
    split = encoder.splitter.split_words(sentences)
    ids, mask, last_pieces = encoder.splitter.build_batch(split)
    assert ids.shape[1] <= WINDOW + 2
    assert ((ids == PIECES.index("[SEP]")).sum(dim=1) == 1).all()
    for index, sentence in enumerate(split):
        assert all(1 <= len(word) <= MAX_WORD_PIECES for word in sentence)
        all_pieces = [piece for word in sentence for piece in word]
        for position, end in enumerate(np.cumsum(list(map(len, sentence)))):
            window, offset = divmod(int(last_pieces[index, position]), ids.shape[1])
            before = ids[window, 1 : offset + 1].tolist()
            assert before == all_pieces[end - len(before) : end]
            # The window has context on both sides, as far as the sentence does.
            assert len(before) >= min(end, WINDOW // 4)
            assert mask[window, offset + 1 :].sum() - 1 >= min(len(all_pieces) - end, WINDOW // 4 - 1)


def test_treebank_spellings_are_normalized(encoder):
    from_treebank, from_text = encoder.splitter.split_words([["-LRB-", "``", "''", "\u2019"], ["(", '"', '"', "'"]])
    assert from_treebank == from_text == [[PIECES.index(piece)] for piece in '(""\'']


def test_scores_do_not_depend_on_the_batch(grammar):
    scorer = load_scorer(grammar.extras, None, "cpu", 1)
    sentences = [tree.leaves() for tree in make_toy_trees(12)] + [["cats"] * 30, ["\u200b"], [None, "a" * 500]]
    for sentence, batched in zip(sentences, scorer.compute_scores(sentences), strict=True):
        single = scorer.compute_scores([sentence])[0]
        assert batched.spans == pytest.approx(single.spans, abs=1e-3)
        assert batched.tags == pytest.approx(single.tags, abs=1e-3)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16])
def test_lower_precision_stays_close(directory, encoder, dtype):
    if dtype == torch.int8 and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("this processor does not use int8")
    sentences = [["they", "saw", "the", "cats"]]
    fast = Encoder(locate_encoder(str(directory)), 2, CPU)
    fast.reduce_precision(dtype)
    assert 0 < (fast.encode_sentences(sentences)[0] - encoder.encode_sentences(sentences)[0]).abs().max() < 0.02


def test_the_encoder_may_move_but_not_change(grammar, directory, treebank, tmp_path):
    assert compute_f1(grammar, treebank[1], encoder=shutil.copytree(directory, tmp_path / "copy")) == 100
    with pytest.raises(InputError, match="not the weights"):
        compute_f1(grammar, treebank[1], encoder=save_encoder(tmp_path / "other", seed=1))


def test_only_safetensors_are_read_and_no_code_is_run(directory, tmp_path):
    copy = shutil.copytree(directory, tmp_path / "copy")
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}}
    (copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="cannot be loaded"):
        Encoder(locate_encoder(str(copy)), 2, CPU)
    assert not (tmp_path / "ran").exists()

    shutil.copy(directory / "config.json", copy)
    (copy / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="cannot be loaded"):
        Encoder(locate_encoder(str(copy)), 2, CPU)
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"no model\.safetensors"):
        Encoder(locate_encoder(str(copy)), 2, CPU)


@pytest.mark.parametrize("name", ["scorer/layers", "scorer/network/words.weight"])
def test_a_damaged_scorer_is_rejected(grammar, name):
    extras = {**grammar.extras, name: np.zeros(3)}
    with pytest.raises(InputError, match="damaged"):
        Parser(replace(grammar, extras=extras)).best(["he saw the dog"])


def test_bad_options_are_rejected_before_training(run, directory, treebank, tmp_path):
    command = ("estimate", treebank[0], "-o", tmp_path / "out.npz")
    assert "no device 'tpu'" in run(*command, "--encoder", directory, "--device", "tpu", code=1).stderr
    assert "requires --encoder" in run(*command, "--fine-tune", code=1).stderr
    assert "npz" in run(*command[:3], tmp_path / "out.pcfg", "--encoder", directory, code=1).stderr
    assert not list(tmp_path.iterdir())


def test_without_the_extra_probabilities_work_and_trees_say_what_to_install(grammar, tmp_path):
    grammar.save(tmp_path / "grammar.npz")
    program = """if True:
        import sys
        sys.modules["torch"] = None
        from pcfgspn.cli.main import main
        main(["score", "-g", sys.argv[1], "he saw the dog"], standalone_mode=False)
        main(["parse", "-g", sys.argv[1], "he saw the dog"])
    """
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "grammar.npz"], capture_output=True, text=True)
    assert "\tok" in result.stdout
    assert result.stderr.strip().endswith('pip install ".[neural]"')
    assert "Traceback" not in result.stderr


def test_the_commands_with_an_encoder_from_the_hub(run, treebank, tmp_path):
    path, gold = treebank
    output = tmp_path / "grammar.npz"
    encoder_name = "sentence-transformers/all-MiniLM-L6-v2"
    options = ("--layers", 2, "--epochs", 10, "--threads", 1)
    progress = run("estimate", path, "-o", output, "--encoder", encoder_name, *options).stderr
    assert "epoch 10 of 10" in progress
    assert list(tmp_path.iterdir()) == [output]
    text = "\n".join(" ".join(tree.leaves()) for tree in gold)
    assert run("parse", "-g", output, "--device", "cpu", "--threads", 1, stdin=text).stdout.splitlines() == list(
        map(str, gold)
    )
    assert Grammar.load(output).extras["scorer/encoder"] == encoder_name
    assert Grammar.load(output).extras["scorer/revision"] == locate_encoder(encoder_name).directory.name


def test_the_bundled_scorer_improves_on_its_grammar(shared):
    trees = read_treebank(shared / "data/treebanks/ptb-sample/wsj_0003.mrg")
    gold = [tree for tree in trees if len(tree.leaves()) <= 40]
    neural, english = Grammar.load("english-neural"), Grammar.load("english")
    assert np.array_equal(neural.weights, english.weights)
    assert list_bundled_files("grammars")["english-neural"].stat().st_size < 15e6
    assert compute_f1(neural, gold) > max(compute_f1(english, gold), 88)


def test_scorer_stored_by_version_0_2_0_gives_the_same_scores():
    """It was fine-tuned, and its weights then replaced by periodic ones that compress. 0.2.0 gave these scores."""
    stored_directory = Path(__file__).parents[1] / "stored"
    extras = Grammar.load(stored_directory / "encoder-scorer-2.npz").extras
    [scores] = load_scorer(extras, stored_directory / "encoder-2", "cpu", 1).compute_scores([["he", "saw", None]])
    assert scores.spans[0, 3] == pytest.approx([-1.739, -0.658, -3.012, -3.817, -4.888], abs=0.05)
    assert scores.tags[1] == pytest.approx([0, -1.417, -4.346, -3.992], abs=0.05)
