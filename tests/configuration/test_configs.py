import pytest
from huggingface_hub.errors import StrictDataclassError
from transformers import AutoConfig, BertConfig

from sentiheads import AdaptiveAttnSclConfig, CiseaMrfeConfig
from sentiheads.configuration.lexicon import SENTIMENT_SCALES, expand_synonyms, infer_label_words


@pytest.mark.parametrize(
    ("config_class", "name", "value"),
    [
        (CiseaMrfeConfig, "fusion", "product"),
        (CiseaMrfeConfig, "kernel_sizes", [1, 4]),
        (CiseaMrfeConfig, "kernel_sizes", []),
        (CiseaMrfeConfig, "lstm_size", 0),
        (CiseaMrfeConfig, "attenuation", 1.5),
        (CiseaMrfeConfig, "use_slot", "no"),
        (CiseaMrfeConfig, "label_words", ["great"]),
        (CiseaMrfeConfig, "num_labels", 1),
        (CiseaMrfeConfig, "dropout", float("nan")),
        (CiseaMrfeConfig, "problem_type", "regression"),
        (AdaptiveAttnSclConfig, "num_gated_layers", 13),
        (AdaptiveAttnSclConfig, "num_frozen_layers", -1),
        (AdaptiveAttnSclConfig, "supcon_temperature", 0),
        (AdaptiveAttnSclConfig, "supcon_weight", -0.1),
    ],
)
def test_config_rejects_invalid_value(config_class, name, value):
    with pytest.raises(StrictDataclassError, match=name):
        config_class(**{name: value})


@pytest.mark.parametrize(("depth", "gated"), [(24, 6), (12, 6), (6, 3), (1, 1)])
def test_default_gated_and_frozen_layers(depth, gated):
    config = AdaptiveAttnSclConfig(backbone_config=BertConfig(num_hidden_layers=depth))
    assert (config.num_gated_layers, config.num_frozen_layers) == (gated, depth - gated)


@pytest.mark.parametrize("config_class", [CiseaMrfeConfig, AdaptiveAttnSclConfig])
def test_config_round_trip_rejects_newer_format(config_class, tmp_path):
    config = config_class(num_labels=3, dropout=0.2)
    config.save_pretrained(tmp_path)
    assert AutoConfig.from_pretrained(tmp_path).to_diff_dict() == config.to_diff_dict()
    path = tmp_path / "config.json"
    path.write_text(path.read_text().replace('"format_version": ', '"format_version": 1'))
    with pytest.raises(StrictDataclassError, match="Upgrade sentiheads"):
        AutoConfig.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["Positive", "NEG"], ["great", "terrible"]),
        (["very_negative", "negative", "neutral", "positive"], ["terrible", "bad", "okay", "great"]),
        (["billing", "bug_report"], ["billing", "bug report"]),
        (["0", "1"], None),
        (["-1", "0", "1"], None),
        (["1 star", "5 stars"], None),
        (["False", "True"], None),
        (["LABEL_0", "LABEL_1"], None),
    ],
)
def test_label_words_are_inferred_from_names(names, words):
    assert infer_label_words(names) == words


def test_synonyms_are_disjoint_between_classes():
    assert expand_synonyms(["great", "billing"]) == [["great"], ["billing"]]
    for scale in SENTIMENT_SCALES.values():
        groups = expand_synonyms(list(scale))
        words = [word for group in groups for word in group]
        assert tuple(group[0] for group in groups) == scale and len(set(words)) == len(words) >= 3 * len(scale)
