"""Cards and uploads, with the real client against a Hub on the loopback interface."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from datasets import DatasetDict
from huggingface_hub import HfApi, ModelCard
from markdown_it import MarkdownIt
from transformers import AutoModel, AutoTokenizer

from sentiheads import SupConTrainer
from sentiheads.configuration.errors import InvalidInputError
from sentiheads.inference.classifier import Classifier
from sentiheads.training import workflow
from tests.helpers import make_trainer
from tests.loopback_hub import READ_TOKEN, TOKEN
from tests.tiny import make_separable_reviews, write_csv

CANARY_TEXT = "Zebulon Quackenbush"

UPLOAD_SCRIPT = """
import json, sys
from peft import LoraConfig, get_peft_model
from transformers import AutoModel, AutoTokenizer, Trainer, TrainingArguments
from sentiheads import SupConTrainer
from sentiheads.cli import main

flags, folder, token, text = json.loads(sys.argv[1])
main(["train", *flags, "--output_dir", folder, "--push_to_hub", "--hub_model_id", "recipe", "--hub_token", token])
main(["push", folder, "me/command"])
tokenizer = AutoTokenizer.from_pretrained(folder)
AutoModel.from_pretrained(folder).push_to_hub("me/model")
tokenizer.push_to_hub("me/model")
rows = [{**tokenizer(text), "labels": 0}] * 4
for name, trainer_class in {"stock": Trainer, "trainer": SupConTrainer, "lora": SupConTrainer}.items():
    model, options = AutoModel.from_pretrained(folder), {"output_dir": folder}
    if trainer_class is SupConTrainer:
        open(folder + "/notes.txt", "w").write(text)
        options |= {"hub_token": token, "push_to_hub": True}
    if name == "lora":
        model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS"))
    args = TrainingArguments(hub_model_id="me/" + name, max_steps=1, use_cpu=True, **options)
    trainer = trainer_class(model, args, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.push_to_hub()
"""

STANDALONE_SCRIPT = """
import sys
sys.modules["sentiheads"] = None
from transformers import pipeline

exec(sys.argv[1])
for name in sys.argv[2:]:
    classify = pipeline("text-classification", name, trust_remote_code=True)
    print(name, classify("the film was" + " great" * 6)[0]["label"])
"""


def run_python(script, *arguments, cwd):
    environment = {**os.environ, "HF_HOME": str(cwd / "hub-cache")}
    command = [sys.executable, "-c", script, *arguments]
    process = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_uploads_load_and_contain_no_secret(hub, tiny_flags, tiny_t5, tmp_path):
    rows = [
        (f"{text} {CANARY_TEXT}", "negative" if n % 15 == 1 else label)
        for n, (text, label) in enumerate(make_separable_reviews(200))
    ]
    data, directory = write_csv(tmp_path / "reviews.csv", rows), tmp_path / "model"
    flags = [*tiny_flags, "--train_file", str(data), "--augment", "--generator", tiny_t5]
    run_python(UPLOAD_SCRIPT, json.dumps([flags, str(directory), TOKEN, rows[0][0]]), cwd=tmp_path)
    assert CANARY_TEXT in (directory / "_private" / "augmented.csv").read_text("utf-8")
    assert CANARY_TEXT.encode() not in hub.received
    assert TOKEN.encode() not in hub.received
    assert hub.private["me/recipe"] and hub.private["me/command"]

    del hub.files["me/stock"]["training_args.bin"]  # the stock `Trainer`'s own pickle, which holds its output folder
    assert len(hub.files) == 6
    for files in hub.files.values():
        others = {name for name in files if not name.endswith(".py")} - {"metrics.json", ".gitignore"}
        assert others == {"README.md", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
        assert [name for name, content in files.items() if str(tmp_path.parent).encode() in content] == []

    [example] = re.findall(r"```python\n(.*?)```", hub.files["me/recipe"]["README.md"].decode(), re.DOTALL)
    printed = run_python(STANDALONE_SCRIPT, example, *hub.files, cwd=tmp_path).splitlines()
    assert printed[0].startswith("[{'label': ")
    assert printed[1:] == [f"{name} positive" for name in hub.files]


def test_push_excludes_unrelated_files(hub, run_cli, trained_model_directory, tmp_path):
    directory = shutil.copytree(trained_model_directory, tmp_path / "model")
    for name in ("predictions.csv", "my_script.py", "labels.json"):
        (directory / name).write_text(CANARY_TEXT)
    run_cli("push", directory, "model")
    assert hub.files["me/model"].keys() == {
        path.name for path in trained_model_directory.iterdir() if path.is_file()
    } - {".gitignore"}


def test_public_repository_needs_flag(hub, run_cli, get_cli_error, trained_model_directory):
    run_cli("push", trained_model_directory, "me/new", "--public")
    assert not hub.private["me/new"]
    hub.files["me/new"].clear()
    assert "exists and is public" in get_cli_error("push", trained_model_directory, "me/new")
    assert not hub.files["me/new"]
    run_cli("push", trained_model_directory, "me/new", "--public")
    assert hub.files["me/new"]


@pytest.mark.parametrize(
    ("token", "message"),
    [("", "not logged in"), ("hf_wrong", "Invalid user token"), (READ_TOKEN, "can only read"), (TOKEN, "is public")],
)
def test_login_and_visibility_are_checked_before_training(
    hub, get_cli_error, tiny_flags, tmp_path, monkeypatch, token, message
):
    monkeypatch.setenv("HF_TOKEN", token)
    monkeypatch.delattr(SupConTrainer, "compute_loss")
    hub.files["me/model"], hub.private["me/model"] = {}, False
    assert message in get_cli_error("train", *tiny_flags, "--push_to_hub", "--output_dir", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_failed_upload_prints_retry_command(hub, run_cli, get_cli_error, tiny_flags, tmp_path):
    hub.rejects_commits = True
    message = get_cli_error(
        "train",
        *tiny_flags,
        "--max_steps",
        1,
        "--push_to_hub",
        "--output_dir",
        tmp_path / "my 'model'",
        "--hub_model_id",
        "mine",
        "--hub_revision",
        "candidate",
    )
    assert "Storage is full" in message
    hub.rejects_commits = False
    run_cli(*shlex.split(message.split("To try again: sentiheads ")[1]))
    assert hub.commit_revisions == ["candidate"]
    assert hub.files["me/mine"]["model.safetensors"] == (tmp_path / "my 'model'" / "model.safetensors").read_bytes()


def test_push_without_model_creates_no_repository(hub, get_cli_error, tmp_path):
    assert "holds no finished model" in get_cli_error("push", tmp_path, "me/model")
    assert not hub.files


def test_card_has_metrics_and_escapes_user_text(run_cli, tiny_flags, tmp_path, monkeypatch):
    build_source = workflow._build_card_source
    monkeypatch.setattr(
        workflow, "_build_card_source", lambda *args: replace(build_source(*args), backbone="someone/backbone")
    )
    labels = ("<img src=x>|[a](b)", "`` {{ 7*7 }} *x*")
    data = write_csv(tmp_path / "reviews.csv", make_separable_reviews(60, labels))
    flags = ["--language", "de", "no", "--domain", "<b>x\n# y", "--max_steps", 2]
    run_cli("train", *tiny_flags, *flags, "--train_file", data, "--output_dir", tmp_path / "model")
    card = ModelCard.load(tmp_path / "model" / "README.md")
    assert (card.data.pipeline_tag, card.data.base_model) == ("text-classification", "someone/backbone")
    assert card.data.language == ["de", "no"]
    test = json.loads((tmp_path / "model" / "metrics.json").read_text())["test"]
    measured = [test[key] for key in ("accuracy", "macro_f1", "calibration_error")]
    assert [result.metric_value for result in card.data.eval_results] == pytest.approx(measured, abs=1e-4)
    page = MarkdownIt("commonmark").enable("table").render(card.text)
    assert "<code>&lt;img src=x&gt;|[a](b)</code>" in page
    assert "<code>`` {{ 7*7 }} *x*</code>" in page
    assert not re.search("<img|<a |<b>|<em>", page)
    assert f"| under 100 | {test['accuracy']:.1%} | {test['precision']:.1%} |" in card.text
    assert "over 300" not in card.text


def test_card_credits_card_dataset(run_cli, tiny_flags, tmp_path):
    run_cli("train", *tiny_flags, "--max_steps", 1, "--card_dataset", "someone/reviews", "--output_dir", tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.datasets == ["someone/reviews"]
    assert "rows held out of the training split of `someone/reviews`" in card.text
    assert {result.dataset_split for result in card.data.eval_results} == {"held out of train"}


@pytest.mark.parametrize(
    ("flags", "scored", "sentence"),
    [
        ([], ("someone/reviews", "shops", "test"), "On 20 test rows of `someone/reviews`"),
        (["--max_eval_samples", 20], ("someone/reviews", "shops", "test"), "On 20 test rows of `someone/reviews`"),
        (
            ["--max_eval_samples", 8],
            ("someone/reviews", "shops", "test (sample of 8)"),
            "On a sample of 8 of the 20 test rows of `someone/reviews`",
        ),
        (["--test_file", "own.csv"], ("unknown", None, "test"), "On 10 test rows of data that is not published here"),
    ],
)
def test_card_describes_scored_rows(run_cli, tiny_flags, tmp_path, monkeypatch, flags, scored, sentence):
    rows = make_separable_reviews(70)
    splits = {"train": write_csv(tmp_path / "train.csv", rows[:40]), "test": write_csv(tmp_path / "t.csv", rows[40:60])}
    write_csv(tmp_path / "own.csv", rows[60:])
    published = DatasetDict.from_csv({name: str(path) for name, path in splits.items()}, cache_dir=tmp_path / "cache")
    monkeypatch.setattr("datasets.load_dataset", lambda *_, **__: published)
    monkeypatch.chdir(tmp_path)
    data = ["--dataset", "someone/reviews", "--dataset_config", "shops"]
    run_cli("train", *tiny_flags, *data, *flags, "--max_steps", 1, "--output_dir", "model")
    card = ModelCard.load(tmp_path / "model" / "README.md")
    assert card.data.datasets == ["someone/reviews"]
    assert {(each.dataset_type, each.dataset_config, each.dataset_split) for each in card.data.eval_results} == {scored}
    assert sentence in card.text


def test_upload_of_output_directory_excludes_private_files(hub, trained_model_directory):
    api = HfApi()
    api.upload_folder(repo_id=api.create_repo("me/model").repo_id, folder_path=trained_model_directory)
    assert "model.safetensors" in hub.files["me/model"]
    assert [name for name in hub.files["me/model"] if "/" in name] == []


@pytest.mark.parametrize("interface", ["command", "model", "classifier"])
def test_push_deletes_stale_model_files(hub, run_cli, trained_model_directory, interface):
    stale_names = {"adapter_config.json", "special_tokens_map.json", "pytorch_model.bin", "vocab.txt"}
    hub.files["me/model"], hub.private["me/model"] = dict.fromkeys([*stale_names, "LICENSE"], b"{}"), True
    if interface == "command":
        run_cli("push", trained_model_directory, "me/model")
    elif interface == "model":
        for auto_class in (AutoModel, AutoTokenizer):
            auto_class.from_pretrained(trained_model_directory).push_to_hub("me/model")
    else:
        Classifier.from_pretrained(trained_model_directory).push_to_hub("me/model")
    assert hub.files["me/model"].keys() & {*stale_names, "LICENSE", "config.json"} == {"LICENSE", "config.json"}
    assert not any("_private" in name for name in hub.files["me/model"])


@pytest.mark.parametrize(
    ("strategy", "prefix"), [("checkpoint", "last-checkpoint"), ("all_checkpoints", "checkpoint-2")]
)
def test_checkpoint_strategy_uploads_no_secret(
    hub, build_model_and_tokenizer, tiny_backbone, tmp_path, strategy, prefix
):
    (tmp_path / "notes.txt").write_text(CANARY_TEXT)
    options = {"push_to_hub": True, "hub_strategy": strategy, "hub_model_id": "me/model", "hub_token": TOKEN}
    selection = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    model, tokenizer = build_model_and_tokenizer("adaptive_scl", tiny_backbone())
    make_trainer(SupConTrainer, model, tokenizer, tmp_path, **options, **selection).train()
    assert {"model.safetensors", f"{prefix}/optimizer.pt", f"{prefix}/trainer_state.json"} <= hub.files[
        "me/model"
    ].keys()
    assert [secret for secret in (TOKEN, CANARY_TEXT, str(tmp_path)) if secret.encode() in hub.received] == []


def test_private_upload_to_public_repository_is_rejected(hub, build_model_and_tokenizer, tiny_backbone, tmp_path):
    hub.files["me/model"], hub.private["me/model"] = {}, False
    model, tokenizer = build_model_and_tokenizer("adaptive_scl", tiny_backbone())
    with pytest.raises(InvalidInputError, match="is public"):
        model.push_to_hub("me/model", private=True)
    with pytest.raises(InvalidInputError, match="is public"):
        make_trainer(
            SupConTrainer, model, tokenizer, tmp_path, push_to_hub=True, hub_model_id="me/model", hub_private_repo=True
        )
    assert not hub.files["me/model"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--language", "German"], "ISO 639"),
        (["--card_dataset", "my own data"], "not a Hub id"),
        (["--card_dataset", "unknown/backbone"], "rejects the model card"),
        (["--public"], "exists and is private"),
    ],
)
def test_card_and_visibility_are_checked_before_training(hub, get_cli_error, tiny_flags, tmp_path, flags, message):
    hub.files["me/model"], hub.private["me/model"] = {}, True
    assert message in get_cli_error("train", *tiny_flags, *flags, "--push_to_hub", "--output_dir", tmp_path / "model")
    assert not (tmp_path / "model").exists()
