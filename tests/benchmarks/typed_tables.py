"""Tables with categories, dates and missing cells, against numbers and against the usual tools."""

import io
import json
import sys
import tempfile
import tracemalloc
from contextlib import closing
from pathlib import Path

import biom
import h5py
import httpx
import msgspec
import numpy as np
import openpyxl
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import chartwise
from chartwise.data.conversion import as_table
from chartwise.data.dataset import Dataset
from chartwise.kinds.registry import as_spec
from chartwise.limits import DEFAULT_LIMITS
from chartwise.model import read_training_table
from chartwise.preprocessing.encoding import Plan, fit_encoding
from chartwise_service.codecs import Payload, TrainingForm, decode
from tests.benchmarks.load import JSON, SERVER_CORE, on_cores, run_wrk
from tests.benchmarks.timing import Figure, best_seconds, report
from tests.service.running import Server

ROUNDS = 8


def mixed_table(n_rows, seed=0, n_levels=40):
    """Twelve numbers, seven categories and a date, with some cells missing."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(50, 9, (n_rows, 12)).round(2)).add_prefix("amount_")
    log_odds = (frame["amount_0"] - frame["amount_1"]) / 9
    for at, count in enumerate((2, 3, 3, 4, 5, 8, n_levels)):
        codes = random.integers(count, size=n_rows)
        frame[f"kind_{at}"] = np.char.add("level ", codes.astype(str))
        log_odds += np.cos(codes * 2.0 + at) / 2
    days = pd.to_timedelta(random.integers(1000, size=n_rows), "D")
    frame["day"] = (pd.Timestamp("2022-01-01") + days).strftime("%Y-%m-%d")
    for name in ("amount_2", "amount_3", "kind_1"):
        frame[name] = frame[name].mask(random.random(n_rows) < 0.05)
    return frame, (random.logistic(size=n_rows) < log_odds).to_numpy()


def encoded(model, frame):
    return model.contents.encoder.encode(model.contents.schema.read(as_table(frame)).X)


def one_row(folder):
    """The same fit answers raw rows, and as a model of numbers, their encoded form."""
    (frame, y), new = mixed_table(3000), mixed_table(500, seed=1)[0]
    with on_cores(SERVER_CORE):
        server = Server(folder / "log", data_dir=folder / "data")
    with closing(server):
        for kind in ("chart", "logistic"):
            typed = chartwise.fit({"kind": kind}, frame, y)
            numeric = chartwise.fit({"kind": "linear"}, encoded(typed, frame), y).contents
            plain = chartwise.Model(msgspec.structs.replace(numeric, fit=typed.fit))
            rows = json.loads(new.to_json(orient="records")), encoded(typed, new).tolist()
            sides, answers = [], []
            for name, model, own in zip(("typed", "plain"), (typed, plain), rows, strict=True):
                model.save(artifact := io.BytesIO())
                url = f"{server.url}/v1/models/{name}-{kind}"
                httpx.post(f"{url}/artifacts", content=artifact.getvalue(), timeout=60)
                answers.append(httpx.post(f"{url}/predict", json={"X": own}).json()["probability"])
                sides.append((f"{url}/predict", [json.dumps({"X": [r]}).encode() for r in own]))
            assert answers[0] == answers[1]
            rates = [
                [run_wrk(*each, JSON, seconds=1).per_second for each in sides]
                for _ in range(ROUNDS)
            ]
            ours, theirs = np.max(rates, axis=0)
            work = f"One row of 20 mixed columns, {kind}: rate over encoded numbers"
            yield Figure(work, ours / theirs, 0.7, 0.9, detail=f"{ours:,.0f} and {theirs:,.0f}/s")


def read(data, **query):
    return decode(Payload("", data, query), TrainingForm, DEFAULT_LIMITS)


def reading(n_rows):
    frame, y = mixed_table(n_rows)
    text, spec = frame.assign(y=y).to_csv(index=False).encode(), as_spec({"kind": "logistic"})

    def ours():
        request = read(text, target="y")
        schema, X, statistics, _ = read_training_table(spec, request.table)
        plan = Plan(schema, spec.encoding, "classes", True, 0, DEFAULT_LIMITS)
        return fit_encoding(plan, Dataset.checked(X, y=request.y), statistics)[1].X

    def theirs():
        table = pd.read_csv(io.BytesIO(text), parse_dates=["day"])
        elapsed = FunctionTransformer(lambda days: days.astype("int64"))
        levels = make_pipeline(OneHotEncoder(handle_unknown="ignore", sparse_output=False))
        steps = [
            ("numbers", SimpleImputer(strategy="median", add_indicator=True), slice(0, 12)),
            ("categories", levels, slice(12, 19)),
            ("dates", elapsed, ["day"]),
        ]
        return ColumnTransformer(steps).fit_transform(table)

    complete = [0, 1, *range(4, 12)]
    np.testing.assert_array_equal(ours()[:, complete], theirs()[:, complete])
    own, other = best_seconds(ours, theirs, repeats=3)
    work = f"Reading and encoding {n_rows:,} rows of CSV, over pandas and scikit-learn"
    return Figure(work, own / other, 0.5, 0.25, True, f"{own:.3f} s against {other:.3f} s")


def memory(kind):
    peaks = []
    for n_levels in (10, 10_000):
        frame, y = mixed_table(50_000, n_levels=n_levels)
        chartwise.fit({"kind": kind}, frame[:300].drop(columns="kind_6"), y[:300])
        tracemalloc.start()
        model = chartwise.fit({"kind": kind}, frame, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert model.summary()["validation"]["auc"] > 0.75
    work = f"Peak memory of a {kind} fit, 10,000 levels over 10"
    return Figure(work, peaks[1] / peaks[0], 2, None, True, f"{peaks[1] / 1e6:.0f} MB")


def containers(folder):
    frame = mixed_table(5000)[0]
    frame.to_excel(workbook := io.BytesIO(), index=False)
    random = np.random.default_rng(0)
    counts = random.poisson(20, (5000, 300)) * (random.random((5000, 300)) < 0.1)
    table = biom.Table(counts, [f"otu{n}" for n in range(5000)], [f"s{n}" for n in range(300)])
    with h5py.File(folder / "table.hdf5", "w") as file:
        table.to_hdf5(file, "benchmark")
    (folder / "table.json").write_text(table.to_json("benchmark"))

    def with_openpyxl():
        book = openpyxl.load_workbook(workbook, read_only=True, data_only=True)
        return list(book.active.values)

    def with_biom(name):
        return lambda: biom.load_table(str(folder / name)).matrix_data.T.toarray()

    for work, data, theirs, expected in (
        ("Excel, over openpyxl", workbook.getvalue(), with_openpyxl, frame.iloc[:, :12]),
        *(
            (
                f"BIOM as {label}, over biom-format",
                (folder / name).read_bytes(),
                with_biom(name),
                counts.T,
            )
            for label, name in (("HDF5", "table.hdf5"), ("JSON", "table.json"))
        ),
    ):
        np.testing.assert_array_equal(read(data).table.values[:, : expected.shape[1]], expected)
        own, other = best_seconds(lambda data=data: read(data), theirs)
        yield Figure(work, own / other, 1.5, None, True, f"{own:.3f} s against {other:.3f} s")


def figures():
    with tempfile.TemporaryDirectory() as folder:
        yield from one_row(Path(folder))
        yield from map(reading, (100_000, 1_000_000))
        yield from map(memory, ("chart", "logistic"))
        yield from containers(Path(folder))


if __name__ == "__main__":
    sys.exit(report(figures()))
