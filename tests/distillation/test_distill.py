import random

import pandas as pd
import pytest
import torch
from transformers import pipeline

import sentiheads
from sentiheads import Classifier
from sentiheads.distillation import student
from sentiheads.inference.calibration_fitting import fit_temperature
from tests.helpers import load_json
from tests.tiny import make_separable_reviews, write_csv


@pytest.fixture(autouse=True)
def _tiny_schedule(monkeypatch):
    monkeypatch.setattr(student, "MIN_TRAINING_ROWS", 300)
    monkeypatch.setattr(student.train_on_logits, "__defaults__", ((2e-3, 2e-3),))


def test_student_is_an_ordinary_checkpoint(trained_model_directory, tiny_backbone, run_cli, tmp_path, capsys):
    rows = make_separable_reviews(500, seed=7)
    texts = write_csv(tmp_path / "texts.csv", [(text, "wrong") for text, _ in rows[:300]])
    flags = ["--backbone", tiny_backbone("bert"), "--validation_file", write_csv(tmp_path / "new.csv", rows[300:])]
    run_cli("distill", trained_model_directory, texts, *flags, "--output_dir", directory := tmp_path / "student")
    assert "times the teacher's speed" in capsys.readouterr().out
    metrics, card = load_json(directory / "metrics.json"), (directory / "README.md").read_text()
    assert metrics["distillation"]["agreement"] > 0.9 and metrics["validation"]["accuracy"] > 0.9
    assert "This is a student" in card and str(tmp_path.parent) not in card
    records = pipeline("text-classification", directory, trust_remote_code=True)([rows[0][0]], max_error=0.3)
    assert (records[0]["label"], records[0]["needs_review"]) == (rows[0][1], False)
    assert Classifier.from_pretrained(directory).evaluate(rows[:300], column_names=["text", "label"])["rows"] < 70
    assert sentiheads.export(directory, tmp_path / "export", format="onnx").agreement > 0.98


@pytest.mark.parametrize("task", ["aspects", "multi_label", "emotions"])
def test_student_keeps_the_task(task, tiny_backbone, tmp_path):
    table = pd.DataFrame(make_separable_reviews(200), columns=["text", "label"])
    settings = {
        "backbone": tiny_backbone(),
        "learning_rate": 2e-3,
        "num_train_epochs": 6,
        "cv_folds": 0,
        "report": False,
    }
    if task == "aspects":
        table = pd.concat([table.assign(aspect="food"), table.assign(aspect="price", label="negative")])
        settings["aspect_column"] = "aspect"
    elif task == "multi_label":
        table["label"] = [["praise", "short"] if label == "positive" else ["bug"] for label in table["label"]]
    else:
        settings["emotion_file"] = table.assign(label=table["label"].map({"positive": "joy", "negative": "fear"}))
    teacher = sentiheads.train(table, tmp_path / "teacher", disable_tqdm=True, **settings).classifier
    result = sentiheads.distill(tmp_path / "teacher", table, tmp_path / "student", backbone=tiny_backbone("bert"))
    assert result.agreement > 0.9 and (result.emotion_agreement or 0) >= 0.9 * (task == "emotions")
    predictions = Classifier.from_pretrained(result.output_dir).predict(table)
    assert list(predictions) == list(teacher.predict(table.head(1)))
    assert (predictions["prediction"] == table["label"]).mean() > 0.9


def test_distill_rejects_invalid_input(trained_model_directory, tiny_backbone, get_cli_error, tmp_path):
    few = write_csv(tmp_path / "few.csv", make_separable_reviews(5))
    command = ["distill", trained_model_directory, few, "--backbone", tiny_backbone("bert")]
    assert "--output_dir" in get_cli_error(*command)
    assert "not an empty directory" in get_cli_error(*command, "--output_dir", trained_model_directory)
    assert "needs 20 different texts" in get_cli_error(*command, "--output_dir", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("seed", range(5))
def test_variants_are_new_short_and_keep_variables(seed):
    generator = random.Random(seed)
    inputs = [
        {"text": " ".join(f"w{index}_{word}" for word in range(generator.randint(1, 200))), "aspect": str(index)}
        for index in range(20)
    ]
    variants = student.generate_variants(inputs, seed)
    assert 100 < len(variants) <= 160 and variants == student.generate_variants(inputs, seed)
    for row in variants:
        assert row not in inputs and f"w{row['aspect']}_" in row["text"]
        assert len(row["text"].split()) <= 2 * student.MAX_SPAN_WORDS


def test_temperature_is_fitted_to_distributions():
    logits = 2 * torch.randn(500, 3, generator=torch.Generator().manual_seed(0))
    calibration = fit_temperature(3 * logits, logits.softmax(dim=1).double(), allow_bias=False)
    assert calibration.temperature == pytest.approx(3, abs=0.1)
