"""Flags, presets and the schedule that fills their gaps."""

import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import TrainingArguments

from sentiheads.arguments import ModelArguments
from sentiheads.configuration.errors import InvalidInputError
from sentiheads.training.config import PRESETS, TrainingConfig, resolve_mapping
from sentiheads.training.defaults import build_training_arguments
from tests.helpers import parse_flags


def test_settings_precedence(tmp_path):
    (tmp_path / "run.yaml").write_text("\ufefflearning_rate: 1e-4\nmax_length: 64\nkernel_sizes: [3, 5]\n", "utf-8")
    presets = ["--preset", "adaptive_scl_paper", "cisea_mrfe_paper"]
    flags = ["--max_length", "32", "--method", "cisea_mrfe", "--config", str(tmp_path / "run.yaml")]
    settings = parse_flags([*flags, *presets])
    assert (settings.training["num_train_epochs"], settings.training["learning_rate"]) == (20, 1e-4)
    assert settings.model.max_length == 32
    assert settings.model_config["kernel_sizes"] == [3, 5]
    assert settings.model_config["use_slot"] is False
    assert "use_gating" not in settings.model_config


@pytest.mark.parametrize("preset", PRESETS)
def test_null_resets_preset_settings(tmp_path, preset):
    (tmp_path / "run.yaml").write_text("".join(f"{name}: null\n" for name in resolve_mapping({"preset": preset}, "")))
    assert parse_flags(["--preset", preset, "--config", str(tmp_path / "run.yaml")]) == parse_flags([])


def test_null_resets_only_its_setting(tmp_path):
    (tmp_path / "run.yaml").write_text("preset:\ngradient_accumulation_steps:\nmax_length:\n")
    flags = ["--preset", "imdb_adaptive_scl", "--max_length", "64"]
    assert parse_flags([*flags, "--config", str(tmp_path / "run.yaml")]) == parse_flags(flags)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("learning_rat: 1", "learning_rat"),
        ("seeed:", "seeed"),
        ("max_length: long", "max_length"),
        ("- a", "lines"),
        ("seed: 1\nseed: 2", "repeated"),
    ],
)
def test_invalid_yaml_is_rejected(tmp_path, content, message):
    (tmp_path / "run.yaml").write_text(content)
    with pytest.raises(ValueError, match=f"run.yaml.*{message}"):
        parse_flags(["--config", str(tmp_path / "run.yaml")])


def build_arguments(rows, validation_rows=1000, **given):
    return build_training_arguments({"use_cpu": True, **given}, ModelArguments(), Path("unused"), rows, validation_rows)


@pytest.mark.parametrize("rows", [64, 500, 4000, 25_000])
def test_default_step_count_is_bounded(rows):
    args = build_arguments(rows)
    # In the tuning studies, 128 steps did no better than 64.
    assert 64 <= args.num_train_epochs * math.ceil(rows / args.train_batch_size) <= 2000
    assert args.save_steps <= 500


def test_small_validation_split_selects_no_checkpoint():
    assert build_arguments(4000).load_best_model_at_end
    assert not build_arguments(64, validation_rows=8).load_best_model_at_end
    assert build_arguments(64, validation_rows=8, eval_strategy="epoch").load_best_model_at_end


@pytest.mark.parametrize("native", [True, False])
def test_hardware_defaults(monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    args = build_arguments(1000)
    assert (args.bf16, args.optim, args.train_sampling_strategy) == (native, "adamw_torch_fused", "group_by_length")
    assert not build_arguments(1000, bf16=False).bf16


def test_yaml_booleans_and_numbers_stay_text(tmp_path):
    (tmp_path / "run.yaml").write_text(
        "class_names: [no, yes, 1.10, 010, '-', --seed]\nlanguage: no\ndomain: 12:30\nlora: on\nuse_slot: no\n"
        "lr_scheduler_kwargs: {min_lr: 1e-6, verbose: false}\n"
    )
    config = parse_flags(["--config", tmp_path / "run.yaml"])
    assert config.labels.class_names == ["no", "yes", "1.10", "010", "-", "--seed"]
    assert (config.output.language, config.model.domain) == (["no"], "12:30")
    assert (config.model.lora, config.model_config["use_slot"]) == (True, False)
    assert json.loads(config.training["lr_scheduler_kwargs"]) == {"min_lr": 1e-6, "verbose": False}


WORDS = st.sampled_from(
    ["no", "yes", "On", "off", "true", "y", "1.10", "007", "0x1F", "1_000", "1e3", "12:30", "2024-01-02", ".inf", "4"]
) | st.text("abé019._", min_size=1, max_size=5).filter(lambda word: word != "...")
BOOLEANS = st.sampled_from(["true", "False", "yes", "no", "1", "0"])
SETTING_TEXTS = {
    "class_names": st.lists(WORDS, min_size=1, max_size=3),
    "negators": st.lists(WORDS, min_size=1, max_size=3),
    "kernel_sizes": st.lists(st.sampled_from(["1", "03", "010"]), min_size=1, max_size=3),
    "domain": WORDS,
    "text_column": WORDS,
    "seed": st.sampled_from(["7", "010", "1_000"]),
    "learning_rate": st.sampled_from(["1e-4", "2.0e-5", "0.10", "1"]),
    "calibrate": BOOLEANS,
    "bf16": BOOLEANS,
    "use_slot": BOOLEANS,
}


@given(st.fixed_dictionaries({}, optional=SETTING_TEXTS))
def test_yaml_flags_and_keywords_give_equal_settings(tmp_path, values):
    lines = [
        f"{name}: [{', '.join(value)}]" if isinstance(value, list) else f"{name}: {value}"
        for name, value in values.items()
    ]
    (tmp_path / "run.yaml").write_text("\n".join(lines), encoding="utf-8")
    flags = [
        part
        for name, value in values.items()
        for part in [f"--{name}", *(value if isinstance(value, list) else [value])]
    ]
    assert (
        parse_flags(["--config", tmp_path / "run.yaml"]) == parse_flags(flags) == TrainingConfig.from_keywords(**values)
    )


def test_misspelled_flag_gets_suggestion():
    with pytest.raises(InvalidInputError, match=r"Did you mean --learning_rate\?"):
        parse_flags(["--lerning_rate", "1"])
    with pytest.raises(InvalidInputError, match=r"Did you mean cv_folds\?"):
        TrainingConfig.from_keywords(cv_fold=5)


@pytest.mark.parametrize(("row_count", "process_count", "batch_size"), [(64, 4, 2), (2000, 8, 2), (1_000_000, 8, 16)])
def test_processes_share_default_batch_of_small_run(monkeypatch, row_count, process_count, batch_size):
    monkeypatch.setattr(TrainingArguments, "world_size", process_count)
    assert build_arguments(row_count).per_device_train_batch_size == batch_size


def test_visible_gpus_do_not_multiply_batch(monkeypatch):
    initialize = TrainingArguments.__post_init__
    monkeypatch.setattr(TrainingArguments, "__post_init__", lambda self: (initialize(self), setattr(self, "_n_gpu", 4)))
    assert build_arguments(64).train_batch_size == 8
