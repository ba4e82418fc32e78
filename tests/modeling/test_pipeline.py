from concurrent.futures import ThreadPoolExecutor

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, TextClassificationPipeline, pipeline
from transformers.pipelines.pt_utils import KeyDataset

from sentiheads.modeling import inference

TEXTS = ["so good " * 200, "bad", "", "I don't like the film at all.", "great <mask>", "the room was okay " * 4]


@pytest.fixture
def checkpoint(build_model_and_tokenizer, method, tiny_backbone, tmp_path):
    for part in build_model_and_tokenizer(method, tiny_backbone()):
        part.save_pretrained(tmp_path)
    return str(tmp_path)


@pytest.fixture
def custom_pipeline(checkpoint):
    return pipeline("text-classification", checkpoint, trust_remote_code=True, dtype="float32")


def approximate_records(records):
    if isinstance(records, dict):
        return {**records, "score": pytest.approx(records["score"], abs=1e-5)}
    return [approximate_records(record) for record in records]


def test_records_match_stock_pipeline(custom_pipeline, checkpoint):
    model, tokenizer = AutoModel.from_pretrained(checkpoint), AutoTokenizer.from_pretrained(checkpoint)
    stock = pipeline("text-classification", model=model, tokenizer=tokenizer)
    assert type(stock) is TextClassificationPipeline
    assert type(custom_pipeline).__name__ == "LengthBatchedPipeline"
    all_options = [{}, {"top_k": None}, {"top_k": 1}, {"top_k": 2, "batch_size": 4}, {"function_to_apply": "none"}]
    for inputs in (TEXTS, TEXTS[3], {"text": TEXTS[3]}, [{"text": text} for text in TEXTS]):
        for options in [*all_options, {"truncation": True, "max_length": 30}]:
            assert custom_pipeline(inputs, **options) == approximate_records(stock(inputs, **options))


def test_collections_keep_order(custom_pipeline):
    expected = approximate_records([custom_pipeline(text)[0] for text in TEXTS])
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "id": range(len(TEXTS))})
    for inputs in (tuple(TEXTS), dataset, dataset["text"], KeyDataset(dataset, "text"), (text for text in TEXTS)):
        assert list(custom_pipeline(inputs)) == expected
    assert custom_pipeline([]) == []


def test_constructor_options_apply(checkpoint):
    options = {"top_k": None, "device": "cpu", "dtype": torch.bfloat16, "batch_size": 2}
    classify = pipeline("text-classification", checkpoint, trust_remote_code=True, **options)
    sizes = []
    classify.model.register_forward_hook(lambda module, args, output: sizes.append(len(output.logits)))
    assert [len(records) for records in classify(TEXTS)] == [3] * len(TEXTS)
    assert sizes == [2, 2, 2]
    assert classify.model.dtype == torch.bfloat16


def test_pipeline_is_thread_safe(custom_pipeline):
    jobs = [(TEXTS[start:], {"max_length": 30 + 8 * start}) for start in range(len(TEXTS))] * 8
    serial = [custom_pipeline(texts, **options) for texts, options in jobs]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda job: custom_pipeline(job[0], **job[1]), jobs)) == serial


def test_missing_text_is_rejected(custom_pipeline):
    with pytest.raises(TypeError, match="must be a string"):
        custom_pipeline(["fine", None])
    with pytest.raises(ValueError, match="'review'"):
        custom_pipeline([{"review": "fine"}])


def test_batch_by_length_respects_token_budget():
    lengths = [5, 400, 7, 2000, 390, 6]
    assert list(inference.batch_by_length(lengths, max_tokens=1000)) == [[3], [1, 4], [2, 5, 0]]


def test_stream_is_read_one_buffer_at_a_time(monkeypatch):
    class LengthBackend(inference.Backend):
        def compute(self, input_ids, mask):
            return {"logits": mask.sum(dim=1, keepdim=True)}

    monkeypatch.setattr(inference, "SORT_BUFFER_SIZE", 4)
    sizes = iter([3, 9, 1, 5, 2, 8])
    outputs = inference.iter_outputs(
        lambda sizes: ([[1] * n for n in sizes], [False] * len(sizes)), LengthBackend(0), sizes
    )
    assert next(outputs)["logits"].tolist() == [[3], [9], [1], [5]]
    assert list(sizes) == [2, 8]


@pytest.mark.parametrize(
    ("features", "allowed", "expected"),
    [({"avx2": True}, True, False), ({"avx512_bf16": True}, True, True), ({"amx_bf16": True}, False, False)],
)
def test_bf16_only_where_native(build_model_and_tokenizer, tiny_backbone, monkeypatch, features, allowed, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    model, tokenizer = build_model_and_tokenizer("adaptive_scl", tiny_backbone())
    seen = []
    model.backbone.register_forward_hook(lambda *_: seen.append(torch.is_autocast_enabled("cpu")))
    inference.TorchBackend(model, 1, allow_bf16=allowed).run(tokenizer.encode_rows(TEXTS)[0], len(TEXTS))
    assert seen == [expected]


def test_pipeline_with_stock_tokenizer(build_model_and_tokenizer, tiny_backbone, tmp_path):
    model, _ = build_model_and_tokenizer("adaptive_scl", tiny_backbone("bert"))
    tokenizer = AutoTokenizer.from_pretrained(tiny_backbone("bert"), model_max_length=64)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    logits = model(**tokenizer(TEXTS, truncation=True, padding=True, return_tensors="pt")).logits
    records = pipeline("text-classification", str(tmp_path), trust_remote_code=True, dtype="float32")(TEXTS)
    assert [record["score"] for record in records] == pytest.approx(logits.softmax(1).amax(1).tolist(), abs=1e-5)


def test_table_input_uses_text_column(custom_pipeline):
    frame = pd.DataFrame({"id": range(len(TEXTS)), "text": TEXTS})
    assert custom_pipeline(frame) == custom_pipeline(pa.Table.from_pandas(frame)) == custom_pipeline(TEXTS)
    with pytest.raises(ValueError, match="column named 'text'"):
        custom_pipeline(frame.rename(columns={"text": "review"}))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["b"], {}, "one positional"),
        ([], {"text_pair": "b"}, "text_pair"),
        ([], {"max_eror": 0.1}, "max_eror"),
        ([], {"truncation": False}, "`truncation` is off"),
    ],
)
def test_unsupported_argument_is_rejected(custom_pipeline, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        custom_pipeline(TEXTS[0], *arguments, **options)


def test_sentiment_analysis_alias_gives_custom_pipeline(checkpoint):
    assert type(pipeline("sentiment-analysis", checkpoint, trust_remote_code=True)).__name__ == "LengthBatchedPipeline"
