"""A label's class does not depend on the other labels of its file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentiheads.arguments import LabelArguments, ReadArguments
from sentiheads.configuration.errors import InvalidInputError
from sentiheads.data.labeled import load_labeled_data
from sentiheads.data.labels import find_classes, parse_labels, resolve_label_codes
from sentiheads.data.readers import open_table

NAMES = ["negative", "neutral", "positive"]
SAVED_CODES = {"-1": "negative", "0": "neutral", "1": "positive"}


@pytest.mark.parametrize(
    "spellings",
    [
        ["négatif", "ne\u0301gatif", "NÉGATIF"],
        ["❤", "❤\ufe0f"],
        ["ok", "\ufeffok", "o\u200bk", "ＯＫ", "Ok.", "ok\0", "\x1b[32mok\x1b[0m"],
        ["4", "４", "4.0\u200e"],
        ["pos", '["pos"]', "['pos']"],
    ],
)
def test_spellings_are_one_class(spellings):
    assert len(find_classes(parse_labels(cell)[0] for cell in spellings)) == 1


@given(st.sets(st.sampled_from(list(SAVED_CODES)), min_size=1), st.sampled_from([None, NAMES]))
def test_saved_codes_apply_to_any_subset(codes, class_names):
    assert resolve_label_codes(codes, class_names, SAVED_CODES) == SAVED_CODES


@pytest.mark.parametrize(
    ("labels", "class_names", "saved_codes"),
    [
        (["0", "1"], NAMES, {}),
        (["0", "1", "2"], NAMES, SAVED_CODES),
        (["1", "5"], None, SAVED_CODES),
        (["1", "2"], ["1", "2", "3"], {}),
    ],
)
def test_incomplete_or_conflicting_codes_are_rejected(labels, class_names, saved_codes):
    with pytest.raises(InvalidInputError, match="NAME=LABEL"):
        resolve_label_codes(labels, class_names, saved_codes)


def test_pairs_override_saved_codes():
    expected = {"0": "negative", "1": "negative", "2": "positive"}
    assert resolve_label_codes(["0", "2"], ["negative=0", "negative=1", "positive=2"], SAVED_CODES) == expected


def test_label_as_text_column_is_rejected():
    table = open_table([{"label_text": ["bad", "good"][n % 2], "label": n % 2} for n in range(200)], ReadArguments())
    with pytest.raises(InvalidInputError, match="the label in another form"):
        load_labeled_data({"train": [table]}, ReadArguments(), LabelArguments())
