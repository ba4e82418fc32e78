"""The English words from which CISEA-MRFE starts."""

import re

# Eq. 14. Case and apostrophes are ignored when these are matched.
NEGATORS = (
    "not", "no", "never", "neither", "nor", "none", "nothing", "nobody", "nowhere", "without", "cannot", "n't",
    "ain't", "aren't", "can't", "couldn't", "didn't", "doesn't", "don't", "hadn't", "hasn't", "haven't", "isn't",
    "mustn't", "needn't", "shouldn't", "wasn't", "weren't", "won't", "wouldn't",
)  # fmt: skip
ATTENUATORS = (
    "slightly", "somewhat", "barely", "hardly", "scarcely", "mildly", "marginally", "partly", "fairly", "kinda",
    "sorta", "bit",
)  # fmt: skip
CONTRAST_WORDS = ("but", "however", "although", "though")

# Eq. 13: Ekman's six emotions and neutral.
EMOTION_WORDS = {
    "anger": ("angry", "furious", "annoyed"),
    "disgust": ("disgusted", "revolted", "repulsed"),
    "fear": ("afraid", "scared", "anxious"),
    "joy": ("happy", "delighted", "joyful"),
    "neutral": ("neutral", "indifferent", "normal"),
    "sadness": ("sad", "miserable", "heartbroken"),
    "surprise": ("surprised", "amazed", "astonished"),
}

# Eq. 3's sentiment identifier is picked from these. Nothing records which way a word leans.
CUE_WORDS = (
    "amazing", "angry", "annoying", "average", "awesome", "awful", "bad", "beautiful", "best", "better", "bland",
    "bored", "boring", "brilliant", "broke", "broken", "charming", "comfortable", "cool", "cute", "decent", "defective",
    "delicious", "delightful", "dirty", "disappointed", "disappointing", "disgusting", "dreadful", "dull", "easy",
    "enjoy", "enjoyable", "enjoyed", "excellent", "excited", "exciting", "fail", "failed", "fantastic", "faulty",
    "favorite", "favourite", "fine", "flawless", "fresh", "friendly", "frustrating", "fun", "funny", "glad", "good",
    "gorgeous", "great", "happy", "hate", "hated", "helpful", "hilarious", "horrible", "hurts", "impressed",
    "impressive", "incredible", "junk", "lame", "liked", "love", "loved", "lovely", "masterpiece", "mediocre", "mess",
    "miserable", "miss", "nasty", "nice", "okay", "outstanding", "overpriced", "painful", "pathetic", "perfect",
    "pleasant", "pleased", "pointless", "poor", "predictable", "recommend", "refund", "regret", "reliable",
    "ridiculous", "rubbish", "rude", "sad", "satisfied", "sick", "slow", "solid", "sorry", "stale", "stunning",
    "stupid", "sucks", "superb", "tasty", "tedious", "terrible", "terrific", "thanks", "tired", "ugly",
    "uncomfortable", "unhappy", "unreliable", "upset", "useful", "useless", "waste", "weak", "wonderful", "worse",
    "worst", "worth", "worthless", "wrong",
)  # fmt: skip

# Label words for a scale of two to five classes, worst first.
SENTIMENT_SCALES = {
    2: ("terrible", "great"),
    3: ("terrible", "okay", "great"),
    4: ("terrible", "bad", "good", "great"),
    5: ("terrible", "bad", "okay", "good", "great"),
}

# One word is a noisy reading of a sentiment, so each of the scale's words is read together with these.
_SYNONYMS = {
    "terrible": ("awful", "horrible"),
    "bad": ("disappointing", "poor"),
    "okay": ("fine", "average"),
    "good": ("nice", "solid"),
    "great": ("amazing", "awesome"),
}
_LOWER_INTENSITY_WORDS = {"terrible": "bad", "great": "good"}

_SENTIMENT_RANKS = {
    "very negative": -2,
    "negative": -1,
    "neg": -1,
    "neutral": 0,
    "neu": 0,
    "positive": 1,
    "pos": 1,
    "very positive": 2,
}
_LABEL_CODE_PATTERN = re.compile(r"((label|class) ?)?[-+]?[\d.]+( ?stars?)?|true|false|yes|no|[a-z]|\W*")
_STARS_PATTERN = re.compile(r"(\d+(?:\.\d+)?)( ?stars?)?")


def _normalize_name(name: str) -> str:
    return name.replace("_", " ").strip().lower()


def is_label_code(name: str) -> bool:
    return _LABEL_CODE_PATTERN.fullmatch(_normalize_name(name)) is not None


def expand_synonyms(label_words: list[str]) -> list[list[str]]:
    """The words that each class's read-out starts from. An end of the scale takes a milder step that has no class."""
    if not set(label_words) <= _SYNONYMS.keys():
        return [[word] for word in label_words]
    steps = [[word, *({_LOWER_INTENSITY_WORDS.get(word, word)} - set(label_words))] for word in label_words]
    return [[word for step in own for word in (step, *_SYNONYMS[step])] for own in steps]


def get_sentiment_ranks(class_names: list[str]) -> list[int] | None:
    """From -2 for "very negative" to 2, or None unless each name is a different sentiment."""
    names = [_normalize_name(name) for name in class_names]
    ranks = [_SENTIMENT_RANKS[name] for name in names if name in _SENTIMENT_RANKS]
    return ranks if len(set(ranks)) == len(names) else None


def infer_class_values(class_names: list[str]) -> list[float] | None:
    """Each class's value on a scale, if the names are sentiments, star ratings, or exactly 1 to 5."""
    if ranks := get_sentiment_ranks(class_names):
        return list(map(float, ranks))
    matches = [match for name in class_names if (match := _STARS_PATTERN.fullmatch(_normalize_name(name)))]
    is_rating = sorted(class_names) == list("12345") or all(match[2] for match in matches)
    return [float(match[1]) for match in matches] if is_rating and len(matches) == len(class_names) > 0 else None


def infer_label_words(class_names: list[str]) -> list[str] | None:
    """A word for each class that fits "Overall, it was ...", or None if the names are codes that say nothing."""
    names = [_normalize_name(name) for name in class_names]
    if any(map(is_label_code, names)):
        return None
    if (ranks := get_sentiment_ranks(names)) is None:
        return names
    words = {-2: "terrible", 0: "okay", 2: "great"}
    words[-1] = "bad" if -2 in ranks else "terrible"
    words[1] = "good" if 2 in ranks else "great"
    return [words[rank] for rank in ranks]
