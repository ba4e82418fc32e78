"""`Trainer`'s uploads, without the rest of the output directory."""

import copy
import json
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import HfApi
from peft import PeftModel
from transformers import Trainer
from transformers.modelcard import TrainingSummary
from transformers.utils import PushInProgress

from ..configuration.remote_code import commit_files, create_repository

# What resuming needs. Not `training_args.bin`, a pickle with the token and local paths, nor PEFT's README.
_CHECKPOINT_FILE_PATTERN = re.compile(
    r".*\.(safetensors|py)|(optimizer|scheduler|scaler)\.pt|rng_state(_\d+)?\.pth"
    r"|(config|adapter_config|tokenizer|tokenizer_config|trainer_state|model\.safetensors\.index)\.json"
)
_LOCAL_PATH_KEYS = {"trainer_state.json": "best_model_checkpoint", "adapter_config.json": "base_model_name_or_path"}


def _stage_checkpoint(checkpoint: Path, destination: Path) -> None:
    """Copies, since the checkpoint may be rotated away during the upload."""
    destination.mkdir()
    for path in checkpoint.iterdir():
        if path.name in _LOCAL_PATH_KEYS:
            content = json.loads(path.read_bytes()) | {_LOCAL_PATH_KEYS[path.name]: None}
            (destination / path.name).write_text(json.dumps(content, indent=2), encoding="utf-8")
        elif _CHECKPOINT_FILE_PATTERN.fullmatch(path.name):
            shutil.copyfile(path, destination / path.name)


class HubUploadTrainer(Trainer):
    """The stock upload takes every file in the output directory, and a pickle of the arguments with paths and token."""

    push_in_progress: Any

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        super().init_hf_repo(token, private)
        if self.is_world_process_zero() and (self.args.hub_private_repo if private is None else private):
            create_repository(str(self.hub_model_id), is_private=True, token=token or self.args.hub_token)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card_options: Any,
    ) -> Any:
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if self.hub_model_id is None or private:
            self._finish_current_push()
            self.init_hf_repo(token=token, private=private)
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        self._finish_current_push()
        upload = self._start_upload(commit_message or "End of training", token, revision, card_options)
        return upload.result() if blocking else upload

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy == "end" or not self.is_world_process_zero():
            return
        if self.push_in_progress is not None and not self.push_in_progress.is_done():
            if not self.args.hub_always_push:
                return
            self._finish_current_push()
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        checkpoint = Path(checkpoint_folder) if self.args.hub_strategy in ("checkpoint", "all_checkpoints") else None
        message = f"Training in progress, step {self.state.global_step}"
        uploads: Any = [self._start_upload(message, None, None, {}, checkpoint)]
        self.push_in_progress = PushInProgress(uploads)

    def _start_upload(
        self,
        message: str,
        token: str | None,
        revision: str | None,
        card_options: dict[str, object],
        checkpoint: Path | None = None,
    ) -> Any:
        model: Any = self.model
        if isinstance(model, PeftModel):  # an adapter alone carries neither its base nor our code
            model = copy.deepcopy(model).merge_and_unload()
        staging = TemporaryDirectory()
        directory = Path(staging.name)
        for part in (model, self.processing_class or getattr(self.data_collator, "tokenizer", None)):
            if part is not None:
                part.save_pretrained(directory)
        # Not `create_model_card`, to which PEFT adds the base model's local path.
        card = TrainingSummary.from_trainer(
            self, **{"model_name": str(self.hub_model_id).split("/")[-1], **card_options}
        )
        (directory / "README.md").write_text(card.to_model_card(), encoding="utf-8")
        if checkpoint is not None:
            _stage_checkpoint(
                checkpoint,
                directory / ("last-checkpoint" if self.args.hub_strategy == "checkpoint" else checkpoint.name),
            )
        files = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
        arguments = (
            str(self.hub_model_id),
            files,
            message,
            token or self.args.hub_token,
            revision or self.args.hub_revision,
        )
        upload = HfApi().run_as_future(commit_files, *arguments)
        upload.add_done_callback(lambda _: staging.cleanup())
        return upload
