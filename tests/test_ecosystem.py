"""Other libraries on our models, and our tooling on more backbones."""

import optuna
import pytest
import torch
from captum.attr import IntegratedGradients
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, TrainerCallback, pipeline

import sentiheads
from sentiheads.exporting.graph import write_onnx
from sentiheads.inference.backends import OnnxBackend
from sentiheads.inference.classifier import Classifier
from sentiheads.tokenization.tokenization_instruction import InstructionTokenizer
from sentiheads.training.trainer import SupConTrainer
from tests.helpers import make_trainer
from tests.tiny import MORE_BACKBONE_TYPES

TEXTS = ["I don't like it at all, sadly", "great", "so good " * 100]


def test_shap_attributes_every_word(trained_model_directory):
    import shap

    classify = pipeline("text-classification", str(trained_model_directory), trust_remote_code=True, top_k=None)
    text = "great great great film"
    explanation = shap.Explainer(classify)([text], silent=True)[0, :, "positive"]
    score = next(record["score"] for record in classify([text])[0] if record["label"] == "positive")
    assert "".join(explanation.data) == text
    assert explanation.values.sum() + explanation.base_values == pytest.approx(score, abs=0.01)
    assert (explanation.values[1:-1] != 0).all()


def test_captum_attributes_through_inputs_embeds(build_model_and_tokenizer, method, tiny_backbone):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone())
    embeddings = model.get_input_embeddings()(tokenizer("not bad", return_tensors="pt")["input_ids"])
    attributions, error = IntegratedGradients(lambda values: model(inputs_embeds=values).logits).attribute(
        embeddings, embeddings / 2, target=model.num_labels - 1, return_convergence_delta=True
    )
    assert error.abs() < 0.1 * attributions.sum().abs()


def test_hyperparameter_search_sets_head_learning_rate(build_model_and_tokenizer, tiny_backbone, tmp_path):
    rates, tokenizer = [], build_model_and_tokenizer("adaptive_scl", tiny_backbone())[1]

    class RecordRates(TrainerCallback):
        def on_train_begin(self, *_, optimizer, **__):
            rates.append(optimizer.param_groups[-1]["lr"])

    options = {
        "model_init": lambda: build_model_and_tokenizer("adaptive_scl", tiny_backbone())[0],
        "callbacks": [RecordRates],
    }
    trainer = make_trainer(SupConTrainer, None, tokenizer, tmp_path, options, save_strategy="no")
    best = trainer.hyperparameter_search(
        lambda trial: {"head_learning_rate": trial.suggest_categorical("head_learning_rate", [0.01, 0.1])},
        n_trials=2,
        backend="optuna",
        sampler=optuna.samplers.GridSampler({"head_learning_rate": [0.01, 0.1]}, seed=0),
    )
    assert sorted(rates) == [0.01, 0.1]
    assert best.hyperparameters.keys() == {"head_learning_rate"}


@pytest.mark.parametrize("model_type", MORE_BACKBONE_TYPES)
def test_backbone_trains_saves_and_exports(build_model_and_tokenizer, method, tiny_backbone, tmp_path, model_type):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone(model_type))
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in TEXTS])
    torch.testing.assert_close(model(**batch).logits, expected, atol=1e-4, rtol=0)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    classifier = Classifier.from_pretrained(tmp_path, dtype="float32", device="cpu")
    torch.testing.assert_close(classifier.compute_outputs(TEXTS)["logits"], expected, atol=1e-4, rtol=0)
    write_onnx(model, tokenizer, tmp_path / "model.onnx")
    outputs = OnnxBackend(tmp_path / "model.onnx", tokenizer.pad_token_id).run(tokenizer(TEXTS)["input_ids"])
    torch.testing.assert_close(outputs["logits"], expected, atol=1e-4, rtol=0)
    model.train()(**batch, labels=torch.tensor([0, 1, 1])).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None] == []


@pytest.mark.parametrize("model_type", ["deberta-v2", "mpnet"])
def test_value_gating_scales_each_heads_output(build_model_and_tokenizer, tiny_backbone, model_type):
    model, tokenizer = build_model_and_tokenizer("adaptive_scl", tiny_backbone(model_type))
    ids, head_weights = tokenizer("not bad", return_tensors="pt")["input_ids"], []
    model.head_gates[0].register_forward_hook(lambda *call: head_weights.append(call[-1][0]))
    gated = model.encode(ids, torch.ones_like(ids).bool()).last_hidden_state
    stock = AutoModel.from_pretrained(tiny_backbone(model_type))
    projection = stock.get_submodule(
        "encoder.layer.1.attention." + ("attn.o" if model_type == "mpnet" else "output.dense")
    )
    projection.weight.data *= head_weights[0].repeat_interleave(8)
    torch.testing.assert_close(gated, stock(ids).last_hidden_state, atol=1e-5, rtol=0)


def test_bertweet_tokenizer_conversion_keeps_ids(tiny_backbone):
    stock = AutoTokenizer.from_pretrained(tiny_backbone("bertweet"))
    tokenizer = InstructionTokenizer.from_backbone(tiny_backbone("bertweet"), template="{text}")
    texts = ["so good , the soup", "ooo thee 😀", "gooood"]
    assert stock.unk_token_id in stock(texts[2])["input_ids"]  # a merge whose result the vocabulary lacks
    assert tokenizer(texts)["input_ids"] == stock(texts)["input_ids"]


@pytest.mark.parametrize("model_type", ["xlnet", "albert", "bertweet"])
def test_any_stock_classifier_predicts_and_trains_as_plain(tiny_backbone, tmp_path, model_type):
    backbone = tiny_backbone(model_type)
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(backbone),
        AutoTokenizer.from_pretrained(backbone),
    )
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "stock")
    expected = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in TEXTS[:2]])
    outputs = Classifier.from_pretrained(tmp_path / "stock", dtype="float32").compute_outputs(TEXTS)
    torch.testing.assert_close(outputs["logits"][:2], expected, atol=1e-4, rtol=0)

    classifier = sentiheads.train(
        None, tmp_path / "plain", backbone=backbone, method="plain", max_steps=2, cv_folds=0, report=False
    ).classifier
    assert classifier.tokenizer(TEXTS[0])["input_ids"] == tokenizer(TEXTS[0])["input_ids"]
    batch = classifier.tokenizer(TEXTS, padding=True, return_tensors="pt").to(classifier.model.device)
    torch.testing.assert_close(
        classifier.compute_outputs(TEXTS)["logits"], classifier.model(**batch).logits.cpu(), atol=0.02, rtol=0
    )
