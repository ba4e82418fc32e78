import os
import subprocess
import sys
from pathlib import Path

import gradio
import pytest
from huggingface_hub import SpaceCard

from sentiheads.arguments import InferenceArguments
from sentiheads.server.page import Demo
from tests.helpers import read_csv
from tests.tiny import make_separable_review, write_csv


@pytest.fixture(scope="module")
def demo(trained_model_directory):
    return Demo(trained_model_directory, InferenceArguments())


def test_text_gets_classes_and_attributions(demo):
    text = f"<b>{make_separable_review('great')}</b>"
    classes, attributions, aspects, emotions = demo.classify_text(text, "")
    assert classes["positive"] > 0.5 and sum(classes.values()) == pytest.approx(1, abs=1e-3)
    assert "".join(word for word, _ in attributions).strip() == text and (aspects, emotions) == ("", None)
    assert max(abs(size or 0) for _, size in attributions) == 1


def test_file_gets_predictions_with_escaped_formulas(demo, tmp_path):
    upload = write_csv(tmp_path / "in.csv", [[make_separable_review("terrible")], ["=1+1"]], ["text"])
    first, second = read_csv(Path(demo.classify_file(str(upload), "", "", "")))
    assert (first["prediction"], second["text"]) == ("negative", "'=1+1")


def test_error_message_is_escaped(demo, tmp_path):
    upload = write_csv(tmp_path / "in.csv", [["a", "b"]], ["<img src=x>", "other"])
    with pytest.raises(gradio.Error) as error:
        demo.classify_file(str(upload), "", "", "")
    assert "&lt;img src=x&gt;" in error.value.message and "<" not in error.value.message
    with pytest.raises(gradio.Error, match="Type a text"):
        demo.classify_text(" ", "")


def test_page_is_local(demo, monkeypatch):
    monkeypatch.setenv("GRADIO_SHARE", "True")
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "True")
    launches = []
    monkeypatch.setattr(gradio.Blocks, "launch", lambda page, **options: launches.append((page, options)))
    demo.launch("127.0.0.1", 7860)
    ((page, options),) = launches
    assert page.analytics_enabled is False and options["share"] is False


def test_space_has_its_own_copy_of_the_package(run_cli, get_cli_error, trained_model_directory, tmp_path):
    run_cli("demo", "my-name/my-model", "--space_dir", space := tmp_path / "space")
    assert SpaceCard.load(space / "README.md").data.to_dict()["models"] == ["my-name/my-model"]
    requirements = (space / "requirements.txt").read_text()
    assert "transformers" in requirements and "sentiheads" not in requirements
    code = "import sentiheads.server.page, sentiheads.modeling.tasks as tasks; print(tasks.__file__)"
    process = subprocess.run([sys.executable, "-c", code], cwd=space, capture_output=True, text=True, env=os.environ)
    assert Path(process.stdout.strip()).is_relative_to(space), process.stderr
    for model in (trained_model_directory, "builtin:sentiment", "a'); print('b"):
        assert "needs a Hub id" in get_cli_error("demo", model, "--space_dir", tmp_path / "other")
