"""Trains the mention detector's head on the frozen sentence encoder."""

import random
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..inference.aspects import split_sentences
from ..pretrained.mentions import MentionDetector, MentionHead
from ..pretrained.sentence_encoder import SentenceEncoder
from .adapter_data import RECIPE_DIRECTORY, read_train_split
from .yaml_files import read_yaml

STEP_COUNT, LEARNING_RATE, WEIGHT_DECAY = 400, 2e-3, 0.1
SENTENCES_PER_TERM, MAX_TERM_WORDS = 3, 3
SENTENCE_LENGTHS = range(16, 130)  # in characters
SENTENCE_ROW_COUNTS = {"dynasent": 50_000, "clothing": 3000, "banking77": 3000}
MAMS_SENTENCE_COUNT, ROWS_PER_INTENT = 900, 10
_MAMS_ASPECTS = {"food": ["food"], "service": ["service", "staff"], "price": ["price"], "ambience": ["ambience"]}


@dataclass(frozen=True)
class MentionTask:
    aspects: list[list[str]]  # the names of each
    mentions: dict[str, set[int]]  # the indices of each sentence's aspects
    batch_size: int
    loss_weight: float
    positive_weight: float  # a user's few aspects are mentioned far more often than one of a hundred


def _build_lexicon_task(data_directory: Path, lexicon: dict[str, object], generator: random.Random) -> MentionTask:
    """Real sentences, labelled by the lexicon's terms in them, and each term alone."""
    term_aspects = defaultdict(set)
    for index, (names, own_terms) in enumerate(lexicon.items()):
        for term in f"{own_terms}|{names}".split("|"):
            term_aspects[term].add(index)
    sentences = [
        sentence
        for name, row_count in SENTENCE_ROW_COUNTS.items()
        for text in read_train_split(data_directory, name)["text"][:row_count]
        for sentence in split_sentences(text)
        if len(sentence) in SENTENCE_LENGTHS
    ]
    mentions, remaining_counts = {}, dict.fromkeys(term_aspects, SENTENCES_PER_TERM)
    for text in [*generator.sample(sentences, len(sentences)), *term_aspects]:
        words = re.findall(r"[\w$'-]+", text.lower())
        spans = {" ".join(words[start:][:size]) for start in range(len(words)) for size in range(1, MAX_TERM_WORDS + 1)}
        terms = {span for span in (*spans, text) if span in term_aspects}
        if text in terms or any(remaining_counts[term] > 0 for term in terms):
            mentions[text] = set().union(*(term_aspects[term] for term in terms))
            remaining_counts.update({term: remaining_counts[term] - 1 for term in terms})
    return MentionTask([names.split("|") for names in lexicon], mentions, 32, 5.0, 25.0)


def _build_intent_task(data_directory: Path) -> MentionTask:
    """Intents are aspects of several words, which differ in only one."""
    table = read_train_split(data_directory, "banking77").groupby("label").head(ROWS_PER_INTENT)
    codes, intents = pd.factorize(table["label"], sort=True)
    aspects = [[intent.replace("_", " ").lower()] for intent in intents]
    return MentionTask(aspects, {text: {code} for text, code in zip(table["text"], codes, strict=True)}, 8, 1.5, 10.0)


def _build_mams_task(data_directory: Path) -> MentionTask:
    table = read_train_split(data_directory, "mams_categories")
    aspects, categories = [*_MAMS_ASPECTS.values(), ["menu"]], table.groupby("text", sort=False)["aspect"].agg(set)
    mentions = {
        text: {index for index, names in enumerate(aspects) if own.intersection(names)}
        for text, own in categories.head(MAMS_SENTENCE_COUNT).items()
    }
    return MentionTask(aspects, mentions, 8, 0.7, 1.0)


def train_mention_detector(
    data_directory: Path, held_out_aspects: Collection[str] = (), seed: int = 0
) -> MentionDetector:
    """With `held_out_aspects`, it learns nothing about those, which shows how it does on aspects that are new to it."""
    generator, encoder = random.Random(seed), SentenceEncoder()
    lexicon = read_yaml(RECIPE_DIRECTORY / "mentions.yaml")
    lexicon = {names: terms for names, terms in lexicon.items() if set(held_out_aspects).isdisjoint(names.split("|"))}
    tasks = [_build_lexicon_task(data_directory, lexicon, generator), _build_intent_task(data_directory)]
    if _MAMS_ASPECTS.keys().isdisjoint(held_out_aspects):
        tasks.append(_build_mams_task(data_directory))
    texts = sorted({text for task in tasks for group in [task.mentions, *task.aspects] for text in group})
    states = dict(zip(texts, encoder.compute_token_states(texts), strict=True))
    embeddings = {text: rows.mean(dim=0) for text, rows in states.items()}

    torch.manual_seed(seed)
    head = MentionHead(encoder.model.config.hidden_size)
    head.tokens.center.copy_(torch.cat([states[text] for text in tasks[0].mentions]).mean(dim=0))
    head.queries.center.copy_(
        torch.stack([embeddings[text] for text in texts if len(text.split()) <= MAX_TERM_WORDS]).mean(dim=0)
    )

    def compute_loss(task: MentionTask) -> Tensor:
        batch = generator.sample(list(task.mentions), task.batch_size)
        queries = torch.stack([embeddings[generator.choice(names)] for names in task.aspects])
        targets = torch.tensor([[index in task.mentions[text] for index in range(len(queries))] for text in batch])
        return task.loss_weight * binary_cross_entropy_with_logits(
            head([states[text] for text in batch], queries),
            targets.float(),
            pos_weight=torch.tensor(task.positive_weight),
        )

    optimizer = torch.optim.AdamW(head.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEP_COUNT)
    for _ in range(STEP_COUNT):
        torch.stack(list(map(compute_loss, tasks))).sum().backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return MentionDetector(encoder, head.requires_grad_(False))
