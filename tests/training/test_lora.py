"""Adapters, in the recipe and in users' own loops."""

from itertools import cycle

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForSequenceClassification

from sentiheads import SupConTrainer
from tests.tiny import BACKBONE_TYPES, make_separable_reviews, write_csv

TEXTS = ["not a great film", "so terrible", "okay"]


@pytest.mark.parametrize(
    ("model_type", "method"), list(zip(BACKBONE_TYPES, cycle(["cisea_mrfe", "adaptive_scl", "plain"])))
)
def test_saved_lora_model_is_merged(run_cli, tiny_flags, tiny_backbone, model_type, method, tmp_path, monkeypatch):
    backbone = tiny_backbone(model_type)
    seen, original = {}, SupConTrainer.train

    def train(trainer, **options):
        before = {name: weight.clone() for name, weight in trainer.model.named_parameters() if weight.requires_grad}
        original(trainer, **options)
        after = dict(trainer.model.named_parameters())
        seen["still"] = [name for name, weight in before.items() if torch.equal(weight, after[name])]
        seen["trained"] = list(before)
        seen["batch"] = trainer.processing_class(TEXTS, padding=True, return_tensors="pt")
        seen["logits"] = trainer.model.eval()(**seen["batch"]).logits

    monkeypatch.setattr(SupConTrainer, "train", train)
    data, directory = write_csv(tmp_path / "reviews.csv", make_separable_reviews(20)), tmp_path / "model"
    flags = ["--lora", "--method", method, "--backbone", backbone, "--max_steps", 4, "--use_cpu", "--bf16", "false"]
    run_cli("train", *tiny_flags, *flags, "--train_file", data, "--output_dir", directory)
    assert seen["still"] == []
    assert {"lora_" in name for name in seen["trained"]} == {True, False}
    assert all("lora_" in name or "modules_to_save" in name for name in seen["trained"])

    model, report = AutoModelForSequenceClassification.from_pretrained(directory, output_loading_info=True)
    assert not any(report.values())
    assert not list(directory.glob("adapter_*"))
    torch.testing.assert_close(model(**seen["batch"]).logits, seen["logits"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("targets", [None, "all-linear"])
def test_peft_trains_and_saves_heads(build_model_and_tokenizer, method, backbone, tmp_path, targets):
    base, tokenizer = build_model_and_tokenizer(method, backbone)
    heads = {name: weight.clone() for name, weight in base.named_parameters() if not name.startswith("backbone.")}
    model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", target_modules=targets))
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 0.01)
    model.train()(**batch, labels=torch.tensor([0, 0, 1])).loss.backward()
    optimizer.step()
    expected = model.eval()(**batch).logits

    model.save_pretrained(tmp_path / "adapter")
    reloaded = PeftModel.from_pretrained(build_model_and_tokenizer(method, backbone)[0], tmp_path / "adapter")
    torch.testing.assert_close(reloaded(**batch).logits, expected)
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = type(base).from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(merged(**batch).logits, expected, atol=1e-4, rtol=0)
    assert [name for name, weight in heads.items() if torch.equal(weight, merged.get_parameter(name))] == []


def test_adapter_without_heads_is_rejected(build_model_and_tokenizer, method, tiny_backbone):
    with pytest.raises(ValueError, match="SEQ_CLS"):
        get_peft_model(build_model_and_tokenizer(method, tiny_backbone())[0], LoraConfig())
