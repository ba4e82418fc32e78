"""Builds the summary of a predictions file."""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ..arguments import ReadArguments, SummaryArguments
from ..configuration.errors import InvalidInputError
from ..configuration.lexicon import get_sentiment_ranks, infer_class_values
from ..data.columns import TEXT_COLUMN, InputColumns
from ..data.labels import get_label_key, resolve_label_codes
from ..data.languages import find_languages
from ..data.readers import DataSource, open_table
from ..data.table import Table
from ..data.training_record import TrainingRecord
from ..inference.aspects import NOT_MENTIONED
from ..inference.checkpoints import ModelInfo
from .changes import Difference, find_worse_groups, find_worsened_groups
from .counting import Cell, PredictionCounts, SummaryColumns, count_predictions, parse_prediction
from .shares import ShareCorrector, build_share_table, find_correction_obstacle
from .themes import Theme, find_themes, match_themes

THEME_SAMPLE_SIZE, MAX_THEME_TEXT_CHARACTERS = 5000, 3000
NEGATIVE_PART_OF_SCALE = 0.4  # one and two of five stars


@dataclass(frozen=True)
class Summary:
    row_count: int
    period: str
    shares: pd.DataFrame  # a row for each class of each measure, group and period
    negative_classes: list[str]
    worsened_groups: list[Difference]  # than they were before
    worse_groups: list[Difference]  # than the other groups
    themes: list[Theme]
    negative_text_count: int
    notes: list[str]  # what was left out or assumed


def _sort_classes(names: set[str]) -> list[str]:
    classes = sorted(names, key=lambda name: (len(name) * name.isdecimal(), name))
    values = dict(zip(classes, infer_class_values(classes) or range(len(classes)), strict=True))
    return sorted(classes, key=values.__getitem__)


def _select_negative_classes(
    counts: PredictionCounts, columns: SummaryColumns, classes: list[str], requested: list[str] | None
) -> list[str]:
    if requested is not None:
        keys = {get_label_key(name): name for name in classes}
        if unknown := [name for name in requested if get_label_key(name) not in keys]:
            raise InvalidInputError(f"--negative_classes has {unknown[0]!r}, and the predicted classes are {classes}.")
        if counts.is_multi_label and len(requested) > 1:
            raise InvalidInputError("For multi-label predictions, --negative_classes takes one label.")
        return list(dict.fromkeys(keys[get_label_key(name)] for name in requested))
    if named := [name for name in classes if (get_sentiment_ranks([name]) or [0])[0] < 0]:
        return named[:1] if counts.is_multi_label else named
    values = dict(zip(classes, infer_class_values(classes) or (), strict=False))
    if not values and columns.prediction and len(counts.rating_sums) > 1:
        totals = counts.cells[Cell(columns.prediction)].predictions
        values = {name: rating_sum / totals[name] for name, rating_sum in counts.rating_sums.items()}
    if not values or get_sentiment_ranks(classes):
        return []
    limit = np.interp(NEGATIVE_PART_OF_SCALE, [0, 1], [min(values.values()), max(values.values())])
    return [name for name in classes if values.get(name, limit) < limit]


def _read_test_confusion(info: ModelInfo | None, classes: list[str]) -> np.ndarray | None:
    if info is None or not (path := Path(info.name, "metrics.json")).is_file():
        return None
    test = json.loads(path.read_bytes()).get("test", {})
    if "confusion_matrix" not in test or set(test["per_class"]) != set(classes):
        return None
    order = [list(test["per_class"]).index(name) for name in classes]
    return np.array(test["confusion_matrix"], float)[order][:, order]


def _build_corrector(
    counts: PredictionCounts,
    columns: SummaryColumns,
    classes: list[str],
    arguments: SummaryArguments,
    info: ModelInfo | None,
) -> tuple[ShareCorrector | None, str]:
    """Also returns a note on where the error rates come from, or on why there are none."""
    assert columns.prediction is not None
    labels, class_ids = counts.label_names, {get_label_key(name): index for index, name in enumerate(classes)}
    saved_codes = info.label_codes if info and not labels <= set(classes) else {}
    codes = resolve_label_codes(labels, arguments.class_names, saved_codes) if labels else {}
    keys = {label: get_label_key(codes.get(get_label_key(label), label)) for label in labels}
    confusion, label_ids = np.zeros((len(classes), len(classes))), {}
    obstacle: str | None
    if counts.is_multi_label:
        obstacle = "the predictions are multi-label"
    elif unknown := sorted(label for label, key in keys.items() if key not in class_ids):
        obstacle = f"column {columns.label!r} has {unknown[0]!r:.40}, which is no predicted class (see --class_names)"
    else:
        label_ids = {label: class_ids[key] for label, key in keys.items()}
        for (label, prediction), count in counts.cells[Cell(columns.prediction)].labeled.items():
            confusion[label_ids[label], classes.index(prediction)] += count
        obstacle = find_correction_obstacle(confusion, classes) if labels else "no rows are labelled"
    source = f"rows that column {columns.label!r} labels"
    if info is None:
        source += ". If the model trained on some, name it with --model, which leaves those out"
    test_confusion = _read_test_confusion(info, classes) if obstacle else None
    if test_confusion is not None and find_correction_obstacle(test_confusion, classes) is None:
        confusion, obstacle, source = test_confusion, None, "test rows of its training run"
    if obstacle is not None:
        return None, f"The shares are not corrected for the model's errors, because {obstacle}."
    return ShareCorrector(confusion, classes, label_ids), (
        "Corrected shares assume that, in every group, the model errs on each class as it does on the "
        f"{confusion.sum():,.0f} {source}."
    )


def _iter_texts(
    table: Table, text_column: str, measures: list[str], negative_classes: list[str]
) -> Iterator[tuple[str, bool]]:
    """Each text that has a prediction, and whether that is negative."""
    for _, row, text in table.iter_texts(text_column):
        predictions = [names for measure in measures if (names := parse_prediction(row.get(measure))) is not None]
        if text is not None and predictions:
            yield (
                text[:MAX_THEME_TEXT_CHARACTERS],
                any(name in negative_classes for names in predictions for name in names),
            )


def _collect_themes(
    iter_texts: Callable[[], Iterator[tuple[str, bool]]], theme_count: int
) -> tuple[list[Theme] | None, int]:
    """The themes, or None if the texts are not English, and the number of negative texts."""
    generator, text_counts = random.Random(0), {True: 0, False: 0}
    samples: dict[bool, list[str]] = {True: [], False: []}
    for text, is_negative in iter_texts():  # reservoir sampling
        text_counts[is_negative] += 1
        if len(samples[is_negative]) < THEME_SAMPLE_SIZE:
            samples[is_negative].append(text)
        elif (index := generator.randrange(text_counts[is_negative])) < THEME_SAMPLE_SIZE:
            samples[is_negative][index] = text
    if "en" not in find_languages(samples[True]):
        return None, text_counts[True]
    themes = find_themes(samples[True], samples[False], theme_count)
    is_complete = not themes or text_counts[True] <= THEME_SAMPLE_SIZE
    for text in samples[True] if is_complete else (text for text, is_negative in iter_texts() if is_negative):
        for theme in match_themes(themes, text):
            theme.count += 1
    return sorted(themes, key=lambda theme: -theme.count), text_counts[True]


def build_summary(source: DataSource, read_arguments: ReadArguments, arguments: SummaryArguments) -> Summary:
    table = open_table(source, read_arguments)
    columns = SummaryColumns.from_table(table, arguments)
    info = None if arguments.model is None else ModelInfo.load(arguments.model)
    has_texts = info or read_arguments.text_column or (arguments.themes and TEXT_COLUMN.match_columns(table.columns))
    text_column = InputColumns.from_table(table, read_arguments).text if has_texts else None
    counts = count_predictions(
        table, columns, arguments, info.training_record if info else TrainingRecord(), text_column
    )

    totals = {measure: counts.cells[Cell(measure)] for measure in columns.measures if Cell(measure) in counts.cells}
    all_classes = _sort_classes({name for total in totals.values() for name in total.predictions} - {NOT_MENTIONED})
    classes = {measure: [*all_classes, *([NOT_MENTIONED] if measure in columns.aspects else [])] for measure in totals}
    negative_classes = _select_negative_classes(counts, columns, all_classes, arguments.negative_classes)
    omissions = {
        "have no prediction, and are left out": counts.row_count - max(total.row_count for total in totals.values()),
        "have no date, and count only in the totals": counts.undated_row_count,
        "are in a language that the model does not cover": counts.unsupported_language_count,
    }
    notes, correctors = [f"{count:,} rows {reason}." for reason, count in omissions.items() if count], {}
    if counts.invalid_date_count:
        notes.append(
            f"{counts.invalid_date_count:,} rows have an invalid date, and count only in the totals. "
            f"The first is {counts.first_date_error}"
        )
    if columns.prediction in classes:
        corrector, note = _build_corrector(counts, columns, classes[columns.prediction], arguments, info)
        correctors = {columns.prediction: corrector} if corrector else {}
        notes.append(note)

    themes: list[Theme] | None = []
    negative_text_count = 0
    if not negative_classes:
        notes.append("No class is known to be negative. For changes and themes, name some with --negative_classes.")
    elif arguments.themes and text_column is None:
        notes.append("There are no themes, because no column of texts is obvious. Name one with --text_column.")
    elif arguments.themes and text_column is not None:
        iter_texts = partial(_iter_texts, table, text_column, list(totals), negative_classes)
        themes, negative_text_count = _collect_themes(iter_texts, arguments.themes)
        notes += ["There are no themes, because the texts are not English."] if themes is None else []
    return Summary(
        counts.row_count,
        arguments.period,
        build_share_table(counts.cells, classes, correctors),
        negative_classes,
        find_worsened_groups(counts.cells, negative_classes),
        find_worse_groups(counts.cells, negative_classes),
        themes or [],
        negative_text_count,
        notes,
    )
