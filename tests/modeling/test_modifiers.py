"""Eq. 14, on tiny vocabularies of each family. test_real_models.py repeats the cases on the real ones."""

import pytest

from sentiheads import InstructionTokenizer
from tests.helpers import MODIFIER_CASES, compute_last_word_factors


def test_modifier_scope(build_model_and_tokenizer, backbone):
    model, _ = build_model_and_tokenizer("cisea_mrfe", backbone)
    tokenizer = InstructionTokenizer.from_backbone(backbone, template="{text}")
    assert compute_last_word_factors(model.mrfe.eece.emotions.modifiers, tokenizer) == MODIFIER_CASES


@pytest.mark.parametrize(("text", "factor"), [("pas great", -1), ("not great", 1)])
def test_custom_negators(build_model_and_tokenizer, tiny_backbone, text, factor):
    model, _ = build_model_and_tokenizer("cisea_mrfe", tiny_backbone(), negators=["pas"], attenuators=[])
    batch = InstructionTokenizer.from_backbone(tiny_backbone(), template="{text}")(text, return_tensors="pt")
    assert model.mrfe.eece.emotions.modifiers(batch["input_ids"], batch["attention_mask"].bool())[0, -2] == factor
