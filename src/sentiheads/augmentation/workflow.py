"""Allocates augmented rows to classes, collects them batch by batch through a cache, and writes them."""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ..arguments import AugmentJob, LabelArguments, ReadArguments
from ..configuration.errors import InvalidInputError, wrap_library_errors
from ..data.labeled import KIND_COLUMN, SOURCE_COLUMN, LabeledSplit, load_labeled_data
from ..data.labels import find_classes
from ..data.readers import DataSource, open_table
from ..data.splits import Example, get_deduplication_key, shuffle_by_class
from ..data.writers import SOURCE_ROW_COLUMN, OutputSchema, validate_output_format, write_rows
from ..utils import create_progress_bar, write_json
from .augmenter import Augmenter
from .filters import CHECKS, get_filter_columns
from .t5 import validate_is_t5

BATCH_CHARACTERS = 12_000
OVERGENERATION_FACTOR = 3  # many rows have no variant, so the others may give this many times their quota
CACHE_VERSION = 2  # increment it when the same settings give other rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Variant:
    source: Example
    kind: str
    text: str

    @property
    def example(self) -> Example:
        return Example(self.text, self.source.label, self.source.variables, self.source.text)


def allocate_class_quotas(class_sizes: Counter[int], budget: int) -> Counter[int]:
    """Each new row goes to the class that is smallest at that point."""
    quotas: Counter[int] = Counter()
    for _ in range(budget):
        quotas[min(sorted(class_sizes), key=lambda label: class_sizes[label] + quotas[label])] += 1
    return quotas


def validate_augmentation_models(job: AugmentJob, classes: list[str]) -> None:
    validate_is_t5(job.options.generator)
    if job.options.kinds != ["fill"]:
        validate_is_t5(job.options.rewriter)
    if job.options.filter_model is not None:
        get_filter_columns(job.options.filter_model, classes)


def _get_cache_directory(root: Path, job: AugmentJob, rows: Sequence[Example], classes: list[str]) -> Path:
    options = job.options
    settings = asdict(job) | {"options": asdict(options) | {"augment_cache": None}}
    # A model in a directory may have been trained anew under the same name.
    directories = [Path(name) for name in (options.generator, options.rewriter, options.filter_model) if name]
    saved = sorted(path.stat().st_mtime_ns for directory in directories for path in directory.glob("*.safetensors"))
    described = [CACHE_VERSION, settings, saved, classes, [(row.text, row.label, row.domain) for row in rows]]
    return root / hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def _split_batches(rows: list[Example]) -> list[list[Example]]:
    batches: list[list[Example]] = []
    size = BATCH_CHARACTERS
    for row in rows:
        if size >= BATCH_CHARACTERS:
            batches.append([])
            size = 0
        batches[-1].append(row)
        size += len(row.text)
    return batches


def generate_augmented_rows(
    job: AugmentJob, rows: Sequence[Example], classes: list[str], cache: Path, shows_progress: bool = True
) -> list[Variant]:
    """`rows` must be training rows alone."""
    directory = _get_cache_directory(Path(job.options.augment_cache or cache).expanduser(), job, rows, classes)
    augmenter = Augmenter(job, rows, classes)
    quotas = allocate_class_quotas(Counter(row.label for row in rows), round(job.options.augment_ratio * len(rows)))
    counts: Counter[str] = Counter()
    chosen: list[Variant] = []
    seen: set[str] = set()
    with create_progress_bar("augment" if shows_progress else None, sum(row.label in quotas for row in rows)) as bar:
        for label, members in shuffle_by_class(rows, job.seed).items():
            source_quota = math.ceil(quotas[label] / len(members))
            found: list[tuple[int, Variant]] = []
            for number, batch in enumerate(_split_batches(members) if source_quota else []):
                if sum(rank < source_quota for rank, _ in found) < quotas[label]:
                    if not (path := directory / f"{label}-{number}.json").exists():
                        write_json(
                            path, augmenter(batch, OVERGENERATION_FACTOR * source_quota, f"{job.seed} {label} {number}")
                        )
                    with wrap_library_errors(f"{path} is damaged. Delete it and repeat the command. The cause"):
                        variants, batch_counts = json.loads(path.read_bytes())
                    counts.update(batch_counts)
                    for source, own in zip(batch, variants, strict=True):
                        for rank, (kind, text) in enumerate(own):
                            counts["copy"] += (key := get_deduplication_key(text)) in seen
                            found += [] if key in seen else [(rank, Variant(source, kind, text))]
                            seen.add(key)
                bar.update(len(batch))
            # Every source's first variant comes before any source's second.
            chosen += [variant for _, variant in sorted(found, key=lambda pair: pair[0])[: quotas[label]]]
    logger.info(_format_report(chosen, quotas, counts, classes))
    return chosen


def _format_report(chosen: list[Variant], quotas: Counter[int], counts: Counter[str], classes: list[str]) -> str:
    made = Counter(variant.source.label for variant in chosen)
    per_class = ", ".join(f"{name} {made[label]:,} of {quotas[label]:,}" for label, name in enumerate(classes))
    removed = ", ".join(f"{check} {counts[check]:,}" for check in CHECKS)
    advice = "" if chosen else " Augmentation needs English texts with adjectives or nouns."
    return (
        f"Augmentation kept {len(chosen):,} new rows. By class, of the quota: {per_class}.{advice}\n"
        f"T5 proposed {counts['proposed']:,} candidates. Removed by each check: {removed}."
    )


def write_variants(path: Path, variants: Sequence[Variant], split: LabeledSplit) -> None:
    """Under the source file's own column names and labels, so that the rows can be appended to it."""
    schema, rows = OutputSchema([*split.columns, KIND_COLUMN, SOURCE_ROW_COLUMN, SOURCE_COLUMN]), []
    for variant in sorted(variants, key=lambda variant: variant.source.row_index):
        source = split.rows[variant.source.row_index]
        cells = [variant.text, source.label_cell, variant.source.domain][: len(split.columns)]
        rows.append(dict(zip(schema.columns, [*cells, variant.kind, source.row_number, source.text], strict=True)))
        schema.update_types(rows[-1])
    write_rows(path, schema, rows)


def augment_file(
    source: DataSource, output: Path, read_arguments: ReadArguments, label_arguments: LabelArguments, job: AugmentJob
) -> int:
    """Returns the number of rows written."""
    validate_output_format(output)
    labeled = load_labeled_data({"train": [open_table(source, read_arguments)]}, read_arguments, label_arguments)
    split, classes = labeled.splits["train"], find_classes(labeled.classes)
    rows = [row for row in split.to_examples(classes) if row.source_text is None]
    if len({row.label for row in rows}) < len(classes):
        raise InvalidInputError(f"{split.source} has a class with only augmented rows. Add their source rows.")
    validate_augmentation_models(job, classes)
    variants = generate_augmented_rows(job, rows, classes, output.with_name(f"{output.name}.cache"))
    write_variants(output, variants, split)
    return len(variants)
