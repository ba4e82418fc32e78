"""Fits and writes the stages that `--fast` puts in front of the graph."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer

from ..arguments import STUDENT_BACKBONE
from ..configuration.backbones import get_max_sequence_length
from ..data.languages import find_languages
from ..distillation.first_stage import fit_first_stage, fit_thresholds
from ..distillation.routing import Routing
from ..distillation.student import (
    build_student,
    generate_variants,
    get_default_epochs,
    train_on_logits,
)
from ..inference.cascade import FirstStage, RowTranslator, extract_boundary_windows
from ..inference.classifier import Classifier
from ..inference.exports import FIRST_STAGE_FILE, STUDENT_PREFIX, STUDENT_ROUTING_FILE, STUDENT_TOKENIZER_FILE
from ..modeling.inference import Backend, Outputs, encode_all
from ..modeling.model_utils import get_encoder
from ..tokenization.tokenization_instruction import InstructionTokenizer, load_stock_tokenizer
from ..utils import create_progress_bar
from .formats import ExportTexts, write_graph

ROUTING_HOLDOUT_RATIO, MAX_ROUTING_ROWS = 0.2, 3000
MIN_LAYER_WEIGHTS_FOR_STUDENT = 30 * 10**6  # about three times the student's
STUDENT_CHECK_ROWS = 500


def _count_layer_weights(model: Any) -> int:
    return get_encoder(model).num_parameters(exclude_embeddings=True)


def _should_train_student(source: Classifier, texts: ExportTexts) -> bool:
    is_large = _count_layer_weights(source.model) >= MIN_LAYER_WEIGHTS_FOR_STUDENT
    return is_large and find_languages([row["text"] for row in texts.fitting]) == ["en"]


def _select_rows(outputs: Outputs, rows: slice) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def _train_student(
    source: Classifier, stage: FirstStage, rows: list[list[int]], teacher_outputs: Outputs
) -> tuple[Any, RowTranslator]:
    torch.manual_seed(0)
    model = build_student(STUDENT_BACKBONE, source.config)
    tokenizer: Tokenizer = load_stock_tokenizer(STUDENT_BACKBONE).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(get_max_sequence_length(model.config.backbone_config), direction="left")
    translate = RowTranslator(source.tokenizer.backend_tokenizer, tokenizer, stage.template_lengths.tolist())
    train_on_logits(model, translate(rows), teacher_outputs, 0, get_default_epochs(len(rows)), seed=0)
    return model, translate


def _write_student_graph(
    graph_format: str, model: Any, translate: RowTranslator, row_sets: Sequence[list[list[int]]], directory: Path
) -> Backend:
    """`row_sets` are the rows to quantize the graph with, and those to check it on."""
    texts = ([{"text": text} for text in translate.decode_rows(rows[:STUDENT_CHECK_ROWS])] for rows in row_sets)
    with TemporaryDirectory(dir=directory) as name:
        model.save_pretrained(name)
        InstructionTokenizer.from_backbone(STUDENT_BACKBONE, template="{text}").save_pretrained(name)
        student = Classifier.from_pretrained(name, device="cpu")
        return write_graph(graph_format, student, ExportTexts(*texts), directory, STUDENT_PREFIX).backend


def _save_student_routing(translate: RowTranslator, routing: Routing, directory: Path) -> None:
    thresholds = torch.tensor([routing.student_entry_margin, routing.student_margin, routing.emotion_margin])
    save_file({"thresholds": thresholds}, directory / STUDENT_ROUTING_FILE)
    translate.student.save(str(directory / STUDENT_TOKENIZER_FILE))


def write_cascade(graph_format: str, source: Classifier, backend: Backend, texts: ExportTexts, directory: Path) -> bool:
    """`backend` runs the source's graph. Returns whether the cascade has a student."""

    def compute_teacher_outputs(rows: list[list[int]]) -> Outputs:
        with create_progress_bar("teacher", len(rows)) as bar:
            return backend.run(rows, on_progress=bar.update)

    assert isinstance(source.tokenizer, InstructionTokenizer)
    word_indices = source.tokenizer.encode_words("a", texts.fitting[0].get("domain"))[2]  # None for the instruction
    template_lengths = word_indices.index(0), word_indices[::-1].index(0)
    has_student = _should_train_student(source, texts)
    split = min(MAX_ROUTING_ROWS, int(ROUTING_HOLDOUT_RATIO * len(texts.fitting)))
    variants = generate_variants(texts.fitting[split:], seed=0) if has_student else []
    held_out, fitting, variant_rows = (
        encode_all(source.encode_inputs, inputs) for inputs in (texts.fitting[:split], texts.fitting[split:], variants)
    )
    # A variant repeats its text's words, so the first stage, which must store no rare word, sees none.
    first_stage_rows = fitting + extract_boundary_windows(fitting, template_lengths)[1]
    held_out_outputs, outputs = map(compute_teacher_outputs, (held_out, first_stage_rows + variant_rows))
    embeddings: Any = get_encoder(source.model).get_input_embeddings()
    first_stage = fit_first_stage(
        first_stage_rows,
        _select_rows(outputs, slice(len(first_stage_rows))),
        len(fitting),
        held_out,
        held_out_outputs,
        embeddings.weight.detach(),
        template_lengths,
    )
    student_outputs, student_cost = None, 0.0
    if has_student:
        model, translate = _train_student(source, first_stage, first_stage_rows + variant_rows, outputs)
        # The thresholds apply to the graph's margins, which int8 moves.
        student_backend = _write_student_graph(graph_format, model, translate, (fitting, held_out), directory)
        student_outputs = student_backend.run(translate(held_out))
        student_cost = _count_layer_weights(model) / _count_layer_weights(source.model)
    first_stage, routing = fit_thresholds(first_stage, held_out, held_out_outputs, student_outputs, student_cost)
    first_stage.save(directory / FIRST_STAGE_FILE)
    if is_student_used := routing.student_entry_margin < torch.inf:
        _save_student_routing(translate, routing, directory)
    else:
        for path in directory.glob(f"{STUDENT_PREFIX}*"):
            path.unlink()
    return is_student_used
