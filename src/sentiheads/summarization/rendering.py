"""Writes a summary as one self-contained page, and as a CSV file."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..data.writers import ASPECT_PREFIX, OutputSchema, write_rows
from ..inference.aspects import NOT_MENTIONED
from ..templating import render_page
from ..utils import open_atomic
from .shares import add_share_columns
from .workflow import Summary

MAX_PAGE_GROUPS, MAX_PAGE_PERIODS, MAX_CHART_PERIODS, MAX_PAGE_DIFFERENCES = 25, 12, 60, 15
SHARE_DIGITS = 6

_NEGATIVE_COLORS, _POSITIVE_COLORS = ("#b3382c", "#e08a68"), ("#7fb2d6", "#25689e")
_NEUTRAL_COLOR, _ABSENT_COLOR = "#b4bac2", "#eef0f3"
_TOPIC_COLORS = ("#25689e", "#e08a68", "#4f9d69", "#8a6bb1", "#c9a227", "#7fb2d6", "#8c564b", "#d477b0")


def _assign_colors(classes: list[str], negative_classes: list[str]) -> dict[str, str]:
    """Red to blue along a scale, which readers with red-green color blindness can tell apart."""
    scale = [name for name in classes if name != NOT_MENTIONED]
    negative = [name for name in scale if name in negative_classes]
    if 0 < len(negative) <= 2 and scale[: len(negative)] == negative and len(scale) - 2 * len(negative) in (0, 1):
        neutral = [_NEUTRAL_COLOR] * (len(scale) % 2)
        colors = [*_NEGATIVE_COLORS[: len(negative)], *neutral, *_POSITIVE_COLORS[-len(negative) :]]
    else:
        colors = [_TOPIC_COLORS[index % len(_TOPIC_COLORS)] for index in range(len(scale))]
    return dict(zip(scale, colors, strict=True)) | {NOT_MENTIONED: _ABSENT_COLOR}


def _list_share_rows(shares: pd.DataFrame, key: str) -> list[dict[str, Any]]:
    return [
        {"name": name, "rows": int(rows["rows"].iloc[0]), "shares": rows.to_dict("records")}
        for name, rows in shares.groupby(key, sort=False)
    ]


def _compute_negative_shares(shares: pd.DataFrame, negative_classes: list[str]) -> pd.DataFrame:
    """By group and period."""
    counts = shares.assign(count=shares["count"] * shares["class"].isin(negative_classes))
    table = counts.groupby(["group", "period"]).agg(count=("count", "sum"), rows=("rows", "first")).reset_index()
    return add_share_columns(table)


def _build_measure_view(shares: pd.DataFrame, negative_classes: list[str]) -> dict[str, Any]:
    classes, overall = list(shares["class"].unique()), shares[shares["column"] == ""]
    dated = overall[overall["period"] != ""]
    periods = list(dated["period"].unique())[-MAX_PAGE_PERIODS:]
    has_trend = len(periods) > 1 and bool(negative_classes)
    columns = []
    for column, rows in shares[shares["column"] != ""].groupby("column", sort=False):
        groups = sorted(_list_share_rows(rows[rows["period"] == ""], "group"), key=lambda group: -group["rows"])
        shown_rows = rows[rows["group"].isin([group["name"] for group in groups[:MAX_PAGE_GROUPS]])]
        trend = _compute_negative_shares(shown_rows, negative_classes).set_index(["group", "period"]).to_dict("index")
        columns.append({"name": column, "groups": groups[:MAX_PAGE_GROUPS], "group_count": len(groups), "trend": trend})
    return {
        "classes": classes,
        "colors": _assign_colors(classes, negative_classes),
        "is_corrected": bool(shares["corrected_share"].notna().any()),
        "total": _list_share_rows(overall[overall["period"] == ""], "group"),
        "periods": _list_share_rows(dated[dated["period"].isin(periods)], "period"),
        "chart": _compute_negative_shares(dated, negative_classes).tail(MAX_CHART_PERIODS).to_dict("records")
        if has_trend
        else [],
        "columns": columns,
    }


def render_summary(summary: Summary, title: str) -> str:
    views = {
        measure: _build_measure_view(shares, summary.negative_classes)
        for measure, shares in summary.shares.groupby("measure", sort=False)
    }
    aspect_names = {name: name.removeprefix(ASPECT_PREFIX) for name in views if name.startswith(ASPECT_PREFIX)}
    aspect_totals = [views[measure]["total"][0] | {"name": name} for measure, name in aspect_names.items()]
    return render_page(
        "summary.html",
        aspect_totals=aspect_totals,
        title=title,
        summary=summary,
        views=views,
        aspect_names=aspect_names,
        max_differences=MAX_PAGE_DIFFERENCES,
    )


def build_csv_table(summary: Summary) -> pd.DataFrame:
    """The shares, with the significant differences marked on their negative classes, followed by the themes."""
    table = summary.shares.copy()
    keys = list(table[["measure", "column", "group", "period"]].itertuples(index=False, name=None))
    is_negative = table["class"].isin(summary.negative_classes)
    starts = {(*rise.cell[:3], ""): rise.cell.period for rise in summary.worsened_groups}
    worse_cells = {difference.cell for difference in summary.worse_groups}
    table["worse_since"] = pd.Series([starts.get(key) for key in keys], dtype=object).where(is_negative)
    table["worse_than_others"] = pd.Series([key in worse_cells for key in keys], dtype=bool) & is_negative
    themes = pd.DataFrame(
        [("theme", theme.name, theme.count) for theme in summary.themes], columns=["measure", "class", "count"]
    )
    if len(themes):
        table = pd.concat([table, add_share_columns(themes.assign(rows=summary.negative_text_count))])
    return table.round(SHARE_DIGITS)


def write_summary(summary: Summary, title: str, page_path: Path, table_path: Path) -> None:
    page, table = render_summary(summary, title), build_csv_table(summary)
    write_rows(table_path, OutputSchema(list(table.columns)), table.to_dict("records"))
    with open_atomic(page_path) as file:
        file.write(page.encode(errors="backslashreplace"))
