"""Writes the files of a Hugging Face Space that runs the demo page."""

import importlib
import shutil
from importlib.metadata import requires, version
from pathlib import Path

from huggingface_hub import SpaceCardData
from huggingface_hub.utils import validate_repo_id

from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..data.readers import is_hub_name
from ..pretrained.builtin import BUILTIN_MODELS, BUILTIN_PREFIX
from ..templating import format_inline_code
from ..utils import create_model_directory, validate_new_directory

# These are beside the package in a clone, and inside it in a wheel.
_MAPPED_PACKAGES = ("configuration", "tokenization", "modeling", "recipes", "model_cards")


def _copy_package(directory: Path) -> None:
    """The Space gets its own copy, since a package index might serve another project under our name."""
    ignore = shutil.ignore_patterns("__pycache__", *{model.adapter_name for model in BUILTIN_MODELS.values()})
    for name in ("sentiheads", *(f"sentiheads.{name}" for name in _MAPPED_PACKAGES)):
        source = Path(str(importlib.import_module(name).__file__)).parent
        shutil.copytree(source, directory.joinpath(*name.split(".")), ignore=ignore, dirs_exist_ok=True)


def write_space(model: str, space_dir: str) -> Path:
    if not is_hub_name(model) or model.startswith(BUILTIN_PREFIX):
        raise InvalidInputError(f"A Space needs a Hub id, not {model}. Publish the model with `sentiheads push`.")
    with wrap_library_errors("A Space needs a Hub id"):
        validate_repo_id(model)
    card = SpaceCardData(
        title=model.split("/")[-1],
        sdk="gradio",
        sdk_version=version("gradio"),
        app_file="app.py",
        models=[model],
        python_version="3.11",
    )
    requirements = [line for line in requires("sentiheads") or () if ";" not in line] + ["captum"]
    files = {
        "README.md": f"---\n{card.to_yaml()}\n---\n\nA `sentiheads` demo of {format_inline_code(model)}.\n",
        "app.py": f'import sentiheads\n\nsentiheads.demo({model!r}, host="0.0.0.0")\n',
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
    }
    with create_model_directory(destination := validate_new_directory(space_dir)) as directory:
        _copy_package(directory)
        for name, content in files.items():
            (directory / name).write_text(content, encoding="utf-8")
    return destination
