import pytest

from sentiheads import Classifier
from sentiheads.data.languages import find_languages, find_other_language
from tests.helpers import read_csv
from tests.tiny import write_csv

GERMAN, FRENCH = "Das Paket kam kaputt an, und niemand antwortet.", "Le colis est arrivé cassé et personne ne répond."
ENGLISH = "The parcel arrived broken, and nobody answers."


@pytest.mark.parametrize("text", [ENGLISH, "", "ok", "👍", "12/10", "@joao_silva #bomdia thanks a lot", "LOVE IT!!!"])
def test_english_and_very_short_texts_have_no_other_language(text):
    assert find_other_language(text, ["en"]) is None


def test_other_language_is_relative_to_the_expected_ones():
    assert [find_other_language(text, ["de"]) for text in (GERMAN, FRENCH, ENGLISH)] == [None, "fr", "en"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([ENGLISH] * 18 + [GERMAN] * 2, ["en"]),
        ([ENGLISH] * 12 + [GERMAN] * 8, ["de", "en"]),
        ([GERMAN] * 12 + [FRENCH] * 6 + ["ok"] * 2, ["de", "fr"]),
    ],
)
def test_languages_of_a_data_set(texts, expected):
    assert find_languages(texts) == expected


def test_predict_marks_rows_in_another_language(trained_model_directory, run_cli, tmp_path, capsys):
    path = write_csv(tmp_path / "a.csv", [(ENGLISH, 1), ("", 2), (GERMAN, 3)], ("text", "id"))
    run_cli("predict", trained_model_directory, path, "--output", tmp_path / "b.csv")
    assert [row["unsupported_language"] for row in read_csv(tmp_path / "b.csv")] == ["False", "", "True"]
    assert "1 rows are marked as in a language" in capsys.readouterr().out
    predictions = Classifier.from_pretrained(trained_model_directory, batch_size=1).predict([GERMAN, ENGLISH, FRENCH])
    assert list(predictions["unsupported_language"]) == [True, False, True]
