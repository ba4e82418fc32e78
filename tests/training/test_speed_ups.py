"""Each shortcut computes what the long way does."""

import copy

import pytest
import torch
from transformers import AutoModelForSequenceClassification, TrainingArguments

from sentiheads import SupConTrainer
from sentiheads.modeling import inference
from sentiheads.modeling.inference import CPU_ATTENTION, select_attention_implementation
from sentiheads.training import trainer as trainer_module
from sentiheads.training.trainer import CpuDropout

TEXTS = ["good", "a very bad and dull film " * 9, "not bad at all", "great food and awful service " * 4, "fine"]


@pytest.fixture
def cpu_without_amx(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl", "plain"])
def test_matmul_attention_matches_sdpa(method, backbone, build_model_and_tokenizer, cpu_without_amx):
    model, tokenizer = build_model_and_tokenizer(method.replace("plain", "adaptive_scl"), backbone)
    if method == "plain":
        model = AutoModelForSequenceClassification.from_pretrained(backbone, pad_token_id=tokenizer.pad_token_id)
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = model(**batch, output_hidden_states=True)
    select_attention_implementation(model, model.device)
    assert model.base_model.config._attn_implementation == CPU_ATTENTION
    assert torch.equal(model(**batch).logits, expected.logits)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model(**batch).logits.float(), expected.logits, atol=0.05, rtol=0.02)


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl"])
def test_gpu_attention_disables_cudnn_locally(method, backbone, build_model_and_tokenizer, monkeypatch):
    model, tokenizer = build_model_and_tokenizer(method, backbone)
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected, attend, cudnn_states = model(**batch).logits, torch.nn.functional.scaled_dot_product_attention, []

    def record_call(*args, **options):
        cudnn_states.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", record_call)
    select_attention_implementation(model, torch.device("cuda"))
    assert torch.equal(model(**batch).logits, expected)
    assert cudnn_states == [False] * model.backbone.config.num_hidden_layers
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_explicit_attention_is_kept_and_custom_is_not_saved(
    build_model_and_tokenizer, tiny_backbone, cpu_without_amx, tmp_path
):
    chosen, _ = build_model_and_tokenizer("cisea_mrfe", tiny_backbone(), attn_implementation="eager")
    default, _ = build_model_and_tokenizer("cisea_mrfe", tiny_backbone())
    for model in (chosen, default):
        select_attention_implementation(model, model.device)
    assert chosen.backbone.config._attn_implementation == "eager"
    default.save_pretrained(tmp_path)
    assert CPU_ATTENTION not in (tmp_path / "config.json").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl", "plain"])
@pytest.mark.parametrize("seed", range(3))
def test_micro_batches_match_full_batch_update(
    method, seed, build_model_and_tokenizer, tiny_backbone, tmp_path, monkeypatch
):
    start, tokenizer = build_model_and_tokenizer(method.replace("plain", "adaptive_scl"), tiny_backbone())
    if method == "plain":
        start = AutoModelForSequenceClassification.from_pretrained(tiny_backbone(), num_labels=3)
    for module in start.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    labels = [*torch.randint(3, (9,), generator=torch.Generator().manual_seed(seed)).tolist(), -100]
    rows = [{**tokenizer(text), "labels": label} for text, label in zip(TEXTS * 2, labels, strict=True)]

    def train(max_tokens):
        monkeypatch.setattr(trainer_module, "MICRO_BATCH_MAX_TOKENS", max_tokens)
        model, calls = copy.deepcopy(start), []
        model.register_forward_hook(lambda *_: calls.append(1))
        schedule = {"max_steps": 1, "optim": "sgd", "learning_rate": 1, "per_device_train_batch_size": 10}
        args = TrainingArguments(tmp_path, use_cpu=True, save_strategy="no", **schedule)
        loss = SupConTrainer(model, args, train_dataset=rows, processing_class=tokenizer).train().training_loss
        return (loss, model.state_dict()), len(calls)

    (full_batch, _), (in_parts, num_parts) = train(10_000), train(100)
    assert (num_parts > 1) == (method != "adaptive_scl")  # the contrastive loss needs the whole batch
    torch.testing.assert_close(in_parts, full_batch, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_encoder_micro_batches_match_contrastive_loss(method, side, backbone, build_model_and_tokenizer, monkeypatch):
    model, tokenizer = build_model_and_tokenizer(method, backbone, supcon_weight=0.3)
    model.training = True  # its layers stay out of training, so nothing is dropped
    batch = tokenizer(TEXTS * 2, padding=True, padding_side=side, return_tensors="pt")
    labels = torch.tensor([0, 1, 1, 0, 0, 1, 0, 1, -100, 1])
    trained_model_directory, rows_in_calls = [weight for weight in model.parameters() if weight.requires_grad], []
    model.backbone.register_forward_hook(lambda _, __, output: rows_in_calls.append(len(output.last_hidden_state)))

    def step(max_tokens, **options):
        monkeypatch.setattr(inference, "MICRO_BATCH_MAX_TOKENS", max_tokens)
        rows_in_calls.clear()
        output = model(**batch, labels=labels, **options)
        return output.loss, output.logits, torch.autograd.grad(output.loss, trained_model_directory)

    torch.testing.assert_close(step(10_000), step(100), atol=1e-4, rtol=1e-3)
    assert sum(rows_in_calls) == 10 > max(rows_in_calls)
    step(100, output_hidden_states=True)
    assert rows_in_calls == [10]


@pytest.mark.parametrize("rate", [0, 0.001, 0.1, 0.5, 0.99, 1])
def test_cpu_dropout_rate_and_scale(rate):
    torch.manual_seed(0)
    ones = torch.ones(1001, 203, requires_grad=True)  # not a multiple of four
    dropped = CpuDropout(rate)(ones.T)
    assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=4 * (rate * (1 - rate) / 200_000) ** 0.5)
    assert dropped[dropped != 0].unique().tolist() == pytest.approx([1 / (1 - rate)] if rate < 1 else [])
    assert torch.equal(torch.autograd.grad(dropped.sum(), ones)[0], dropped.T)
    assert CpuDropout(rate).eval()(ones) is ones


def test_cpu_dropout_draws_are_independent():
    torch.manual_seed(0)
    decisions = CpuDropout(0.5)(torch.ones(100_000, 4))
    torch.testing.assert_close(decisions.T.corrcoef(), torch.eye(4), atol=0.015, rtol=0)
