"""The papers' settings, their variants and their data sets."""

import json
from dataclasses import fields, replace
from pathlib import Path

import datasets
import pytest
import torch
import yaml

from sentiheads import AdaptiveAttnSclConfig
from sentiheads.arguments import ModelArguments
from sentiheads.training import defaults
from sentiheads.training.config import PRESETS, get_config_fields
from sentiheads.training.data_preparation import prepare_data
from tests.helpers import build_untrained_model, parse_flags, read_csv
from tests.tiny import make_separable_reviews, write_csv

MRFE = {"mrfe.sade", "mrfe.eece"}
PARTS = {
    **dict.fromkeys(["cisea_mrfe", "ci_mrfe", "slot_only", "ordinary_convolution", "fusion_sum"], MRFE | {"slot"}),
    **dict.fromkeys(["cisea_mrfe_paper", "prefix_only", "without_ci"], MRFE),
    "cisea_sade": {"slot", "mrfe.sade"},
    "cisea_eece": {"slot", "mrfe.eece"},
    "cisea": {"slot"},
    **dict.fromkeys(["adaptive_scl", "adaptive_scl_paper"], frozenset({"head_gates", "projection"})),
    "without_adaptive_attention": {"projection"},
    "without_supcon": {"head_gates"},
    "without_both": set(),
}


@pytest.mark.parametrize("preset", [name for name, path in PRESETS.items() if path.parent.name not in ("data", "runs")])
def test_presets_build_named_modules(tiny_backbone, preset):
    flags = ["--preset", preset, "--max_length", 64, "--backbone", tiny_backbone()]
    model, tokenizer = build_untrained_model(*flags)
    built = {*MRFE, "slot", "head_gates", "projection"} & dict(model.named_modules()).keys()
    assert built == PARTS.get(preset, MRFE | {"slot"})
    assert parse_flags(flags).data.augment == preset.startswith("cisea")
    assert ("<mask>" in tokenizer.template) == ("slot" in built)
    assert tokenizer.template.startswith("{text}") == (preset.startswith(("adaptive", "without", "slot_only")))
    batch = tokenizer(["good", "not good"], padding=True, return_tensors="pt")
    assert model.train()(**batch, labels=torch.tensor([1, 0])).loss.isfinite()


def test_cisea_paper_preset_trains_with_augmentation(run_cli, tiny_flags, tiny_t5, tmp_path):
    data = write_csv(tmp_path / "reviews.csv", make_separable_reviews(20))
    flags = ["--preset", "cisea_mrfe_paper", "--max_length", 64, "--max_steps", 1, "--generator", tiny_t5]
    run_cli("train", *tiny_flags, *flags, "--train_file", data, "--output_dir", tmp_path / "model")
    assert read_csv(tmp_path / "model" / "_private" / "augmented.csv")


@pytest.mark.parametrize(
    ("preset", "method", "unused"),
    [
        (
            "cisea_mrfe_paper",
            "cisea_mrfe",
            "label_words negators attenuators emotion_weight supcon_temperature projection_size "
            "early_stopping_patience",
        ),
        ("adaptive_scl_paper", "adaptive_scl", "num_gated_layers num_frozen_layers use_prefix"),
    ],
)
def test_paper_presets_pin_all_defaults(preset, method, unused, monkeypatch):
    paths = [PRESETS[name] for name in (preset, "textbook_training", method)]
    pinned = {key for path in paths for key in yaml.safe_load(path.read_text())}
    custom_pipeline = {field.name for field in fields(ModelArguments)} - {
        "domain",
        "cue_words",
        "lora_rank",
        "lora_alpha",
    }
    assert {*get_config_fields(method), *custom_pipeline, "augment", "repeat_rare_classes"} - pinned == set(
        unused.split()
    )

    settings, chosen, original = parse_flags(["--preset", preset]), {}, defaults.TrainingArguments
    monkeypatch.setattr(
        defaults, "TrainingArguments", lambda *args, **kw: (chosen.update(kw), original(*args, **kw))[1]
    )
    defaults.build_training_arguments(settings.training, settings.model, Path("unused"), 1000, 100)
    change_no_weights = {
        *("output_dir", "use_cpu", "dataloader_pin_memory", "disable_tqdm", "logging_steps"),
        *("per_device_eval_batch_size", "ddp_find_unused_parameters", "save_total_limit", "save_steps", "eval_steps"),
    }
    follow_from_the_preset = {"gradient_accumulation_steps", "save_strategy", "load_best_model_at_end"}
    assert chosen.keys() - pinned == change_no_weights | follow_from_the_preset


def test_imdb_preset_differs_only_in_speed_settings():
    paper, run = (parse_flags(["--preset", name, "imdb"]) for name in ("adaptive_scl_paper", "imdb_adaptive_scl"))
    assert run.model == replace(paper.model, attention_dropout=0, early_stopping_patience=None)
    assert AdaptiveAttnSclConfig(**run.model_config) == AdaptiveAttnSclConfig(**paper.model_config)
    changed = {name for name, value in run.training.items() if paper.training.get(name) != value}
    assert changed == {"num_train_epochs", "eval_strategy", "save_steps", "seed"}


def test_presets_do_not_force_bf16():
    assert not any(parse_flags(["--preset", name]).training.get("bf16") for name in PRESETS)


@pytest.mark.parametrize("preset", ["imdb_headline", "imdb_adaptive_scl"])
def test_imdb_presets_score_full_test_split(preset, run_cli, tiny_backbone, tmp_path):
    for seed, (split, size) in enumerate({"train": 100, "test": 60}.items()):
        write_csv(tmp_path / f"{split}.csv", make_separable_reviews(size, (0, 1), seed))
    tiny = [
        "--backbone",
        tiny_backbone(),
        "--max_length",
        64,
        "--num_frozen_layers",
        1,
        "--cv_folds",
        0,
        "--report",
        "false",
    ]
    run_cli("train", "--preset", preset, *tiny, "--dataset", tmp_path, "--output_dir", tmp_path / "model")
    test = json.loads((tmp_path / "model" / "metrics.json").read_text())["test"]
    assert (test["rows"], list(test["per_class"])) == (60, ["negative", "positive"])


def test_adaptive_paper_layer_counts():
    config = AdaptiveAttnSclConfig(**parse_flags(["--preset", "adaptive_scl_paper"]).model_config)
    assert (config.num_gated_layers, config.num_frozen_layers) == (6, 6)


@pytest.mark.parametrize(("devices", "batch", "steps"), [(1, 16, 4), (2, 16, 2), (8, 8, 1)])
def test_global_batch_size_is_device_invariant(monkeypatch, devices, batch, steps):
    monkeypatch.setattr(defaults.TrainingArguments, "world_size", devices)
    settings = parse_flags(["--preset", "cisea_mrfe_paper", "--use_cpu"])
    args = defaults.build_training_arguments(settings.training, settings.model, Path("unused"), 1000, 0)
    assert (args.per_device_train_batch_size, args.gradient_accumulation_steps) == (batch, steps)


def test_presets_compose(tmp_path):
    (tmp_path / "run.yaml").write_text("preset: [cisea_sade, kernels_3_5_7]\ngradient_accumulation_steps: 2\n")
    settings = parse_flags(["--preset", "cisea_mrfe_paper", "imdb", "--config", str(tmp_path / "run.yaml")])
    assert [settings.model_config[name] for name in ("use_eece", "use_slot", "kernel_sizes")] == [
        False,
        False,
        [3, 5, 7],
    ]
    assert (settings.data.dataset, settings.model.global_batch_size) == ("stanfordnlp/imdb", None)


def test_twitter_preset_drops_neutral(monkeypatch, caplog):
    caplog.set_level("INFO")

    def split(codes, seed):
        rows = make_separable_reviews(60, codes, seed)
        return datasets.Dataset.from_list([{"text": text, "sentiment": code, "user": "x"} for text, code in rows])

    splits = datasets.DatasetDict(train=split((0, 4), 0), test=split((0, 4, 2), 1))
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: splits)
    data = prepare_data(parse_flags(["--preset", "twitter"]))
    assert (data.classes, len(data.held_out["test"])) == (["negative", "positive"], 40)
    assert "skipped 20 with the label '2'" in caplog.text
