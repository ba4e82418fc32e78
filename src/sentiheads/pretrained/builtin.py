"""The built-in models. Each is an adapter merged into its backbone, and cached as an ordinary checkpoint."""

import hashlib
import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from filelock import FileLock
from huggingface_hub import cached_assets_path

from .._compat import suppress_loading_reports
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..configuration.lexicon import SENTIMENT_SCALES
from ..modeling.modeling_cisea_mrfe import CiseaMrfeForSequenceClassification
from ..tokenization.tokenization_instruction import InstructionTokenizer
from ..utils import move_model
from .adapters import ADAPTER_DIRECTORY, CARD_FILE, EMOTION_NAMES, SCALE_OUTPUTS, WEIGHTS_FILE, SentimentAdapter

BUILTIN_PREFIX = "builtin:"


class BuiltinModel(NamedTuple):
    adapter_name: str
    classes: tuple[str, ...]


BUILTIN_MODELS = {
    "builtin:sentiment": BuiltinModel("distilroberta-base", ("negative", "neutral", "positive")),
    "builtin:binary": BuiltinModel("distilroberta-base", ("negative", "positive")),
    "builtin:stars": BuiltinModel("distilroberta-base", ("1", "2", "3", "4", "5")),
    "builtin:sentiment-base": BuiltinModel("roberta-base", ("negative", "neutral", "positive")),
    "builtin:binary-base": BuiltinModel("roberta-base", ("negative", "positive")),
    "builtin:stars-base": BuiltinModel("roberta-base", ("1", "2", "3", "4", "5")),
    "builtin:multilingual": BuiltinModel("xlm-roberta-base", ("negative", "neutral", "positive")),
}


def load_builtin_adapter(name: str) -> SentimentAdapter:
    if name not in BUILTIN_MODELS:
        raise InvalidInputError(f"There is no built-in model {name!r}. Use one of: {', '.join(BUILTIN_MODELS)}.")
    return SentimentAdapter.load(ADAPTER_DIRECTORY / BUILTIN_MODELS[name].adapter_name)


def _save_checkpoint(adapter: SentimentAdapter, classes: tuple[str, ...], directory: Path) -> None:
    backbone = adapter.config.backbone
    with wrap_library_errors(f"Cannot load {backbone}, which a built-in model downloads from the Hub on first use"):
        tokenizer = InstructionTokenizer.from_backbone(
            backbone, template=adapter.config.template, aspect_template=adapter.config.aspect_template
        )
    # The caller's random numbers must not depend on the cache.
    with suppress_loading_reports(), torch.random.fork_rng(devices=[]):
        model = CiseaMrfeForSequenceClassification.from_backbone(
            backbone,
            id2label=dict(enumerate(classes)),
            label_words=list(SENTIMENT_SCALES[len(classes)]),
            emotion_names=EMOTION_NAMES,
        )
    adapter.apply_to(model, SCALE_OUTPUTS[len(classes)])
    model.config.languages = adapter.config.languages
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    shutil.copyfile(adapter.directory / CARD_FILE, directory / CARD_FILE)


def resolve_builtin_model(name: str) -> str:
    """The directory of a built-in model's checkpoint, which is built on first use. Any other name is unchanged."""
    if not name.startswith(BUILTIN_PREFIX):
        return name
    adapter = load_builtin_adapter(name)
    digest = hashlib.sha256((adapter.directory / WEIGHTS_FILE).read_bytes()).hexdigest()
    directory = cached_assets_path(
        "sentiheads", f"{version('sentiheads')}-{digest[:12]}", name.removeprefix(BUILTIN_PREFIX)
    )
    if not (directory / "config.json").exists():
        with FileLock(directory.with_suffix(".lock")), TemporaryDirectory(dir=directory.parent) as staging_name:
            if not (directory / "config.json").exists():  # another process may have built it meanwhile
                _save_checkpoint(adapter, BUILTIN_MODELS[name].classes, Path(staging_name))
                adapter.training_record.save(directory, Path(staging_name))
                move_model(Path(staging_name), directory)
    return str(directory)
