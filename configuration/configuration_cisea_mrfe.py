"""The config of CISEA-MRFE."""

from typing import Literal

from huggingface_hub.dataclasses import strict

from .configuration_base import SentiheadsConfig
from .errors import InvalidInputError
from .lexicon import ATTENUATORS, EMOTION_WORDS, NEGATORS


@strict
class CiseaMrfeConfig(SentiheadsConfig):
    """
    Takes the arguments of `SentiheadsConfig`, and:

    Args:
        use_slot: Whether the model reads the instruction's label slot (Eq. 2).
        slot_token_id: The token that marks the slot. `from_backbone` sets it.
        label_words: The word from which each class's read-out of the slot started; None if it started untrained.
        use_sade: Whether the multi-scale convolutions are built (Eq. 9).
        kernel_sizes: Their widths, each an odd number.
        depthwise: Whether they are depthwise and followed by a pointwise step, or ordinary convolutions.
        sade_size: The width of their output.
        use_eece: Whether the BiLSTM and all that follows it are built (Eq. 10-15).
        lstm_size: The width of each direction of the BiLSTM.
        attention_size: The hidden width of the attention over tokens (Eq. 11) and of attention fusion.
        use_emotions: Whether emotion evidence is added to the BiLSTM's states (Eq. 12-15).
        emotion_names: The emotions that the channels are trained on. Without labels for them they have no names.
        num_emotions: The number of channels. `emotion_names` sets it.
        emotion_weight: The weight of the emotion labels' loss.
        use_modifiers: Whether negators and attenuators change that evidence (Eq. 14).
        negators: The words that reverse it.
        attenuators: The words that weaken it.
        attenuation: The factor by which they weaken it.
        modifier_scope: How many following words of its clause a negator or attenuator reaches.
        fusion: How the summaries of SADE and EECE are combined. "none" keeps the max-pool of Eq. 16 alone.
    """

    model_type = "cisea_mrfe"

    use_slot: bool = True
    slot_token_id: int | None = None
    label_words: list[str] | None = None
    use_sade: bool = True
    kernel_sizes: list[int] | tuple[int, ...] = (1, 3, 5, 7)
    depthwise: bool = True
    sade_size: int = 128
    use_eece: bool = True
    lstm_size: int = 64
    attention_size: int = 32
    use_emotions: bool = True
    emotion_names: list[str] | None = None
    num_emotions: int = len(EMOTION_WORDS)
    emotion_weight: float | int = 1.0
    use_modifiers: bool = True
    negators: list[str] | tuple[str, ...] = NEGATORS
    attenuators: list[str] | tuple[str, ...] = ATTENUATORS
    attenuation: float | int = 0.5
    modifier_scope: int = 4
    fusion: Literal["attention", "sum", "none"] = "attention"

    def __post_init__(self, **kwargs: object) -> None:
        # Lists, as JSON gives them back, so that a reloaded config equals the saved one.
        self.kernel_sizes = list(self.kernel_sizes)
        self.negators = list(self.negators)
        self.attenuators = list(self.attenuators)
        if self.emotion_names:
            self.num_emotions = len(self.emotion_names)
        super().__post_init__(**kwargs)

    def validate_encoders(self) -> None:
        if not self.kernel_sizes or any(size < 1 or size % 2 == 0 for size in self.kernel_sizes):
            raise InvalidInputError(
                f"`kernel_sizes` must be one or more odd positive numbers, not {self.kernel_sizes}."
            )
        self.check_range("sade_size", "lstm_size", "attention_size", "modifier_scope", low=1)
        self.check_range("attenuation", low=0, high=1)
        for word in [*self.negators, *self.attenuators]:
            if len(word.split()) != 1 or not any(map(str.isalnum, word)):
                raise InvalidInputError(f"Each negator and attenuator must be a single word, and {word!r} is not.")

    def validate_emotions(self) -> None:
        self.check_range("emotion_weight", low=0)
        self.check_range("num_emotions", low=2)
        if self.emotion_names and not (self.use_eece and self.use_emotions):
            raise InvalidInputError(
                "Emotions are learned in EECE's channels, so `use_eece` and `use_emotions` must be on."
            )

    def validate_label_words(self) -> None:
        words = self.label_words
        if words is not None and (len(words) != self.num_labels or not all(word.strip() for word in words)):
            raise InvalidInputError(
                f"`label_words` must hold a word for each of the {self.num_labels} classes, not {words}."
            )
