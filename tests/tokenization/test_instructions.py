"""Ready templates, cue words and a domain for each row."""

import json

import pytest
from transformers import AutoTokenizer, pipeline

from sentiheads import InstructionTokenizer, SupConTrainer
from sentiheads.configuration.lexicon import CUE_WORDS
from sentiheads.tokenization.preprocessing import TEMPLATES, select_cues
from tests.tiny import make_separable_reviews, write_csv


@pytest.mark.parametrize("name", TEMPLATES)
def test_named_template_encodes_exactly(backbone, name):
    tokenizer = InstructionTokenizer.from_backbone(backbone, domain="hotel", template=name)
    rendered = TEMPLATES[name].replace("{about}", "This is a hotel review. ").replace("{domain}", "hotel")
    before_text, after_text = rendered.split("{text}")
    before_slot, after_slot = after_text.split("<mask>")
    stock = AutoTokenizer.from_pretrained(backbone)

    def encode(*parts):
        return [token for part in parts for token in stock.encode(part.rstrip(), add_special_tokens=False)]

    text = " not bad" if before_text.endswith(" ") else "not bad"
    expected = [*encode(before_text, text, before_slot), tokenizer.slot_token_id]
    if stock.mask_token is not None:  # a causal model's row ends at the slot
        expected += [*encode(after_slot), stock.sep_token_id]
    assert tokenizer("not bad")["input_ids"][1:] == expected


def test_unknown_template_lists_names(tiny_backbone):
    with pytest.raises(ValueError, match="movie, restaurant, product, tweet, neutral"):
        InstructionTokenizer.from_backbone(tiny_backbone(), template="film")


@pytest.mark.parametrize(
    ("text", "cues"),
    [
        ("GREAT food, rude staff", "great, rude"),
        ("It wasn’t very good", "wasn't good"),
        ("No. Good!", "good"),
        ("bad, bad, slow, nice and fun", "slow, nice, fun"),
        ("Goodness", ""),
    ],
)
def test_cues_include_negators(text, cues):
    assert select_cues(text, CUE_WORDS) == cues


def test_cue_words_are_saved_and_truncated_first(tiny_backbone, tmp_path):
    InstructionTokenizer.from_backbone(tiny_backbone(), template="paper", cue_words=["Lecker"]).save_pretrained(
        tmp_path
    )
    tokenizer = InstructionTokenizer.from_pretrained(tmp_path)
    decoded = [tokenizer.decode(ids) for ids in tokenizer(["lecker, great", "{cues}"])["input_ids"]]
    assert decoded == [
        '<s>Review: "lecker, great" Key words: lecker. Comment: The review is<mask>.</s>',
        '<s>Review: "{cues}" Key words: none. Comment: The review is<mask>.</s>',
    ]
    tight = tokenizer.num_special_tokens_to_add() + 1
    assert len(tokenizer("lecker, not lecker", max_length=tight, truncation=True)["input_ids"]) == tight
    with pytest.raises(ValueError, match="single word"):
        InstructionTokenizer.from_backbone(tiny_backbone(), cue_words=["so good"])


def test_domain_column_in_training_and_prediction(run_cli, tiny_flags, tmp_path, monkeypatch, capsys):
    trainers, original = [], SupConTrainer.train
    monkeypatch.setattr(SupConTrainer, "train", lambda self, **kw: (trainers.append(self), original(self, **kw)))
    rows = [(*row, ["gym", "pizza", " "][n % 3]) for n, row in enumerate(make_separable_reviews(30))]
    data, model = write_csv(tmp_path / "a.csv", rows, header=("text", "label", "Topic")), tmp_path / "model"
    flags = ["--domain", "book", "--domain_column", "topic", "--max_steps", 2]
    run_cli("train", *tiny_flags, *flags, "--train_file", data, "--output_dir", model)
    decode = trainers[0].processing_class.decode
    assert {decode(row["input_ids"]).split()[3] for row in trainers[0].train_dataset} == {"gym", "pizza", "book"}

    def predict_scores(file):
        run_cli("predict", model, file, "--output", tmp_path / "out.jsonl", "--overwrite", "--dtype", "float32")
        return [json.loads(line)["score"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    classify = pipeline("text-classification", str(model), trust_remote_code=True, dtype="float32")
    expected = [record["score"] for record in classify([{"text": text, "domain": domain} for text, _, domain in rows])]
    assert predict_scores(data) == pytest.approx(expected, abs=1e-5)
    assert predict_scores(write_csv(tmp_path / "b.csv", [row[:2] for row in rows])) != pytest.approx(expected, abs=1e-5)
    assert "lacks 'topic'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["label"], "cannot be the domain"),
        (["nope"], "no column named 'nope'"),
        (["text", "--template", "movie"], "needs a --template"),
    ],
)
def test_invalid_domain_column_is_rejected(get_cli_error, tiny_flags, tmp_path, flags, message):
    assert message in get_cli_error("train", *tiny_flags, "--domain_column", *flags, "--output_dir", tmp_path / "model")
