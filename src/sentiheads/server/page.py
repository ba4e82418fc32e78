"""The Gradio page. No component that shows a user's text renders HTML or Markdown."""

import html
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio

from ..arguments import InferenceArguments, ReadArguments
from ..configuration.errors import InvalidInputError
from ..inference.aspects import Aspect, parse_aspects
from ..inference.checkpoints import ModelInfo, get_display_name
from ..inference.classifier import Classifier
from ..inference.explainer import Explainer
from ..inference.file_prediction import PredictionInput, write_predictions
from ..modeling.tasks import MultiLabelTask
from ..templating import format_inline_code
from ..tokenization.preprocessing import validate_text_size

MAX_UPLOAD_SIZE = "50mb"
UPLOAD_LIFETIME_SECONDS = 3600
MAX_SHOWN_CLASSES = 7
MIN_SHOWN_ATTRIBUTION = 0.05  # of the largest


@contextmanager
def _show_input_errors(upload: str | None = None) -> Iterator[None]:
    try:
        yield
    except (InvalidInputError, OSError) as error:
        message = str(error).replace(upload, Path(upload).name) if upload else str(error)
        raise gradio.Error(html.escape(message), print_exception=False) from None  # it renders HTML


def _parse_aspect_field(field: str) -> list[Aspect]:
    return parse_aspects([item for item in field.split(",") if item.strip()] or None)


class Demo:
    def __init__(self, model: str | os.PathLike[str], arguments: InferenceArguments) -> None:
        info = ModelInfo.load(model, arguments.trust_remote_code)
        self.name = get_display_name(model)
        self.classifier = Classifier(info, arguments)
        is_explainable = info.has_instruction_tokenizer and not info.is_export
        self.explainer = Explainer(info.name, arguments.device) if is_explainable else None

    def _compute_attributions(self, text: str, aspect: str | None) -> list[tuple[str, float | None]]:
        if self.explainer is None:
            return []
        explanation, spans = self.explainer(text, aspect=aspect), []
        for word in explanation.words:
            size = explanation.get_relative_attribution(word)
            spans += [
                (word.text, None if size < MIN_SHOWN_ATTRIBUTION else size * (1 if word.share > 0 else -1)),
                (" ", None),
            ]
        return spans

    def classify_text(self, text: str, aspect_field: str) -> tuple[Any, ...]:
        """The classes, the attributions, the aspects and the emotions."""
        classifier = self.classifier
        with _show_input_errors():
            validate_text_size(text)
            aspects = _parse_aspect_field(aspect_field)
            if not text.strip() or (classifier.info.aspect_column and not aspects):
                raise InvalidInputError("Type a text, and at least one aspect." if text.strip() else "Type a text.")
            # A model that was trained on aspects classifies the text for the first.
            aspect = aspects[0].name if classifier.info.aspect_column else None
            outputs, lines = classifier.compute_outputs([{"text": text, "aspect": aspect}]), []
            if aspects and not isinstance(classifier.task, MultiLabelTask):
                predictions = classifier.predict_aspects([{"text": text}], aspects)
                for (name, _), ((label, score, quote),) in zip(aspects, predictions, strict=True):
                    lines.append(
                        f"{name}: not mentioned" if score is None else f"{name}: {label} ({score:.0%}). {quote}"
                    )
            classes, emotions = (
                task
                and dict(
                    zip(task.classes, task.compute_probabilities(outputs[task.output_name])[0].tolist(), strict=True)
                )
                for task in (classifier.task, classifier.emotion_task)
            )
            return classes, self._compute_attributions(text, aspect), "\n".join(lines), emotions

    def classify_file(self, upload: str | None, text_column: str, encoding: str, aspect_field: str) -> str:
        """Writes the predictions beside the upload, where Gradio deletes both."""
        with _show_input_errors(upload):
            if upload is None:
                raise InvalidInputError("Upload a file.")
            arguments = ReadArguments(text_column.strip() or None, encoding=encoding.strip() or "utf-8")
            aspects = _parse_aspect_field(aspect_field)
            data = PredictionInput.scan(upload, self.classifier.info, arguments, bool(aspects))
            columns = self.classifier.get_prediction_columns(data.table.columns, None, False, aspects)
            output = Path(upload).with_name(f"{Path(upload).stem[:100]}_predictions.csv")
            write_predictions(output, data, columns, data.iter_predictions(self.classifier, columns))
            return str(output)

    def build_page(self) -> gradio.Blocks:
        has_aspects = self.classifier.info.supports_aspects
        aspect_options: dict[str, Any] = {
            "label": "Aspects, separated by commas",
            "placeholder": "food, service, price",
            "visible": has_aspects,
        }
        lifetime = (UPLOAD_LIFETIME_SECONDS // 6, UPLOAD_LIFETIME_SECONDS)
        with gradio.Blocks(title="sentiheads", analytics_enabled=False, delete_cache=lifetime) as page:
            gradio.Markdown(f"## {format_inline_code(self.name)}", latex_delimiters=[])
            with gradio.Tab("Text"), gradio.Row():
                with gradio.Column(scale=3):
                    text_inputs = [gradio.Textbox(label="Text", lines=3), gradio.Textbox(**aspect_options)]
                    text_button = gradio.Button("Classify", variant="primary")
                    attributions = gradio.HighlightedText(
                        label="Words for (red) and against (purple) the top class", visible=self.explainer is not None
                    )
                    aspects = gradio.Textbox(label="Sentiment by aspect", interactive=False, visible=has_aspects)
                with gradio.Column(scale=2):
                    classes = gradio.Label(label="Classes", num_top_classes=MAX_SHOWN_CLASSES)
                    emotions = gradio.Label(
                        label="Emotions", num_top_classes=3, visible=self.classifier.emotion_task is not None
                    )
            with gradio.Tab("File"):
                upload = gradio.File(label="CSV, TSV, JSON, JSON Lines, Parquet, xlsx or text")
                with gradio.Row():
                    file_inputs = [
                        upload,
                        gradio.Textbox(label="Text column, where it is not obvious"),
                        gradio.Textbox("utf-8", label="Encoding"),
                        gradio.Textbox(**aspect_options),
                    ]
                file_button = gradio.Button("Classify the file", variant="primary")
                download = gradio.File(label="Predictions", interactive=False)
            text_button.click(self.classify_text, text_inputs, [classes, attributions, aspects, emotions])
            file_button.click(self.classify_file, file_inputs, download)
        return page

    def launch(self, host: str, port: int) -> None:
        self.build_page().launch(
            server_name=host,
            server_port=port,
            share=False,
            ssr_mode=False,
            run_history=False,
            enable_monitoring=False,
            footer_links=[],
            max_file_size=MAX_UPLOAD_SIZE,
        )
