"""
`sentiheads serve` under load on loopback, beside a plain FastAPI wrapper. It needs `pip install aiohttp`.

    python benchmarks/server_load.py MODEL TEXTS.parquet --plain PLAIN [--seconds 30]
    python benchmarks/server_load.py MODEL TEXTS.parquet --overload --seconds 600

Each of 32 clients sends one text and waits for its answer. PLAIN is a stock classifier on the same backbone. With
--overload, requests arrive at twice the measured rate, and each answer is checked against the offline prediction.
"""

import argparse
import asyncio
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from typing import Any

import aiohttp
import numpy as np
import pandas as pd
import psutil

CLIENT_COUNT, OFFLINE_ROWS, WARMUP_SECONDS = 32, 1000, 3

PLAIN_SERVER = """
import sys, fastapi, uvicorn, transformers
classify = transformers.pipeline("text-classification", sys.argv[1], tokenizer=sys.argv[2], top_k=None)
app = fastapi.FastAPI()
@app.post("/predict")
{}def predict(inputs: str = fastapi.Body(embed=True)):
    return classify(inputs, truncation=True)[0]
uvicorn.run(app, port=int(sys.argv[-1]), access_log=False)
"""


@contextmanager
def start_server(arguments: list[str]) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    with subprocess.Popen([sys.executable, *arguments, str(address[1])], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(address):
                    break
                time.sleep(0.2)
            yield "http://{}:{}/predict".format(*address), psutil.Process(process.pid)
        finally:
            process.terminate()


async def send_request(session: aiohttp.ClientSession, url: str, text: str) -> tuple[int, Any, float]:
    start = time.perf_counter()
    async with session.post(url, json={"inputs": text}) as response:
        return response.status, await response.json(), time.perf_counter() - start


async def measure_clients(url: str, texts: Iterator[str], client_count: int, seconds: float) -> tuple[float, str]:
    """Requests a second, and a description with the latencies."""
    latencies, start = [], time.perf_counter()

    async def run_client(session: aiohttp.ClientSession) -> None:
        while time.perf_counter() < start + seconds:
            status, _, latency = await send_request(session, url, next(texts))
            assert status == 200
            latencies.append(latency)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(run_client(session) for _ in range(client_count)))
    rate, (median, tail) = len(latencies) / (time.perf_counter() - start), 1000 * np.percentile(latencies, [50, 99])
    return rate, f"{rate:.1f} requests a second, median {median:.0f} ms, 99th percentile {tail:.0f} ms"


async def overload_server(url: str, server: psutil.Process, expected: pd.DataFrame, rate: float, seconds: int) -> None:
    outcomes, rejection_latencies, rows = Counter[str](), [], cycle(expected.itertuples())

    async def check_request(session: aiohttp.ClientSession, row: Any) -> None:
        status, records, latency = await send_request(session, url, row.text)
        if status == 429:
            rejection_latencies.append(latency)
        scores = {record["label"]: record["score"] for record in records} if status == 200 else {}
        is_correct = abs(scores.get(row.prediction, 2) - row.score) < 0.02  # bfloat16 rounds by batch
        outcomes["correct" if is_correct else "rejected" if status == 429 else f"wrong, status {status}"] += 1

    start, count = time.perf_counter(), round(rate * seconds)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session, asyncio.TaskGroup() as tasks:
        for index in range(1, count + 1):
            await asyncio.sleep(start + index / rate - time.perf_counter())
            tasks.create_task(check_request(session, next(rows)))
            if index % (count // 10) == 0:
                print(f"{time.perf_counter() - start:.0f} s: {server.memory_info().rss / 2**20:.0f} MB", flush=True)
    tail = 1000 * np.percentile(rejection_latencies or [0], 99)
    print(f"RESULT {count:,} requests: {dict(outcomes)}, 99% of the rejections within {tail:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("texts")
    parser.add_argument("--plain")
    parser.add_argument("--backbone", default="distilbert/distilroberta-base")
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--overload", action="store_true")
    args = parser.parse_args()
    from sentiheads import Classifier
    from sentiheads.cli.process import configure_malloc

    configure_malloc()
    table, classifier = pd.read_parquet(args.texts)[["text"]], Classifier.from_pretrained(args.model)
    classifier.predict(table.tail(CLIENT_COUNT))
    start = time.perf_counter()
    expected = table.head(OFFLINE_ROWS).join(classifier.predict(table.head(OFFLINE_ROWS)))
    print(f"RESULT offline: {len(expected) / (time.perf_counter() - start):.1f} texts a second", flush=True)
    servers = {"ours": ["-m", "sentiheads", "serve", args.model, "--port"]}
    for name, keyword in {"plain, in threads": "", "plain, in the event loop": "async "}.items() if args.plain else ():
        servers[name] = ["-c", PLAIN_SERVER.format(keyword), args.plain, args.backbone]
    for name, arguments in servers.items():
        with start_server(arguments) as (url, server):
            texts = cycle(table["text"])
            asyncio.run(measure_clients(url, cycle(table["text"][::-1]), CLIENT_COUNT, WARMUP_SECONDS))
            rate, description = asyncio.run(measure_clients(url, texts, CLIENT_COUNT, min(30, args.seconds)))
            print(f"RESULT {name}, {CLIENT_COUNT} clients: {description}", flush=True)
            print(f"RESULT {name}, one client: {asyncio.run(measure_clients(url, texts, 1, WARMUP_SECONDS))[1]}")
            if args.overload:
                asyncio.run(overload_server(url, server, expected, 2 * rate, args.seconds))


if __name__ == "__main__":
    main()
