"""An export with the pipeline's interface."""

import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, cast

from ..configuration.errors import InvalidInputError
from ..modeling.inference import Backend, Outputs
from ..modeling.pipeline_text_classification import LengthBatchedPipeline
from .cascade import STAGE, STAGE_NAMES
from .checkpoints import is_export
from .classifier import Classifier


class ExportedPipeline(LengthBatchedPipeline):
    """
    Takes the pipeline's inputs and options, and returns its records. Those of a `--fast` export also have a `stage`.

    Args:
        folder: The directory that `sentiheads export` wrote.
        options: Defaults for each call, such as `top_k` or `max_error`.
    """

    def __init__(self, folder: str | os.PathLike[str], batch_size: int | None = None, **options: object) -> None:
        # The stock constructor only moves a PyTorch model to a device, and there is none.
        if not is_export(os.fspath(folder)):
            raise InvalidInputError(f"{folder} is not a directory that `sentiheads export` wrote.")
        self._classifier = Classifier.from_pretrained(folder)
        self.model: Any = SimpleNamespace(config=self._classifier.config)
        self.tokenizer, self._batch_size = cast(Any, self._classifier.tokenizer), batch_size
        self._preprocess_params, _, self._postprocess_params = self._sanitize_parameters(**options)

    def __repr__(self) -> str:
        return f"ExportedPipeline({self.model.config.name_or_path!r})"

    def _get_backend(self) -> Backend:
        return self._classifier.backend

    def _select_threshold(self, max_error: float) -> float:
        return self._classifier.select_threshold(max_error)

    def _build_extra_fields(self, outputs: Outputs, options: Mapping[str, Any]) -> list[dict[str, Any]]:
        rows = super()._build_extra_fields(outputs, options)
        for row, index in zip(rows, outputs.get(STAGE, ()), strict=False):
            row[STAGE] = STAGE_NAMES[index]
        return rows
