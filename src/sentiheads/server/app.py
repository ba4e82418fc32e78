"""The HTTP routes of text-embeddings-inference and the Inference API, with authentication, limits and metrics."""

import logging
import secrets
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any

import prometheus_client as prometheus
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException

from ..arguments import ServeArguments
from ..configuration.errors import InvalidInputError, NonFiniteOutputError
from ..inference.checkpoints import get_display_name
from ..inference.classifier import Classifier
from .batching import Batcher, QueueFullError
from .schemas import ErrorResponse, InferenceParameters, InferenceRequest, PredictRequest, Record
from .scoring import Job, Records, score_jobs

_ERROR_TYPES = {400: "Empty", 401: "Unauthorized", 422: "Validation", 424: "Backend", 429: "Overloaded"}
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    **{status: {"model": ErrorResponse, "description": name} for status, name in _ERROR_TYPES.items()},
    413: {"description": "The body exceeds `--max_payload_bytes`."},
}

logger = logging.getLogger(__name__)


class _Service:
    """Runs jobs, counts them, and turns their failures into HTTP errors."""

    def __init__(self, classifier: Classifier, arguments: ServeArguments) -> None:
        self.classifier, self.max_request_texts = classifier, arguments.request_text_limit
        self.batcher = Batcher(self._score_batch, arguments.max_queue_texts)
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter("te_request_count", "Valid prediction requests.", registry=registry)
        self.successes = prometheus.Counter("te_request_success", "Answered requests.", registry=registry)
        self.failures = prometheus.Counter("te_request_failure", "Errors, by type.", ["err"], registry=registry)
        self.durations = prometheus.Histogram("te_request_duration", "Seconds in a request.", registry=registry)
        self.batch_sizes = prometheus.Histogram(
            "te_batch_next_size", "Texts in a batch.", buckets=[2**power for power in range(9)], registry=registry
        )
        queue_size = prometheus.Gauge("te_queue_size", "Texts that are waiting or running.", registry=registry)
        queue_size.set_function(lambda: self.batcher.queue_size)

    def _score_batch(self, jobs: Sequence[Job]) -> list[Records | Exception]:
        self.batch_sizes.observe(sum(len(job.texts) for job in jobs))
        return score_jobs(self.classifier, jobs)

    async def run_job(self, job: Job) -> Records:
        if not job.texts:
            raise HTTPException(400, "`inputs` has no text.")
        if job.size > self.max_request_texts:
            raise HTTPException(
                422, f"The request has {job.size} texts, aspects included, and the limit is {self.max_request_texts}."
            )
        self.requests.inc()
        try:
            with self.durations.time():
                records = await self.batcher.submit(job)
        except QueueFullError as error:
            raise HTTPException(429, str(error), {"Retry-After": "1"}) from None
        except Exception as error:
            if isinstance(error, InvalidInputError) and not isinstance(error, NonFiniteOutputError):
                raise HTTPException(422, str(error)) from None
            # Without the message, which may quote a text.
            logger.error(f"{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}")
            raise HTTPException(424, f"The model failed with {type(error).__name__}.") from None
        self.successes.inc()
        return records

    async def build_error_response(self, _: Request, error: Exception) -> Response:
        if isinstance(error, RequestValidationError):
            problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:3])
            error = HTTPException(422, "; ".join(problems))
        assert isinstance(error, HTTPException)
        error_type = _ERROR_TYPES.get(error.status_code, "Validation")
        self.failures.labels(error_type.lower()).inc()
        message = error.detail.encode(errors="backslashreplace").decode()
        return JSONResponse({"error": message, "error_type": error_type}, error.status_code, error.headers)


def _build_info(model: str, classifier: Classifier, arguments: ServeArguments) -> dict[str, Any]:
    classes = dict(enumerate(classifier.classes))
    return {
        "model_id": get_display_name(model),
        "model_sha": None,
        "model_dtype": "export" if classifier.model is None else str(classifier.model.dtype).removeprefix("torch."),
        "model_type": {"classifier": {"id2label": classes, "label2id": {name: key for key, name in classes.items()}}},
        "max_concurrent_requests": arguments.max_queue_texts,
        "max_input_length": classifier.max_length,
        "max_batch_tokens": classifier.backend.batch_token_budget,
        "max_client_batch_size": arguments.request_text_limit,
        "auto_truncate": True,
        "tokenization_workers": 1,
        "version": version("sentiheads"),
        "emotions": classifier.emotion_task and classifier.emotion_task.classes,
    }


def create_app(model: str, classifier: Classifier, arguments: ServeArguments, api_key: str | None = None) -> FastAPI:
    service = _Service(classifier, arguments)
    app = FastAPI(
        title="sentiheads",
        version=version("sentiheads"),
        max_body_size=arguments.max_payload_bytes,
        exception_handlers=dict.fromkeys([HTTPException, RequestValidationError], service.build_error_response),
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )

    async def authenticate(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
        if not secrets.compare_digest(credentials.credentials.encode("latin-1"), str(api_key).encode()):
            raise HTTPException(401, "The API key is wrong.", {"WWW-Authenticate": "Bearer"})

    router = APIRouter(dependencies=[Depends(authenticate)] if api_key else [], responses=_ERROR_RESPONSES)

    @router.post("/predict", response_model=list[Record] | list[list[Record]])
    async def predict(body: PredictRequest) -> Response:
        """The format of text-embeddings-inference: flat for one text, and nested for a batch."""
        items = [body.inputs] if isinstance(body.inputs, str) else body.inputs
        texts = [item if isinstance(item, str) else item[0] for item in items]
        job = Job(texts, body, "none" if body.raw_scores else None, allows_truncation=body.truncate is not False)
        records = await service.run_job(job)
        return JSONResponse(records[0] if isinstance(items[0], str) else records)

    @router.post("/", response_model=list[list[Record]])
    async def classify_texts(body: InferenceRequest) -> Response:
        """The format of the Inference API: a list of records for each text."""
        texts, options = [body.inputs] if isinstance(body.inputs, str) else body.inputs, body.parameters
        options = options or InferenceParameters.model_validate({})
        job = Job(texts, options, options.function_to_apply, options.top_k, options.truncation is not False)
        return JSONResponse(await service.run_job(job))

    @router.get("/info")
    async def get_info() -> dict[str, Any]:
        return _build_info(model, classifier, arguments)

    @app.get("/health", response_class=Response)
    async def get_health() -> Response:
        return Response()

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        return Response(prometheus.generate_latest(service.registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    app.include_router(router)
    return app
