"""The recipe that trains a sentiment adapter."""

import json
import math
import re
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import yaml

from sentiheads.pretrained.builtin import load_builtin_adapter
from sentiheads.training.adapter_data import AdapterRow, RowSampler
from sentiheads.training.adapter_teacher import add_teacher_labels
from sentiheads.training.adapter_training import (
    Stage,
    build_allowed_outputs,
    build_soft_targets,
    compute_partial_label_losses,
    compute_soft_label_losses,
    train_adapter,
)
from tests.tiny import make_separable_review

MIX = {"tweeteval": [3, 2, 1], "goemotions": [1] * 7, "mams_terms": [1, 1, 1]} | dict.fromkeys(
    ["composed_reviews", "emoji", "negation", "short_texts"], 5
)


@pytest.mark.parametrize(
    ("stars", "expected"),
    [
        ((1, 2), "10 100 11000"),
        ((3,), "00 010 00100"),
        ((4,), "01 001 00010"),
        ((3, 4), "01 011 00110"),
        ((), "0" * 10),
    ],
)
def test_label_allows_the_outputs_of_each_scale(stars, expected):
    assert "".join(str(int(flag)) for flag in build_allowed_outputs(stars)) == expected.replace(" ", "")


def test_coarse_label_trains_the_total_probability_of_its_ratings():
    allowed = torch.tensor([build_allowed_outputs(stars) for stars in [(4, 5), ()]])
    losses = compute_partial_label_losses(torch.zeros(2, 10), allowed)
    expected = (math.log(2) + math.log(3) + 0.95 * math.log(5 / 2) + 0.05 * math.log(5)) / 3
    assert losses.tolist() == pytest.approx([expected, 0])


def test_rows_are_seeded_and_follow_the_mix(adapter_data_directory):
    first, repeated, other = (RowSampler(adapter_data_directory, seed).sample_rows(MIX) for seed in (1, 1, 2))
    assert first == repeated != other
    assert [row.stars for row in first[:6]] == [(1, 2)] * 3 + [(3,)] * 2 + [(4, 5)]
    assert first[0].text.startswith("it’s ")
    assert [(row.emotion_id, row.stars) for row in first[9:11]] == [(3, (4, 5)), (4, ())]
    assert (len(first), [row.aspect for row in first].count("food")) == (36, 3)


def test_measure_only_data_set_is_rejected(adapter_data_directory):
    with pytest.raises(ValueError, match="The mix has airline"):
        RowSampler(adapter_data_directory, 0).sample_rows({"airline": [1, 1, 1]})


def test_stage_continues_from_the_previous_adapter(
    trained_tiny_adapter, adapter_data_directory, tiny_backbone, tmp_path
):
    previous, stage = trained_tiny_adapter, Stage(MIX, seed=1, learning_rate=1e-5, batch_tokens=128)
    adapter = train_adapter(tiny_backbone(), stage, adapter_data_directory, tmp_path, previous)
    distance = max(float((weight - previous.weights[name]).abs().max()) for name, weight in adapter.weights.items())
    assert 0 < distance < 0.01
    assert adapter.training_record.trained_hashes > previous.training_record.trained_hashes
    assert adapter.config.stages == [*previous.config.stages, asdict(stage)]
    with pytest.raises(ValueError, match="trained on other weights"):
        train_adapter(tiny_backbone("bert"), stage, adapter_data_directory, tmp_path, previous)


@pytest.mark.parametrize(
    ("name", "pattern"), [("sentiment", "stage_*"), ("sentiment-base", "stage_5"), ("multilingual", "multilingual")]
)
def test_shipped_adapter_was_trained_by_the_committed_stages(name, pattern):
    paths = sorted((Path(__file__).parents[2] / "recipes" / "adapter").glob(f"{pattern}.yaml"))
    stages = [asdict(Stage(**yaml.safe_load(path.read_bytes()))) for path in paths]
    recorded_stages = [asdict(Stage(**stage)) for stage in load_builtin_adapter(f"builtin:{name}").config.stages]
    assert json.dumps(recorded_stages) == json.dumps(stages)  # the order of a mix sets its random draws


def test_soft_label_trains_every_scale():
    targets = torch.tensor([build_soft_targets([0.1, 0.2, 0.3, 0.4, 0.0]), build_soft_targets(())])
    assert targets[0].tolist() == pytest.approx([0.3, 0.4, 0.3, 0.3, 0.4, 0.1, 0.2, 0.3, 0.4, 0])
    expected = (0.7 * math.log(2) + math.log(3) + math.log(5)) / 3
    assert compute_soft_label_losses(torch.zeros(2, 10), targets).tolist() == pytest.approx([expected, 0])


def test_teacher_refines_a_polarity_and_never_overrules_it(tiny_adapter, tmp_path):
    text = make_separable_review("great")
    labels = [((4, 5), "dynasent"), ((1, 2), "dynasent"), ((3,), "dynasent"), ((4, 5), "tweeteval")]
    rows = [AdapterRow(text, stars, source=source) for stars, source in labels]
    positive, negative, *others = add_teacher_labels(rows, "builtin:stars", tmp_path)
    assert positive.star_probabilities[4] > 0.5 and positive.stars == ()
    assert (sum(negative.star_probabilities[:2]), others) == (pytest.approx(1), rows[2:])
    with pytest.raises(ValueError, match="must predict 1 to 5 stars"):
        add_teacher_labels(rows, "builtin:binary", None)


def test_aspect_row_has_the_polarity_of_its_own_clause(adapter_data_directory):
    sampler = RowSampler(adapter_data_directory, 0)
    nouns, adjectives = (sampler.labeled_phrases[name] for name in ("aspects", "adjectives"))
    for row in sampler.sample_rows({"aspect_clauses": 200}):
        if row.stars == (4, 5):
            subjects, praise = (
                "|".join(nouns.get(row.aspect, [row.aspect])),
                "|".join(adjectives["4"] + adjectives["5"]),
            )
            assert re.search(f"({subjects}) (is|was) ({praise})", row.text.lower())
