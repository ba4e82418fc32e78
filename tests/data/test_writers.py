"""What we write reads back the same."""

import json
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentiheads.arguments import ReadArguments
from sentiheads.data.readers import open_table
from sentiheads.data.writers import WRITERS, OutputSchema, write_rows

PARTS = st.sampled_from(
    ["'", '"', "=", "@", "-", "+", "1", ",", ";", "\t", "|", "\n", "\r", " ", "text", "pos", "\x85"]
)
CHARACTERS = st.characters(codec="utf-8", exclude_characters="\ufeff")
TEXTS = st.lists(PARTS | CHARACTERS, max_size=8).map("".join)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(TEXTS, children, max_size=2),
    max_leaves=3,
)


def write_table(path, rows):
    schema = OutputSchema(list(rows[0]))
    for row in rows:
        schema.update_types(row)
    write_rows(path, schema, rows)
    return list(open_table(path, ReadArguments()).iter_rows())


@pytest.mark.parametrize("suffix", WRITERS)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=5))
def test_texts_round_trip(tmp_path, suffix, cells):
    rows = [{"text": text, "=note": note, "prediction": "pos", "truncated": "False"} for text, note in cells]
    assert write_table(tmp_path / f"a{suffix}", rows) == rows


@given(st.lists(JSON_VALUES, min_size=1, max_size=4))
def test_any_json_value_writes_valid_json_and_parquet(tmp_path, values):
    rows = [{"text": "a", "value": value} for value in values]
    write_table(tmp_path / "a.jsonl", rows)
    for line in (tmp_path / "a.jsonl").read_text("utf-8").splitlines():
        assert json.loads(line, parse_constant=pytest.fail)["text"] == "a"
    for value, row in zip(values, write_table(tmp_path / "a.parquet", rows), strict=True):
        if type(value) is int:
            assert int(row["value"]) == value


def test_overwrite_keeps_mode_and_follows_link(tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_table(link, [{"text": "new"}])
    assert link.is_symlink() and "new" in target.read_text("utf-8")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
