"""Two real processes, joined by gloo."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.helpers import launch_on_two_machines
from tests.tiny import make_separable_reviews, write_csv

LAUNCH = [
    sys.executable,
    "-m",
    "accelerate.commands.launch",
    "--multi_gpu",
    "--num_processes=2",
    "--main_process_port=0",
]
TIMEOUT = 12


def test_two_processes_match_one_process(run_cli, tiny_backbone, tiny_t5, tmp_path):
    backbone = shutil.copytree(tiny_backbone("bert"), tmp_path / "backbone")
    config = json.loads((backbone / "config.json").read_text())
    (backbone / "config.json").write_text(json.dumps(config | {"hidden_dropout_prob": 0.0}))
    # Of 35 rows, the last batch has three, and the second process only repeats. 13 rows do not fill their batches.
    rows = [(text + " so" * (n % 5), label) for n, (text, label) in enumerate(make_separable_reviews(60))]
    splits = {"train": rows[:35], "validation": rows[35:48], "test": rows[48:]}
    files = [f"--{name}_file={write_csv(tmp_path / f'{name}.csv', part)}" for name, part in splits.items()]
    emotions = write_csv(tmp_path / "emotions.csv", make_separable_reviews(21, ("joy", "fear"), seed=1))
    shared = (
        "--use_cpu --bf16=false --optim=sgd --learning_rate=0.05 --head_learning_rate=0.05 --max_grad_norm=0 "
        "--warmup_steps=0 --num_train_epochs=1 --global_batch_size=16 --train_sampling_strategy=sequential "
        f"--per_device_eval_batch_size=4 --calibrate=false --report=false --disable_tqdm --ddp_timeout={TIMEOUT}"
    ).split()
    shared += [*files, f"--backbone={backbone}"]
    methods = [["--dropout=0", "--supcon_weight=0.3"], ["--dropout=0", "--method=adaptive_scl"], ["--method=plain"]]
    extra_flags = [[], ["--gradient_checkpointing"], ["--gradient_checkpointing", "--lora"]]
    combinations = [(0, 1), (1, 0), (1, 2), (2, 0), (2, 2)]
    runs = [shared + methods[method] + extra_flags[extra] for method, extra in combinations]
    runs.append([*shared, "--dropout=0", f"--emotion_file={emotions}", "--augment", f"--generator={tiny_t5}"])

    job = [str(tmp_path), [[*flags, f"--output_dir={tmp_path}/two-{n}"] for n, flags in enumerate(runs)], TIMEOUT + 2]
    process = subprocess.run(
        [*LAUNCH, Path(__file__).with_name("two_processes.py"), json.dumps(job)],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    first, second = (Counter((tmp_path / f"process-{rank}.log").read_text().splitlines()) for rank in (0, 1))
    assert first == {"evaluated 13": len(runs), "wrote": len(runs), "augmented": 1}
    assert second == {"evaluated 13": len(runs)}

    for index, flags in enumerate(runs):
        run_cli("train", *flags, "--output_dir", tmp_path / f"one-{index}")
        one, two = (load_file(tmp_path / f"{name}-{index}" / "model.safetensors") for name in ("one", "two"))
        torch.testing.assert_close(one, two, atol=1e-5, rtol=0, msg=lambda text, flags=flags: f"{flags[-3:]} {text}")


def test_two_machines_train_a_multi_label_model_like_one_process(run_cli, tiny_backbone, tmp_path):
    backbone = shutil.copytree(tiny_backbone("bert"), tmp_path / "backbone")
    config = json.loads((backbone / "config.json").read_text())
    (backbone / "config.json").write_text(json.dumps(config | {"hidden_dropout_prob": 0.0}))
    flags = ["--use_cpu", "--bf16=false", "--optim=sgd", "--learning_rate=0.05", "--dropout=0", "--supcon_weight=0.3"]
    flags += ["--num_train_epochs=1", "--global_batch_size=16", "--train_sampling_strategy=sequential"]
    flags += ["--label_separator=;", "--cv_folds=0", "--report=false"]
    rows = make_separable_reviews(45, ("bug", "billing;bug"))
    flags += [f"--backbone={backbone}", f"--train_file={write_csv(tmp_path / 'rows.csv', rows)}"]
    launch_on_two_machines("train.py", *flags, f"--output_dir={tmp_path / 'two'}")
    run_cli("train", *flags, "--output_dir", tmp_path / "one")
    one, two = (load_file(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=1e-5, rtol=0)
