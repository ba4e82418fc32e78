"""The HTML report on a run."""

import base64
import json
import re
from xml.etree import ElementTree

import pytest
import torch

from sentiheads import utils
from sentiheads.metrics import compute_metrics_by_length
from sentiheads.modeling.tasks import Task
from tests.tiny import make_separable_reviews, write_csv


def test_report_is_self_contained_and_escaped(run_cli, tiny_flags, tmp_path):
    labels = ("_<b>$x^$", "好 & </text>")
    rows = [
        (f"<script>{text}", labels[0] if n % 3 else label)
        for n, (text, label) in enumerate(make_separable_reviews(200, labels))
    ]
    data, directory = write_csv(tmp_path / "reviews.csv", rows), tmp_path / "model"
    run_cli("train", *tiny_flags, "--report", "--train_file", data, "--output_dir", directory)
    page = (directory / "_private" / "report.html").read_text("utf-8")
    assert not re.search(r"<script|<b>|</text>|(src|href)=\"(?!data:)", page)
    test = json.loads((directory / "metrics.json").read_text())["test"]
    assert page.count("&lt;script&gt;the") == round((1 - test["accuracy"]) * test["rows"]) > 0
    assert f"{test['macro_f1']:.1%}" in page
    images = [ElementTree.fromstring(base64.b64decode(image)) for image in re.findall(r'base64,([^"]+)', page)]
    assert len(images) == 5
    assert set(labels) <= set(images[-1].itertext())


@pytest.mark.parametrize("flags", [[], ["--cv_folds", 2]])
def test_report_for_minimal_run(run_cli, tiny_flags, tmp_path, flags):
    data, directory = write_csv(tmp_path / "reviews.csv", make_separable_reviews(6)), tmp_path / "model"
    run_cli("train", *tiny_flags, *flags, "--report", "--max_steps", 1, "--train_file", data, "--output_dir", directory)
    assert "too few rows or steps" in (directory / "_private" / "report.html").read_text("utf-8")


def test_missing_report_extra_prints_hint(run_cli, tiny_flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(utils, "find_spec", lambda name: None)
    run_cli("train", *tiny_flags, "--report", "--max_steps", 1, "--output_dir", tmp_path)
    assert 'pip install ".[report]"' in capsys.readouterr().out


def test_length_bucket_boundaries():
    texts = ["so " * words for words in (99, 100, 300, 300)]
    scores = compute_metrics_by_length(texts, torch.eye(2)[[0, 0, 1, 1]], torch.tensor([0, 0, 0, 1]), Task(["a", "b"]))
    assert [(band["rows"], band.get("accuracy")) for band in scores.values()] == [(1, 1), (3, 2 / 3), (0, None)]
