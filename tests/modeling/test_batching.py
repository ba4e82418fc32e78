import random
from itertools import chain

import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification

from sentiheads.modeling import inference
from sentiheads.modeling.inference import Backend, TorchBackend, split_padded_batch


class SummingBackend(Backend):
    def __init__(self):
        super().__init__(pad_token_id=0)
        self.shapes = []

    def compute(self, input_ids, mask):
        self.shapes.append(input_ids.shape)
        return {"logits": input_ids.sum(dim=1, keepdim=True).float()}


@pytest.mark.parametrize("seed", range(10))
def test_copies_are_computed_once_and_keep_their_order(seed):
    generator, backend, progress = random.Random(seed), SummingBackend(), []
    rows = generator.choices(
        [[index + 1] * generator.randint(1, 200) for index in range(30)], k=generator.randint(1, 90)
    )
    assert backend.run(rows, on_progress=progress.append)["logits"][:, 0].tolist() == list(map(sum, rows))
    assert sum(shape[0] for shape in backend.shapes) == len(set(map(tuple, rows))) and sum(progress) == len(rows)


def test_batch_is_split_only_where_padding_costs_more():
    lengths = [40, 39, 12, 11, 11, 10]
    assert split_padded_batch(list(range(6)), lengths, overhead_tokens=64) == [[0, 1], [2, 3, 4, 5]]
    assert split_padded_batch(list(range(6)), lengths, overhead_tokens=200) == [list(range(6))]
    assert list(chain(*split_padded_batch(list(range(6)), lengths, 0))) == list(range(6))


@pytest.mark.parametrize("has_bf16", [False, True])
def test_fast_linear_layers_follow_weight_updates(has_bf16, monkeypatch):
    monkeypatch.setattr(inference, "has_native_bf16", lambda _: has_bf16)
    monkeypatch.setattr(inference, "should_use_onednn", torch.backends.mkldnn.is_available)
    torch.manual_seed(0)
    config = BertConfig(vocab_size=9, hidden_size=512, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
    model, row = BertForSequenceClassification(config).eval(), [1, 2, 3]
    optimizer, results = torch.optim.AdamW(model.parameters(), lr=2e-4, fused=True), []
    for _ in range(3):
        results.append(TorchBackend(model, 0).run([row])["logits"])
        expected = model(torch.tensor([row])).logits
        torch.testing.assert_close(results[-1], expected, atol=0.03 if has_bf16 else 1e-5, rtol=0)
        expected.sum().backward()
        optimizer.step()
    assert (results[0] - results[-1]).abs().min() > 0.2
    assert (model.classifier.weight in inference._bf16_weights) == has_bf16
