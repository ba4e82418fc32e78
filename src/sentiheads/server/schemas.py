"""The bodies of requests and responses, in the formats of text-embeddings-inference and the Inference API."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ..inference.aspects import MAX_ASPECT_CHARACTERS, MAX_ASPECTS

ScoreFunction = Literal["sigmoid", "softmax", "none"]
Text = Annotated[str, Field(min_length=1)]
Phrase = Annotated[str, Field(min_length=1, max_length=MAX_ASPECT_CHARACTERS)]
SingleText = Annotated[list[Text], Field(min_length=1, max_length=1)]


_NON_EMPTY = Field(json_schema_extra={"minItems": 1})  # the route checks it, for status 400


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")  # a misspelled option must not be ignored


class Options(_Body):
    aspects: list[Phrase] | None = Field(
        None,
        min_length=1,
        max_length=MAX_ASPECTS,
        description="Aspects to find and judge, each a name or `name: description`. Adds `aspects`.",
    )
    aspect: Phrase | None = Field(None, description="Classify the texts for this aspect, and not as a whole.")
    domain: Phrase | None = Field(None, description="What the texts review, for a model whose instruction has it.")
    emotions: bool = Field(False, description="Adds `emotions`, for a model that has them.")
    max_error: float | None = Field(None, gt=0, lt=1, description="A tolerable error rate. Adds `needs_review`.")


class PredictRequest(Options):
    inputs: Text | SingleText | Annotated[list[SingleText], _NON_EMPTY] = Field(
        description='A text, or a batch as `[["a"], ["b"]]`. `["a", "b"]` is a pair, which is not supported.',
        examples=["Cold food and a long wait."],
    )
    truncate: bool | None = Field(None, description="With false, a text that is too long is an error.")
    truncation_direction: Literal["Left", "Right", "left", "right"] | None = Field(
        None, description="Accepted and not used: a text is truncated as in the model's training."
    )
    raw_scores: bool = Field(False, description="Give logits in place of probabilities.")

    @field_validator("inputs", mode="before")
    @classmethod
    def reject_pairs(cls, inputs: object) -> object:
        """The error of the union would not name the cause."""
        for item in [inputs, *inputs] if isinstance(inputs, list) else ():
            if isinstance(item, list) and len(item) > 1 and isinstance(item[0], str):
                raise ValueError('a list of texts is a pair, which is not supported. A batch is [["a"], ["b"]]')
        return inputs


class InferenceParameters(Options):
    top_k: int | None = Field(None, ge=1, description="The number of classes to give. By default all.")
    function_to_apply: ScoreFunction | None = Field(None, description="By default, that of the model's task.")
    truncation: bool | None = Field(None, description="With false, a text that is too long is an error.")


class InferenceRequest(_Body):
    inputs: Text | Annotated[list[Text], _NON_EMPTY] = Field(
        description="One or more texts.", examples=["Cold food and a long wait."]
    )
    parameters: InferenceParameters | None = None
    options: dict[str, bool] | None = Field(None, description="Accepted and not used, such as `wait_for_model`.")


class AspectRecord(BaseModel):
    label: str = Field(description="A class, or `not_mentioned`.")
    score: float | None
    quote: str | None = Field(description="The sentences that the aspect was judged on.")


class Record(BaseModel):
    """A class and its score. A text's first record has the highest score, and the optional fields."""

    label: str | None = Field(description="Null if the model classifies only aspects, and `aspect` is not given.")
    score: float | None
    labels: list[str] | None = Field(None, description="Of a multi-label model: those that reach their thresholds.")
    needs_review: bool | None = None
    emotions: dict[str, float] | None = None
    aspects: dict[str, AspectRecord] | None = None


class ErrorResponse(BaseModel):
    error: str
    error_type: str
