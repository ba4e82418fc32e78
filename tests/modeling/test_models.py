"""One battery over both models and every backbone."""

import copy
import random

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer, T5Config

from sentiheads import AdaptiveAttnSclForSequenceClassification, CiseaMrfeForSequenceClassification
from sentiheads.configuration.errors import InvalidInputError
from sentiheads.modeling.model_utils import get_encoder
from tests.tiny import MAX_TOKENS

TEXTS = ["I don't like it, but the room was slightly better.", "great", "", "Not bad at all. " * 5]
LABELS = torch.tensor([0, 2, 2, 0])


def compute_logits(model, tokenizer, texts, **options):
    with torch.no_grad():
        return model(**tokenizer(texts, return_tensors="pt", **{"padding": True, **options})).logits


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_logits_are_padding_and_batch_invariant(build_model_and_tokenizer, method, backbone, attention):
    model, tokenizer = build_model_and_tokenizer(method, backbone, attn_implementation=attention)
    assert model.backbone.config._attn_implementation == attention
    generator = random.Random(0)
    words = TEXTS[0].split()
    texts = TEXTS + [" ".join(generator.choices(words, k=generator.randint(1, 15))) for _ in range(4)]
    alone = torch.cat([compute_logits(model, tokenizer, [text]) for text in texts])
    assert alone.std(dim=0).min() > 1e-3
    for side in ("left", "right"):
        for padding in (True, "max_length"):
            together = compute_logits(model, tokenizer, texts, padding=padding, padding_side=side)
            torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)


def test_save_load_round_trip(build_model_and_tokenizer, method, backbone, tmp_path):
    model, tokenizer = build_model_and_tokenizer(method, backbone)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    loaded, report = AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    loaded_tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for texts in (TEXTS, *([text] for text in TEXTS)):
        assert torch.equal(compute_logits(loaded, loaded_tokenizer, texts), compute_logits(model, tokenizer, texts))
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in model.parameters()]
    assert not any(backbone.encode() in path.read_bytes() for path in tmp_path.iterdir())


def list_parameters_without_gradient(model, tokenizer):
    model.train()(**tokenizer(TEXTS, padding=True, return_tensors="pt"), labels=LABELS).loss.backward()
    assert all(p.grad is None for p in model.parameters() if not p.requires_grad)
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert all(p.grad is None or p.grad.isfinite().all() for p in trainable.values())
    # A key bias shifts all of a query's scores alike, so its true gradient is zero.
    is_key_bias = ("key.bias", "k_lin.bias", "k_proj.bias")
    return [name for name, p in trainable.items() if p.grad is None or not (p.grad.any() or name.endswith(is_key_bias))]


def test_trainable_parameters_get_gradients(build_model_and_tokenizer, method, backbone):
    assert list_parameters_without_gradient(*build_model_and_tokenizer(method, backbone, supcon_weight=0.3)) == []


@pytest.mark.parametrize(
    ("method", "settings", "absent"),
    [
        ("cisea_mrfe", {"use_slot": False}, "slot"),
        ("cisea_mrfe", {"use_sade": False}, "sade"),
        ("cisea_mrfe", {"use_eece": False}, "eece"),
        ("cisea_mrfe", {"use_sade": False, "use_eece": False}, "mrfe."),
        ("cisea_mrfe", {"use_emotions": False}, "emotions"),
        ("cisea_mrfe", {"use_modifiers": False}, "modifiers"),
        ("cisea_mrfe", {"depthwise": False}, "pointwise"),
        ("cisea_mrfe", {"fusion": "sum", "sade_size": 24}, "mrfe.fusion"),
        ("cisea_mrfe", {"fusion": "none"}, "eece.attention"),
        ("cisea_mrfe", {"kernel_sizes": [3]}, "convolutions.1"),
        ("cisea_mrfe", {"freeze_embeddings": False}, "projection"),
        ("adaptive_scl", {"use_gating": False}, "head_gates"),
        ("adaptive_scl", {"supcon_weight": 0}, "projection"),
    ],
)
def test_disabled_modules_are_not_built(build_model_and_tokenizer, tiny_backbone, method, settings, absent):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone(), **settings)
    assert not [name for name in model.state_dict() if absent in name]
    assert list_parameters_without_gradient(model, tokenizer) == []


def test_empty_and_long_texts(build_model_and_tokenizer, method, backbone):
    model, tokenizer = build_model_and_tokenizer(method, backbone)
    logits = compute_logits(model, tokenizer, ["", " \n", "so good " * 12_500, "x" * 100_000])
    assert logits.shape == (4, 3)
    assert logits.isfinite().all()


def test_gradient_checkpointing_matches(build_model_and_tokenizer, method, backbone):
    model, tokenizer = build_model_and_tokenizer(method, backbone)
    checkpointed = copy.deepcopy(model)
    checkpointed.activation_checkpointing_enable()
    for candidate in (model, checkpointed):
        torch.manual_seed(0)
        assert list_parameters_without_gradient(candidate, tokenizer) == []
    torch.testing.assert_close(*([p.grad for p in m.parameters() if p.requires_grad] for m in (model, checkpointed)))


def test_bf16_matches_float32(build_model_and_tokenizer, method, backbone):
    model, tokenizer = build_model_and_tokenizer(method, backbone)
    exact = compute_logits(model, tokenizer, TEXTS)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compute_logits(model, tokenizer, TEXTS), exact, atol=0.1, rtol=0)
        assert list_parameters_without_gradient(model, tokenizer) == []
    torch.testing.assert_close(
        compute_logits(model.eval().bfloat16(), tokenizer, TEXTS).float(), exact, atol=0.2, rtol=0
    )


def test_initial_gates_are_identity(build_model_and_tokenizer, backbone):
    model, tokenizer = build_model_and_tokenizer("adaptive_scl", backbone, is_trained=False)
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    original = batch["attention_mask"].bool()
    pretrained = get_encoder(AutoModel.from_pretrained(backbone))(**batch).last_hidden_state[original]
    torch.testing.assert_close(model(**batch, output_hidden_states=True).hidden_states[-1][original], pretrained)
    literal, _ = build_model_and_tokenizer("adaptive_scl", backbone, is_trained=False, rescale_gates=False)
    assert not torch.allclose(
        literal(**batch, output_hidden_states=True).hidden_states[-1][original], pretrained, atol=1e-3
    )


def test_slot_initializes_from_language_model(build_model_and_tokenizer, backbone):
    model, tokenizer = build_model_and_tokenizer("cisea_mrfe", backbone, is_trained=False)
    model_type = model.backbone.config.model_type
    if model_type == "bart":
        assert model.config.label_words is None
        assert model.slot.read_out.weight in set(model.new_parameters())
        return
    assert model.config.label_words == ["terrible", "okay", "great"]
    groups = [
        "terrible awful horrible bad disappointing poor",
        "okay fine average",
        "great amazing awesome good nice solid",
    ]
    word_ids = [[token for word in group.split() for token in tokenizer.encode_word(word)] for group in groups]
    batch = tokenizer(TEXTS[0], return_tensors="pt")
    if model_type == "gpt2":
        expected = AutoModelForCausalLM.from_pretrained(backbone)(batch["input_ids"][:, :-1]).logits[:, -1]
    else:
        is_slot = batch["input_ids"] == tokenizer.mask_token_id
        expected = AutoModelForMaskedLM.from_pretrained(backbone)(**batch).logits[is_slot]
    torch.nn.init.zeros_(model.classifier.weight)
    torch.testing.assert_close(
        model(**batch).logits, torch.stack([expected[:, ids].mean(dim=1) for ids in word_ids], dim=1)
    )


def test_backbone_without_lm_head_gets_new_slot(build_model_and_tokenizer, tiny_backbone, tmp_path):
    AutoModel.from_pretrained(tiny_backbone()).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_backbone()).save_pretrained(tmp_path)
    model, _ = build_model_and_tokenizer("cisea_mrfe", tmp_path)
    assert model.config.label_words is None


def test_input_without_slot_is_rejected(build_model_and_tokenizer, backbone):
    model, _ = build_model_and_tokenizer("cisea_mrfe", backbone)
    with pytest.raises(ValueError, match="label slot"):
        model(**AutoTokenizer.from_pretrained(backbone)("a great film", return_tensors="pt"))


def test_token_outputs_keep_input_order(build_model_and_tokenizer, method, tiny_backbone):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone(), attn_implementation="eager")
    options = {"output_hidden_states": True, "output_attentions": True}
    alone = model(**tokenizer(["great"], return_tensors="pt"), **options)
    padded = model(**tokenizer(["great"], padding="max_length", padding_side="left", return_tensors="pt"), **options)
    length = alone.hidden_states[-1].shape[1]
    torch.testing.assert_close(padded.hidden_states[-1][:, -length:], alone.hidden_states[-1])
    torch.testing.assert_close(padded.attentions[-1][..., -length:, -length:], alone.attentions[-1])


def test_overlong_input_is_rejected(build_model_and_tokenizer, tiny_backbone):
    model, _ = build_model_and_tokenizer("adaptive_scl", tiny_backbone())
    with pytest.raises(ValueError, match=f"at most {MAX_TOKENS}"):
        model(torch.full((1, MAX_TOKENS + 1), 7))


def test_changed_num_labels_reinitializes_output_layers(build_model_and_tokenizer, method, tiny_backbone, tmp_path):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone())
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path, num_labels=5, ignore_mismatched_sizes=True)
    assert compute_logits(loaded, tokenizer, TEXTS).isfinite().all()
    assert [layer.out_features for layer in loaded.get_output_layers()] == [5] * len(model.get_output_layers())
    loaded.save_pretrained(tmp_path / "again")


@pytest.mark.parametrize("model_class", [CiseaMrfeForSequenceClassification, AdaptiveAttnSclForSequenceClassification])
def test_unsupported_backbone_or_setting_is_rejected(model_class, tiny_backbone, tmp_path):
    T5Config().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"'t5' are not supported.*roberta"):
        model_class.from_backbone(tmp_path)
    with pytest.raises(TypeError, match="num_lables"):
        model_class.from_backbone(tiny_backbone(), num_lables=3)


def test_resized_vocabulary_round_trip(build_model_and_tokenizer, method, tiny_backbone, tmp_path):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone())
    tokenizer.add_tokens(["sooogood"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path, device_map="auto", max_memory={"cpu": "1GB"})
    assert torch.equal(
        compute_logits(loaded, tokenizer, ["not sooogood"]), compute_logits(model, tokenizer, ["not sooogood"])
    )


def test_inputs_embeds_replace_token_embeddings(build_model_and_tokenizer, method, backbone):
    model, tokenizer = build_model_and_tokenizer(method, backbone)
    batch = tokenizer(["not bad", "a good film"], padding=True, padding_side="left", return_tensors="pt")
    embeddings, expected = model.get_input_embeddings()(batch["input_ids"]), model(**batch).logits
    actual = model(inputs_embeds=embeddings, attention_mask=batch["attention_mask"]).logits
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    assert not torch.allclose(model(**batch, inputs_embeds=embeddings.roll(1, dims=2)).logits, expected)


@pytest.mark.parametrize("name", ["position_ids", "token_type_ids", "head_mask"])
def test_unsupported_forward_argument_is_rejected(build_model_and_tokenizer, tiny_backbone, name):
    model, tokenizer = build_model_and_tokenizer("cisea_mrfe", tiny_backbone())
    batch = tokenizer("fine", return_tensors="pt")
    with pytest.raises(InvalidInputError, match=name):
        model(**batch, **{name: torch.ones_like(batch["input_ids"])})


def test_soft_labels_match_hard_labels(build_model_and_tokenizer, method, tiny_backbone):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone())
    batch = tokenizer(["a", "b", "c"], padding=True, return_tensors="pt")
    distributions = torch.tensor([[0, 0, 1.0], [0, 0, 0], [1, 0, 0]])
    torch.testing.assert_close(
        model(**batch, labels=distributions).loss, model(**batch, labels=torch.tensor([2, -100, 0])).loss
    )
