"""Each wire format in and out, and how long decoding and encoding keep other threads waiting."""

import io
import sys
import threading
import time

import msgspec
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from chartwise.limits import DEFAULT_LIMITS
from chartwise_service.codecs import Payload, PredictForm, decode, encode
from chartwise_service.codecs.media import ARROW, CSV, JSON, NPY, PARQUET
from chartwise_service.infrastructure.runtime import tune_for_serving
from tests.benchmarks.timing import Figure, best_seconds, report

SIZES = (1, 1_000, 100_000)
N_COLUMNS = 64
NAMES = {JSON: "JSON", CSV: "CSV", PARQUET: "Parquet", ARROW: "Arrow", NPY: ".npy"}
LISTS = msgspec.json.Decoder(dict[str, list[list[float]]])


def written(X, media_type):
    if media_type == JSON:
        return orjson.dumps({"X": X}, option=orjson.OPT_SERIALIZE_NUMPY)
    file = io.BytesIO()
    table = pa.table({f"x{at}": column for at, column in enumerate(X.T)})
    if media_type == NPY:
        np.save(file, X)
    elif media_type == CSV:
        pyarrow.csv.write_csv(table, file)
    elif media_type == PARQUET:
        pyarrow.parquet.write_table(table, file)
    else:
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
    return file.getvalue()


def reader(body, media_type):
    payload = Payload(media_type, body, {})
    return lambda: decode(payload, PredictForm, DEFAULT_LIMITS).table.values


def seconds_each(n_rows, *calls):
    """One core's time for each call. Short calls are repeated."""
    loops = {1: 100, 1_000: 3}.get(n_rows, 1)
    looped = [lambda call=call: [call() for _ in range(loops)] for call in calls]
    best = best_seconds(*looped, repeats=7 if loops > 1 else 3, clock=time.process_time)
    return [seconds / loops for seconds in best]


def longest_wait(call):
    """The longest that a thread which wakes every millisecond runs late, while `call` runs."""
    worker = threading.Thread(target=call)
    longest, before = 0.0, time.perf_counter()
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        now = time.perf_counter()
        longest, before = max(longest, now - before - 0.001), now
    return longest


def against_baselines(n_rows, bodies):
    csv, json = bodies[CSV], bodies[JSON]
    one_thread = pyarrow.csv.ReadOptions(use_threads=False)
    ours, alone = seconds_each(
        n_rows, reader(csv, CSV), lambda: pyarrow.csv.read_csv(pa.py_buffer(csv), one_thread)
    )
    yield Figure(f"CSV in, {n_rows:,} rows: time over pyarrow's", ours / alone, 2, at_most=True)
    if n_rows == 1_000:
        ours, lists = seconds_each(
            n_rows, reader(json, JSON), lambda: np.array(LISTS.decode(json)["X"])
        )
        yield Figure("JSON in, 1,000 rows: speed over msgspec's lists", lists / ours, 2)


def one_small_request():
    read = reader(b'{"X":[[0.12,0.97,0.31,0.12,0.04,0.05]]}', JSON)
    outputs = {
        "model": "demo",
        "version": 1,
        "classes": (0, 1),
        "probabilities": np.array([[0.25, 0.75]]),
        "probability": np.array([0.75]),
        "predicted": np.array([1], dtype=object),
        "diagnostics": {"status": np.array(["converged"], object), "fallback": np.array([False])},
    }
    (seconds,) = seconds_each(1, lambda: (read(), encode(outputs, JSON)))
    return Figure("JSON in and out, one row of 6: µs", seconds * 1e6, 10, at_most=True)


def waits(X, bodies):
    rows = [dict(zip("abcdefgh", row, strict=True)) for row in X[:, :8].tolist()]
    objects = orjson.dumps({"X": rows, "ids": [f"event-{at}" for at in range(len(X))]})
    del rows
    # As in the server. By default, a waiting thread asks for the GIL only after 5 ms, and starts
    # that wait again whenever numpy lets go of it too briefly for the thread to wake.
    tune_for_serving()
    for work, call in {
        "JSON in": reader(bodies[JSON], JSON),
        "JSON objects with ids in": reader(objects, JSON),
        "CSV in": reader(bodies[CSV], CSV),
        "JSON out": lambda: encode({"X": X}, JSON),
        "CSV out": lambda: encode({"X": X}, CSV),
    }.items():
        wait = min(longest_wait(call) for _ in range(3))
        yield Figure(
            f"{work}, {len(X):,} rows: another thread's longest wait, ms",
            wait * 1e3,
            20,
            at_most=True,
            detail=f"Python switches threads every {sys.getswitchinterval() * 1e3:g} ms",
        )


def main():
    figures, times = [one_small_request()], {}
    for n_rows in SIZES:
        X = np.random.default_rng(n_rows).normal(size=(n_rows, N_COLUMNS))
        # The largest is as long as a request may be.
        X = X.round(6) if n_rows == SIZES[-1] else X
        bodies = {media_type: written(X, media_type) for media_type in NAMES}
        for media_type, body in bodies.items():
            calls = {"in": reader(body, media_type)}
            np.testing.assert_array_equal(calls["in"](), X)
            if media_type != PARQUET:
                calls["out"] = lambda X=X, media_type=media_type: encode({"X": X}, media_type)
                np.testing.assert_array_equal(reader(calls["out"](), media_type)(), X)
            for way, seconds in zip(calls, seconds_each(n_rows, *calls.values()), strict=True):
                times.setdefault(f"{NAMES[media_type]} {way}", []).append(seconds)
        figures += against_baselines(n_rows, bodies)
    figures += waits(X, bodies)

    print(f"| ms, {N_COLUMNS} columns | " + " | ".join(f"{n:,} rows" for n in SIZES) + " |")
    print("|---" * (len(SIZES) + 1) + "|")
    for work, seconds in times.items():
        print(f"| {work} | " + " | ".join(f"{s * 1e3:.3g}" for s in seconds) + " |")
    print()
    return report(figures)


if __name__ == "__main__":
    sys.exit(main())
