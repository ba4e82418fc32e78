"""The `serve` and `demo` functions of the Python API. Each runs until the process is stopped."""

import logging
import os
from pathlib import Path
from typing import Any

from ..arguments import API_KEY_VARIABLE, DemoArguments, InferenceArguments, ServeArguments, build_argument_groups
from ..configuration.errors import InvalidInputError
from ..inference.checkpoints import ModelInfo
from ..inference.classifier import Classifier
from ..utils import require_extra

logger = logging.getLogger(__name__)


def serve(model: str | os.PathLike[str], **arguments: Any) -> None:
    """Serves `model` over HTTP. On SIGTERM or SIGINT, it finishes the requests that it has accepted."""
    serve_arguments, inference_arguments = build_argument_groups(arguments, ServeArguments, InferenceArguments)
    require_extra("serve")
    import uvicorn

    from .app import create_app

    if (api_key := os.environ.get(API_KEY_VARIABLE)) is not None and not (api_key := api_key.strip()):
        raise InvalidInputError(f"{API_KEY_VARIABLE} is empty. Set a key, or unset it to serve without one.")
    if api_key is None and serve_arguments.host not in ("127.0.0.1", "::1", "localhost"):
        logger.warning(
            f"{API_KEY_VARIABLE} is not set, so anyone who reaches {serve_arguments.host} can use the model."
        )
    classifier = Classifier(ModelInfo.load(model, inference_arguments.trust_remote_code), inference_arguments)
    classifier.compute_outputs([{"text": "Warm up.", "aspect": classifier.info.aspect_column}])
    app = create_app(os.fspath(model), classifier, serve_arguments, api_key)
    uvicorn.run(app, host=serve_arguments.host, port=serve_arguments.port, access_log=False)


def demo(model: str | os.PathLike[str], **arguments: Any) -> Path | None:
    """Serves a page to try `model` on. With `space_dir`, it writes a Space's files instead, and returns their path."""
    demo_arguments, inference_arguments = build_argument_groups(arguments, DemoArguments, InferenceArguments)
    require_extra("demo")
    if demo_arguments.space_dir is not None:
        from .space import write_space

        return write_space(os.fspath(model), demo_arguments.space_dir)
    from .page import Demo

    Demo(model, inference_arguments).launch(demo_arguments.host, demo_arguments.port)
    return None
