"""Each command calls the API's function of the same name, and prints its result."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from .. import api
from ..data.writers import RANDOM_SAMPLING, SAMPLING_COLUMN
from ..distillation.workflow import DistillationResult
from ..exporting.workflow import ExportResult
from ..inference.checkpoints import ModelInfo
from ..inference.label_errors import AUDIT_COLUMNS
from ..reporting.text import align_columns, format_abstention, format_evaluation, format_metrics, format_split_metrics
from ..server import launching
from ..training.config import TrainingConfig, get_training_parser
from ..training.run_directory import RunDirectory
from ..training.workflow import run_training
from ..utils import get_install_hint

MAX_SUGGESTED_ERROR = 0.2
REGRESSION_EXIT_CODE = 3  # an error has 1


def run_train_command(argv: Sequence[str]) -> None:
    if "--help_all" in argv:
        get_training_parser().print_help()
        return
    config = TrainingConfig.from_flags(argv)
    if (metrics := run_training(config)) is None:  # not the main process
        return
    directory = RunDirectory(config.output_dir)
    lines = ["", *format_split_metrics(metrics)]
    levels = [
        level for level in metrics.get("test", {}).get("abstention", ()) if level["max_error"] <= MAX_SUGGESTED_ERROR
    ]
    lines += map(format_abstention, levels[-1:])
    if directory.report_file.exists():
        lines.append(f"Report: {directory.report_file}")
    elif config.output.report and (hint := get_install_hint("report")):
        lines.append(f"No report. {hint}")
    aspect = ', aspect="service"' if ModelInfo.load(directory.path).aspect_column else ""
    lines += [
        "",
        "Use the model:",
        "  from transformers import pipeline",
        f'  classify = pipeline("text-classification", {str(directory.path)!r}, trust_remote_code=True)',
        f'  classify("Better than I expected."{aspect})',
    ]
    print(*lines, sep="\n", flush=True)
    if (target := config.upload_target) is not None:
        print(f"Uploaded to {api.upload_directory(directory.path, target)}")


def run_predict_command(**arguments: Any) -> None:
    summary = api.predict(**arguments)
    if arguments["sharded"] and os.environ.get("RANK", "0") != "0":
        return
    text_count = summary.row_count - summary.empty_row_count
    empty = f" ({summary.empty_row_count:,} with no text, and so no prediction)" if summary.empty_row_count else ""
    print(
        f"Wrote {summary.row_count:,} rows{empty} to {summary.output}, from column "
        f"{summary.text_column!r}. Added: {', '.join(summary.added_columns)}."
    )
    for name, count in summary.class_counts.items():
        print(f"  {name}: {count:,} ({count / max(1, text_count):.1%})")
    for aspect, counts in summary.aspect_counts.items():
        print(f"  {aspect}: {', '.join(f'{name} {count:,}' for name, count in counts.items())}")
    if summary.unsupported_language_count:
        print(f"{summary.unsupported_language_count:,} rows are marked as in a language that the model does not cover.")
    if summary.review_count is not None:
        print(
            f"{summary.review_count:,} rows are marked for review. The other "
            f"{text_count - summary.review_count:,} should have an error rate of at most "
            f"{arguments['max_error']:.2%}, if these texts are like the validation rows."
        )


def run_evaluate_command(**arguments: Any) -> None:
    print(format_evaluation(api.evaluate(**arguments)))


def run_summarize_command(**arguments: Any) -> None:
    summary, page = api.summarize(**arguments), arguments["output"]
    table_path = api.get_summary_table_path(page, arguments["file"])
    print(f"Summarized {summary.row_count:,} rows in {page} and {table_path}.", *summary.notes, sep="\n")
    if "date_column" in arguments and summary.negative_classes:
        print(f"Groups that got significantly worse: {len(summary.worsened_groups)}.")
    if summary.themes:
        print(f"Themes: {', '.join(f'{theme.name} ({theme.count:,})' for theme in summary.themes)}.")


def run_suggest_command(**arguments: Any) -> None:
    rows = api.suggest(**arguments)
    print(
        f"Wrote {len(rows):,} rows to {arguments['output']}, {(rows[SAMPLING_COLUMN] == RANDOM_SAMPLING).sum():,} of "
        f"them at random. Fill in their labels, keep the column {SAMPLING_COLUMN!r}, and give the file to train as "
        "--train_file or among --labeled_files."
    )


def run_audit_command(**arguments: Any) -> None:
    rows = api.audit(**arguments)
    suggestion_count, _, conflict_count = (rows.filter(like=name).iloc[:, -1].count() for name in AUDIT_COLUMNS)
    print(
        f"Wrote {len(rows):,} rows to {arguments['output']}, the likeliest label errors first. {suggestion_count:,} "
        f"have another class suggested, and {conflict_count:,} have a copy with another label."
    )


def run_compare_command(**arguments: Any) -> None:
    result = api.compare(**arguments)
    scores = [("accuracy", result.scores["accuracy"]), ("macro-F1", result.scores["macro_f1"])]
    scores += [(f"F1 of {name}", score) for name, score in result.class_scores.items()]
    rows = [
        [name, f"{a:.1%}", f"{b:.1%}", f"{100 * difference:+.1f}", f"{100 * low:+.1f} to {100 * high:+.1f}"]
        for name, (a, b, difference, low, high) in scores
    ]
    print(
        f"On {result.row_count:,} rows, leaving out {result.excluded_row_count:,} that either model trained on:",
        *align_columns([["", "A", "B", "B - A", "95% interval"], *rows]),
        f"B fixes {result.fixed_count:,} rows and breaks {result.broken_count:,} "
        f"(McNemar's exact test: p = {result.mcnemar_p_value:.2g}).",
        "Texts a second: A {:,.1f}, B {:,.1f}.".format(*result.texts_per_second),
        sep="\n",
    )
    if result.is_no_worse is not None:
        print(f"B is {'' if result.is_no_worse else 'not '}shown to lose at most {arguments['max_regression']:g}.")
        if not result.is_no_worse:
            sys.exit(REGRESSION_EXIT_CODE)


def run_explain_command(**arguments: Any) -> None:
    print(*(explanation.as_text(sys.stdout.isatty()) for explanation in api.explain(**arguments)), sep="\n\n")


def run_augment_command(**arguments: Any) -> None:
    print(f"Wrote {api.augment(**arguments):,} rows to {arguments['output']}.")


def _format_agreement(result: DistillationResult | ExportResult, source_name: str) -> str:
    emotions = "" if result.emotion_agreement is None else f" and {result.emotion_agreement:.1%} of the emotions"
    return (
        f"{result.agreement:.1%} of the predictions{emotions} agree, at {result.texts_per_second:,.1f} texts a second, "
        f"{result.speedup:.1f} times the {source_name}'s speed."
    )


def run_distill_command(**arguments: Any) -> None:
    result = api.distill(**arguments)
    print(f"On {result.checked_row_count:,} held-out rows, {_format_agreement(result, 'teacher')}")
    for name, metrics in result.validation_metrics.items():
        print(f"The {name} on --validation_file: {format_metrics(metrics)}")
    print(f"Wrote {result.output_dir}, an ordinary checkpoint.")


def run_export_command(**arguments: Any) -> None:
    result = api.export(**arguments)
    shares = {"first": result.first_stage_share, "student": result.student_stage_share}
    cascade = "".join(
        f", with a {name} stage that classifies {share:.0%}" for name, share in shares.items() if share is not None
    )
    print(
        f"On {result.checked_text_count:,} texts that it was not fitted to:\n"
        f"  {result.precision}{cascade}: {_format_agreement(result, 'source')}"
    )
    if result.validation_metrics is not None:
        print(f"On --validation_file: {format_metrics(result.validation_metrics)}")
    print(f"Wrote {result.output_dir}. `predict`, `evaluate`, `Classifier` and `ExportedPipeline` take it.")


def run_study_command(**arguments: Any) -> None:
    result = api.study(**arguments)
    print(f"{result.markdown}\nWrote {' and '.join(map(str, result.paths))}.")


def run_serve_command(**arguments: Any) -> None:
    launching.serve(**arguments)


def run_demo_command(**arguments: Any) -> None:
    if (directory := launching.demo(**arguments)) is not None:
        print(f"Wrote {directory}. To publish it, upload its files to a new Gradio Space.")


def run_push_command(**arguments: Any) -> None:
    print(f"Uploaded to {api.push(**arguments)}")
