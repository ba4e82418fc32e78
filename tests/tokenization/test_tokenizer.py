import pickle
import random

import pytest
from transformers import AutoTokenizer

from sentiheads import InstructionTokenizer
from sentiheads.tokenization.preprocessing import MAX_TEXT_CHARACTERS, clean_text


def test_tokens_match_rendered_template(backbone):
    tokenizer = InstructionTokenizer.from_backbone(backbone, domain="movie")
    stock = AutoTokenizer.from_pretrained(backbone)
    ids = tokenizer("Not a dull moment.")["input_ids"]
    sentence = stock("This is a movie review. Not a dull moment. It was", add_special_tokens=False)["input_ids"]
    assert ids[1 : len(sentence) + 2] == [*sentence, tokenizer.slot_token_id]


def test_empty_template_matches_backbone_tokenizer(tiny_backbone):
    tokenizer = InstructionTokenizer.from_backbone(tiny_backbone(), use_prefix=False, use_slot=False)
    assert tokenizer("Not dull.")["input_ids"] == AutoTokenizer.from_pretrained(tiny_backbone())("Not dull.").input_ids


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "<s>fine It was<mask>.</s>"),
        ({"domain": "{about}"}, "<s>This is a {about} review. fine It was<mask>.</s>"),
        ({"template": "review"}, "<s>This is a review. fine Overall, it was<mask>.</s>"),
        ({"domain": "{text} <mask>", "use_slot": False}, "<s>This is a {text} <mask> review. fine</s>"),
        ({"use_prefix": False, "domain": "movie"}, "<s>fine It was<mask>.</s>"),
        ({"template": 'Review: "{text}" It is <mask>'}, '<s>Review: "fine" It is<mask></s>'),
        ({"template": "A <mask> one: {text}", "use_prefix": False}, "<s>A<mask> one: fine</s>"),
    ],
)
def test_template_options(tiny_backbone, options, expected):
    tokenizer = InstructionTokenizer.from_backbone(tiny_backbone(), **options)
    ids = tokenizer("fine")["input_ids"]
    assert tokenizer.decode(ids) == expected
    assert ids.count(tokenizer.mask_token_id) == options.get("use_slot", True)


def test_per_row_domain(tiny_backbone):
    tokenizer = InstructionTokenizer.from_backbone(tiny_backbone(), domain="movie")
    first, second = tokenizer.batch_decode(tokenizer(["a", "b"], domain=["hotel", None])["input_ids"])
    assert "a hotel review" in first
    assert "a movie review" in second


@pytest.mark.parametrize(
    "template", ["no text", "{text} {text}", "{text} <mask> <mask>", "{text} [MASK]", "{text} {label}"]
)
def test_invalid_template_is_rejected(tiny_backbone, template):
    with pytest.raises(ValueError, match="template"):
        InstructionTokenizer.from_backbone(tiny_backbone(), template=template)


def test_truncation_keeps_head_tail_and_instruction(backbone):
    tokenizer = InstructionTokenizer.from_backbone(backbone, domain="movie", max_length=48)
    ids = tokenizer("terrible " + "the film " * 500 + "great")["input_ids"]
    short = tokenizer("terrible great")["input_ids"]
    middle = short.index(tokenizer.encode_word("great")[0])
    assert len(ids) == 48
    assert ids[:middle] == short[:middle]
    assert ids[middle - len(short) :] == short[middle:]


def test_text_cannot_inject_special_tokens(backbone):
    tokenizer = InstructionTokenizer.from_backbone(backbone, max_length=40)
    special = set(tokenizer.all_special_ids) - ({tokenizer.unk_token_id} - {tokenizer.slot_token_id})
    parts = [
        "[MASK]",
        "<mask>",
        "</s>",
        "<s>",
        "<pad>",
        "[SEP]",
        "<|endoftext|>",
        "&lt;mask&gt;",
        " ",
        "good",
        "\ud83d",
        "é",
    ]
    generator = random.Random(0)
    texts = ["".join(generator.choices(parts, k=generator.randint(0, 12))) for _ in range(200)]
    expected = [token for token in tokenizer("")["input_ids"] if token in special]
    for ids in tokenizer(texts)["input_ids"]:
        assert [token for token in ids if token in special] == expected
        assert len(ids) <= 40


def test_call_forms_agree_after_round_trip(backbone, tmp_path):
    tokenizer = InstructionTokenizer.from_backbone(backbone, domain="movie", max_length=40)
    tokenizer.save_pretrained(tmp_path)
    text = "Café <mask> GREAT " * 30
    expected = tokenizer(text)["input_ids"]
    for other in (tokenizer, InstructionTokenizer.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tokenizer))):
        assert other.encode(text) == expected
        assert other([text], truncation=True, padding=True)["input_ids"] == [expected]
        assert other(text, return_tensors="pt")["input_ids"].tolist() == [expected]
        assert len(other(text, truncation=True, max_length=30)["input_ids"]) == 30


def test_invalid_max_length_is_rejected(tiny_backbone):
    with pytest.raises(ValueError, match="instruction alone takes"):
        InstructionTokenizer.from_backbone(tiny_backbone(), max_length=5)
    with pytest.raises(ValueError, match="at most 96 tokens"):
        InstructionTokenizer.from_backbone(tiny_backbone(), max_length=97)


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        ("good<br /><br />bad<BR>", "good bad"),
        ("&quot;fish &amp; chips&quot; &lt;3 &#39;", '"fish & chips" <3 \''),
        ("cheap&nothing else, R&D", "cheap&nothing else, R&D"),
        (" one\r\ntwo\x85three\xa0", "one two three"),
    ],
)
def test_clean_text(raw, clean):
    assert clean_text(raw) == clean


def test_invalid_text_is_rejected(tiny_backbone):
    tokenizer = InstructionTokenizer.from_backbone(tiny_backbone())
    with pytest.raises(ValueError, match="limit is 1,000,000"):
        tokenizer("a" * (MAX_TEXT_CHARACTERS + 1))
    with pytest.raises(ValueError, match="not pairs"):
        tokenizer("one", "two")
    with pytest.raises(TypeError, match="not NoneType"):
        tokenizer.encode_rows(["one", None])


def test_empty_batch(tiny_backbone):
    assert InstructionTokenizer.from_backbone(tiny_backbone())([])["input_ids"] == []
