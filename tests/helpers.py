"""Helpers that several test modules share."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import openpyxl
from transformers import TrainingArguments

from sentiheads.inference.checkpoints import ModelInfo
from sentiheads.training.config import TrainingConfig
from sentiheads.training.data_preparation import prepare_data
from sentiheads.training.model_builder import build_model
from tests.tiny import make_separable_reviews


class SimulatedInterrupt(BaseException):
    pass


def interrupt_after_call(monkeypatch, owner, name, call):
    """Makes the given call of a function the last thing that the run does."""
    original, calls = getattr(owner, name), []

    def call_and_interrupt(*args, **kwargs):
        result = original(*args, **kwargs)
        calls.append(name)
        if len(calls) == call:
            raise SimulatedInterrupt
        return result

    monkeypatch.setattr(owner, name, call_and_interrupt)


def make_trainer(trainer_class, model, tokenizer, directory, trainer_options=None, **arguments):
    texts, labels = zip(*make_separable_reviews(16, labels=(0, 1, 2)), strict=True)
    texts = [text + " so" * (index * 7 % 11) for index, text in enumerate(texts)]
    rows = datasets.Dataset.from_dict({"text": texts, "label": labels}).map(lambda row: tokenizer(row["text"]))
    args = TrainingArguments(
        directory, **{"use_cpu": True, "num_train_epochs": 1, "per_device_train_batch_size": 8, **arguments}
    )
    return trainer_class(
        model, args, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer, **(trainer_options or {})
    )


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def load_json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


# Each text, and the factor that its last word must get.
MODIFIER_CASES = [
    ("it is good", 1),
    ("it is not good", -1),
    ("Not good", -1),
    ("NOT very good", -1),
    ("it is (not good", -1),
    ("it is 'not good", -1),
    ("it isn't good", -1),
    ("it isn’t good", -1),
    ("it ISN'T good", -1),
    ("it isnt good", -1),
    ("it is n't good", -1),
    ("it can't be good", -1),
    ("it can be good", 1),
    ("we won the good", 1),
    ("a knot is good", 1),
    ("a notable good", 1),
    ("the noise is good", 1),
    ("not bad, good", 1),
    ("not cheap but good", 1),
    ("not one two three good", -1),
    ("not one two three four good", 1),
    ("it is slightly good", 0.5),
    ("it is barely good", 0.5),
    ("not even slightly good", -0.5),
]


def compute_last_word_factors(scope, tokenizer):
    batch = tokenizer([text for text, _ in MODIFIER_CASES], padding=True, return_tensors="pt")
    factors = scope(batch["input_ids"], batch["attention_mask"].bool())
    last = batch["attention_mask"].sum(dim=1) - (1 if tokenizer.sep_token is None else 2)
    return [(text, factors[row, last[row]].item()) for row, (text, _) in enumerate(MODIFIER_CASES)]


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def parse_flags(flags):
    return TrainingConfig.from_flags(list(map(str, flags)))


def load_json(path):
    return json.loads(path.read_bytes())


def build_untrained_model(*flags):
    """The model and the tokenizer that `sentiheads train` would start from."""
    config = parse_flags(flags)
    base = ModelInfo.load(config.model.backbone)
    return build_model(config, base, prepare_data(config, base))


def save_untrained_model(directory, *flags):
    for part in build_untrained_model(*flags):
        part.save_pretrained(directory)


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def launch_on_two_machines(recipe, *arguments):
    """Runs a recipe under two launcher nodes on loopback, and returns each one's output."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = f"--multi_gpu --num_machines 2 --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
    command = [sys.executable, "-m", "accelerate.commands.launch", *launcher.split()]
    script = [Path(__file__).parents[1] / "recipes" / recipe, *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}

    def run_node(rank):
        return subprocess.run(
            [*command, f"--machine_rank={rank}", *script], env=environment, capture_output=True, text=True, timeout=240
        )

    with ThreadPoolExecutor(2) as threads:
        nodes = list(threads.map(run_node, range(2)))
    assert [node.returncode for node in nodes] == [0, 0], [node.stderr for node in nodes]
    return [node.stdout for node in nodes]
