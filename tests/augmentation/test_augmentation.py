"""Semantic enhancement augmentation."""

import csv
import json
import random
from collections import Counter

import pytest
import torch

from sentiheads import SupConTrainer
from sentiheads.augmentation import augmenter
from sentiheads.augmentation import workflow as augmentation_workflow
from sentiheads.augmentation.filters import find_rejection_reason
from sentiheads.augmentation.generators import MAX_WORDS, MaskedSpan, split_into_segments
from sentiheads.augmentation.t5 import T5
from sentiheads.data.readers import SAMPLE_FILE
from sentiheads.training import workflow
from sentiheads.training.data_preparation import prepare_data
from tests.helpers import SimulatedInterrupt, interrupt_after_call, parse_flags, read_csv
from tests.tiny import make_separable_reviews, write_csv


@pytest.fixture
def augment(run_cli, tiny_t5, tmp_path):
    def new_rows(rows, *flags, name="new.jsonl", **file):
        data = write_csv(tmp_path / "reviews.csv", rows, **file)
        run_cli("augment", data, "--generator", tiny_t5, "--output", tmp_path / name, "--overwrite", *flags)
        return [json.loads(line) for line in (tmp_path / name).read_text("utf-8").splitlines()]

    return new_rows


@pytest.mark.parametrize(
    ("candidate", "rejection_reason"),
    [
        ("I don't think the movie was good.", None),
        ("I do not think that the film was good.", None),
        ("i dont think the FILM was good", "copy"),
        ("This is a movie review. I don't think the film was good.", "prompt echo"),
        ("Paraphrase: I don't think the film was good.", "prompt echo"),
        ("I don't think the <extra_id_1> was good.", "debris"),
        ("I don't think the film was good good good", "debris"),
        ("", "debris"),
        ("I think the film was good.", "negation"),
        ("I don't think the film was not good.", "negation"),
        ("I don't know.", "content"),
    ],
)
def test_rejection_reasons(candidate, rejection_reason):
    assert (
        find_rejection_reason(candidate, "I don’t think the film was good.", "This is a movie review. ")
        == rejection_reason
    )


def test_rationale_must_add_words():
    assert (
        find_rejection_reason("Great service because the staff was kind", "Great service.", "", adds_reason=True)
        is None
    )
    assert (
        find_rejection_reason("Great service because great service", "Great service.", "", adds_reason=True) == "copy"
    )


def test_infill_matches_case_and_article():
    assert MaskedSpan("What a ", "great", " day").apply_infill("excellent") == "What an excellent day"
    assert MaskedSpan("An ", "AWFUL", "!").apply_infill("useless") == "A USELESS!"
    assert MaskedSpan("Pizza ", "Good", "").apply_infill("awesome") == "Pizza Awesome"


@pytest.mark.parametrize("seed", range(20))
def test_segments_are_bounded_and_lossless(seed):
    generator = random.Random(seed)
    text = " ".join(generator.choices(["so", "good.", "what?", "é"], [40, seed % 3, 1, 1], k=generator.randint(1, 300)))
    assert " ".join(split_into_segments(text)) == text
    assert max(len(segment.split()) for segment in split_into_segments(text)) <= MAX_WORDS


def test_minority_classes_get_quota_first(augment):
    assert augmentation_workflow.allocate_class_quotas(Counter({0: 100, 1: 10, 2: 30}), 60) == {1: 40, 2: 20}
    rows = make_separable_reviews(120)
    new = augment(rows[0::2] + rows[1:40:2], "--augment_ratio", 0.25)
    assert Counter(row["label"] for row in new) == {"positive": 20}


def test_variants_name_source_and_keep_polarity(augment, capsys):
    rows = [("", "positive"), *make_separable_reviews(40)]
    new = augment(rows, header=("Review", "Sentiment"))
    assert len({row["Review"] for row in new}) == len(new) > 20
    for row in new:
        assert rows[row["source_row"] - 1] == (row["source_text"], row["Sentiment"])
        [(_, fill)] = {
            pair for pair in zip(row["source_text"].split(), row["Review"].split(), strict=True) if pair[0] != pair[1]
        }
        assert fill in ("movie", "picture", "bedroom", "seat", "excellent")
    assert "Removed by each check: copy" in capsys.readouterr().out


def test_long_review_is_augmented_by_sentence(augment):
    rows = [(" ".join([f"{text}."] * 30) + " The end.", label) for text, label in make_separable_reviews(8)]
    new = augment(rows)
    assert new
    for row in new:
        sentences = list(zip(row["text"].split(". "), row["source_text"].split(". "), strict=True))
        assert sum(after != before for after, before in sentences) > 20
        assert row["text"].endswith(" The end.")


def test_t5_input_has_domain_and_no_label(augment, monkeypatch):
    read, original = [], T5.compute_infill_log_probabilities
    monkeypatch.setattr(
        T5, "compute_infill_log_probabilities", lambda t5, texts: (read.extend(texts), original(t5, texts))[1]
    )
    rows = [
        (text, label, "hotel" if n % 4 else "")
        for n, (text, label) in enumerate(make_separable_reviews(20, ("Sad", "Glad")))
    ]
    new = augment(rows, "--domain", "book", "--domain_column", "topic", header=("text", "label", "topic"))
    assert {text.split(".")[0] for text in read} == {"This is a hotel review", "This is a book review"}
    assert not [text for text in read if "Sad" in text or "Glad" in text]
    assert {row["topic"] for row in new} == {"hotel", None}


def test_rewrites_are_filtered(augment, tiny_t5, monkeypatch, capsys):
    def write(_, prompts, opening=""):
        request = prompts[0].split("\n\n")[0]
        texts = [prompt.split("\n\n")[1] for prompt in prompts]
        if opening:
            return ["Because my aunt said so."] * len(texts)
        return [f"{request} {text}" if "casual" in request else f"Indeed {text}" for text in texts]

    monkeypatch.setattr(T5, "generate_text", write)
    monkeypatch.setattr(augmenter, "MAX_PROBABILITY_LOST", 1)
    new = augment(
        make_separable_reviews(20), "--rewriter", tiny_t5, "--augment_kinds", "formal", "informal", "rationale"
    )
    assert {row["augmentation"] for row in new} == {"formal", "rationale"}
    assert {row["text"].replace(row["source_text"], "…") for row in new} == {"Indeed …", "… because my aunt said so."}
    assert "prompt echo 20" in capsys.readouterr().out


def test_invalid_rewrites_add_no_rows(augment, tiny_t5):
    assert augment(make_separable_reviews(6), "--rewriter", tiny_t5, "--augment_kinds", "formal", "rationale") == []


def test_filter_model_matches_classes_by_name(augment, get_cli_error, trained_model_directory, tmp_path, tiny_t5):
    assert augment(make_separable_reviews(20), "--filter_model", trained_model_directory)
    assert (
        augment(make_separable_reviews(20, ("Positive", "Negative")), "--filter_model", trained_model_directory) == []
    )
    data = write_csv(tmp_path / "other.csv", make_separable_reviews(20, ("bug", "billing")))
    flags = ["--generator", tiny_t5, "--filter_model", trained_model_directory, "--output", tmp_path / "out.csv"]
    assert "classes of --filter_model" in get_cli_error("augment", data, *flags)


def test_flipped_sentence_is_rejected(augment, trained_model_directory, monkeypatch):
    def score_texts(texts):
        positive = torch.tensor([0.1 if "movie" in text and len(text) < 99 else 0.9 for text in texts])
        return torch.stack([1 - positive, positive], dim=1)

    monkeypatch.setattr(augmenter, "load_filter_model", lambda *_: score_texts)
    rows = [
        (f"The film {n}. " + "The room is so. " * 12, label) for n, label in enumerate(["negative", "positive"] * 3)
    ]
    new = augment(rows, "--filter_model", trained_model_directory)
    assert new
    assert not [row for row in new if "movie" in row["text"]]


def test_augmentation_resumes_from_cache(augment, monkeypatch):
    monkeypatch.setattr(augmentation_workflow, "BATCH_CHARACTERS", 300)
    rows = make_separable_reviews(40)
    uninterrupted = augment(rows, name="unbroken.jsonl")
    with monkeypatch.context() as patch, pytest.raises(SimulatedInterrupt):
        interrupt_after_call(patch, augmenter.Augmenter, "__call__", 3)
        augment(rows)
    assert augment(rows) == uninterrupted
    assert augment(rows, "--seed", 1) != uninterrupted
    assert augment(rows[2:]) != uninterrupted
    monkeypatch.delattr(augmenter, "MaskInfiller")
    assert augment(rows) == uninterrupted


@pytest.mark.parametrize("flags", [[], ["--cv_folds", 2]])
def test_held_out_rows_are_not_augmented(run_cli, tiny_flags, tiny_t5, tmp_path, monkeypatch, flags):
    augmented_inputs, fitted_data, real_init, real_fit = [], [], augmenter.Augmenter.__init__, workflow.fit
    monkeypatch.setattr(
        augmenter.Augmenter,
        "__init__",
        lambda self, job, rows, classes: (augmented_inputs.append(rows), real_init(self, job, rows, classes))[1],
    )
    monkeypatch.setattr(
        workflow,
        "fit",
        lambda config, base, data, *paths: (fitted_data.append(data), real_fit(config, base, data, *paths))[1],
    )
    sizes, real_train = [], SupConTrainer.train
    monkeypatch.setattr(
        SupConTrainer, "train", lambda self, **kw: (sizes.append(len(self.train_dataset)), real_train(self, **kw))
    )
    data = write_csv(tmp_path / "reviews.csv", make_separable_reviews(60))
    flags = [*flags, "--augment", "--generator", tiny_t5, "--max_steps", 1, "--repeat_rare_classes", "false"]
    run_cli("train", *tiny_flags, *flags, "--train_file", data, "--output_dir", tmp_path / "model")
    for rows, data, size in zip(augmented_inputs, fitted_data, sizes, strict=True):
        held_out = {row.text for split in data.held_out.values() for row in split}
        assert not held_out & {text for row in [*rows, *data.augmented_rows] for text in (row.text, row.source_text)}
        assert size == len(rows) + len(data.augmented_rows) > len(rows)


def test_augmented_rows_follow_source_split(augment, get_cli_error, tmp_path):
    rows = make_separable_reviews(100)
    new = augment(rows)
    joined = write_csv(tmp_path / "joined.csv", [*rows, *(row.values() for row in new)], header=new[0])
    data = prepare_data(parse_flags(["--train_file", joined, "--cv_folds", 0]))
    assert [len(split) for split in (data.train, *data.held_out.values())] == [80, 10, 10]
    assert 0 < len(data.augmented_rows) < len(new)
    assert {row.source_text for row in data.augmented_rows} <= {row.text for row in data.train}
    message = get_cli_error("train", "--train_file", tmp_path / "new.jsonl", "--output_dir", tmp_path / "model")
    assert "only augmented rows" in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--augment_kinds", "poem"], "not 'poem'"),
        (["--augment_ratio", 0], "above 0"),
        (["--generator", None], "needs a T5"),
    ],
)
def test_augment_rejects_invalid_arguments(get_cli_error, tiny_backbone, tmp_path, flags, message):
    flags = [tiny_backbone() if flag is None else flag for flag in flags]
    assert message in get_cli_error("augment", SAMPLE_FILE, "--output", tmp_path / "new.csv", *flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.downloads
def test_t5_small_infills_are_similar_words(run_cli, tmp_path):
    rows = [
        ("The food was great.", "pos"),
        ("A wonderful picture.", "pos"),
        ("The food was bad.", "neg"),
        ("A terrible picture.", "neg"),
    ]
    run_cli("augment", write_csv(tmp_path / "a.csv", rows), "--augment_ratio", 3, "--output", tmp_path / "new.csv")
    with (tmp_path / "new.csv").open(encoding="utf-8-sig") as file:
        new = {row["text"]: row["label"] for row in csv.DictReader(file)}
    assert new["The food was excellent."] == "pos"
    assert new.get("The food was good.") != "neg"


def test_augmented_tweets_in_csv_match_their_sources(run_cli, tiny_t5, tmp_path):
    rows = [(f"@user {text}", label) for text, label in make_separable_reviews(40)]
    run_cli(
        "augment", write_csv(tmp_path / "tweets.csv", rows), "--generator", tiny_t5, "--output", tmp_path / "new.csv"
    )
    new_rows = read_csv(tmp_path / "new.csv")
    joined = write_csv(tmp_path / "joined.csv", [*rows, *(row.values() for row in new_rows)], header=new_rows[0])
    data = prepare_data(parse_flags(["--train_file", joined, "--cv_folds", 2]))
    assert len(data.augmented_rows) == len(new_rows) > 10
    assert {row.text[:5] for row in data.augmented_rows} == {"@user"}
