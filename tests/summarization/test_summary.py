"""`sentiheads summarize`."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import sentiheads
from sentiheads.summarization import workflow
from sentiheads.summarization.changes import find_worsened_groups
from sentiheads.summarization.counting import Cell, CellCounts
from sentiheads.summarization.shares import ShareCorrector
from tests.helpers import read_csv
from tests.tiny import make_new_reviews, make_separable_reviews, write_csv

CLASSES = ["negative", "positive"]


def make_predictions(negative_counts, row_count=100):
    """`negative_counts` has each shop's count for each month."""
    return pd.DataFrame(
        {"shop": shop, "day": f"2024-{month:02}-15", "prediction": CLASSES[index >= count]}
        for shop, counts in negative_counts.items()
        for month, count in enumerate(counts, start=1)
        for index in range(row_count)
    )


def test_csv_has_each_share_with_its_interval(run_cli, tmp_path):
    make_predictions({"north": [20, 20, 60, 55], "south": [20, 22, 19, 21]}).to_csv(tmp_path / "in.csv", index=False)
    run_cli(
        "summarize", tmp_path / "in.csv", "--group_by", "Shop", "--date_column", "day", "--output", tmp_path / "a.html"
    )
    rows = {(row["group"], row["period"], row["class"]): row for row in read_csv(tmp_path / "a.csv")}
    assert len(rows) == 3 * 5 * 2
    row = rows["north", "2024-03", "negative"]
    expected = [100, 60, 0.6, *binomtest(60, 100).proportion_ci(method="wilson")]
    assert [float(row[name]) for name in ("rows", "count", "share", "low", "high")] == pytest.approx(expected, abs=1e-6)
    assert {key[0]: row["worse_since"] for key, row in rows.items() if row["worse_since"]} == {
        "": "2024-03",
        "north": "2024-03",
    }
    assert [key for key, row in rows.items() if row["worse_than_others"] == "True"] == [("north", "", "negative")]


def test_recovered_group_has_not_got_worse():
    summary = sentiheads.summarize(make_predictions({"a": [20, 20, 90, 90, 15]}), date_column="day")
    assert summary.worsened_groups == []


def test_unchanged_groups_rarely_raise_an_alarm():
    generator = np.random.default_rng(0)

    def simulate_cells():
        return {
            Cell("prediction", "shop", str(shop), f"2024-{month}"): CellCounts(
                200, Counter(negative=generator.binomial(200, 0.3))
            )
            for shop in range(8)
            for month in range(1, 5)
        }

    assert sum(bool(find_worsened_groups(simulate_cells(), ["negative"])) for _ in range(100)) <= 7


def test_corrected_interval_covers_the_true_share():
    generator, rates, covered = np.random.default_rng(0), np.array([[0.7, 0.3], [0.2, 0.8]]), []
    for _ in range(100):
        confusion = np.array([generator.multinomial(150, row) for row in rates], float)  # balanced, unlike the group
        predicted = generator.multinomial(2000, np.array([0.15, 0.85]) @ rates)
        counts = CellCounts(2000, Counter(dict(zip(CLASSES, predicted, strict=True))))
        _, low, high = ShareCorrector(confusion, CLASSES, {}).correct_shares(counts)[0]
        covered.append(low <= 0.15 <= high and high - low < 0.35)
    assert np.mean(covered) >= 0.9


def test_labeled_rows_correct_the_shares():
    pairs = {
        (0, "negative"): 80,
        (0, "positive"): 20,
        (1, "positive"): 100,
        (None, "negative"): 400,
        (None, "positive"): 400,
    }
    rows = [{"label": label, "prediction": name} for (label, name), count in pairs.items() for _ in range(count)]
    shares = sentiheads.summarize(rows, class_names=CLASSES).shares.iloc[0]
    assert (shares["share"], shares["corrected_share"]) == pytest.approx((0.48, 0.6))
    summary = sentiheads.summarize(rows)
    assert summary.shares["corrected_share"].isna().all() and "--class_names" in summary.notes[0]


def test_rows_that_the_model_trained_on_correct_nothing(trained_model_directory):
    rows = [
        {"text": text, "label": label, "prediction": label}
        for text, label in make_separable_reviews(200) + make_new_reviews(30)
    ]
    assert "on the 70 rows" in sentiheads.summarize(rows, model=trained_model_directory, themes=0).notes[0]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"PREDICTION": list("12345")}, ["1", "2"]),
        ({"prediction": ["very negative", "NEGATIVE", "positive"]}, ["very negative", "NEGATIVE"]),
        ({"prediction": list("abc"), "expected_rating": [2.8, 2.0, 1.1]}, ["c"]),
        ({"prediction": ["neutral", "positive"], "expected_rating": [0.1, 0.9]}, []),
        ({"prediction": ["billing", "bug"]}, []),
    ],
)
def test_negative_classes_are_inferred(columns, expected):
    assert sentiheads.summarize(pd.DataFrame(columns)).negative_classes == expected


def test_aspects_and_label_sets_are_counted(tmp_path):
    table = pd.DataFrame(
        {
            "prediction": [["a", "b"], ["a"], [], None],
            "aspect_food": ["negative", *["not_mentioned"] * 3],
            "aspect_food_score": 0.9,
        }
    )
    shares = sentiheads.summarize(table, tmp_path / "a.html").shares.set_index(["measure", "class"])["share"]
    assert (shares["prediction", "a"], shares["prediction", "b"]) == pytest.approx((2 / 3, 1 / 3))
    assert (shares["aspect_food", "negative"], shares["aspect_food", "not_mentioned"]) == (0.25, 0.75)


@pytest.mark.downloads
def test_themes_name_subjects_and_count_every_row(tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "THEME_SAMPLE_SIZE", 60)
    texts = {
        ("They lost my luggage, <script>alert(1)</script> horrible.", "negative"): 90,
        ("The suitcase never came, a horrible joke.", "negative"): 30,
        ("A horrible flight, and still no refund.", "negative"): 50,
        ("A lovely flight with a kind crew.", "positive"): 100,
    }
    rows = [(text, label, "=cmd|<img src=x>") for (text, label), count in texts.items() for _ in range(count)]
    path = write_csv(tmp_path / "in.csv", rows, ("text", "prediction", "<b>shop"))
    summary = sentiheads.summarize(path, tmp_path / "a.html", group_by=["<b>shop"])
    assert [(theme.name, theme.count) for theme in summary.themes] == [("lost luggage", 120), ("refund", 50)]
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and not any(tag in page for tag in ("<script", "<img", "<b>shop", "//"))
    assert {row["group"] for row in read_csv(tmp_path / "a.csv")} == {"", "'=cmd|<img src=x>"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--group_by", "city"], "no column 'city' for --group_by"),
        (["--group_by", "id"], "more than 1,000 different values"),
        (["--date_column", "day"], "line 2: The order of day and month"),
        (["--date_column", "prediction"], "'negative' is not a date"),
        (["--negative_classes", "bad"], "--negative_classes has 'bad'"),
        (["--period", "week"], "need --date_column"),
    ],
)
def test_invalid_input_names_its_cause_and_writes_nothing(flags, message, get_cli_error, tmp_path):
    path = write_csv(
        tmp_path / "in.csv", [(index, "03/04/2024", "negative") for index in range(1001)], ("id", "day", "prediction")
    )
    assert message in get_cli_error("summarize", path, *flags, "--output", tmp_path / "a.html")
    assert list(tmp_path.iterdir()) == [path]


def test_csv_never_replaces_the_input(tmp_path):
    path = write_csv(tmp_path / "a.csv", [["negative"]], ["prediction"])
    sentiheads.summarize(path, tmp_path / "a.html", overwrite=True)
    assert read_csv(path) == [{"prediction": "negative"}] and read_csv(tmp_path / "a_summary.csv")[0]["count"] == "1"


def test_few_invalid_dates_count_only_in_the_totals():
    table = make_predictions({"a": [20]})
    table.loc[3, "day"] = "[41.9, -87.8]"
    summary = sentiheads.summarize(table, date_column="day")
    assert list(summary.shares["rows"]) == [100, 100, 99, 99]
    assert "1 rows have an invalid date" in summary.notes[0] and "row 4: '[41.9, -87.8]'" in summary.notes[0]
