"""Named emotions beside the sentiment."""

import json

import pytest
import torch
from transformers import AutoConfig, pipeline

from sentiheads import CiseaMrfeForSequenceClassification, Explainer
from sentiheads.training.data_preparation import prepare_data
from tests.helpers import parse_flags
from tests.tiny import make_separable_reviews, write_csv

EMOTIONS = {"tent": "awe", "gym": "fear", "pizza": "joy"}


def make_emotion_rows(count):
    rows = [(text, list(EMOTIONS)[n % 3]) for n, (text, _) in enumerate(make_separable_reviews(count, seed=1))]
    return [(text + f" {noun}" * 6, EMOTIONS[noun]) for text, noun in rows]


@pytest.fixture(scope="module")
def emotion_model_directory(tmp_path_factory, run_cli, tiny_flags):
    directory = tmp_path_factory.mktemp("feeling")
    data = write_csv(directory / "reviews.csv", make_separable_reviews(200))
    emotions = write_csv(directory / "emotions.csv", make_emotion_rows(300), header=("text", "emotion"))
    run_cli("train", *tiny_flags, "--train_file", data, "--emotion_file", emotions, "--output_dir", directory / "model")
    return directory / "model"


def test_emotions_in_every_interface(emotion_model_directory, run_cli, tmp_path):
    metrics = json.loads((emotion_model_directory / "metrics.json").read_text())
    assert metrics["test"]["accuracy"] == metrics["validation"]["emotions"]["macro_f1"] == 1
    text, emotion = make_emotion_rows(2)[1]

    classify = pipeline("text-classification", str(emotion_model_directory), trust_remote_code=True)
    assert classify(text)[0].keys() == {"label", "score"}
    [record] = classify(text, return_emotions=True)
    assert max(record["emotions"], key=record["emotions"].get) == emotion

    data = write_csv(tmp_path / "new.csv", make_emotion_rows(6))
    run_cli("predict", emotion_model_directory, data, "--output", tmp_path / "out.jsonl")
    row = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[1])
    assert (row["emotion"], row["emotion_score"]) == (emotion, pytest.approx(record["emotions"][emotion], abs=0.02))
    run_cli("evaluate", emotion_model_directory, data, "--emotions", "--output", tmp_path / "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text())["trained_rows"]["accuracy"] == 1
    explanation = Explainer(emotion_model_directory)(text)
    assert next(iter(explanation.emotions)) == explanation.words[-2].emotion == emotion


def test_emotion_logits_are_padding_invariant(build_model_and_tokenizer, backbone):
    model, tokenizer = build_model_and_tokenizer("cisea_mrfe", backbone, emotion_names=["awe", "joy"])
    alone = model(**tokenizer("fine", return_tensors="pt"))
    padded = model(**tokenizer(["fine", "so " * 9], padding=True, padding_side="left", return_tensors="pt"))
    tokens = alone.token_emotion_logits[0]
    torch.testing.assert_close(padded.token_emotion_logits[0, -len(tokens) :], tokens, atol=1e-4, rtol=0)
    torch.testing.assert_close(padded.emotion_logits[0], tokens.mean(dim=0), atol=1e-4, rtol=0)


def test_loss_sums_available_targets(build_model_and_tokenizer, tiny_backbone):
    model, tokenizer = build_model_and_tokenizer(
        "cisea_mrfe", tiny_backbone(), emotion_names=["awe", "joy"], emotion_weight=0.5
    )
    batch = tokenizer(["a", "b", "c", "d"], padding=True, return_tensors="pt")
    out = model(**batch, labels=torch.tensor([2, -100, 0, -100]), emotion_ids=torch.tensor([-100, 1, 0, -100]))
    classes, emotions = -out.logits.log_softmax(dim=1), -out.emotion_logits.log_softmax(dim=1)
    torch.testing.assert_close(out.loss, (classes[0, 2] + classes[2, 0] + 0.5 * (emotions[1, 1] + emotions[2, 0])) / 3)


def test_unsupervised_channels_have_no_names(
    trained_model_directory, emotion_model_directory, run_cli, tiny_flags, tmp_path
):
    with pytest.raises(ValueError, match="not trained on emotions"):
        pipeline("text-classification", str(trained_model_directory), trust_remote_code=True)(
            "fine", return_emotions=True
        )
    run_cli(
        "train",
        *tiny_flags,
        "--backbone",
        emotion_model_directory,
        "--max_steps",
        1,
        "--output_dir",
        tmp_path / "model",
    )
    assert AutoConfig.from_pretrained(tmp_path / "model").emotion_names is None


def test_continued_training_changes_emotions(emotion_model_directory, trained_model_directory, tmp_path):
    same = CiseaMrfeForSequenceClassification.from_backbone(
        emotion_model_directory, emotion_names=["awe", "fear", "joy"]
    )
    torch.testing.assert_close(same.state_dict(), type(same).from_pretrained(emotion_model_directory).state_dict())
    type(same).from_backbone(trained_model_directory, emotion_names=["calm", "rage"]).save_pretrained(tmp_path)
    assert type(same).from_pretrained(tmp_path).mrfe.eece.emotions.prototypes.shape[0] == 2


def test_emotion_rows_exclude_held_out_texts(tmp_path):
    rows = [(text, label, ["joy", "fear"][n % 2]) for n, (text, label) in enumerate(make_separable_reviews(100))]
    file = str(write_csv(tmp_path / "both.csv", rows, header=("text", "label", "emotion")))
    data = prepare_data(parse_flags(["--train_file", file, "--emotion_file", file]))
    assert data.emotions.names == ["fear", "joy"]
    assert {row.text for row in data.emotions.train} <= {row.text for row in data.train}
    fold = prepare_data(parse_flags(["--train_file", file, "--emotion_file", file, "--cv_folds", "2"])).exclude_fold(0)
    assert {row.text for row in fold.emotions.train} <= {row.text for row in fold.train}


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        ((0, 1), [], "Name them with --emotion_names"),
        ((0, 1), ["--emotion_names", "joy"], "--emotion_names gives"),
        (("joy", "fear"), ["--method", "adaptive_scl"], "only cisea_mrfe with EECE"),
        (("joy", "fear"), ["--use_eece", "false"], "only cisea_mrfe with EECE"),
    ],
)
def test_train_rejects_invalid_emotion_arguments(get_cli_error, tiny_flags, tmp_path, labels, flags, message):
    emotions = write_csv(tmp_path / "emotions.csv", make_separable_reviews(20, labels))
    assert message in get_cli_error(
        "train", *tiny_flags, "--emotion_file", emotions, *flags, "--output_dir", tmp_path / "out"
    )
