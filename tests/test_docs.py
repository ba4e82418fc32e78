"""The manual's examples run, in order, on a tiny backbone."""

import argparse
import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import sentiheads
from sentiheads.tokenization.preprocessing import TEMPLATES
from sentiheads.training.config import PRESETS, get_config_fields
from tests.tiny import make_separable_reviews, write_csv

ROOT = Path(__file__).parents[1]


# Pages that are run in one folder, the rows of each data file, and the steps of each training.
PAGE_GROUPS = [
    (["README", "docs/pretrained", "docs/api"], 30, 2),
    (["docs/training", "docs/predicting", "docs/presets", "docs/scaling", "docs/serving"], 30, 2),
    (["docs/augmentation", "docs/instructions", "docs/studies"], 30, 2),
    (["docs/tasks", "docs/summary"], 30, 2),
    (["docs/labeling"], 150, 2),
    (["docs/trust", "docs/exporting"], 2600, 80),
]


def save_task_files(directory, row_count):
    rows = make_separable_reviews(row_count)
    columns = {"aspect": ["food", "food", "price"], "store": ["north", "south"], "date": ["2024-01-15", "2024-02-15"]}
    table = pd.DataFrame(rows, columns=["text", "label"])
    table = table.assign(**{name: (values * row_count)[:row_count] for name, values in columns.items()})
    table[["text", "aspect", "label"]].to_csv(directory / "aspects_labelled.csv", index=False)
    table[["text", "store", "date"]].to_csv(directory / "export.csv", index=False)
    table.assign(label=(["billing,bug", "bug", "billing"] * row_count)[:row_count])[["text", "label"]].to_csv(
        directory / "tickets.csv", index=False
    )


def fill_in_labels(path):
    table = pd.read_csv(path)
    table.assign(label=table["text"].str.contains("great").map({True: "positive", False: "negative"})).to_csv(
        path, index=False
    )


@pytest.mark.downloads
@pytest.mark.parametrize(("pages", "num_rows", "steps"), PAGE_GROUPS, ids=[pages[-1] for pages, *_ in PAGE_GROUPS])
def test_examples_run(
    pages, num_rows, steps, run_cli, tiny_backbone, tiny_t5, tiny_adapter, tmp_path, monkeypatch, request
):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "reviews.csv", make_separable_reviews(num_rows))
    write_csv(tmp_path / "emotions.csv", make_separable_reviews(30, ("joy", "fear"), seed=1))
    for name in ("more_reviews.csv", "new_reviews.csv"):
        write_csv(tmp_path / name, make_separable_reviews(min(num_rows, 200), seed=2))
    save_task_files(tmp_path, min(num_rows, 150))
    training = {"backbone": tiny_backbone(), "max_steps": steps, "learning_rate": 2e-3, "report": False}
    tiny = {"train": training | {"generator": tiny_t5, "cv_folds": 0}, "augment": {"generator": tiny_t5}}
    tiny["distill"] = {"backbone": tiny_backbone("bert"), "num_train_epochs": 1}
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: None)
    monkeypatch.setattr("gradio.Blocks.launch", lambda *_, **__: None)
    if pages[0] == "docs/trust":  # it continues from the README's model
        sentiheads.train("reviews.csv", "my-model", **training)
    text, outputs = "".join((ROOT / f"{page}.md").read_text(encoding="utf-8") for page in pages), []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            code = re.sub(r'(?<=output_dir=")([\w-]+)"', rf'\1", **{training!r}', code)
            exec(code.replace('"distilbert/distilroberta-base"', repr(tiny_backbone())), {})
        if language == "yaml":
            grid = yaml.safe_load(code)
            Path("grid.yaml").write_text(yaml.safe_dump(grid | {"settings": grid["settings"] | training}))
        for command in re.findall(r"(?:^|&& )sentiheads (.*)", code if language == "bash" else "", re.MULTILINE):
            name, *flags = shlex.split(command, comments=True)
            if name == "push":
                request.getfixturevalue("hub")
            run_cli(name, *(f"--{flag}={value}" for flag, value in tiny.get(name, {}).items()), *flags)
            if name == "suggest":
                fill_in_labels(flags[flags.index("--output") + 1])
            outputs += re.findall(r"--output(?:_dir)? (\S+)", command)
    assert outputs and all(Path(output).exists() for output in outputs)


class ArgumentsParsed(Exception):
    pass


def list_benchmark_commands():
    text = "".join((ROOT / "docs" / f"{page}.md").read_text("utf-8") for page in ("results", "performance"))
    return re.findall(
        r"(?:^|`)(?:python (?=benchmarks/)|(?=sentiheads \w+ ))([^`#\n]+)", text.replace("\\\n", ""), re.M
    )


@pytest.mark.parametrize("command", list_benchmark_commands(), ids=lambda command: command[:40])
def test_benchmark_commands_parse(command, run_cli, monkeypatch):
    """They need the data sets and hours, so each stops once it has parsed its arguments."""
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*args):
        parse(*args)
        raise ArgumentsParsed

    program, *arguments = shlex.split(command)
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.setattr(sys, "argv", [program, *arguments])
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    with pytest.raises(ArgumentsParsed):
        run_cli(*arguments) if program == "sentiheads" else runpy.run_path(str(ROOT / program), run_name="__main__")


def test_links_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([^#):]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
            content = (page.parent / (file or page.name)).read_text("utf-8", errors="replace")  # or an image
            headings = re.findall(r"^#+ (.*)", content, re.MULTILINE)
            assert anchor in ["", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings)], (
                page
            )


def test_presets_and_templates_are_documented():
    presets, templates = ((ROOT / "docs" / f"{name}.md").read_text("utf-8") for name in ("presets", "instructions"))
    assert [name for name in PRESETS if f"`{name}`" not in presets] == []
    assert [template for template in TEMPLATES.values() if f"`{template}`" not in templates] == []


def test_config_fields_are_documented(method):
    page = (ROOT / "docs" / "methods.md").read_text(encoding="utf-8")
    assert [name for name in get_config_fields(method) if f"`{name}`" not in page] == []
