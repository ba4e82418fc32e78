"""The server runs on loopback, and is called by the real clients."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import torch
import uvicorn
from huggingface_hub import InferenceClient

from sentiheads import Classifier
from sentiheads.arguments import API_KEY_VARIABLE, ServeArguments
from sentiheads.server.app import create_app
from sentiheads.server.batching import Batcher
from sentiheads.server.schemas import Options
from sentiheads.server.scoring import Job, score_jobs
from tests.helpers import wait_until
from tests.tiny import make_separable_review

POSITIVE, NEGATIVE = make_separable_review("great"), make_separable_review("terrible")
OPTIONS = Options()


@pytest.fixture(scope="module")
def classifier(trained_model_directory):
    return Classifier.from_pretrained(trained_model_directory, dtype="float32")


@contextmanager
def run_server(classifier, api_key=None, **limits):
    app = create_app("my-name/my-model", classifier, ServeArguments(**limits), api_key)
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, loop="asyncio"))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    wait_until(lambda: server.started)
    with httpx.Client(
        base_url="http://{}:{}".format(*server.servers[0].sockets[0].getsockname()), trust_env=False
    ) as client:
        yield client
    server.should_exit = True
    thread.join()


@pytest.fixture(scope="module")
def client(classifier):
    with run_server(classifier, max_payload_bytes=5000, max_request_texts=8) as client:
        yield client


def test_predict_has_the_format_of_text_embeddings_inference(client, classifier):
    negative, positive = classifier.predict_proba([POSITIVE])[0].tolist()
    expected = [
        {"label": "positive", "score": pytest.approx(positive, abs=1e-5)},
        {"label": "negative", "score": pytest.approx(negative, abs=1e-5)},
    ]
    for inputs in (POSITIVE, [POSITIVE]):
        assert client.post("/predict", json={"inputs": inputs, "truncate": False}).json() == expected
    batch = client.post("/predict", json={"inputs": [[NEGATIVE], [POSITIVE]], "truncation_direction": "Right"}).json()
    assert batch[0][0]["label"] == "negative" and batch[1] == expected
    logits = [
        record["score"] for record in client.post("/predict", json={"inputs": POSITIVE, "raw_scores": True}).json()
    ]
    assert torch.tensor(logits).softmax(dim=0).tolist() == pytest.approx([positive, negative], abs=1e-5)


def test_inference_client_works(client, classifier):
    records = InferenceClient(str(client.base_url), token="unused").text_classification(
        NEGATIVE, top_k=1, function_to_apply="softmax"
    )
    assert [record.label for record in records] == ["negative"]
    assert records[0].score == pytest.approx(classifier.predict_proba([NEGATIVE])[0, 0], abs=1e-5)
    batch = client.post("/", json={"inputs": [POSITIVE, NEGATIVE], "options": {"wait_for_model": True}}).json()
    assert [records[0]["label"] for records in batch] == ["positive", "negative"]


def test_status_routes(client):
    client.post("/predict", json={"inputs": POSITIVE})
    assert client.get("/health").status_code == 200
    assert client.get("/info").json()["model_type"]["classifier"]["id2label"] == {"0": "negative", "1": "positive"}
    assert re.search(r"^te_request_success_total [1-9]", client.get("/metrics").text, re.MULTILINE)
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert {"aspects", "emotions", "max_error"} <= schemas["PredictRequest"]["properties"].keys()


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"inputs": []}, 400, "no text"),
        ({"inputs": ["a", "b"]}, 422, "pair"),
        ({"inputs": [["a", "b"]]}, 422, "pair"),
        ({"inputs": ""}, 422, "inputs"),
        ({"inputs": 3}, 422, "inputs"),
        ({"inputs": "\ud800"}, 422, "inputs"),
        ({"inputs": "a", "max_eror": 0.1}, 422, "max_eror"),
        ({"inputs": [["a"]] * 9}, 422, "limit is 8"),
        ({"inputs": "so " * 500, "truncate": False}, 422, "too long"),
        ({"inputs": "a", "max_error": 0.0001}, 422, "max_error"),
        ({"inputs": "a", "emotions": True}, 422, "emotions"),
        ({"inputs": "a", "aspects": ["food"]}, 422, "no instruction for aspects"),
    ],
)
def test_invalid_request_names_its_cause(client, body, status, message):
    response = client.post("/predict", content=json.dumps(body), headers={"content-type": "application/json"})
    assert response.status_code == status and message in response.json()["error"]
    assert response.json()["error_type"] == {400: "Empty", 422: "Validation"}[status]


def test_large_payload_is_rejected(client):
    body = json.dumps({"inputs": "a" * 6000}).encode()
    for content in (body, iter([body[:3000], body[3000:]])):  # the second has no Content-Length
        assert client.post("/predict", content=content, headers={"content-type": "application/json"}).status_code == 413


def test_api_key_guards_predictions(classifier):
    with run_server(classifier, "secret") as client:
        for headers in ({}, {"authorization": "Bearer other"}, {"authorization": b"Bearer \xff"}):
            responses = [client.post(path, json={"inputs": "a"}, headers=headers) for path in ("/", "/predict")]
            assert {response.status_code for response in [*responses, client.get("/info", headers=headers)]} == {401}
        assert (
            InferenceClient(str(client.base_url), token="secret").text_classification(POSITIVE)[0].label == "positive"
        )
        assert client.get("/health").status_code == 200


def test_full_queue_rejects_at_once(classifier, monkeypatch):
    is_released, run = threading.Event(), classifier.backend.run
    monkeypatch.setattr(classifier.backend, "run", lambda *arguments: is_released.wait(30) and run(*arguments))
    with run_server(classifier, max_queue_texts=3) as client, ThreadPoolExecutor(3) as threads:
        accepted = [threads.submit(client.post, "/predict", json={"inputs": POSITIVE}, timeout=30) for _ in range(3)]
        wait_until(lambda: "te_queue_size 3" in client.get("/metrics").text)
        rejected = client.post("/predict", json={"inputs": POSITIVE})
        is_released.set()
        assert (rejected.status_code, rejected.json()["error_type"]) == (429, "Overloaded")
        assert [future.result().json()[0]["label"] for future in accepted] == ["positive"] * 3
        assert "te_queue_size 0" in client.get("/metrics").text


def test_requests_that_arrive_during_a_computation_share_a_batch():
    batches = []

    def compute(jobs):
        batches.append(len(jobs))
        time.sleep(0.05)
        return [job.texts for job in jobs]

    async def submit_jobs():
        batcher = Batcher(compute, 100)
        first = asyncio.create_task(batcher.submit(Job(["first"], OPTIONS)))
        await asyncio.sleep(0.01)
        return await asyncio.gather(first, *(batcher.submit(Job([str(index)], OPTIONS)) for index in range(5)))

    assert asyncio.run(submit_jobs()) == [["first"], *([str(index)] for index in range(5))]
    assert batches == [1, 5]


def test_failure_affects_only_its_request_and_logs_no_text(classifier, monkeypatch, caplog):
    failing_row, run = classifier.encode_inputs(["Quackenbush"])[0][0], classifier.backend.run

    def run_or_fail(rows, *arguments):
        if failing_row in rows:
            raise RuntimeError("Quack" + "enbush")
        return run(rows, *arguments)

    monkeypatch.setattr(classifier.backend, "run", run_or_fail)
    texts = [[POSITIVE], ["Quackenbush"], ["a" * 1_000_001], [NEGATIVE, POSITIVE]]
    first, failed, invalid, last = score_jobs(classifier, [Job(job_texts, OPTIONS) for job_texts in texts])
    assert [records[0]["label"] for records in first + last] == ["positive", "negative", "positive"]
    assert isinstance(failed, RuntimeError) and isinstance(invalid, ValueError)
    with run_server(classifier) as client:
        assert client.post("/predict", json={"inputs": "Quackenbush"}).status_code == 424
    assert "RuntimeError" in caplog.text and "Quackenbush" not in caplog.text


@pytest.mark.downloads
def test_optional_fields_match_predict(tiny_adapter):
    classifier, text = Classifier.from_pretrained("builtin:sentiment", dtype="float32"), "The food was great."
    expected = classifier.predict([text], aspects=["food", "parking"], quotes=True).iloc[0]
    with run_server(classifier) as client:
        parameters = {"aspects": ["food", "parking"], "emotions": True}
        record = client.post("/", json={"inputs": text, "parameters": parameters}, timeout=60).json()[0][0]
    assert (record["label"], max(record["emotions"], key=record["emotions"].get)) == (
        expected["prediction"],
        expected["emotion"],
    )
    assert record["aspects"]["parking"] == {"label": "not_mentioned", "score": None, "quote": None}
    assert [record["aspects"]["food"][key] for key in ("label", "quote")] == [expected["aspect_food"], text]


def test_max_error_adds_needs_review(client, classifier):
    max_error = min(level.error_upper_bound for level in classifier.calibration.thresholds) + 0.01
    record = client.post("/predict", json={"inputs": POSITIVE, "max_error": max_error}).json()[0]
    assert record["needs_review"] == classifier.predict([POSITIVE], max_error=max_error)["needs_review"][0]


def test_sigterm_finishes_accepted_requests(trained_model_directory):
    command = [sys.executable, "-m", "sentiheads", "serve", str(trained_model_directory), "--port=0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {API_KEY_VARIABLE: "key"}
    ) as process:
        try:
            port = next(found[1] for line in process.stderr if (found := re.search(r"http://127\.0\.0\.1:(\d+)", line)))
            body = json.dumps({"inputs": [[f"{index} {POSITIVE}"] for index in range(256)]}).encode()
            header = (
                "POST /predict HTTP/1.1\r\nhost: a\r\nauthorization: Bearer key\r\ncontent-type: application/json\r\n"
                f"expect: 100-continue\r\ncontent-length: {len(body)}\r\n\r\n"
            )
            with (
                socket.create_connection(("127.0.0.1", int(port))) as connection,
                connection.makefile("rb") as response,
            ):
                connection.sendall(header.encode())
                assert b"100 Continue" in response.readline()
                process.send_signal(signal.SIGTERM)
                next(line for line in process.stderr if "Shutting down" in line)
                connection.sendall(body)
                assert len(json.loads(response.read().rpartition(b"\r\n\r\n")[2])) == 256
            assert process.wait(30) in (0, -signal.SIGTERM)
        finally:
            process.kill()


def test_empty_api_key_is_rejected(trained_model_directory, get_cli_error, monkeypatch):
    monkeypatch.setenv(API_KEY_VARIABLE, " ")
    assert "is empty" in get_cli_error("serve", trained_model_directory)
