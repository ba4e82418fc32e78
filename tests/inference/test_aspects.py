"""Aspect-level sentiment: training from an aspect column, and `predict --aspects`."""

import random

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import pipeline

import sentiheads
from sentiheads import Classifier, InstructionTokenizer
from sentiheads.inference.aspects import Aspect, parse_aspects, select_passages, split_sentences
from sentiheads.pretrained.mentions import MentionDetector
from sentiheads.tokenization.preprocessing import DEFAULT_ASPECT_TEMPLATE, clean_text
from sentiheads.training.config import TrainingConfig
from sentiheads.training.data_preparation import prepare_data
from tests.helpers import read_csv
from tests.tiny import write_csv

# A tiny backbone learns these from the instruction alone.
ASPECT_LABELS = {"great": "positive", "okay": "positive", "terrible": "negative", "bad": "negative"}


def make_aspect_rows(count):
    return [
        {"text": f"text {index}", "topic": f"{aspect} {aspect}", "label": label}
        for index in range(count)
        for aspect, label in ASPECT_LABELS.items()
    ]


@pytest.fixture(scope="module", params=["cisea_mrfe", "adaptive_scl", "plain"])
def result(request, tiny_backbone, tmp_path_factory):
    settings = {"learning_rate": 3e-3, "num_train_epochs": 4, "cv_folds": 0, "disable_tqdm": True, "report": False}
    directory = tmp_path_factory.mktemp("aspects")
    return sentiheads.train(
        make_aspect_rows(60),
        directory,
        backbone=tiny_backbone(),
        method=request.param,
        aspect_column="topic",
        **settings,
    )


@pytest.fixture(scope="module")
def detector():
    return MentionDetector.load()


def test_instruction_names_the_aspect_as_text(backbone):
    tokenizer = InstructionTokenizer.from_backbone(backbone, aspect_template=DEFAULT_ASPECT_TEMPLATE)
    literal = InstructionTokenizer.from_backbone(backbone, template="{text} The room was <mask>.")
    assert tokenizer("Good.", aspect="room").input_ids == literal("Good.").input_ids
    ids = tokenizer("Good.", aspect="<mask> [MASK] {text} {domain}").input_ids
    assert ids[1:].count(tokenizer.slot_token_id) == 1
    with pytest.raises(ValueError, match="no instruction for aspects"):
        literal("Good.", aspect="room")


@pytest.mark.parametrize("seed", range(3))
def test_rows_of_one_text_are_in_one_split(seed):
    generator = random.Random(seed)
    rows = [
        {"text": f"text {index}", "aspect": f"aspect {number}", "label": generator.choice("ab")}
        for index in range(100)
        for number in range(60 if index < 3 else 1)  # so many rows would otherwise make a text frequent
    ]
    for fold_count in (0, 3):
        config = TrainingConfig.from_keywords(train_file=rows, aspect_column="aspect", seed=seed, cv_folds=fold_count)
        data = prepare_data(config)
        parts = data.folds or [data.train, *data.held_out.values()]
        assert len(parts) == 3 and sum(len({row.text for row in part}) for part in parts) == 100


def test_aspect_column_cannot_be_the_label():
    rows = [{"text": f"text {index}", "copy": "xy"[index % 2], "label": "ab"[index % 2]} for index in range(40)]
    for column, message in {"label": "cannot be the aspect", "copy": "the label in another form"}.items():
        with pytest.raises(ValueError, match=message):
            prepare_data(TrainingConfig.from_keywords(train_file=rows, aspect_column=column))


def test_trained_model_answers_for_the_aspect_in_every_interface(result, run_cli, tmp_path):
    assert result.metrics["test"]["accuracy"] > 0.9
    assert 'aspect="service"' in (result.output_dir / "README.md").read_text()
    rows = [row | {"text": "text 77"} for row in make_aspect_rows(1)]
    expected = [row["label"] for row in rows]
    assert result.classifier.predict(rows)["prediction"].tolist() == expected
    assert result.classifier.evaluate(rows)["accuracy"] == 1
    classify = pipeline("text-classification", str(result.output_dir), trust_remote_code=True)
    assert [classify(row["text"], aspect=row["topic"])[0]["label"] for row in rows] == expected
    assert [
        record["label"] for record in classify([{"text": "text 77", "aspect": row["topic"]} for row in rows])
    ] == expected

    path = write_csv(tmp_path / "in.csv", [("text 77", "bad bad"), ("text 77", "")], ("text", "other"))
    run_cli("predict", result.output_dir, path, "--aspect_column", "other", "--output", tmp_path / "out.csv")
    assert [row["prediction"] for row in read_csv(tmp_path / "out.csv")] == ["negative", ""]
    with pytest.raises(ValueError, match="trained on aspects"):
        result.classifier.predict(path)


@pytest.mark.parametrize("result", ["cisea_mrfe"], indirect=True)
def test_export_and_explanation_take_an_aspect(result, tmp_path):
    sentiheads.export(result.output_dir, tmp_path, format="onnx")
    classify = sentiheads.ExportedPipeline(tmp_path)
    assert [record["label"] for record in classify(pd.DataFrame(make_aspect_rows(1)))] == list(ASPECT_LABELS.values())
    with pytest.raises(ValueError, match="each text needs one"):
        classify("text 1")
    assert sentiheads.explain(result.output_dir, "text 1", aspect="bad bad")[0].label == "negative"


def test_model_without_an_aspect_instruction_refuses_aspects(trained_model_directory):
    with pytest.raises(ValueError, match="no instruction for aspects"):
        Classifier.from_pretrained(trained_model_directory).predict("Good.", aspects=["food"])


def test_aspects_take_descriptions():
    expected = [Aspect("food"), Aspect("wait time", "queue: slow")]
    assert parse_aspects(["food,", " wait  time: queue: slow"]) == expected
    assert parse_aspects({"food": None, "wait time": "queue: slow"}) == expected


@pytest.mark.parametrize(
    ("aspects", "message"),
    [
        (["food", "Food"], "two columns"),
        (["food", "food_score"], "two columns"),
        (["food,service"], "several aspects"),
        ([": tasty"], "needs a name"),
        ([], "1 to 100"),
    ],
)
def test_invalid_aspects_are_rejected(aspects, message):
    with pytest.raises(ValueError, match=message):
        parse_aspects(aspects)


def test_sentences_end_at_punctuation_and_line_breaks():
    text = 'Dr. Lee paid $4.50, e.g. for tea.It was "fine." Really?<br />Pros\ncheap'
    assert split_sentences(text) == ["Dr. Lee paid $4.50, e.g. for tea.", 'It was "fine."', "Really?", "Pros", "cheap"]


@given(st.text('aB .!?"\n。', max_size=300))
def test_sentences_lose_no_character(text):
    assert "".join(split_sentences(text)).replace(" ", "") == clean_text(text).replace(" ", "")


def test_passage_includes_the_sentences_that_refer_back():
    sentences = [
        "We had soup.",
        "It was cold and far too salty.",
        "It cost a lot.",
        "We left by the door.",
        "Nice bread.",
    ]
    flags = torch.tensor([[1, 0], [0, 0], [0, 1], [0, 0], [1, 0]]).bool()
    assert select_passages(sentences, flags, 0) == ["We had soup. It was cold and far too salty.", "Nice bread."]


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("aspects", "sentences"),
    [
        (["service", "food", "price"], ["Our waiter forgot us.", "The risotto was divine.", "Far too expensive."]),
        (["battery", "screen"], ["It needs charging twice a day.", "The display is too dim."]),
        (["late flight", "cancelled flight"], ["My flight is two hours late.", "They cancelled my flight."]),
        (["zipper", "X1: parking, garage"], ["The zip broke.", "We could not park anywhere."]),
    ],
)
def test_each_sentence_mentions_only_its_aspect(aspects, sentences, detector):
    flags = detector.find_mentions([*sentences, "We came on Tuesday.", "\u0301"], parse_aspects(aspects))
    assert flags.tolist() == torch.eye(len(sentences) + 2, len(aspects)).bool().tolist()


@pytest.mark.downloads
def test_builtin_model_judges_each_aspect_in_either_order(run_cli, tmp_path):
    texts = [
        "The food was wonderful, but the service was appalling.",
        "The service was appalling, but the food was wonderful.",
        "=1 Our waiter was rude. " + "We came on a Tuesday in the spring. " * 80 + "The pasta was superb.",
        "",
    ]
    path = write_csv(tmp_path / "in.csv", enumerate(texts), ("id", "text"))
    run_cli(
        "predict",
        "builtin:sentiment",
        path,
        "--aspects",
        "food",
        "service",
        "price",
        "--quotes",
        "--output",
        tmp_path / "out.csv",
    )
    *rows, empty_row = read_csv(tmp_path / "out.csv")
    for row in rows:
        assert [row[f"aspect_{name}"] for name in ("food", "service", "price")] == [
            "positive",
            "negative",
            "not_mentioned",
        ]
        assert float(row["aspect_food_score"]) > 0.5 and row["aspect_price_score"] == ""
    assert (rows[2]["aspect_service_quote"], rows[2]["aspect_food_quote"]) == (
        "'=1 Our waiter was rude.",
        "The pasta was superb.",
    )
    assert empty_row["aspect_food"] == ""
