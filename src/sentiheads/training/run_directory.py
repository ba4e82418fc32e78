"""The output directory: its lock, the state of an interrupted run, and the move that finalizes the model."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..configuration.errors import InvalidInputError
from ..data.training_record import TrainingRecord
from ..inference.checkpoints import validate_files
from ..utils import PRIVATE_DIRECTORY, create_private_directory, move_model, write_json

_IGNORED_FILES = {".gitignore", ".DS_Store", "Thumbs.db", "desktop.ini"}


class RunDirectory:
    """The top level holds only what may be published. All else is under `_private`, which uploads exclude."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()
        self.private = self.path / PRIVATE_DIRECTORY
        self.checkpoint_directory = self.private / "unfinished"  # checkpoints and fold results, deleted at the end
        self.staging_directory = self.checkpoint_directory / "model"
        self.metrics_file = self.path / "metrics.json"  # written last, so it marks a finished model
        self.report_file = self.private / "report.html"
        self._record = self.private / "run.json"
        self._lock = self.private / "run.lock"

    def validate_is_usable(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise FileExistsError(f"--output_dir {self.path} is a file.")
        has_model = any((self.path / name).exists() for name in ("config.json", "model.safetensors", "metrics.json"))
        was_finishing = self.staging_directory.exists() or (
            self.metrics_file.exists() and self.checkpoint_directory.exists()
        )
        if has_model and not was_finishing:
            raise FileExistsError(f"{self.path} already holds a finished model. Choose another --output_dir.")
        if not self._record.exists():
            own_paths = {self.private, self._lock, *self.private.glob("*.partial")}
            found = [*self.path.glob("*"), *self.private.glob("*")]
            if others := sorted(
                path.name for path in found if path not in own_paths and path.name not in _IGNORED_FILES
            ):
                raise FileExistsError(f"{self.path} is not empty: it holds {others[0]}. Choose another --output_dir.")

    @contextmanager
    def acquire_lock(self, record: dict[str, object]) -> Iterator[None]:
        """Locks the directory for the run that `record` describes. Only the same run may resume an unfinished one."""
        create_private_directory(self.path)
        try:
            lock = FileLock(self._lock).acquire(blocking=False)
        except Timeout:
            raise FileExistsError(f"Another run is training in {self.path}. Choose another --output_dir.") from None
        with lock:
            self.validate_is_usable()
            record = json.loads(json.dumps(record))
            has_results = any(self.checkpoint_directory.rglob("*.json")) or any(
                self.checkpoint_directory.glob("fold-*.safetensors")
            )
            if has_results or self.metrics_file.exists():  # otherwise there is nothing to mix with
                validate_files([self._record], f"Delete {self.private} to start the run again.")
                earlier = json.loads(self._record.read_bytes())
                if changed := sorted(name for name in earlier | record if earlier.get(name) != record.get(name)):
                    raise InvalidInputError(
                        f"{self.path} holds an unfinished run that differs in: {', '.join(changed)}. "
                        "Repeat its command to resume it, or choose another --output_dir."
                    )
            write_json(self._record, record)
            self.checkpoint_directory.mkdir(exist_ok=True)
            yield

    def finalize_model(self, metrics: dict[str, Any], record: TrainingRecord) -> None:
        record.save(self.path, self.staging_directory)
        move_model(self.staging_directory, self.path)
        write_json(self.metrics_file, metrics, temporary_directory=self.checkpoint_directory)

    def clean_up(self) -> None:
        if (logs := self.checkpoint_directory / "runs").exists():  # from --report_to tensorboard
            logs.replace(self.private / logs.name)
        shutil.rmtree(self.checkpoint_directory)


def find_latest_complete_checkpoint(directory: Path) -> Path | None:
    for checkpoint in sorted(directory.glob("checkpoint-*"), key=lambda path: -int(path.name.split("-")[-1])):
        try:
            state = json.loads((checkpoint / "trainer_state.json").read_bytes())  # `Trainer` writes this file last
        except (FileNotFoundError, ValueError):
            continue
        # `Trainer` also loads the best checkpoint at the end.
        for path in filter(None, [checkpoint, state.get("best_model_checkpoint")]):
            path = checkpoint.with_name(Path(path).name)
            validate_files(path.glob("*"), f"Delete {path} and repeat the command.")
        return checkpoint
    return None
