"""On a GPU, transformers would fetch compiled kernels from the Hub for each model that is marked `use_kernels`."""

import pytest
from transformers import AutoModel, PreTrainedModel

from sentiheads import SupConTrainer
from sentiheads.augmentation.t5 import T5
from sentiheads.inference.classifier import Classifier


def uses_hub_kernels(model):
    return any(part.use_kernels for part in model.modules() if isinstance(part, PreTrainedModel))


@pytest.mark.parametrize("preset", ["ci_mrfe", "prefix_only", "adaptive_scl", "plain"])
def test_training_disables_hub_kernels(preset, run_cli, tiny_flags, tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(SupConTrainer, "train", lambda trainer, **_: models.append(trainer.model))
    run_cli("train", *tiny_flags, "--method" if preset == "plain" else "--preset", preset, "--output_dir", tmp_path)
    models.append(Classifier.from_pretrained(tmp_path).model)
    assert list(map(uses_hub_kernels, models)) == [False, False]


def test_t5_disables_hub_kernels(tiny_t5):
    assert not uses_hub_kernels(T5(tiny_t5).model)


def test_hub_kernels_are_opt_in(trained_model_directory):
    assert not uses_hub_kernels(AutoModel.from_pretrained(trained_model_directory))
    assert uses_hub_kernels(AutoModel.from_pretrained(trained_model_directory, use_kernels=True))
