"""Parses the command line. Slow imports wait until the arguments have been read."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from functools import partial

from .._compat import suppress_loading_reports
from ..arguments import (
    AuditArguments,
    AugmentArguments,
    AugmentContext,
    CommonTrainingArguments,
    CompareArguments,
    DemoArguments,
    DistillArguments,
    ExportArguments,
    FlagParser,
    InferenceArguments,
    LabelArguments,
    ReadArguments,
    ServeArguments,
    StudyArguments,
    SuggestArguments,
    SummaryArguments,
    add_flags,
    add_training_flags,
)
from .process import (
    configure_kernel_caches,
    configure_malloc,
    configure_threads,
    exit_on_interrupt,
    handle_cli_errors,
    print_log_messages,
)

_MODEL_HELP = "A built-in model, such as builtin:sentiment, or the directory or Hub id of any text classifier."
_CHECKPOINT_HELP = "The directory or Hub id of one of our checkpoints."
_FILE_HELP = "A CSV, TSV, JSON, JSON Lines, Parquet, xlsx or text file, or a directory. See docs/data.md."
_TABLE_HELP = "A .csv, .tsv, .jsonl or .parquet file to write."
_MAX_ERROR_HELP = "A tolerable error rate, such as 0.05. Rows below the confidence that it needs are marked for review."


def _build_parser() -> FlagParser:
    parser = FlagParser(prog="sentiheads", description="Train and use sentiment classifiers.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str, *groups: type, **positionals: str) -> argparse.ArgumentParser:
        formatter = partial(
            argparse.HelpFormatter, max_help_position=36, width=max(100, shutil.get_terminal_size().columns - 2)
        )
        command = commands.add_parser(
            name, help=description, description=description, allow_abbrev=False, formatter_class=formatter
        )
        for positional, positional_help in positionals.items():
            command.add_argument(positional, help=positional_help)
        for group in groups:
            add_flags(command, group)
        return command

    def add_output(command: argparse.ArgumentParser, description: str, is_required: bool = False) -> None:
        command.add_argument("--output", metavar="FILE", required=is_required, help=description)
        command.add_argument("--overwrite", action="store_true", help="Replace the output file if there is one.")

    train = add_command("train", "Train a model on labelled texts.")
    add_flags(train, CommonTrainingArguments, booleans_take_values=True)
    add_training_flags(train)

    predict = add_command(
        "predict",
        "Add a prediction to each row of a file.",
        ReadArguments,
        InferenceArguments,
        model=_MODEL_HELP,
        file=_FILE_HELP,
    )
    add_output(predict, _TABLE_HELP, is_required=True)
    predict.add_argument("--max_error", type=float, metavar="N", help=_MAX_ERROR_HELP)
    predict.add_argument("--probabilities", action="store_true", help="Add each class's probability.")
    predict.add_argument(
        "--aspects",
        nargs="+",
        metavar="X",
        help='Aspects to find and judge in each text: food "service: staff, waiting".',
    )
    predict.add_argument("--quotes", action="store_true", help="Add the sentences that each aspect was judged on.")
    predict.add_argument(
        "--sharded", action="store_true", help="Share the work among a launcher's processes, and resume if interrupted."
    )

    groups = ReadArguments, LabelArguments, InferenceArguments
    evaluate = add_command("evaluate", "Score a model on a labelled file.", *groups, model=_MODEL_HELP, file=_FILE_HELP)
    add_output(evaluate, "A JSON file to write the metrics to.")
    evaluate.add_argument("--max_error", type=float, metavar="N", help=_MAX_ERROR_HELP)
    evaluate.add_argument("--emotions", action="store_true", help="The labels are emotions: score the model's.")

    summarize = add_command(
        "summarize",
        "Write a page with shares by group and month, changes, and themes.",
        SummaryArguments,
        ReadArguments,
        file="The output of predict.",
    )
    add_output(summarize, "An HTML file to write. A CSV file of the same name is written too.", is_required=True)

    suggest_groups = SuggestArguments, ReadArguments, InferenceArguments
    suggest = add_command(
        "suggest", "Select the rows to label next.", *suggest_groups, model=_MODEL_HELP, file=_FILE_HELP
    )
    add_output(suggest, _TABLE_HELP, is_required=True)

    audit = add_command("audit", "Rank labelled rows by how likely their label is wrong.", *groups, file=_FILE_HELP)
    add_flags(audit, AuditArguments, booleans_take_values=True)
    add_output(audit, _TABLE_HELP, is_required=True)

    models = {"model_a": f"The current model. {_MODEL_HELP}", "model_b": "The new model."}
    compare = add_command(
        "compare", "Test whether a model is better than another.", CompareArguments, *groups, **models, file=_FILE_HELP
    )
    add_output(compare, f"{_TABLE_HELP} It gets the rows whose prediction changed.")

    explain = add_command("explain", "Show each word's attribution for a prediction.", model=_CHECKPOINT_HELP)
    explain.add_argument("text", nargs="+", help="One or more texts, each in quotes.")
    add_output(explain, "An HTML file to write too.")
    explain.add_argument("--domain", help="Replaces the domain that was saved with the model.")
    explain.add_argument("--aspect", help="Explain the prediction for this aspect of the text.")
    explain.add_argument("--device", help="Such as cpu or cuda:1. By default the GPU, if there is one.")

    augment_groups = ReadArguments, LabelArguments, AugmentArguments, AugmentContext
    augment = add_command("augment", "Write variants of a training file's rows.", *augment_groups, file=_FILE_HELP)
    add_output(augment, _TABLE_HELP, is_required=True)

    teacher = {"model": f"The teacher. {_MODEL_HELP}", "file": f"Texts, which need no labels. {_FILE_HELP}"}
    add_command("distill", "Train a small, fast student of a model.", DistillArguments, *groups, **teacher)

    export_groups = ExportArguments, ReadArguments, LabelArguments
    add_command(
        "export", "Write a model for ONNX Runtime, or in int8 for OpenVINO.", *export_groups, model=_CHECKPOINT_HELP
    )
    add_command(
        "study", "Train and compare a grid of settings.", StudyArguments, grid="A YAML file that lists the runs."
    )

    add_command("serve", "Serve a model over HTTP.", ServeArguments, InferenceArguments, model=_MODEL_HELP)
    add_command("demo", "Serve a web page to try a model on.", DemoArguments, InferenceArguments, model=_MODEL_HELP)

    push = add_command(
        "push",
        "Upload a model to the Hugging Face Hub.",
        model="A checkpoint's or export's directory.",
        repository="Such as my-name/my-model.",
    )
    push.add_argument("--public", action="store_true", help="Create a public repository, or write to one that exists.")
    push.add_argument("--revision", help="The branch to write to. By default main.")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else list(argv)
    with handle_cli_errors():
        # The training parser also knows transformers' flags, so it is slow to build, and not needed for --help.
        is_training = argv[:1] == ["train"] and {"-h", "--help"}.isdisjoint(argv)
        arguments = {"command": "train", "argv": argv[1:]} if is_training else vars(_build_parser().parse_args(argv))
        name = str(arguments.pop("command"))
        if name in ("predict", "serve"):
            configure_kernel_caches()
        with exit_on_interrupt():
            from . import commands
        configure_threads()
        configure_malloc()
        with print_log_messages("sentiheads.studies" if name == "study" else "sentiheads"), suppress_loading_reports():
            getattr(commands, f"run_{name}_command")(**arguments)
