"""Files as people save them give the same rows as a clean one, or a message that names the cause."""

import csv
import gzip
import io
import json
import random
import zipfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sentiheads.arguments import LabelArguments, ReadArguments
from sentiheads.configuration.errors import InvalidInputError
from sentiheads.data.columns import LABEL_COLUMN, TEXT_COLUMN, InputColumns
from sentiheads.data.labeled import read_labeled_rows
from sentiheads.data.readers import open_dataset, open_table
from sentiheads.data.table import Table
from tests.helpers import save_workbook
from tests.tiny import write_csv

ROWS = [
    ('Café, "crème"; fine\tthen', "pos"),
    ("two\nlines", "neg"),
    ("null", "pos"),
    ("NA", "neg"),
    ("None", "pos"),
    ("007", "neg"),
    (" padded \x85 ", "pos"),
]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def read_rows(path, **options):
    read_arguments = ReadArguments(**options)
    rows = read_labeled_rows([open_table(path, read_arguments)], read_arguments, LabelArguments())
    return [(row.text, row.label) for row in rows.rows]


def format_csv(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


SAVED_FORMS = {
    "clean.csv": format_csv(),
    "bom.csv": "\ufeff" + format_csv(quoting=csv.QUOTE_ALL),
    "crlf.CSV": format_csv(lineterminator="\r\n"),
    "semicolons.csv": format_csv(delimiter=";"),
    "separator-hint.csv": "sep=;\n" + format_csv(delimiter=";"),
    "tabs.tsv": format_csv(delimiter="\t"),
    "blank-rows.csv": "\n" + format_csv([ROWS[0], (), ("", ""), *ROWS[1:], ()]),
    "title.csv": "Customer feedback\nExported, 3 March\n\n" + format_csv(),
    "padded-title.csv": "Review text;\n" + format_csv(delimiter=";"),
    "header-case.csv": format_csv(header=(" Review Text ", "SENTIMENT")),
    "index-column.csv": format_csv([(index, *row) for index, row in enumerate(ROWS)], ("", "text", "label")),
    "empty-columns.csv": format_csv([(*row, "", "") for row in ROWS], ("text", "label", "", "")),
    "joined.csv": format_csv(ROWS[:3]) + format_csv(ROWS[3:]),
    "records.jsonl": "\ufeff" + "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 7, "reviews": RECORDS}),
    "columns.json": json.dumps({key: dict(enumerate(row[key] for row in RECORDS)) for key in RECORDS[0]}),
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_text_file_variants(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED_FORMS[name].encode())
    assert read_rows(tmp_path / name) == ROWS


def test_parquet_and_workbooks(tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    assert read_rows(tmp_path / "a.parquet") == ROWS
    table = pa.table({"text": ["a"], "label": pa.array(["pos"]).dictionary_encode(), "stars": [5]})
    pq.write_table(
        table.append_column("tags", pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8()))), tmp_path / "b.parquet"
    )
    assert read_rows(tmp_path / "b.parquet") == [("a", "pos")]
    assert read_rows(save_workbook(tmp_path / "a.xlsx", data=[["March"], [], ["Text", "Label"], *ROWS])) == ROWS


def test_random_texts_in_every_dialect(tmp_path):
    generator = random.Random(0)
    parts = ["a", "é", " ", ",", ";", "\t", "|", '"', "\n", "\r\n", "'", "text", "label", "review"]
    for _ in range(200):
        rows = [("x" + "".join(generator.choices(parts, k=6)), generator.choice("pn")) for _ in range(5)]
        path = write_csv(tmp_path / "a.csv", rows, delimiter=generator.choice(",;\t|"))
        assert read_rows(path) == rows


def test_hand_typed_files(tmp_path):
    (tmp_path / "a.csv").write_text('label, text\npos, "good, really"\nneg, the 5" one\n')
    assert read_rows(tmp_path / "a.csv") == [("good, really", "pos"), ('the 5" one', "neg")]
    (tmp_path / "a.tsv").write_text('text\tlabel\n"Great" he said\tpos\n"unclosed\tneg\n')
    assert read_rows(tmp_path / "a.tsv") == [('"Great" he said', "pos"), ('"unclosed', "neg")]
    (tmp_path / "b.csv").write_text("text\ngood, really; yes\nbad\n")
    assert list(open_table(tmp_path / "b.csv", ReadArguments()).iter_rows()) == [
        {"text": "good, really; yes"},
        {"text": "bad"},
    ]


def test_plain_text_has_one_row_per_line(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffone, two\r\n\r\nthree\x85four".encode())
    assert [row["text"] for row in open_table(tmp_path / "a.txt", ReadArguments()).iter_rows()] == [
        "one, two",
        "",
        "three\x85four",
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_must_be_named(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(format_csv(ROWS[:2]), encoding=encoding)
    with pytest.raises(ValueError, match="--encoding"):
        read_rows(tmp_path / "a.csv")
    assert read_rows(tmp_path / "a.csv", encoding=encoding) == ROWS[:2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\nfine,pos\ngood, really,pos\n", "line 3 has 3 cells"),
        ("a.csv", 'text,label\nfine,pos\n"unclosed,pos\nbad,neg\n', "line 3: a quote is not closed"),
        ("a.csv", "text,label\n" + "a" * 1_000_001 + ",pos\n", "line 2: a cell is over the limit"),
        ("a.csv", "q1,q2\nfine,pos\n", "no obvious text column.*'q1', 'q2'.*--text_column"),
        ("a.csv", "text,text,label\na,b,pos\n", "more than one possible text column"),
        ("a.csv", "text,rating,sentiment\nfine,5,pos\n", "'rating', 'sentiment'.*--label_column"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"text": ["a"], "label": 1}', "line 1: .*not a text"),
        ("a.jsonl", json.dumps({"text": "a" * 1_000_001, "label": 1}), "line 1: .*limit is 1,000,000"),
        ("a.parquet", "text,label", "not a Parquet file"),
        ("a.xlsx", "text,label", "not an Excel workbook"),
        ("a.docx", "text,label", "Save it as one of"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_error_names_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        read_rows(tmp_path / name)


def test_multiple_sheets_need_sheet_argument(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", notes=[["hello"]], March=[["text", "stars"], [42, 4.0]])
    with pytest.raises(ValueError, match=r"'notes', 'March'.*--sheet"):
        read_rows(path)
    assert read_rows(path, sheet="march") == [("42", "4")]


@pytest.mark.parametrize(
    ("columns", "text", "label"),
    [
        (["review_id", "review_body", "review_date", "star_rating"], "review_body", "star_rating"),
        (["text", "label", "label_text"], "text", "label"),
        (["reviewerName", "reviewText", "overall"], "reviewText", "overall"),
        (["Ticket ID", "Customer Message", "Category"], "Customer Message", "Category"),
    ],
)
def test_column_names_are_matched(columns, text, label):
    table = Table("a.csv", columns, list)
    assert (TEXT_COLUMN.select_column(table, None), LABEL_COLUMN.select_column(table, None)) == (text, label)


def test_skipped_rows_are_counted(tmp_path):
    path = write_csv(tmp_path / "a.csv", [("a", "pos"), (" ", "neg"), ("b", ""), ("c", "N/A"), ("d",)])
    rows = read_labeled_rows([open_table(path, ReadArguments())], ReadArguments(), LabelArguments())
    assert rows.format_summary().endswith("1 rows; skipped 1 with no text; skipped 3 with no label.")


def test_minus_one_is_unlabeled_only_in_class_label(tmp_path, monkeypatch):
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["neg", "pos"])})
    split = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, -1, 0]}, features)
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *_, **__: datasets.DatasetDict(train=split, unsupervised=split)
    )
    splits = open_dataset("someone/reviews", ReadArguments())
    assert list(splits) == ["train"]
    assert read_labeled_rows(splits["train"], ReadArguments(), LabelArguments()).labels == ["pos", "neg"]
    split.to_parquet(tmp_path / "hub.parquet")
    assert read_rows(tmp_path / "hub.parquet") == [("a", "pos"), ("c", "neg")]
    assert read_rows(write_csv(tmp_path / "own.csv", [("a", 1), ("b", -1)])) == [("a", "1"), ("b", "-1")]


@pytest.mark.parametrize(
    ("content", "columns", "num_rows"),
    [
        ("Antwort,Note\ngut,1\nNo comment,3\nschlecht,5\n", ["Antwort", "Note"], 3),
        ("Typ,Inhalt,Nr\nfrage,wo ist es,1\nfeedback,gut,2\n", ["Typ", "Inhalt", "Nr"], 2),
        ("Antwort\ngut\nNo comment\nschlecht\n", ["Antwort"], 3),
        ("text\nnice review, thanks\nbad\nfine\n", ["text"], 3),
        ("Antwort\ngut, danke\nschlecht\nnaja\n", ["Antwort"], 3),
        ("Reviews\nid,Customer Message\n1,good\n2,bad\n", ["id", "Customer Message"], 2),
        ("Customer feedback, March\nid,text\n1,good\n", ["id", "text"], 1),
        ("Export\ntext\ngood\n", ["text"], 1),
    ],
)
def test_header_detection(tmp_path, content, columns, num_rows):
    (tmp_path / "a.csv").write_text(content)
    table = open_table(tmp_path / "a.csv", ReadArguments())
    assert (table.columns, len(list(table.iter_rows()))) == (columns, num_rows)


TWO_ROWS = [("good food", "pos"), ("cold soup", "neg")]
LABEL_STUDIO_TASKS = [
    {
        "id": 1,
        "data": {"text": text},
        "annotations": [
            {"was_cancelled": True, "result": [{"from_name": "sentiment", "value": {"choices": ["other"]}}]},
            {"result": [{"from_name": "sentiment", "value": {"choices": [label]}}]},
        ],
        "predictions": [{"result": [{"from_name": "sentiment", "value": {"choices": ["other"]}}]}],
    }
    for text, label in TWO_ROWS
]
PUBLIC_FORMS = {
    "tabs.txt": ("text\tlabel\ngood food\tpos\ncold soup\tneg\n", {}),
    "commas.txt": ("review,sentiment\ngood food,pos\ncold soup,neg\n", {}),
    "headerless.csv": ("pos,good food\nneg,cold soup\n", {"column_names": ["label", "text"]}),
    "headerless.txt": ("good food;pos\ncold soup;neg\n", {"column_names": ["text", "label"]}),
    "named-twice.csv": ("text,label\ngood food,pos\ncold soup,neg\n", {"column_names": ["text", "label"]}),
    "fasttext.txt": ("__label__pos good food\n\ncold soup __label__neg\n", {}),
    "joined-bom.csv": ('\ufefftext,label\ngood food,pos\n\ufeff"Text","Label"\ncold soup,neg\n', {}),
    "joined-title.csv": ("Export\ntext,label\ngood food,pos\nExport\ntext,label\ncold soup,neg\n", {}),
    "numeric-feedback.tsv": ("label\tcustomer_reviews\tfeedback\npos\tgood food\t1\nneg\tcold soup\t0\n", {}),
    "doccano.jsonl": (
        '{"text": "good food", "label": ["pos"]}\n{"text": "x", "label": []}\n{"data": "cold soup", "label": ["neg"]}',
        {},
    ),
    "label-studio.json": (json.dumps([*LABEL_STUDIO_TASKS, {"data": {"text": "x"}, "annotations": []}]), {}),
    "split.json": (json.dumps({"columns": ["text", "label"], "index": [0, 1], "data": TWO_ROWS}), {}),
    "index.json": (json.dumps({text[0]: {"text": text, "label": label} for text, label in TWO_ROWS}), {}),
    "lists.json": (json.dumps(TWO_ROWS), {"column_names": ["text", "label"]}),
    "wrapped-twice.json": (
        json.dumps({"result": {"items": [{"text": text, "label": label} for text, label in TWO_ROWS]}}),
        {},
    ),
    "column-of-objects.json": (
        json.dumps({"text": ["good food", "cold soup"], "label": ["pos", "neg"], "meta": [{}, {}]}),
        {},
    ),
    "nested.json": (
        json.dumps([{"a": {"b": text}, "label": label} for text, label in TWO_ROWS]),
        {"text_column": "a.b"},
    ),
}


@pytest.mark.parametrize("name", PUBLIC_FORMS)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_public_file_forms(tmp_path, name, suffix):
    content, options = PUBLIC_FORMS[name]
    (path := tmp_path / f"{name}{suffix}").write_bytes(gzip.compress(content.encode()) if suffix else content.encode())
    assert read_rows(path, **options) == TWO_ROWS


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "id,title,body\n1a,Nice,Fine\n2a,Four Stars,Poor content\n", ["Fine", "Poor content"]),
        ("a.csv", ",kind,body\n0,rating,text\n1,x,y\n", ["text", "y"]),
        ("a.json", '{"text": "soup", "replies": [{"text": "thanks"}]}', ["soup"]),
        ("a.tsv", 'text\tlabel\n"Best\tp\nbad\tn\na 9"\tn\nfine\tp\n', ['"Best', "bad", 'a 9"', "fine"]),
        ("a.tsv", 'text\tlabel\n"a ""b"""\tp\n"stray\tn\n"two\nlines"\tp\n', ['a "b"', '"stray', "two\nlines"]),
        ("a.csv", 'text,label\n"Well, no\nthanks",n\nfine,p\n', ["Well, no\nthanks", "fine"]),
        ("a.csv", "text\n'@user typed this\n", ["'@user typed this"]),
        ("a.txt", "a review, with a comma\ntext\n", ["a review, with a comma", "text"]),
    ],
)
def test_texts_are_not_misread(tmp_path, name, content, texts):
    (tmp_path / name).write_text(content)
    table = open_table(tmp_path / name, ReadArguments())
    assert [text for *_, text in table.iter_texts(InputColumns.from_table(table, ReadArguments()).text)] == texts


REPEATED_ROWS = "".join(f"item {index},{'pos' if index % 2 else 'neg'},\n" for index in range(8))


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "pos,good food\nneg,cold soup\n", {}, "--column_names"),
        ("a.csv", "pos,Great content\nneg,cold soup\npos,fine\n", {}, "line 1 may be a header or data"),
        ("a.csv", "Customer feedback\nreview\nfine\n", {}, "line 1 or line 2 may be the header"),
        ("a.txt", "good food\ncold soup\n", {}, r"no obvious label column\. Its columns are 'text'\. If the file"),
        ("a.csv", "text,label\na,pos\nlabel,text\nneg,b\n", {}, "line 3 is a header that differs"),
        ("a.csv", "text,label\na,pos\nreview,sentiment\nb,neg\n", {}, "line 3 is a header that differs"),
        ("a.csv", 'text,label\n"Best,pos\nbad,neg\na 9",neg\nfine,pos\n', {}, "line 2: a quote runs to line 4"),
        ("a.csv", f"text,label,notes\n{REPEATED_ROWS}Rude, sadly,neg\n", {}, "line 10 has the label 'sadly'"),
        ("a.csv", f"text,label,notes\n{REPEATED_ROWS}Rude, sadly,neg,\n", {}, "line 10 has 4 cells"),
        ("a.csv", f"text,label,notes\n{REPEATED_ROWS}Rude, please call me back,\n", {}, "line 10 has the label"),
        ("a.csv", "text,label\n" + "a,b\n" * 5000 + "caf\udce9,b\n", {}, "line 5,002 is not valid utf-8"),
        ("a.txt", "text\tlabel\n".encode("utf-16-le").decode(), {"encoding": "cp1252"}, "--encoding utf-16"),
        ("a.csv.gz", "text,label", {}, "Cannot read"),
        ("a.csv", "a,b\n", {"column_names": ["text", "label", "id"]}, "3 names"),
        ("a.csv", "text,label\n", {"sheet": "March"}, "--sheet does not apply"),
        ("a.jsonl", '{"text": "a"}', {"column_names": ["text"]}, "--column_names does not apply"),
        ("a.jsonl", '{"text": "a", "label": ["x", "y"]}', {}, "line 1: .*exactly one class"),
        ("a.jsonl", '{"text": "a", "text": "b"}', {}, "line 1: the key 'text' is repeated"),
        ("a.jsonl", '{"text": "a", "x": ' + "[" * 200 + "]" * 200 + "}", {}, "line 1 is nested more than 100"),
        ("a.json", "[" * 100_000, {}, "nested more than 100"),
        ("a.json", '{"message": "ok", "items": [{"body": "a"}]}', {}, "may be one record.*--text_column"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_ambiguous_file_is_rejected(tmp_path, name, content, options, message):
    (tmp_path / name).write_bytes(content.encode(errors="surrogateescape"))
    with pytest.raises(InvalidInputError, match=message):
        read_rows(tmp_path / name, **options)


def test_duplicate_parquet_columns_are_kept(tmp_path):
    pq.write_table(pa.table([["a"], ["b"], ["pos"]], ["text", "text", "label"]), tmp_path / "a.parquet")
    with pytest.raises(InvalidInputError, match="more than one possible text column"):
        read_rows(tmp_path / "a.parquet")
    assert read_rows(tmp_path / "a.parquet", text_column="text.1") == [("b", "pos")]


def test_workbook_escapes_are_resolved_once(tmp_path):
    path = save_workbook(
        tmp_path / "a.xlsx", data=[["text", "label"], ["a_x000D_b _x005F_x000D_ _xD83D__xDE00_", "pos"]]
    )
    assert read_rows(path) == [("a\rb _x000D_ 😀", "pos")]


def test_truncated_workbook_sheet_is_rejected(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", data=[["text", "label"], *TWO_ROWS])
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name)[:-150] if "sheet2" in name else source.read(name))
    with pytest.raises(InvalidInputError, match="damaged"):
        read_rows(tmp_path / "b.xlsx")


def test_class_directories_and_saved_dataset(tmp_path):
    for split in ("train", "test"):
        for text, label in [*TWO_ROWS, ("no label", "unsup")]:
            (tmp_path / "imdb" / split / label).mkdir(parents=True)
            (tmp_path / "imdb" / split / label / "0_1.txt").write_text(text + "\n")
        (tmp_path / "imdb" / split / "urls.txt").write_text("not a text")
    assert list(open_dataset(str(tmp_path / "imdb"), ReadArguments())) == ["test", "train"]
    assert read_rows(tmp_path / "imdb" / "train") == TWO_ROWS[::-1]
    datasets.Dataset.from_list(RECORDS).save_to_disk(tmp_path / "saved")
    assert read_rows(tmp_path / "saved") == ROWS
    assert list(open_dataset(str(tmp_path / "saved"), ReadArguments())) == ["train"]


def test_file_that_changes_between_passes_is_rejected(tmp_path):
    table = open_table(write_csv(tmp_path / "a.csv", TWO_ROWS * 200), ReadArguments())
    rows = table.iter_rows()
    next(rows)
    write_csv(tmp_path / "a.csv", TWO_ROWS)
    with pytest.raises(InvalidInputError, match="changed while it was being read"):
        list(rows)
