import csv
import json
import pickle
import random
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModelForSequenceClassification, pipeline

import sentiheads
from sentiheads import ExportedPipeline, utils
from sentiheads._compat import import_without_telemetry
from sentiheads.arguments import LabelArguments, ReadArguments
from sentiheads.distillation import first_stage, student
from sentiheads.distillation.first_stage import fit_first_stage, fit_thresholds
from sentiheads.distillation.routing import MAX_EXPECTED_LOSSES, Routing, fit_routing
from sentiheads.exporting import cascade_fitting, formats, workflow
from sentiheads.exporting.graph import WordAutomaton, write_onnx
from sentiheads.exporting.quantization import OnnxQuantizer, OpenVinoQuantizer
from sentiheads.inference import backends
from sentiheads.inference.agreement import BenchmarkResult
from sentiheads.inference.backends import OnnxBackend, OpenVinoBackend, pad_to_multiple
from sentiheads.inference.cascade import FirstStage, extract_boundary_windows
from sentiheads.inference.checkpoints import ModelInfo
from sentiheads.inference.classifier import Classifier
from sentiheads.inference.evaluation import EvaluationSet
from sentiheads.inference.students import count_features
from tests.tiny import MAX_TOKENS, make_separable_review, make_separable_reviews, write_csv

TEXTS = ["I don't like it, but it was slightly better. " * 12, "never good", "NOT bad at all, hardly awful", ""]
CANARY_TEXT = "Quackenbush"


@pytest.mark.parametrize("method", ["cisea_mrfe", "adaptive_scl", "plain"])
def test_graph_matches_model_at_any_shape(method, backbone, build_model_and_tokenizer, tmp_path):
    emotions = {"emotion_names": ["joy", "fear"]} if method == "cisea_mrfe" else {}
    model, tokenizer = build_model_and_tokenizer(method.replace("plain", "adaptive_scl"), backbone, **emotions)
    model.config.calibration = {"temperature": 2.0, "bias": [0.0, 0.5, -0.5]}
    if method == "plain":
        model = AutoModelForSequenceClassification.from_pretrained(backbone, pad_token_id=tokenizer.pad_token_id)
    write_onnx(model, tokenizer, graph := tmp_path / "model.onnx")
    pad_token_id = tokenizer.pad_token_id
    openvino = OpenVinoBackend(
        OpenVinoQuantizer(graph).read_graph(), pad_token_id, MAX_TOKENS, INFERENCE_PRECISION_HINT="f32"
    )
    for compute in (OnnxBackend(graph, pad_token_id).compute, openvino.compute):
        for rows in (TEXTS, TEXTS[1:2], TEXTS[3:]):
            batch = tokenizer(rows, padding=True, return_tensors="pt")
            with torch.no_grad():
                expected = {
                    name: values for name, values in model(**batch).items() if name in ("logits", "emotion_logits")
                }
            torch.testing.assert_close(
                compute(batch["input_ids"], batch["attention_mask"]), expected, atol=1e-4, rtol=0
            )


def test_automaton_matches_rolling_hash(backbone, build_model_and_tokenizer):
    model, tokenizer = build_model_and_tokenizer("cisea_mrfe", backbone)
    hashing, generator = model.mrfe.eece.emotions.modifiers, random.Random(0)
    words = [*model.config.negators, *model.config.attenuators, "DON’T", "knot", "notable", "but", ",", "bite", "good"]
    batch = tokenizer(
        [" ".join(generator.choices(words, k=n % 12)) for n in range(200)], padding=True, return_tensors="pt"
    )
    inputs = batch["input_ids"], batch["attention_mask"].bool()
    assert len(hashing(*inputs).unique()) == 4
    assert torch.equal(WordAutomaton(model.config, hashing)(*inputs), hashing(*inputs))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("texts"), make_separable_reviews(900, seed=3)
    unlabeled = [[text] for text, _ in rows[:600]] + [[f"{CANARY_TEXT} was great"]]
    return write_csv(directory / "texts.csv", unlabeled, ["text"]), write_csv(directory / "labelled.csv", rows[600:])


@pytest.fixture(scope="module")
def exports(trained_model_directory, run_cli, files, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    run_cli("export", trained_model_directory, "--format", "onnx", "--output_dir", directory / "onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(workflow.MIN_TEXTS, "fast", 500)
        patch.setattr(formats, "_is_faster", lambda *_: True)  # a tiny model gains nothing from int8
        flags = ["--fast", "--calibration_file", files[0], "--validation_file", files[1]]
        run_cli("export", trained_model_directory, *flags, "--output_dir", directory / "fast")
    return directory


@pytest.mark.parametrize("name", ["onnx", "fast"])
def test_export_matches_source_in_every_interface(name, exports, trained_model_directory, files, run_cli, tmp_path):
    rows = [text for text, _ in make_separable_reviews(20, seed=9)] + ["great"]
    source, exported = (
        pipeline("text-classification", trained_model_directory, trust_remote_code=True),
        ExportedPipeline(exports / name),
    )
    labels = [record["label"] for record in source(rows)]
    assert [record["label"] for record in exported(rows)] == labels
    assert [record["label"] for record in exported(iter(rows), batch_size=1)] == labels
    assert [len(records) for records in exported(rows[:2], top_k=None)] == [2, 2] and exported([]) == []
    with ThreadPoolExecutor(4) as threads:
        assert [records[0]["label"] for records in threads.map(exported, rows)] == labels

    input_file = write_csv(tmp_path / "new.csv", [[text] for text in rows], ["text"])
    run_cli("predict", exports / name, input_file, "--output", tmp_path / "out.csv")
    written = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["prediction"] for row in written] == labels
    stages = [record.get("stage") for record in exported(rows)]
    assert [row.get("stage") for row in written] == stages
    assert set(stages) == ({"first", "full"} if name == "fast" else {None})
    run_cli("evaluate", exports / name, files[1], "--output", tmp_path / "scores.json")
    assert json.loads((tmp_path / "scores.json").read_bytes())["accuracy"] > 0.95


def test_concurrent_batches_keep_row_order(exports, monkeypatch):
    rows = [" ".join([word] * count) for count in range(1, 9) for word in ("great", "terrible", "zzz")]
    expected = ExportedPipeline(exports / "fast")(rows, batch_size=2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert sum(record["stage"] == "full" for record in expected) >= 8
    assert ExportedPipeline(exports / "fast")(rows, batch_size=2) == [pytest.approx(row, abs=0.01) for row in expected]


def test_openvino_kernel_cache_is_bounded(exports):
    compute, megabytes = Classifier.from_pretrained(exports / "fast").backend.full_backend.compute, []
    for rows in range(1, 9):
        for length in range(1, MAX_TOKENS, 4):
            compute(*torch.ones(2, rows, length, dtype=torch.long))
        megabytes.append(psutil.Process().memory_info().rss / 2**20)
    assert megabytes[-1] - megabytes[1] < 200  # about 500 if all are kept


def test_large_weights_disable_streams(exports, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    size, logits = (exports / "fast" / "openvino_model.bin").stat().st_size, []
    for limit in (size, size - 1):
        monkeypatch.setattr(backends, "MAX_BYTES_FOR_STREAMS", limit)
        classifier = Classifier.from_pretrained(exports / "fast", batch_size=2)
        assert (classifier.backend.full_backend.stream_count == 1) == (size > limit)
        logits.append(classifier.compute_outputs(TEXTS * 4)["logits"])
    torch.testing.assert_close(*logits, atol=0.05, rtol=0)


def test_padding_rounds_up_within_max_length():
    for width, added in {1: 3, 4: 0, 6: 2, 9: 1, 10: 0, 11: 0}.items():
        ids, mask = pad_to_multiple(*torch.ones(2, 1, width), pad_token_id=7, max_length=10)
        assert (ids.tolist(), mask.tolist()) == ([[1] * width + [7] * added], [[1] * width + [0] * added])


def test_export_is_int8_without_user_data(exports, trained_model_directory):
    assert json.loads((exports / "fast" / "export.json").read_bytes())["precision"] == "int8 in 12 of 12 linear layers"
    for path in filter(Path.is_file, exports.rglob("*")):
        assert not any(
            secret.encode() in path.read_bytes()
            for secret in (CANARY_TEXT, str(trained_model_directory.parent), "site-packages")
        )
    assert sorted(path.name for path in exports.iterdir()) == ["fast", "onnx"]


def test_export_needs_own_error_bounds(exports, files, get_cli_error, tmp_path):
    assert ExportedPipeline(exports / "fast", max_error=0.2)(make_separable_review("great"))[0]["needs_review"] is False
    levels = json.loads((exports / "fast" / "config.json").read_bytes())["calibration"]["levels"]
    new_rows = EvaluationSet.read(
        ModelInfo.load(exports / "fast"), files[1], ReadArguments(), LabelArguments()
    ).new_rows
    assert levels[0]["answered"] == len(new_rows) // 2 < 150  # the source trained on some of the 300 rows
    flags = ["--max_error", "0.2", "--output", tmp_path / "out.csv"]
    assert "--validation_file" in get_cli_error("predict", exports / "onnx", files[0], *flags)
    with pytest.raises(ValueError, match="--validation_file"):
        ExportedPipeline(exports / "onnx")("fine", max_error=0.2)


def test_quantization_falls_back_until_agreement(
    trained_model_directory, files, run_cli, tmp_path, monkeypatch, capsys
):
    verdicts = iter([False, False, True])
    monkeypatch.setattr(BenchmarkResult, "meets_min_agreement", lambda *_: next(verdicts))
    monkeypatch.setattr(formats, "_is_faster", lambda *_: True)
    run_cli("export", trained_model_directory, "--calibration_file", files[0], "--output_dir", tmp_path / "some")
    assert "Not int8 in 10 of 12" in capsys.readouterr().out
    assert json.loads((tmp_path / "some" / "export.json").read_bytes())["precision"] == "int8 in 5 of 12 linear layers"


@pytest.mark.parametrize(("throughput", "is_faster"), [(90, False), (104, False), (130, True)])
def test_int8_needs_min_speedup(throughput, is_faster, monkeypatch):
    monkeypatch.setattr(formats, "run_benchmark", lambda _, value, __: BenchmarkResult({}, value))
    assert formats._is_faster(None, throughput, 100, []) == is_faster


def test_quantization_is_skipped_without_speedup(
    trained_model_directory, files, run_cli, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(formats, "_is_faster", lambda *_: False)
    run_cli("export", trained_model_directory, "--calibration_file", files[0], "--output_dir", tmp_path / "none")
    assert capsys.readouterr().out.count("Not int8") == 1
    assert json.loads((tmp_path / "none" / "export.json").read_bytes())["precision"] == "no int8"
    assert ExportedPipeline(tmp_path / "none")(make_separable_review("great"))[0]["label"] == "positive"


def test_onnx_int8_export_is_independent_of_batch(trained_model_directory, files, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_is_faster", lambda *_: True)
    result = sentiheads.export(trained_model_directory, tmp_path / "out", format="onnx-int8", calibration_file=files[0])
    assert result.precision == "int8 in 12 of 12 linear layers" and result.agreement >= 0.985
    classify, texts = ExportedPipeline(tmp_path / "out"), [text for text, _ in make_separable_reviews(12, seed=9)]
    assert classify(texts) == [pytest.approx(classify(text)[0], abs=0.002) for text in texts]


def test_onnx_int8_products_run_as_integers(backbone, build_model_and_tokenizer, tmp_path):
    model, tokenizer = build_model_and_tokenizer("cisea_mrfe", backbone)
    write_onnx(model, tokenizer, tmp_path / "model.onnx")
    graph, precision = next(OnnxQuantizer(tmp_path / "model.onnx").generate_candidates(tokenizer(TEXTS)["input_ids"]))
    onnxruntime = import_without_telemetry("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(graph.SerializeToString(), options)
    operators = Counter(node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node)
    count = operators["MatMulIntegerToFloat"]
    assert precision == f"int8 in {count} of {count} linear layers"


def test_onnx_int8_rejects_large_models(trained_model_directory, files, get_cli_error, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_ONNX_INT8_PARAMETERS", 1000)
    flags = ["--format", "onnx-int8", "--calibration_file", files[0], "--output_dir", tmp_path / "out"]
    assert "up to 1,000 parameters" in get_cli_error("export", trained_model_directory, *flags)


def test_inaccurate_graph_is_rejected(trained_model_directory, get_cli_error, tmp_path, monkeypatch):
    monkeypatch.setattr(OnnxBackend, "compute", lambda _, ids, mask: {"logits": torch.zeros(len(ids), 2)})
    assert "nothing was written" in get_cli_error(
        "export", trained_model_directory, "--format", "onnx", "--output_dir", tmp_path / "out"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["a", "the film was great " * 9, "so " * 4000], ids=len)
def test_quantization_rows_include_long_texts(text, trained_model_directory):
    source = Classifier.from_pretrained(trained_model_directory)
    rows = formats.sample_quantization_rows(source, [{"text": text}] * 100)
    assert len(rows) == 64 and sum(len(row) >= MAX_TOKENS / 2 for row in rows) >= 16


def test_near_tie_is_within_tolerance():
    source, exact = (BenchmarkResult({"logits": torch.tensor([[0, tie], [0, 3]])}, 1) for tie in (0.001, -0.001))
    assert exact.is_within_tolerance(source) and not exact.meets_min_agreement(source)


@pytest.mark.parametrize("flags", [["--method", "plain"], ["--emotion_file", "emotions.csv"]])
def test_plain_and_emotion_models_export(flags, run_cli, get_cli_error, tiny_flags, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "emotions.csv", make_separable_reviews(30, ("joy", "fear")))
    run_cli("train", *tiny_flags, *flags, "--train_file", files[1], "--max_steps", 30, "--output_dir", "model")
    run_cli("export", "model", "--format", "onnx", "--output_dir", "export")
    for name in ("model", "export"):
        run_cli(
            "predict", name, files[1], "--output", f"{name}.parquet", *(["--dtype=float32"] if name == "model" else [])
        )
    expected, exported = (pq.read_table(f"{name}.parquet").to_pylist() for name in ("model", "export"))
    assert exported == [pytest.approx(row, abs=1e-4) for row in expected]
    assert "--validation_file" in get_cli_error("evaluate", "export", files[1], "--max_error", 0.5)
    if "emotion" in expected[0]:
        texts = write_csv(tmp_path / "texts.csv", make_separable_reviews(2100, seed=5))
        run_cli("export", "model", "--fast", "--format", "onnx", "--calibration_file", texts, "--output_dir", "fast")
        fast = Classifier.from_pretrained("fast").predict(files[1])
        assert (fast["stage"] == "first").mean() > 0.3
        assert (fast["emotion"] == [row["emotion"] for row in expected]).mean() > 0.9
        run_cli("export", "model", "--format", "onnx", "--drop_emotions", "--output_dir", "sentiment")
        assert "emotion" not in Classifier.from_pretrained("sentiment").predict(TEXTS[:3])


def test_student_stage_answers_between_the_others(trained_model_directory, tiny_backbone, files, tmp_path, monkeypatch):
    monkeypatch.setitem(workflow.MIN_TEXTS, "fast", 500)
    monkeypatch.setattr(cascade_fitting, "STUDENT_BACKBONE", tiny_backbone("bert"))
    monkeypatch.setattr(cascade_fitting, "MIN_LAYER_WEIGHTS_FOR_STUDENT", 0)
    monkeypatch.setattr(student, "MIN_TRAINING_ROWS", 400)
    monkeypatch.setattr(first_stage, "fit_routing", lambda *_: Routing(0.5, torch.inf, 0.0, 0.0, 0.5))
    monkeypatch.setattr(student.train_on_logits, "__defaults__", ((2e-3, 2e-3),))
    result = sentiheads.export(
        trained_model_directory, tmp_path / "fast", format="onnx", fast=True, calibration_file=files[0]
    )
    assert result.agreement > 0.98 and result.student_stage_share is not None
    classifier = pickle.loads(pickle.dumps(Classifier.from_pretrained(result.output_dir)))  # which copies its files
    rows = [*make_separable_reviews(50, seed=9), ("great", "positive")]
    predictions = classifier.predict([text for text, _ in rows])
    assert list(predictions["prediction"])[:-1] == [label for _, label in rows[:-1]]
    assert (predictions["stage"] == "student").mean() > 0.5 and predictions["stage"].iloc[-1] == "full"
    (result.output_dir / "student_model.onnx").unlink()
    with pytest.raises(FileNotFoundError, match=r"student_model\.onnx"):
        Classifier.from_pretrained(result.output_dir)


def test_export_rejects_invalid_arguments(
    trained_model_directory, exports, files, tiny_backbone, get_cli_error, tmp_path
):
    output = ["--output_dir", tmp_path / "out"]
    assert "--calibration_file" in get_cli_error("export", trained_model_directory, *output)
    assert "--output_dir" in get_cli_error("export", trained_model_directory, "--format", "onnx")
    assert "onnx-int8 or openvino" in get_cli_error("export", trained_model_directory, "--format", "tflite", *output)
    assert "2,000 different texts" in get_cli_error(
        "export", trained_model_directory, "--fast", "--calibration_file", files[0], *output
    )
    both = ["--calibration_file", files[1], "--validation_file", files[1]]
    assert "different texts that are not in --validation_file" in get_cli_error(
        "export", trained_model_directory, *both, *output
    )
    lone = ["--validation_file", write_csv(tmp_path / "one.csv", [("great", "positive")] * 2)]
    assert "more than one text" in get_cli_error("export", trained_model_directory, "--format", "onnx", *lone, *output)
    assert "not an empty directory" in get_cli_error(
        "export", trained_model_directory, "--format", "onnx", "--output_dir", trained_model_directory
    )
    assert "sentiheads trained" in get_cli_error("export", tiny_backbone(), "--format", "onnx", *output)
    for command in (["explain", exports / "onnx", "fine"], ["train", "--backbone", exports / "onnx", *output]):
        assert "is an export" in get_cli_error(*command)
    assert "runs on the CPU" in get_cli_error("evaluate", exports / "onnx", files[1], "--dtype", "float16")
    invalid = shutil.copytree(exports / "fast", tmp_path / "broken", ignore=shutil.ignore_patterns("*.bin"))
    assert "openvino_model.bin" in get_cli_error("evaluate", invalid, files[1])
    assert not (tmp_path / "out").exists()


def test_export_runs_with_runtime_only(exports, trained_model_directory, get_cli_error, tmp_path, monkeypatch):
    monkeypatch.setattr(utils, "find_spec", lambda name: None)
    assert ExportedPipeline(exports / "onnx")(make_separable_review("great"))[0]["label"] == "positive"
    assert '".[onnx]"' in get_cli_error(
        "export", trained_model_directory, "--format", "onnx", "--output_dir", tmp_path / "out"
    )


def test_telemetry_is_disabled():
    code = (
        "import os, sys; from sentiheads._compat import import_without_telemetry as load;"
        "[load(name) for name in ('openvino', 'nncf', 'onnxruntime')];"
        "print([name for name, module in sys.modules.items() if 'openvino_telemetry' in name and module],"
        "os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[] 1"


def sample_token_rows(generator, count, vocabulary=range(10, 60)):
    """Rows of ids, of which the odd ones are praise."""
    moods = [generator.random() for _ in range(count)]
    return [[generator.choice(vocabulary[generator.random() < mood :: 2]) for _ in range(60)] for mood in moods]


def compute_teacher_logits(rows):
    return torch.tensor([[0, 12 * (sum(token % 2 for token in row) / len(row) - 0.5)] for row in rows])


def fit_test_first_stage(rows, label=compute_teacher_logits):
    held_out, fitting = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    rows = fitting + extract_boundary_windows(fitting, (0, 0))[1]
    embeddings = torch.randn(10_000, 64, generator=torch.Generator().manual_seed(0))
    outputs = {"logits": label(held_out)}
    stage = fit_first_stage(rows, {"logits": label(rows)}, len(fitting), held_out, outputs, embeddings, (0, 0))
    return fit_thresholds(stage, held_out, outputs)[0]


def route_rows(stage, rows):
    outputs, features = stage.compute_outputs(rows)
    return outputs["logits"], features.find_passing_rows(stage.thresholds)


@pytest.mark.parametrize("seed", range(2))
def test_first_stage_bounds_loss_and_escalates_outliers(seed, tmp_path):
    generator = random.Random(seed)
    fit_test_first_stage(sample_token_rows(generator, 500)).save(tmp_path / "stage")
    stage, rows = FirstStage.load(tmp_path / "stage"), sample_token_rows(generator, 1000)
    (logits, is_accepted), probabilities = route_rows(stage, rows), compute_teacher_logits(rows).softmax(dim=1)
    losses = probabilities.amax(dim=1) - probabilities[range(len(rows)), logits.argmax(dim=1)]
    assert is_accepted.float().mean() > 0.5 and (losses * is_accepted).mean() < 2 * MAX_EXPECTED_LOSSES["logits"]

    praised = [row for row, chances in zip(rows, probabilities, strict=True) if chances[1] > 0.99]
    verdict = generator.choices(range(10, 60, 2), k=10)
    unlike = [*(row + verdict for row in praised), *(verdict + row for row in praised), *(row[:9] for row in praised)]
    assert (
        route_rows(stage, praised)[1].any()
        and not route_rows(stage, unlike + sample_token_rows(generator, 100, range(30, 400)))[1].any()
    )


def test_first_stage_corrects_fragment_bias():
    def compute_biased_logits(rows):
        return compute_teacher_logits(rows) + torch.tensor([[0, 6 * (len(row) <= 10)] for row in rows])

    generator = random.Random(0)
    stage, rows = (
        fit_test_first_stage(sample_token_rows(generator, 700), compute_biased_logits),
        sample_token_rows(generator, 1000),
    )
    praise = compute_teacher_logits(rows)[:, 1]
    assert route_rows(stage, rows)[1][praise < -2].float().mean() > 0.7
    verdict = generator.choices(range(10, 60, 2), k=10)
    assert not route_rows(stage, [row + verdict for row, score in zip(rows, praise, strict=True) if score > 4])[1].any()


def test_rare_tokens_are_not_stored():
    rows = sample_token_rows(random.Random(0), 100)
    for row in rows[-2:]:
        row[50] = 9999
    bag, buckets = fit_test_first_stage(rows).ngram_model, count_features([[9999]]).indices
    assert not bag.idf[buckets].any() and not bag.weights[buckets].any()


@pytest.mark.parametrize(
    ("student_noise", "student_cost", "is_used"), [(0.1, 0.1, True), (0.1, 1.0, False), (50, 0.25, False)]
)
def test_student_is_used_only_if_it_saves_time(student_noise, student_cost, is_used):
    logits, *noises = 2 * torch.randn(3, 2000, 3, generator=torch.manual_seed(0))
    arguments = {"logits": logits + noises[0] / 2}, torch.ones(2000, dtype=torch.bool), {"logits": logits}
    alone, routing = (
        fit_routing(*arguments),
        fit_routing(*arguments, {"logits": logits + student_noise * noises[1]}, student_cost),
    )
    assert 0 < alone.cost < 1 and (routing.cost < alone.cost - 0.1) == is_used
    assert routing.cost <= alone.cost and (student_cost < 1 or routing.student_entry_margin == torch.inf)
