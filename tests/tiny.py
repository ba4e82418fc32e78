"""Tiny random backbones with real vocabularies of each family, built without any download."""

import csv
import random
from importlib.resources import files

import pandas as pd
import torch
import transformers as hf
from textblob.en import lexicon as textblob_lexicon
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from sentiheads.configuration import lexicon

BACKBONE_TYPES = ["bert", "roberta", "distilbert", "bart", "gpt2", "xlm-roberta", "modernbert"]
MORE_BACKBONE_TYPES = ["deberta-v2", "mpnet", "electra", "camembert", "bertweet"]  # with a shorter set of tests
MAX_TOKENS = 96
DEBERTA_V3_SETTINGS = {
    "relative_attention": True,
    "position_buckets": 16,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
}
BERT_TOKENS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
ROBERTA_TOKENS = {
    "bos_token": "<s>",
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
    "cls_token": "<s>",
    "sep_token": "</s>",
}
GPT2_TOKENS = dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>")
ALPHABET = [chr(code) for code in range(33, 127)] + ["’", "é"]


def _read_corpus():
    with (files("sentiheads.data") / "sample_reviews.csv").open(encoding="utf-8") as file:
        reviews = [row["text"] for row in csv.DictReader(file)][:100]  # those without emoji
    words = [*lexicon.SENTIMENT_SCALES[5], "This is a movie review. Overall, it was"]
    return reviews + [f"so {word}" for word in words] * 30


def _build_word_piece():
    backend = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    # Listed, not trained: the WordPiece trainer's result differs from run to run.
    words = {word for text in _read_corpus() for word, _ in backend.pre_tokenizer.pre_tokenize_str(text.lower())}
    segments = [*BERT_TOKENS.values(), *sorted(words | set(ALPHABET)), *(f"##{letter}" for letter in ALPHABET)]
    backend.model = models.WordPiece({segment: index for index, segment in enumerate(segments)}, unk_token="[UNK]")
    return backend


def _build_byte_level(special_tokens):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special_tokens, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(_read_corpus(), trainer)
    return backend


def _build_unigram(special_tokens):
    words = sorted({f"▁{word.strip('.,!')}" for text in _read_corpus() for word in text.split()})
    segments = [(token, 0.0) for token in special_tokens] + [(segment, -5.0) for segment in [*words, "▁", *ALPHABET]]
    backend = Tokenizer(models.Unigram(segments, unk_id=3))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Metaspace()
    return backend


def _build_tokenizer(model_type):
    named = {"gpt2": GPT2_TOKENS, "roberta": ROBERTA_TOKENS, "bart": ROBERTA_TOKENS, "xlm-roberta": ROBERTA_TOKENS}
    named = ROBERTA_TOKENS if model_type in ("mpnet", "camembert") else named.get(model_type, BERT_TOKENS)
    special_tokens = list(dict.fromkeys(named.values()))
    if model_type in ("bert", "distilbert"):
        backend = _build_word_piece()
    else:
        backend = _build_unigram(special_tokens) if model_type == "xlm-roberta" else _build_byte_level(special_tokens)
    if "cls_token" in named:
        ends = [(named[name], backend.token_to_id(named[name])) for name in ("cls_token", "sep_token")]
        backend.post_processor = processors.TemplateProcessing(f"{ends[0][0]} $A {ends[1][0]}", special_tokens=ends)
    return hf.TokenizersBackend(tokenizer_object=backend, **named)


def _build_bertweet_tokenizer(directory):
    tokens = [*ALPHABET, *(f"{letter}@@" for letter in ALPHABET), "th@@", "the", "so", "go@@", "od", "good"]
    merges = ["t h", "th e</w>", "s o</w>", "g o", "o d</w>", "go od</w>", "o o"]
    directory.mkdir(exist_ok=True)
    for name, lines in {"vocab.txt": tokens, "bpe.codes": merges}.items():
        (directory / name).write_text("".join(f"{line} 1\n" for line in lines), encoding="utf-8")
    return hf.BertweetTokenizer(str(directory / "vocab.txt"), str(directory / "bpe.codes"))


def _build_xlnet_tokenizer():
    words = sorted({f"▁{word}" for text in _read_corpus() for word in text.split()})
    special_tokens = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
    return hf.XLNetTokenizer([(piece, -5.0) for piece in [*special_tokens, *words, "▁", *ALPHABET]])


def save_tiny_backbone(model_type, directory):
    if model_type == "xlnet":
        tokenizer = _build_xlnet_tokenizer()
        hf.XLNetModel(
            hf.XLNetConfig(vocab_size=len(tokenizer), d_model=32, n_layer=2, n_head=4, d_inner=64, pad_token_id=5)
        ).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return
    tokenizer = _build_bertweet_tokenizer(directory) if model_type == "bertweet" else _build_tokenizer(model_type)
    model_type = model_type.replace("bertweet", "roberta")
    own_settings = {
        "distilbert": {"hidden_dim": 64},
        "gpt2": {},
        "electra": {"intermediate_size": 64, "embedding_size": 16},
        "deberta-v2": {"intermediate_size": 64, "pooler_hidden_size": 32, **DEBERTA_V3_SETTINGS},
        "bart": {"encoder_ffn_dim": 64, "decoder_ffn_dim": 8, "decoder_layers": 1, "decoder_attention_heads": 1},
        "modernbert": {"intermediate_size": 64, "local_attention": 8, "cls_token_id": 2, "sep_token_id": 3},
    }.get(model_type, {"intermediate_size": 64})
    config = hf.AutoConfig.for_model(
        model_type,
        vocab_size=len(tokenizer),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=MAX_TOKENS
        + (2 if model_type in ("roberta", "xlm-roberta", "camembert", "mpnet") else 0),
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        **own_settings,
    )
    torch.manual_seed(0)
    auto_class = {"gpt2": hf.AutoModelForCausalLM, "bart": hf.AutoModel}.get(model_type, hf.AutoModelForMaskedLM)
    model = auto_class.from_config(config)
    with torch.no_grad():  # so that no bias is zero and no norm is plain, and a weight that is not loaded shows
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    if isinstance(tokenizer, hf.BertweetTokenizer):  # it saves its merges in a form that it cannot read back
        _build_bertweet_tokenizer(directory)


def make_separable_review(verdict, nouns="film room app"):
    return f"the {nouns} was" + f" {verdict}" * 6


def make_separable_reviews(count, labels=("negative", "positive"), seed=0):
    """Different texts whose class one word gives away, so that even a tiny random backbone can learn them."""
    generator = random.Random(seed)
    nouns = ["film", "room", "app", "chair", "pizza", "book", "tour", "kettle", "album", "flight", "tent", "gym"]
    verdicts = ["terrible", "great", "okay", "bad", "good"]
    rows = {}
    while len(rows) < count:
        index = len(rows) % len(labels)
        rows[make_separable_review(verdicts[index], " ".join(generator.sample(nouns, 3)))] = labels[index]
    return list(rows.items())


def write_csv(path, rows, header=("text", "label"), **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


SYNONYMS = [("film", "movie", "picture"), ("room", "bedroom"), ("chair", "seat"), ("great", "excellent", "awful")]


def save_tiny_t5(directory):
    """Random, except that each group of `SYNONYMS` is close in its embeddings."""
    nouns = [word for word, tag in textblob_lexicon.items() if tag == "NN" and word.isalpha() and word.islower()]
    words = {*nouns[:400], *(word for group in SYNONYMS for word in group)}
    words |= {word.strip(".,!") for text, _ in make_separable_reviews(60) for word in text.split()}
    special = ["<pad>", "</s>", "<unk>", "<extra_id_0>"]
    segments = [*((token, 0.0) for token in special), *((f"▁{word}", -1.0) for word in sorted(words))]
    backend = Tokenizer(models.Unigram(segments + [(letter, -9.0) for letter in ["▁", *ALPHABET]], unk_id=2))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.add_special_tokens(special)
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer = hf.TokenizersBackend(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")
    sizes = {"d_model": 256, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    torch.manual_seed(0)
    model = hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes))
    with torch.no_grad():
        for group in SYNONYMS:
            ids = tokenizer.convert_tokens_to_ids([f"▁{word}" for word in group])
            model.shared.weight[ids] = model.shared.weight[ids[0]] + 0.1 * model.shared.weight[ids]
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)


def make_new_reviews(count, labels=("negative", "positive")):
    """Separable reviews that no model trained on `make_separable_reviews` has seen."""
    return [(f"so {text}", label) for text, label in make_separable_reviews(count, labels)]


SCALE_VERDICTS = {2: ["terrible", "great"], 3: ["terrible", "okay", "great"], 5: list(lexicon.SENTIMENT_SCALES[5])}


def make_scale_reviews(count, labels, prefix="so"):
    """Separable reviews whose `labels` run from the most negative to the most positive."""
    rows = make_separable_reviews(5 * count, ["terrible", "great", "okay", "bad", "good"])
    names = dict(zip(SCALE_VERDICTS[len(labels)], labels, strict=True))
    return [(f"{prefix} {text}", names[verdict]) for text, verdict in rows if verdict in names][:count]


def save_adapter_datasets(directory):
    emotions = [
        (f"I feel {word}", index) for index, words in enumerate(lexicon.EMOTION_WORDS.values()) for word in words
    ]
    datasets = {
        "dynasent": make_scale_reviews(150, range(3), "a"),
        "tweeteval": make_scale_reviews(30, range(3), "it\\u2019s"),
        "clothing": make_scale_reviews(150, range(5), "a"),
        "goemotions": emotions,
        "mams_terms": make_scale_reviews(30, range(3), "a"),
    }
    for name, rows in datasets.items():
        table = pd.DataFrame(rows, columns=["text", "label"])
        (directory / name).mkdir()
        (table.assign(aspect="food") if name == "mams_terms" else table).to_parquet(directory / name / "train.parquet")
