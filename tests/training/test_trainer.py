"""The classes in users' own training code."""

import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, Trainer

from sentiheads import InstructionTokenizer, SupConTrainer
from sentiheads.training.trainer import install_cpu_dropout
from tests.helpers import make_trainer


def test_stock_trainer_gives_same_loss(build_model_and_tokenizer, method, tiny_backbone, tmp_path):
    losses = []
    for trainer_class in (SupConTrainer, Trainer):
        model, tokenizer = build_model_and_tokenizer(method, tiny_backbone(), supcon_weight=0.3)
        install_cpu_dropout(model)  # so that both draw the same masks
        trainer = make_trainer(trainer_class, model, tokenizer, tmp_path / trainer_class.__name__)
        losses.append(trainer.train().training_loss)
    assert losses[0] == losses[1]

    checkpoint = tmp_path / "Trainer" / "checkpoint-2"
    torch.testing.assert_close(AutoModel.from_pretrained(checkpoint).state_dict(), model.state_dict(), atol=0, rtol=0)
    assert AutoTokenizer.from_pretrained(checkpoint)("fine") == tokenizer("fine")
    assert (checkpoint / "pipeline_text_classification.py").exists()


@pytest.mark.parametrize("is_stock", [False, True])
def test_gradient_accumulation_matches_larger_batch(build_model_and_tokenizer, tiny_backbone, tmp_path, is_stock):
    weights = []
    for batch_size, accumulation in ((16, 1), (4, 4)):
        model, tokenizer = build_model_and_tokenizer("cisea_mrfe", tiny_backbone())
        if is_stock:
            model = AutoModelForSequenceClassification.from_pretrained(
                tiny_backbone(), num_labels=3, attention_probs_dropout_prob=0.0
            )
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        schedule = {"per_device_train_batch_size": batch_size, "gradient_accumulation_steps": accumulation}
        plain_descent = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
        make_trainer(
            SupConTrainer if is_stock else Trainer, model, tokenizer, tmp_path, **schedule, **plain_descent
        ).train()
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)


def test_label_smoothing_applies_with_contrastive_loss(build_model_and_tokenizer, tiny_backbone, tmp_path):
    model, tokenizer = build_model_and_tokenizer("adaptive_scl", tiny_backbone())
    trainer = make_trainer(SupConTrainer, model, tokenizer, tmp_path, label_smoothing_factor=0.4)
    batch = trainer.data_collator(
        [{"input_ids": row["input_ids"], "labels": row["label"]} for row in trainer.train_dataset]
    )

    def compute_with_same_dropout(function):
        torch.manual_seed(0)
        return function()

    unsmoothed = compute_with_same_dropout(lambda: model.train()(**batch))
    plain, smoothed = (cross_entropy(unsmoothed.logits, batch["labels"], label_smoothing=value) for value in (0, 0.4))
    assert unsmoothed.loss - plain > 0.1 and abs(smoothed - plain) > 1e-3
    loss = compute_with_same_dropout(lambda: trainer.compute_loss(model, dict(batch)))
    torch.testing.assert_close(loss, unsmoothed.loss - plain + smoothed)


def test_tied_checkpoints_go_to_lower_loss(build_model_and_tokenizer, tiny_backbone, tmp_path):
    schedule = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1, "max_steps": 6, "learning_rate": 0.03}
    options = {"compute_metrics": lambda _: {"accuracy": 1.0}}
    selection = {"load_best_model_at_end": True, "metric_for_best_model": "accuracy"}
    trainer = make_trainer(
        SupConTrainer,
        *build_model_and_tokenizer("adaptive_scl", tiny_backbone()),
        tmp_path,
        options,
        **schedule,
        **selection,
    )
    trainer.train()
    losses = {entry["step"]: entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry}
    assert trainer.state.best_global_step == min(losses, key=losses.get) > 1
    assert trainer.evaluate()["eval_loss"] == pytest.approx(min(losses.values()))


def test_head_learning_rate_applies_to_new_layers(build_model_and_tokenizer, tiny_backbone, tmp_path):
    model, tokenizer = build_model_and_tokenizer("cisea_mrfe", tiny_backbone())
    trainer = make_trainer(SupConTrainer, model, tokenizer, tmp_path, {"head_learning_rate": 0.01}, learning_rate=1e-5)
    rates = {p: group["lr"] for group in trainer.create_optimizer().param_groups for p in group["params"]}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            assert rates[parameter] == (1e-5 if name.startswith(("backbone.", "slot.")) else 0.01)


def test_predictions_keep_order_with_length_grouping(build_model_and_tokenizer, method, tiny_backbone, tmp_path):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone())
    trainer = make_trainer(SupConTrainer, model, tokenizer, tmp_path, train_sampling_strategy="group_by_length")
    expected = model(**tokenizer(list(trainer.eval_dataset["text"]), padding=True, return_tensors="pt")).logits
    assert trainer.predict(trainer.eval_dataset).predictions == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_from_backbone_keeps_known_classes(build_model_and_tokenizer, method, backbone, tmp_path):
    old, tokenizer = build_model_and_tokenizer(method, backbone)
    for part in (old, tokenizer):
        part.save_pretrained(tmp_path / "old")
    model = type(old).from_backbone(tmp_path / "old", id2label=dict(enumerate(["Positive", "bad", "negative", "good"])))
    tokenizer = InstructionTokenizer.from_backbone(tmp_path / "old")
    batch = tokenizer("a fine film", return_tensors="pt")
    torch.testing.assert_close(model(**batch).logits[:, [0, 2]], old(**batch).logits[:, [2, 0]])
    assert type(old).from_backbone(tmp_path / "old", num_labels=3).config.id2label == old.config.id2label
    with pytest.raises(ValueError, match="projection_size"):
        type(old).from_backbone(tmp_path / "old", projection_size=8)

    make_trainer(Trainer, model, tokenizer, tmp_path / "new").train()
    assert AutoModel.from_pretrained(tmp_path / "new" / "checkpoint-2")(**batch).logits.shape == (1, 4)
