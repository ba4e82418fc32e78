"""Scores that mean what they say, and the error rates that a model promises."""

import json
import re

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, pipeline

from sentiheads.configuration.errors import InvalidInputError
from sentiheads.data.splits import Example, split_validation_rows
from sentiheads.inference.calibration_fitting import fit_abstention_thresholds, fit_temperature, store_calibration
from sentiheads.metrics import compute_expected_calibration_error, count_accepted_predictions
from sentiheads.modeling.calibration import Calibration
from tests.helpers import build_untrained_model, load_json, make_trainer
from tests.tiny import make_separable_reviews, write_csv

CALIBRATION = {"temperature": 2.0, "bias": [0.5, 0.0, -0.5], "levels": []}


def sample_calibrated_logits(rows, seed, sharpness=2.0):
    """Logits whose softmax is the true chance of each class, and labels drawn from it."""
    generator = torch.Generator().manual_seed(seed)
    logits = sharpness * torch.randn(rows, 3, generator=generator)
    return logits, torch.multinomial(logits.softmax(dim=1), 1, generator=generator)[:, 0]


def test_expected_calibration_error():
    logits = torch.tensor([[0.95, 0.05]] * 3 + [[0.35, 0.65]]).log()
    assert compute_expected_calibration_error(logits, torch.tensor([0, 0, 1, 1])) == pytest.approx(
        (3 * (0.95 - 2 / 3) + 0.35) / 4
    )


def test_fit_temperature_adds_bias_only_if_needed():
    logits, labels = sample_calibrated_logits(4000, 0)
    assert fit_temperature(logits, labels) == Calibration(1, [0, 0, 0])
    assert fit_temperature(3 * logits, labels) == Calibration(pytest.approx(3, rel=0.1), [0, 0, 0])
    bias = fit_temperature(logits + torch.tensor([1.0, 0, 0]), labels).bias
    assert (bias[0] - bias[1], bias[1] - bias[2]) == pytest.approx((-1, 0), abs=0.15)


@pytest.mark.parametrize("overconfidence", [0.7, 1, 3])
@pytest.mark.parametrize("rows", [3, 10, 60])
def test_small_sample_does_not_worsen_calibration(rows, overconfidence):
    logits, labels = sample_calibrated_logits(5000, 0)
    errors = []
    for seed in range(1, 31):
        few_logits, few_labels = sample_calibrated_logits(rows, seed)
        fitted_data = fit_temperature(overconfidence * few_logits, few_labels)
        errors.append(compute_expected_calibration_error(fitted_data.apply(overconfidence * logits), labels))
    assert sum(errors) / len(errors) <= compute_expected_calibration_error(overconfidence * logits, labels) + 0.01


def test_small_sample_keeps_temperature_at_least_one():
    logits, _ = sample_calibrated_logits(50, 0, sharpness=0.5)
    assert fit_temperature(logits, logits.argmax(dim=1)).temperature == 1


def test_error_bounds_hold_simultaneously():
    population, invalid = sample_calibrated_logits(50_000, 0), 0
    for seed in range(1, 101):
        levels = fit_abstention_thresholds(
            sample_calibrated_logits(200, -seed)[0], *sample_calibrated_logits(200, seed)
        )
        counts = [count_accepted_predictions(*population, level.threshold) for level in levels]
        invalid += any(
            wrong > level.error_upper_bound * answered for level, (answered, wrong) in zip(levels, counts, strict=True)
        )
    assert invalid <= 5


def test_error_bound_is_clopper_pearson():
    logits = torch.tensor([[2.0, 0.0]] * 100)
    assert fit_abstention_thresholds(logits, logits, torch.zeros(100))[0].error_upper_bound == pytest.approx(
        1 - 0.005 ** (1 / 100)
    )


def test_validation_halves_share_no_cluster():
    rows = [Example(f"Text {n % 20}" + "!" * (n // 20), n % 2) for n in range(60)]
    first, second = ({rows[index].key for index in half} for half in split_validation_rows(rows, seed=0))
    assert (len(first), len(second), len(first | second)) == (10, 10, 20)


def test_copies_count_as_one_trial_in_the_bound():
    logits = torch.tensor([[2.0, 0.0]] * 100)
    [level] = fit_abstention_thresholds(logits, logits, torch.zeros(100), [index // 5 for index in range(100)])
    assert (level.accepted_count, level.error_upper_bound) == (100, pytest.approx(1 - 0.005 ** (1 / 20)))


def test_unsupported_max_error_reports_required_labels():
    def calibrate_perfect_model(row_count):
        logits = torch.tensor([[2.0, 0.0]] * row_count)
        thresholds = fit_abstention_thresholds(logits, logits, torch.zeros(row_count))
        return Calibration(thresholds=thresholds, validation_row_count=2 * row_count)

    with pytest.raises(InvalidInputError, match=r"error bound, 0\.233 .* roughly 170 more validation labels"):
        calibrate_perfect_model(20).select_threshold(0.05)
    assert calibrate_perfect_model((40 + 170) // 2).select_threshold(0.05) == 0
    thresholds = fit_abstention_thresholds(
        sample_calibrated_logits(500, 1, 0.3)[0], *sample_calibrated_logits(500, 2, 0.3)
    )
    weak = Calibration(thresholds=thresholds, training_row_count=100)
    with pytest.raises(InvalidInputError, match="more training labels"):
        weak.select_threshold(0.05)
    with pytest.raises(InvalidInputError, match="fraction"):
        weak.select_threshold(5)
    assert Calibration.from_dict(weak.to_dict()) == weak


@pytest.fixture
def calibrated_model(build_model_and_tokenizer, method, tiny_backbone):
    model, tokenizer = build_model_and_tokenizer(method, tiny_backbone())
    batch = tokenizer(["fine", "so bad"], padding=True, return_tensors="pt")
    raw = model(**batch).logits.detach()
    model.config.calibration = dict(CALIBRATION)
    return model, tokenizer, batch, raw


def test_calibration_is_applied_once_and_saved(calibrated_model, tmp_path):
    model, _, batch, raw = calibrated_model
    model.train().eval()(**batch, labels=torch.tensor([0, 1]))
    torch.autograd.grad(model(**batch).logits.sum(), model.classifier.weight)  # as an attribution method does
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(
        type(model).from_pretrained(tmp_path)(**batch).logits, raw / 2 + torch.tensor([0.5, 0, -0.5])
    )
    assert type(model).from_backbone(tmp_path).config.calibration is None
    assert type(model).from_pretrained(tmp_path, num_labels=2, ignore_mismatched_sizes=True).config.calibration is None


def test_stock_trainer_discards_calibration(calibrated_model, tmp_path):
    model, tokenizer, *_ = calibrated_model
    make_trainer(Trainer, model, tokenizer, tmp_path).train()
    assert type(model).from_pretrained(tmp_path / "checkpoint-2").config.calibration is None


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("update", ["fused_optimizer", "data_attribute"])
def test_calibration_survives_backward_until_weights_change(calibrated_model, tmp_path, is_training, update):
    model, _, batch, raw_logits = calibrated_model
    model.classifier.requires_grad_(False)
    model.train(is_training)(**batch).logits.sum().backward()
    torch.testing.assert_close(model.eval()(**batch).logits, Calibration.from_dict(CALIBRATION).apply(raw_logits))
    model.save_pretrained(tmp_path)
    assert load_json(tmp_path / "config.json")["calibration"] == CALIBRATION

    weight = next(parameter for parameter in model.parameters() if parameter.grad is not None)
    if update == "fused_optimizer":
        torch.optim.AdamW([weight], fused=True).step()
    else:
        weight.data -= 0.01
    model.zero_grad()
    model.save_pretrained(tmp_path)
    assert load_json(tmp_path / "config.json")["calibration"] is None


@pytest.fixture(scope="module", params=["cisea_mrfe", "plain"])
def noisy_label_run(request, tmp_path_factory, run_cli, tiny_flags):
    """A model that has met texts whose label is a coin toss."""
    directory = tmp_path_factory.mktemp("unsure")
    rows = make_separable_reviews(1500, ("negative", "positive", None))
    rows = [(text, label or ["negative", "positive"][n % 2]) for n, (text, label) in enumerate(rows)]
    for name, part in {"train": rows[:300], "validation": rows[300:1200], "test": rows[1200:]}.items():
        write_csv(directory / f"{name}.csv", part)
    run_cli(
        "train", *tiny_flags, "--method", request.param, "--dataset", directory, "--output_dir", directory / "model"
    )
    return directory


def test_commands_hold_max_error(noisy_label_run, run_cli, get_cli_error, tmp_path):
    command = [noisy_label_run / "model", noisy_label_run / "test.csv", "--max_error", 0.05, "--output"]
    run_cli("predict", *command, tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    answered = [row["prediction"] == row["label"] for row in rows if not row["needs_review"]]
    assert 0.5 < len(answered) / len(rows) < 0.8
    assert answered.count(False) <= 0.05 * len(answered)
    run_cli("evaluate", *command, tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["abstention"][0]["coverage"] == len(answered) / len(rows)
    saved = json.loads((noisy_label_run / "model" / "metrics.json").read_text())["test"]
    assert scores["calibration_error"] == pytest.approx(saved["calibration_error"], abs=1e-3)

    message = get_cli_error("predict", *command[:3], 0.001, "--output", tmp_path / "strict.csv")
    assert re.search(r"max_error=0\.001 is below .* more validation labels", message)
    assert not (tmp_path / "strict.csv").exists()


def test_pipeline_supports_max_error(noisy_label_run):
    texts = [
        text for text, _ in make_separable_reviews(90, ("negative", "positive", None), seed=1)
    ]  # every third is a toss
    path = str(noisy_label_run / "model")
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(path),
        AutoTokenizer.from_pretrained(path, trust_remote_code=True),
    )
    with pytest.raises(ValueError, match="own pipeline"):
        pipeline("text-classification", model, tokenizer=tokenizer)(texts, max_error=0.05)
    if model.config.model_type == "cisea_mrfe":
        classify = pipeline("text-classification", path, trust_remote_code=True, max_error=0.05)
        marks = [record["needs_review"] for record in classify(texts)]
        # Thresholds are a tenth of the rows apart, so a few texts of either kind fall on the other side.
        negative, positive, tosses = (marks[kind::3].count(True) for kind in range(3))
        assert negative + positive < 0.3 * 60 and tosses > 0.7 * 30
        assert classify(texts, max_error=0.9, top_k=None)[2][0]["needs_review"] is False
        with pytest.raises(ValueError, match="is below the smallest"):
            classify(iter(texts), max_error=0.001)


def test_further_training_discards_error_bounds(noisy_label_run, get_cli_error, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(noisy_label_run / "model")
    tokenizer = AutoTokenizer.from_pretrained(noisy_label_run / "model", trust_remote_code=True)
    rows = [{**tokenizer("fine"), "labels": 0}] * 8
    trainer = make_trainer(Trainer, model, tokenizer, tmp_path)
    trainer.train_dataset = rows
    trainer.train()
    command = ["predict", tmp_path / "checkpoint-1", noisy_label_run / "test.csv", "--output", tmp_path / "out.csv"]
    assert "no error bounds" in get_cli_error(*command, "--max_error", 0.5)


def test_plain_calibration_rescales_output_layer(backbone, tmp_path):
    model, tokenizer = build_untrained_model("--method", "plain", "--backbone", backbone)
    model.save_pretrained(tmp_path)
    batch = tokenizer("fine", return_tensors="pt")
    calibration = store_calibration(tmp_path, lambda has_bias: Calibration(2.0, [0.3 * has_bias, 0.0]))
    calibrated = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    torch.testing.assert_close(calibrated(**batch).logits, calibration.apply(model.eval()(**batch).logits))
