"""Splits keep copies together, give frequent texts their share, and exclude what a checkpoint trained on."""

import random
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import chain
from types import SimpleNamespace

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from sentiheads.configuration.errors import InvalidInputError
from sentiheads.data.splits import (
    Example,
    find_frequent_keys,
    get_cluster_ids,
    get_deduplication_key,
    make_folds,
    split_holdout_rows,
    split_validation_rows,
)
from sentiheads.data.training_record import TrainingRecord
from sentiheads.inference.calibration_fitting import fit_abstention_thresholds
from sentiheads.metrics import compute_error_and_coverage
from sentiheads.modeling.calibration import Calibration
from sentiheads.training.config import TrainingConfig
from sentiheads.training.data_preparation import prepare_data

DECORATIONS = ["", ".", "!!", "...", " :)", " :-D", ";P", " <3", " xD", " 😡", "❤\ufe0f", " ?", "<br />"]


def get_base_texts(rows):
    return {row.text.split("_")[0].lower() for row in rows}


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(DECORATIONS), st.integers(0, 2)), min_size=8, max_size=90),
    st.integers(0, 99),
)
def test_splits_keep_every_row_and_separate_no_copies(items, seed):
    rows = [Example(f"{'Tt'[label % 2]}ext {number}_{decoration}", label) for number, decoration, label in items]
    assume(len(get_base_texts(rows)) >= 3)
    halves = [[rows[index] for index in half] for half in split_validation_rows(rows, seed)]
    for parts in (split_holdout_rows(rows, 2, seed), make_folds(rows, 3, seed), halves):
        assert Counter(chain(*parts)) == Counter(rows)
        assert sum(len(get_base_texts(part)) for part in parts) == len(get_base_texts(rows))


@pytest.mark.parametrize("pair", [("😡", "😀"), (":(", ":)"), ("कम", "काम"), ("not good", "good"), ("好", "差")])
def test_different_texts_have_different_keys(pair):
    assert len(set(map(get_deduplication_key, pair))) == 2


def test_frequent_texts_differ_from_copies():
    singles = [Example(f"text {n}", n % 2) for n in range(200)]
    rows = [*singles, *(Example("ok", n % 2) for n in range(6)), *[Example("good", 1)] * 20, *[Example("fine", 1)] * 8]
    assert find_frequent_keys([*rows, *[Example("a long text that was posted many times", 0)] * 90]) == {"ok", "good"}
    assert find_frequent_keys(singles * 25) == set()


def sample_traffic(generator, row_count):
    """Rows with their true positive rates. A third have one of 30 ambiguous texts, with Zipf frequencies."""
    rows = []
    for _ in range(row_count):
        if generator.random() < 1 / 3:
            [rank] = generator.choices(range(30), [1 / (rank + 1) for rank in range(30)])
            text, positive_rate = f"ok {rank}", 0.6
        else:
            text, positive_rate = f"review {generator.getrandbits(48)}", generator.choice([0.005, 0.1, 0.9, 0.995])
        rows.append({"text": text, "label": int(generator.random() < positive_rate), "rate": positive_rate})
    return rows


def simulate_logits(texts, rates, trained_labels):
    """A model that memorizes its training rows, and is calibrated on other texts."""
    probabilities = [
        (sum(labels) + rates[text] / 100) / (len(labels) + 0.01)
        if (labels := trained_labels.get(text))
        else rates[text]
        for text in texts
    ]
    return torch.tensor([[1 - probability, probability] for probability in probabilities]).log()


@pytest.mark.parametrize("is_cumulative", [True, False])
def test_max_error_holds_with_repeated_texts_and_after_retraining(is_cumulative):
    max_error, outcomes = 0.08, []
    for seed in range(8):
        generator, record, trained_labels, export = random.Random(seed), TrainingRecord(), defaultdict(list), []
        future = sample_traffic(generator, 5000)
        for _ in range(2):
            export = export * is_cumulative + sample_traffic(generator, 5000)
            base = SimpleNamespace(
                training_record=record,
                sentiment_adapter=None,
                label_codes={},
                aspect_column=None,
                is_sentiheads_model=False,
                tokenizer_config={},
                resolve_domain_column=lambda _, arguments, __: arguments,
            )
            data = prepare_data(TrainingConfig.from_keywords(train_file=export, seed=seed), base)
            record, rates = data.record, {row["text"]: row["rate"] for row in export + future}
            for row in data.train:
                trained_labels[row.text].append(row.label)
            validation, test = data.held_out["validation"], data.held_out["test"]
            logits = simulate_logits([row.text for row in validation], rates, trained_labels)
            bounded = [validation[index] for index in data.error_bound_indices]
            labels = torch.tensor([row.label for row in bounded])
            thresholds = fit_abstention_thresholds(
                logits[data.calibration_indices], logits[data.error_bound_indices], labels, get_cluster_ids(bounded)
            )
            future_logits = simulate_logits([row["text"] for row in future], rates, trained_labels)
            future_labels = torch.tensor([row["label"] for row in future])
            test_logits = simulate_logits([row.text for row in test], rates, trained_labels)
            test_error = compute_error_and_coverage(test_logits, torch.tensor([row.label for row in test]), 0)["error"]
            assert test_error == pytest.approx(
                compute_error_and_coverage(future_logits, future_labels, 0)["error"], abs=0.06
            )
            with suppress(InvalidInputError):  # a rejected rate is no violation
                threshold = Calibration(thresholds=thresholds).select_threshold(max_error)
                outcomes.append(compute_error_and_coverage(future_logits, future_labels, threshold)["error"])
    assert len(outcomes) >= 8
    assert max(outcomes) <= max_error
