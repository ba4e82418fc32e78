"""The package as pip installs it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_command_trains_on_sample(origin, tiny_backbone, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*-model", "*env"))
    alone = ["--no-deps", "--no-build-isolation", "--no-index"]
    if origin == "wheel":
        run_command(*PIP, "wheel", *alone, "--wheel-dir", tmp_path, source)
        [requirement] = tmp_path.glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
            run_command("git", *step, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run_command(*PIP, "install", *alone, "--target", site, requirement)
    shutil.rmtree(source)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"sentiheads", "bin"}
    for pattern in ("*.yaml", "adapter.*"):
        expected = [path for name in ("src", "recipes") for path in (CHECKOUT / name).rglob(pattern)]
        assert len(list((site / "sentiheads").rglob(pattern))) == len(expected) > 0
    if origin == "git":  # with the same files, it trains as the wheel does
        assert "--train_file" in run_command(
            site / "bin" / "sentiheads", "train", "--help", env={**os.environ, "PYTHONPATH": str(site)}
        )
        return

    flags = ["--preset", "adaptive_scl_paper", "--backbone", tiny_backbone(), "--max_length", 64, "--max_steps", 2]
    printed = run_command(
        site / "bin" / "sentiheads", "train", *flags, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)}
    )
    assert str(site / "sentiheads" / "data" / "sample_reviews.csv") in printed
    assert json.loads((tmp_path / "sentiheads-model" / "metrics.json").read_text())["test"]["rows"] == 19
    assert (tmp_path / "sentiheads-model" / "modeling_adaptive_attn_scl.py").exists()
