"""What tiny random models cannot show. These download DistilRoBERTa, and the other backbones' vocabularies."""

import csv

import pytest
from transformers import AutoConfig

from sentiheads import CiseaMrfeConfig, Classifier, InstructionTokenizer
from sentiheads.data.readers import SAMPLE_FILE
from sentiheads.inference.checkpoints import ModelInfo
from sentiheads.modeling.mrfe import ModifierScope
from sentiheads.training.data_preparation import prepare_data
from sentiheads.training.model_builder import build_model
from tests.helpers import MODIFIER_CASES, compute_last_word_factors, parse_flags
from tests.tiny import write_csv

pytestmark = pytest.mark.downloads


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "openai-community/gpt2",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_real_vocabularies_detect_negation_and_escape_special_tokens(name):
    tokenizer = InstructionTokenizer.from_backbone(name, template="{text}")
    scope = ModifierScope(CiseaMrfeConfig(backbone_config=AutoConfig.from_pretrained(name)))
    scope.read_vocabulary(tokenizer)
    assert compute_last_word_factors(scope, tokenizer) == MODIFIER_CASES
    typed = tokenizer("a [MASK] <mask></s><s> [SEP] <pad><|endoftext|>", add_special_tokens=False)["input_ids"]
    assert not set(typed) & set(tokenizer.all_special_ids)


@pytest.mark.parametrize(
    ("positive", "words", "use_adapter"),
    [(1, ["terrible", "great"], False), (0, ["great", "terrible"], False), (0, ["great", "terrible"], True)],
)
def test_label_words_for_codes_are_inferred_from_texts(tmp_path, positive, words, use_adapter):
    with open(SAMPLE_FILE, encoding="utf-8") as file:  # noqa: PTH123
        rows = [(row["text"], positive if row["label"] == "positive" else 1 - positive) for row in csv.DictReader(file)]
    settings = parse_flags(
        [
            "--train_file",
            str(write_csv(tmp_path / "a.csv", rows)),
            "--cv_folds",
            0,
            "--use_sentiment_adapter",
            use_adapter,
        ]
    )
    data = prepare_data(settings)
    model, tokenizer = build_model(settings, ModelInfo.load(settings.model.backbone), data)
    assert model.config.label_words == words

    held_out = [row for split in data.held_out.values() for row in split]
    logits = model(**tokenizer([row.text for row in held_out], padding=True, return_tensors="pt")).logits
    assert sum(int(guess) == row.label for guess, row in zip(logits.argmax(dim=1), held_out, strict=True)) >= 15


def test_builtin_model_reads_emoji_negation_and_short_texts():
    expected = {
        "😡": "negative",
        "The parcel 👎": "negative",
        "😍😍": "positive",
        "not good": "negative",
        "The staff were never rude to us, and I can't fault the place.": "positive",
        "Superb!": "positive",
        "The shop is on the second floor.": "neutral",
    }
    classifier = Classifier.from_pretrained("builtin:sentiment")
    assert dict(zip(expected, classifier.predict(list(expected))["prediction"], strict=True)) == expected
    emotions = classifier.predict(["I am so scared of flying.", "I miss her and cry every night.", "What a happy day!"])
    assert list(emotions["emotion"]) == ["fear", "sadness", "joy"]
