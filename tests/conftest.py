import functools
import gc
import os
import threading

import hypothesis
import pytest
import torch
from huggingface_hub import cached_assets_path, constants

from sentiheads import InstructionTokenizer
from sentiheads.auto_classes import MODEL_CLASSES
from sentiheads.cli.parser import main
from sentiheads.pretrained import adapters, builtin
from sentiheads.training.adapter_training import Stage, train_adapter
from tests.loopback_hub import TOKEN, LoopbackHub
from tests.tiny import (
    BACKBONE_TYPES,
    make_separable_reviews,
    save_adapter_datasets,
    save_tiny_backbone,
    save_tiny_t5,
    write_csv,
)

torch.set_num_threads(1)  # tests run in parallel, and tiny models gain nothing from threads
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _one_thread_in_subprocesses(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    @functools.cache
    def directory(model_type="roberta"):
        path = tmp_path_factory.mktemp(model_type)
        save_tiny_backbone(model_type, path)
        return str(path)

    return directory


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    directory = tmp_path_factory.mktemp("t5")
    save_tiny_t5(directory)
    return str(directory)


@pytest.fixture(params=BACKBONE_TYPES)
def backbone(request, tiny_backbone):
    return tiny_backbone(request.param)


@pytest.fixture(params=MODEL_CLASSES)
def method(request):
    return request.param


@pytest.fixture(scope="session")
def build_model_and_tokenizer():
    def build_pair(method, backbone, is_trained=True, **settings):
        torch.manual_seed(0)
        settings.setdefault("id2label", {0: "negative", 1: "neutral", 2: "positive"})
        model = MODEL_CLASSES[method].from_backbone(backbone, **settings)
        if is_trained:  # moves the gates off zero, where they would hide their own faults
            with torch.no_grad():
                for parameter in model.new_parameters():
                    parameter += 0.1 * torch.randn_like(parameter)
        has_instruction = method == "cisea_mrfe"
        tokenizer = InstructionTokenizer.from_backbone(
            backbone, "movie", use_prefix=has_instruction, use_slot=has_instruction
        )
        return model, tokenizer

    return build_pair


@pytest.fixture(scope="session")
def run_cli():
    return lambda *arguments: main([str(argument) for argument in arguments])


@pytest.fixture(scope="session")
def get_cli_error(run_cli):
    """Runs a command that must fail, and gives its message."""

    def run_failing_command(*arguments):
        with pytest.raises(SystemExit) as stop:
            run_cli(*arguments)
        assert str(stop.value.code).startswith("error: ")
        return stop.value.code

    return run_failing_command


@pytest.fixture(scope="session")
def tiny_flags(tiny_backbone):
    """A schedule on which a tiny random backbone learns `make_separable_reviews`."""
    schedule = ["--learning_rate", "2e-3", "--num_train_epochs", "4"]
    return ["--backbone", tiny_backbone(), *schedule, "--cv_folds", "0", "--disable_tqdm", "--report", "false"]


@pytest.fixture(scope="session")
def trained_model_directory(tmp_path_factory, run_cli, tiny_flags):
    directory = tmp_path_factory.mktemp("trained")
    data = write_csv(directory / "reviews.csv", make_separable_reviews(200))
    run_cli("train", *tiny_flags, "--train_file", data, "--output_dir", directory / "model")
    return directory / "model"


@pytest.fixture(scope="session")
def adapter_data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapter-data")
    save_adapter_datasets(directory)
    return directory


@pytest.fixture(scope="session")
def trained_tiny_adapter(tmp_path_factory, tiny_backbone, adapter_data_directory):
    directory = tmp_path_factory.mktemp("adapters") / "distilroberta-base"
    mix = {"dynasent": [400] * 3, "clothing": [200] * 5, "goemotions": [40] * 7, "mams_terms": [10] * 3, "emoji": 10}
    stage = Stage(mix, seed=0, learning_rate=5e-3, batch_tokens=512)
    adapter = train_adapter(tiny_backbone(), stage, adapter_data_directory, directory)
    (directory / "README.md").write_text("# A tiny adapter\n")
    return adapter


@pytest.fixture
def tiny_adapter(trained_tiny_adapter, monkeypatch):
    """Takes the place of the shipped adapter, so the built-in models have the tiny RoBERTa backbone."""
    root = trained_tiny_adapter.directory.parent
    for module in (adapters, builtin):
        monkeypatch.setattr(module, "ADAPTER_DIRECTORY", root)
    monkeypatch.setattr(builtin, "cached_assets_path", functools.partial(cached_assets_path, assets_dir=root / "cache"))
    return trained_tiny_adapter


@pytest.fixture
def hub(monkeypatch):
    with LoopbackHub() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # it caches the endpoint
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", os.devnull)
        # A timeout that was set for the real Hub can be too long for the client's poll.
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
        for name, value in {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1"}.items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()


def pytest_collection_finish():
    gc.freeze()  # every training run collects garbage, which would traverse all the imported modules
