"""Each word's attribution in a prediction."""

import random

import pytest
import torch
from transformers import pipeline

from sentiheads import Explainer, InstructionTokenizer
from tests.helpers import save_untrained_model
from tests.tiny import make_separable_review


@pytest.mark.parametrize("template", ["review", "paper", "{text}"])
def test_tokens_map_to_words(backbone, template):
    tokenizer = InstructionTokenizer.from_backbone(backbone, template=template)
    generator = random.Random(0)
    for length in (0, 1, 7, 200):
        text = " ".join(generator.choices(["great", "don't", "é!", "<mask>", "(so)", "a&amp;b", "x<br />y"], k=length))
        words, ids, word_indices = tokenizer.encode_words(text)
        assert ids == tokenizer(text)["input_ids"]
        assert len(word_indices) == len(ids)
        for index in sorted(set(word_indices) - {None})[-3:]:
            own = [token for token, word_index in zip(ids, word_indices, strict=True) if word_index == index]
            assert index == 0 or own == tokenizer.encode_word(words[index])


def test_decisive_words_get_highest_attribution(trained_model_directory):
    text = make_separable_review("great")
    explanation = Explainer(trained_model_directory)(text)
    [record] = pipeline("text-classification", str(trained_model_directory), trust_remote_code=True)(text)
    assert (explanation.label, explanation.score) == (record["label"], pytest.approx(record["score"], abs=1e-4))
    assert [word.text for word in explanation.words] == text.split()
    assert sum(abs(word.share) for word in explanation.words) == pytest.approx(1)
    assert sum(word.share for word in explanation.words if word.text == "great") > 0.6


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl", "plain"])
def test_attributions_sum_to_log_odds_change(backbone, method, tmp_path):
    save_untrained_model(tmp_path, "--method", method, "--backbone", backbone)
    explainer = Explainer(tmp_path, device="cpu", steps=200)
    _, ids, word_indices = explainer._classifier.tokenizer.encode_words("not a good film")
    ids, in_text = torch.tensor([ids]), [at for at, word_index in enumerate(word_indices) if word_index is not None]
    keeps = torch.tensor([word_index is None for word_index in word_indices])[None, :, None]
    model = explainer._model
    original = model(ids).logits[0]
    encoder = model.base_model.encoder if model.config.is_encoder_decoder else model.base_model
    with encoder.get_input_embeddings().register_forward_hook(lambda *call: call[-1] * keeps):
        change = original - model(ids).logits[0]
    attributions = explainer._compute_attributions(ids, in_text, target=1)
    assert float(attributions.sum()) == pytest.approx(float(change[1] - change[0]), abs=5e-3, rel=0.05)

    weights = explainer("fine").head_weights
    assert {layer: sum(heads) for layer, heads in weights.items()} == (
        {2: pytest.approx(4)} if method == "adaptive_scl" else {}
    )


def test_attributions_are_invariant_to_normalized_scale(build_model_and_tokenizer, tiny_backbone, tmp_path):
    model, tokenizer = build_model_and_tokenizer("cisea_mrfe", tiny_backbone("modernbert"))
    shares = []
    for size in ("large", "larger"):
        model.get_input_embeddings().weight.data *= 64
        for part in (model, tokenizer):
            part.save_pretrained(tmp_path / size)
        shares.append([word.share for word in Explainer(tmp_path / size)("not a good film").words])
    assert shares[0] == pytest.approx(shares[1], abs=0.01)
    assert sum(map(abs, shares[0])) == pytest.approx(1)


def test_empty_and_truncated_texts(trained_model_directory):
    explain = Explainer(trained_model_directory)
    assert explain("").words == []
    assert "<p" in explain("").as_html()
    long = explain("so " * 300 + "great")
    assert (long.words[0].was_read, long.words[150].was_read, long.words[150].share) == (True, False, 0)
    assert "were not read" in str(long)


def test_explanation_escapes_user_text(trained_model_directory, run_cli, tmp_path, capsys):
    text = '<script>alert(1)</script> "\x1b[2J great'
    run_cli("explain", trained_model_directory, text, "so terrible", "--output", tmp_path / "why.html")
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert printed.count("Each word's attribution") == 2
    for page in ((tmp_path / "why.html").read_text("utf-8"), Explainer(trained_model_directory)(text)._repr_html_()):
        assert "<script" not in page
        assert "&lt;script&gt;alert(1)" in page
