"""Uploads a finished model to the Hugging Face Hub."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import HfApi, get_token

from .configuration.errors import InvalidInputError, wrap_library_errors
from .configuration.remote_code import commit_files, create_repository

MODEL_ID_PLACEHOLDER = json.dumps("path/to/this/model")  # in the card. An upload replaces it with the repository's name


@dataclass(frozen=True)
class UploadTarget:
    repository: str
    public: bool = False
    token: str | None = field(default=None, repr=False)
    revision: str | None = None


@contextmanager
def _wrap_hub_errors(description: str, advice: str = "") -> Iterator[None]:
    try:
        with wrap_library_errors(description):
            yield
    except InvalidInputError as error:
        # The Hub's own reason is on a later line of the client's message.
        reason = getattr(error.__cause__, "server_message", None)
        message = f"{description}: {reason}" if reason else str(error)
        raise OSError(f"{message}\n{advice}".strip()) from error


def open_repository(target: UploadTarget, card: str | None = None) -> str:
    """Checks the login, the card's metadata and the visibility, creates what is missing, and returns the full name."""
    if not (token := target.token or get_token()):
        raise PermissionError("You are not logged in to the Hub. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi(token=token)
    with _wrap_hub_errors("Could not check your Hub login", "Check the network, or run `hf auth login`."):
        role = api.whoami().get("auth", {}).get("accessToken", {}).get("role")
    if role == "read":
        raise PermissionError("Your Hub token can only read. Run `hf auth login` with one that can write.")
    if card is not None:
        try:
            api._validate_yaml(card)
        except ValueError as error:
            raise InvalidInputError(f"The Hub rejects the model card's metadata. {error}") from error
    with _wrap_hub_errors(f"Could not open the repository {target.repository}"):
        name = create_repository(target.repository, not target.public, token)
        if target.revision is not None and not target.revision.startswith("refs/pr"):
            api.create_branch(name, branch=target.revision, exist_ok=True)
    return name


def format_retry_advice(directory: Path, target: UploadTarget) -> str:
    command = ["sentiheads", "push", os.path.join(".", directory), target.repository]  # noqa: PTH118
    command += [
        *(["--public"] if target.public else []),
        *([f"--revision={target.revision}"] if target.revision else []),
    ]
    token_advice = " Set HF_TOKEN to the token that you gave." if target.token else ""
    return f"The model in {directory} is complete.{token_advice} To try again: {shlex.join(command)}"


def upload_model(directory: Path, names: Iterable[str], target: UploadTarget, advice: str = "") -> str:
    """Uploads the named files in one commit, so that the repository never holds half a model. Returns its name."""
    contents: dict[str, Path | bytes] = {name: directory / name for name in names}
    card = (directory / "README.md").read_text(encoding="utf-8") if "README.md" in contents else None
    try:
        repository = open_repository(target, card)
    except OSError as error:
        raise OSError(f"{error}\n{advice}".strip()) from error
    if card is not None:
        contents["README.md"] = card.replace(MODEL_ID_PLACEHOLDER, json.dumps(repository)).encode()
    with _wrap_hub_errors("The upload failed", advice):
        commit_files(repository, contents, "Upload the model", target.token, target.revision)
    return repository
