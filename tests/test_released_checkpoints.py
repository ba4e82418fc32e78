"""What a release saved must open, whole, in every later one. Never regenerate these files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from sentiheads import ExportedPipeline

CHECKPOINT_DIRECTORIES = sorted((Path(__file__).parent / "checkpoints").iterdir())
EXPORTS = sorted((Path(__file__).parent / "exports").iterdir())  # zipped, as a first stage is 13 MB of mostly zeros


@pytest.mark.parametrize("directory", CHECKPOINT_DIRECTORIES, ids=lambda directory: directory.name)
def test_released_checkpoint_gives_recorded_logits(directory):
    model, report = AutoModel.from_pretrained(directory, output_loading_info=True)
    assert not any(report.values())
    expected = json.loads((directory / "logits.json").read_bytes())
    batch = AutoTokenizer.from_pretrained(directory)(list(expected), padding=True, return_tensors="pt")
    torch.testing.assert_close(model(**batch).logits, torch.tensor(list(expected.values())), atol=1e-4, rtol=0)


@pytest.mark.parametrize("archive", EXPORTS, ids=lambda archive: archive.stem)
def test_released_export_gives_recorded_records(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected = json.loads((tmp_path / "records.json").read_bytes())
    assert ExportedPipeline(tmp_path)(list(expected)) == [pytest.approx(row, abs=1e-4) for row in expected.values()]


RELEASES = Path(__file__).parent / "releases"  # complete output directories, with the code that each release saved

PRINT_LOGITS = """
import json, sys
if sys.argv[1] == "standalone":
    sys.modules["sentiheads"] = None
else:
    import sentiheads
from transformers import pipeline

logits = {}
for directory in sys.argv[2:]:
    texts = list(json.load(open(directory + "/expected_logits.json")))
    classify = pipeline("text-classification", directory, trust_remote_code=True, dtype="float32", device="cpu")
    logits[directory] = classify(texts, top_k=None, function_to_apply="none")
print(json.dumps(logits))
"""


def unpack_release(archive, parent_directory):
    directory = parent_directory / f"{archive.parent.name.replace('.', '_')}_{archive.stem}"
    shutil.unpack_archive(archive, directory)
    return directory, json.loads((directory / "expected_logits.json").read_bytes())


def assert_logits_match(records, expected, tolerance=1e-4):
    actual = [{record["label"]: record["score"] for record in row} for row in records]
    assert actual == [pytest.approx(row, abs=tolerance) for row in expected.values()]


@pytest.mark.parametrize("mode", ["standalone", "after_import"])
def test_released_remote_code_gives_recorded_logits(mode, tmp_path):
    archives = [archive for archive in sorted(RELEASES.glob("*/*.zip")) if archive.stem != "openvino"]
    expected = dict(unpack_release(archive, tmp_path) for archive in archives)
    environment = {**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", PRINT_LOGITS, mode, *map(str, expected)]
    process = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    actual = json.loads(process.stdout)
    assert len(actual) >= 3
    for directory, logits in expected.items():
        assert_logits_match(actual[str(directory)], logits)


@pytest.mark.parametrize("archive", sorted(RELEASES.glob("*/*.zip")), ids=lambda archive: archive.stem)
def test_predict_command_gives_recorded_scores_for_release(archive, run_cli, tmp_path):
    directory, expected = unpack_release(archive, tmp_path)
    expected = {text: logits for text, logits in expected.items() if text}
    (tmp_path / "texts.json").write_text(json.dumps(list(expected)))
    is_export = archive.stem == "openvino"
    flags = [] if is_export else ["--dtype", "float32"]
    run_cli("predict", directory, tmp_path / "texts.json", "--output", tmp_path / "out.jsonl", *flags)
    scores = [json.loads(line)["score"] for line in (tmp_path / "out.jsonl").read_text("utf-8").splitlines()]
    logits = torch.tensor([list(row.values()) for row in expected.values()])
    assert scores == pytest.approx(logits.softmax(dim=1).amax(dim=1).tolist(), abs=0.01 if is_export else 1e-4)


@pytest.mark.parametrize("archive", sorted(RELEASES.glob("*/openvino.zip")), ids=lambda archive: archive.parent.name)
def test_released_openvino_export_gives_recorded_logits(archive, tmp_path):
    directory, expected = unpack_release(archive, tmp_path)
    classify = ExportedPipeline(directory)
    # int8 kernels round differently on each CPU family.
    assert_logits_match(classify(list(expected), top_k=None, function_to_apply="none"), expected, tolerance=0.1)
    record = classify(next(iter(expected)), max_error=0.1, return_emotions=True)[0]
    assert record.keys() == {"label", "score", "needs_review", "emotions"}
