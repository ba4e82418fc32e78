"""
Parameters, FLOPs and latency of each variant, for one text of 128 tokens. Training changes none of them.

    python benchmarks/variant_costs.py [--backbone NAME]
"""

import argparse
import time
from statistics import median
from typing import Any

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sentiheads.auto_classes import MODEL_CLASSES
from sentiheads.cli.process import configure_malloc
from sentiheads.modeling.inference import TorchBackend
from sentiheads.training.config import TrainingConfig

TOKENS = 128
ROUNDS = 15
VARIANTS = (
    "cisea_mrfe",
    "cisea_sade",
    "cisea_eece",
    "cisea",
    "ordinary_convolution",
    "prefix_only",
    "adaptive_scl",
    "without_both",
)


def count_flops(model: Any, ids: torch.Tensor) -> int:
    """PyTorch counts attention and the LSTM only where they run as plain matrix products."""
    with FlopCounterMode(display=False) as counter, torch.backends.mkldnn.flags(False), sdpa_kernel(SDPBackend.MATH):
        model(ids)
    return counter.get_total_flops()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backbone", default="distilbert/distilroberta-base")
    backbone = parser.parse_args().backbone
    transformers.logging.set_verbosity_error()
    configure_malloc()
    models: dict[str, Any] = {"plain": transformers.AutoModelForSequenceClassification.from_pretrained(backbone)}
    for name in VARIANTS:
        settings = TrainingConfig.from_flags(["--preset", name])
        models[name] = MODEL_CLASSES[settings.model.method or "cisea_mrfe"].from_backbone(
            backbone, **settings.model_config
        )
    ids = torch.full((1, TOKENS), 1000)
    ids[0, -2] = models["cisea_mrfe"].config.slot_token_id
    flops = {name: count_flops(model, ids) for name, model in models.items()}
    times: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(ROUNDS):
        for name, model in models.items():
            backend = TorchBackend(model, 0)
            start = time.perf_counter()
            backend.run(ids.tolist())
            times[name].append(1000 * (time.perf_counter() - start))
    for name, model in models.items():
        costs = f"{model.num_parameters() / 1e6:.2f} | {flops[name] / 1e9:.2f} | {median(times[name]):.1f}"
        print(f"| `{name}` | {costs} |")


if __name__ == "__main__":
    main()
