"""Atomic file writes, and checks for optional dependencies."""

import difflib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm.auto import tqdm

PRIVATE_DIRECTORY = "_private"  # for all that holds or identifies the user's texts

EXTRAS = {
    "demo": ("captum", "gradio"),
    "explain": ("captum",),
    "onnx": ("onnx", "onnxruntime"),
    "onnx-int8": ("nncf", "onnx", "onnxruntime"),
    "openvino": ("nncf", "onnx", "openvino"),
    "report": ("matplotlib",),
    "serve": ("fastapi", "prometheus_client", "uvicorn"),
}


@contextmanager
def open_atomic(path: Path, temporary_directory: Path | None = None) -> Iterator[IO[bytes]]:
    """
    A file whose content replaces `path` if the block ends without an error.

    A symbolic link is followed, and an existing file keeps its mode and, where permitted, its owner.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = temporary_directory or path.parent
    # The operating system deletes this file even if the process is killed, which may be hours into the writing.
    with TemporaryFile(dir=temporary_directory) as content:
        yield content
        content.seek(0)
        partial_path = temporary_directory / f"{path.name[:100]}.{secrets.token_hex(4)}.partial"
        try:
            with partial_path.open("xb") as copy:
                if path.exists():  # before any content, which a private file's copy must not expose
                    with suppress(AttributeError, PermissionError):
                        os.chown(partial_path, path.stat().st_uid, path.stat().st_gid)
                    shutil.copymode(path, partial_path)
                shutil.copyfileobj(content, copy)
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)


def create_private_directory(model_directory: Path) -> Path:
    """`hf upload` and git send every file of a directory, unless its top-level .gitignore excludes it."""
    (directory := model_directory / PRIVATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    gitignore, rule = model_directory / ".gitignore", f"/{PRIVATE_DIRECTORY}/".encode()
    lines = gitignore.read_bytes().splitlines() if gitignore.exists() else []
    if rule not in lines:
        gitignore.write_bytes(b"\n".join([*lines, rule, b""]))
    return directory


def move_model(source: Path, destination: Path) -> None:
    """Moves config.json last, so that nothing loads the directory before it is complete."""
    destination.mkdir(exist_ok=True)
    for path in sorted(source.iterdir(), key=lambda path: path.name == "config.json"):
        if path.suffix == ".safetensors":  # safetensors writes mode 0600, which a server's account cannot read
            shutil.copymode(source / "config.json", path)
        path.replace(destination / path.name)


def validate_new_directory(output_dir: str) -> Path:
    path = Path(output_dir).expanduser().resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(f"{output_dir} is not an empty directory. Choose another --output_dir.")
    return path


@contextmanager
def create_model_directory(destination: Path) -> Iterator[Path]:
    """A staging directory, whose files move to `destination` if the block ends without an error."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=destination.parent, prefix=f"{destination.name}.", suffix=".partial") as name:
        yield Path(name)
        move_model(Path(name), destination)


def write_json(path: Path, value: object, temporary_directory: Path | None = None) -> None:
    with open_atomic(path, temporary_directory) as file:
        file.write(json.dumps(value, indent=2, allow_nan=False).encode() + b"\n")


def get_install_hint(extra: str) -> str | None:
    """None if the extra is installed."""
    if all(map(find_spec, EXTRAS[extra])):
        return None
    return f'The `{extra}` extra is not installed. In a clone of sentiheads, run: pip install ".[{extra}]"'


def require_extra(extra: str) -> None:
    if (advice := get_install_hint(extra)) is not None:
        raise ModuleNotFoundError(advice)


def create_progress_bar(description: str | None, total: int, unit: str = "row") -> "tqdm":
    """Hidden without a `description`, and for work that takes under a second. It is removed when the work ends."""
    from tqdm.auto import tqdm  # slow to import in a notebook, and not needed for --help

    return tqdm(
        desc=description, total=total, unit=unit, smoothing=0, delay=1, leave=False, disable=description is None
    )


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    matches = difflib.get_close_matches(name, list(candidates), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""
