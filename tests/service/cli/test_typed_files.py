import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from chartwise.errors import (
    InvalidInput,
    column_ref,
    message,
    option_ref,
    row_ref,
)
from chartwise_service.cli.remote import batches
from chartwise_service.cli.remote.failures import Refused
from chartwise_service.codecs.files.chunked_reader import read_in_parts
from tests.service.cli.test_remote import one_request, run
from tests.service.codecs.test_biom import as_hdf5, as_json, as_qza
from tests.service.running import new_name

pytestmark = pytest.mark.setups("folder")
FIT = ["--kind", "logistic", "--target", "y", "--id", "sample", "--type", "zip=category"]
NOWHERE = "unused"


def customers(n_rows, seed):
    random = np.random.default_rng(seed)
    age = random.uniform(20, 80, n_rows).round(1)
    days = random.integers(0, 10**12, n_rows) // 30
    return pd.DataFrame(
        {
            "plan": random.choice(["All", "basic", "pro", None], n_rows),
            "sample": [f"s{row}" for row in range(n_rows)],
            "age": np.where(random.random(n_rows) < 0.1, np.nan, age),
            "zip": random.choice(["007", "7", "12"], n_rows),
            "joined": (pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "ms")).as_unit("ns"),
            "y": (age + random.normal(0, 20, n_rows) > 50).astype(int),
        }
    )


@pytest.fixture(autouse=True)
def small_parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batches, "read_in_parts", partial(read_in_parts, block_bytes=900))


@pytest.fixture(scope="module")
def model(server, tmp_path_factory):
    customers(200, 0).to_csv(path := tmp_path_factory.mktemp("fit") / "train.csv", index=False)
    run(server.url, "fit", name := new_name(), path, *FIT, "--na", "-9999")
    return name


def answers(server, model, path, *options, operation="predict"):
    return run(server.url, operation, model, path, "--batch-rows", 17, *options).stdout_bytes


WRITERS = {
    "csv": lambda rows, path: rows.fillna({"age": -9999}).to_csv(path, index=False),
    "excel": lambda rows, path: rows.to_excel(path, index=False, engine="openpyxl"),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "categories": lambda rows, path: (
        rows.astype({"plan": "category", "zip": int}).astype({"zip": "category"}).to_parquet(path)
    ),
    "polars": lambda rows, path: pl.from_pandas(rows.astype({"plan": "category"})).write_ipc_stream(
        path
    ),
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_typed_file_is_answered_and_recorded_as_by_one_request(server, model, tmp_path, form):
    rows = customers(150, 1)
    rows["sample"] += form
    rows.loc[[70, 149], "plan"] = "new", "All"
    rows.loc[9, "joined"] = None
    WRITERS[form](rows, path := tmp_path / "new")

    given = answers(server, model, path, "--id", "sample")

    assert server.use(model, "outcomes", ids=list(rows["sample"]), y=[1] * 150)["accepted"] == 150
    # A different answer on record would be refused.
    assert given == one_request(server, model, path, id="sample", record="required")


def test_the_last_row_settles_the_dates_above_it(server, model, tmp_path):
    rows = customers(300, 1).assign(joined="01/02/2024")
    rows.to_csv(path := tmp_path / "new.csv", index=False)
    assert "does not settle" in run(server.url, "predict", model, path, exit_code=1).stderr

    rows.loc[299, "joined"] = "13/02/2024"
    rows.to_csv(path, index=False)
    assert answers(server, model, path) == one_request(server, model, path)

    rows.loc[3, "joined"] = "02/13/2024"
    rows.to_csv(path, index=False)
    refusal = run(server.url, "predict", model, path, exit_code=1).stderr
    assert "data row 300, column 'joined' is '13/02/2024'" in refusal


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("joined", "row 2", "data row 251 (id 's250'), column 'joined' is 'row 2'"),
        ("sample", None, "Column 'sample' has no value in data row 251;"),
    ],
)
def test_a_row_is_named_as_in_the_whole_file(server, model, column, cell, expected):
    rows = customers(300, 1).astype(object)
    rows.loc[250, column] = cell
    rows.to_csv("new.csv", index=False)
    options = ["--id", "sample", "--batch-rows", 17, "--record", "off"]

    assert expected in run(server.url, "predict", model, "new.csv", *options, exit_code=1).stderr


def test_a_row_goes_by_its_id_once_metadata_has_left_samples_out():
    rows = customers(60, 1).astype(object)
    rows.loc[50, "age"] = "tall"
    files = {
        "file": rows[["sample", "age"]].to_csv(index=False).encode(),
        "metadata": rows[["sample", "y"]][10:].to_csv(index=False).encode(),
    }
    for name, content in files.items():
        Path(name).write_bytes(content)

    options = ["--metadata", "metadata", "--target", "y", "--id", "sample"]
    refusal = run(NOWHERE, "inspect", "file", *options, exit_code=1).stderr

    assert "The sample 's50', column 'age' is 'tall'" in refusal


def test_flags_say_what_is_missing_and_what_becomes_of_it(server, model, tmp_path):
    rows = customers(300, 1).astype(object).assign(note="text")
    rows.loc[250, "age"] = "n.d."
    rows.to_csv(path := tmp_path / "new.csv", index=False)
    options = {"unknown": "ignore", "na": "n.d.", "missing": "zero"}

    refusal = run(server.url, "predict", model, path, "--unknown", "ignore", exit_code=1).stderr
    given = answers(server, model, path, *(f"--{name}={value}" for name, value in options.items()))

    assert "data row 251, column 'age' is 'n.d.'" in refusal and "name it in --na" in refusal
    assert given == one_request(server, model, path, **options)


def test_a_feature_table_takes_its_rank_and_covariates_from_the_version(server, name, tmp_path):
    rows = customers(60, 2)
    rows.to_csv("about.tsv", sep="\t", index=False, columns=["sample", "plan", "age", "y"])
    counts = np.random.default_rng(3).integers(1, 500, (6, 60))
    table = pd.DataFrame(counts, columns=rows["sample"]).rename(index="otu{}".format)
    table["taxonomy"] = [f"k__Bacteria; p__P{at % 3}; c__C{at}" for at in range(6)]
    table.to_csv(path := tmp_path / "table.tsv", sep="\t", index_label="#OTU ID")
    spec = ["--kind", "logistic", "--set", "geometry=aitchison", "--rank", "phylum"]
    spec += ["--covariate", "plan", "--covariate", "age", "--target", "y"]
    run(server.url, "fit", name, path, "--metadata", "about.tsv", *spec)

    given = answers(server, name, path, "--metadata", "about.tsv")

    assert server.use(name, "outcomes", ids=["s0"], y=[1])["unknown"] == ["s0"]
    files = {"file": path.read_bytes(), "metadata": (tmp_path / "about.tsv").read_bytes()}
    url, headers = f"/v1/models/{name}/predict", {"Accept": "text/csv"}
    assert given == server.http.post(url, files=files, headers=headers).content
    assert given.splitlines()[1].startswith(b'"s0",')


@pytest.mark.parametrize("write", [as_json, as_hdf5, lambda: as_qza(as_hdf5())])
def test_a_biom_table_is_projected(server, name, tmp_path, write):
    (path := tmp_path / "table").write_bytes(write())
    run(server.url, "fit", name, path, "--kind", "pca", "--set", "n_components=1")

    given = answers(server, name, path, operation="project")

    assert given == one_request(server, name, path, "project")


def test_a_profile_may_omit_zeros_and_a_faulty_sample_is_named(server, name, tmp_path):
    taxa = [f"k__Bacteria|s__{letter}" for letter in "abc"]
    X = np.random.default_rng(4).uniform(1, 50, (20, 3)).tolist()
    server.fit(name, {"kind": "pca", "geometry": "hellinger"}, X=X, y=None, features=taxa)
    profile = f"#mpa_v30\n#clade_name\tNCBI_tax_id\trelative_abundance\n{taxa[0]}\t2|1\t60\n"
    (path := tmp_path / "profile.txt").write_text(profile + f"{taxa[2]}\t2|3\t40\n")
    (tmp_path / "empty.tsv").write_text("#OTU ID\ts1\ts2\n" + "\t1\t0\n".join([*taxa, ""]))

    given = answers(server, name, path, operation="project")

    assert given == one_request(server, name, path, "project")
    assert "The sample 's2'" in run(server.url, "project", name, "empty.tsv", exit_code=1).stderr


def test_a_profile_may_not_omit_a_covariate(server, name, tmp_path):
    taxa = [f"k__Bacteria|s__{letter}" for letter in "abc"]
    X = np.random.default_rng(4).uniform(1, 50, (40, 4)).tolist()
    spec = {"kind": "logistic", "geometry": "hellinger", "covariates": ["age"]}
    server.fit(name, spec, X=X, y=[0, 1] * 20, features=[*taxa, "age"])
    profile = f"#mpa_v30\n#clade_name\tNCBI_tax_id\trelative_abundance\n{taxa[0]}\t2|1\t60\n"
    (path := tmp_path / "profile.txt").write_text(profile + f"{taxa[2]}\t2|3\t40\n")

    refusal = run(server.url, "predict", name, path, exit_code=1).stderr
    given = answers(server, name, path, "--absent", "zero")

    assert "lacks the columns 'age';" in refusal
    assert given == one_request(server, name, path, absent="zero")


def test_a_file_is_inspected_without_a_server(server, tmp_path):
    rows = customers(200, 0).rename(columns={"age": "\x1b[2Jage"}).replace("pro", "\x1b[1mpro")
    rows.to_csv(path := tmp_path / "train.csv", index=False)

    shown = run(NOWHERE, "inspect", path, *FIT).stdout
    listed = json.loads(run(NOWHERE, "inspect", path, *FIT, "--json").stdout)

    assert shown.startswith("200 rows × 4 columns\nIds: s0, s1,") and "\x1b" not in shown
    assert ["joined", "date", "none"] in map(str.split, shown.splitlines())
    spec = json.dumps({"kind": "logistic", "types": {"zip": "category"}})
    query = {"target": "y", "id": "sample", "spec": spec}
    reply = server.http.post("/v1/tables/inspect", content=path.read_bytes(), params=query)
    assert listed == reply.json()
    assert "--drop" in run(NOWHERE, "inspect", path, exit_code=1).stderr
    run(NOWHERE, "inspect", path, "--type", "zip", exit_code=2)


@pytest.mark.parametrize(
    ("detail", "expected"),
    [
        (
            message("say {}, or `missing=zero`", option_ref("na", "-9999")),
            "say --na -9999, or --missing zero",
        ),
        (message("`header=true` or `header=false`"), "--header or --no-header"),
        (
            message("name {} in `keep`", column_ref(["row 1 in keep"])),
            "name 'row 1 in keep' in --keep",
        ),
        (message("say {}", option_ref("verbatim", "a b")), "say --verbatim 'a b'"),
        (message("`covariates` or `types=category`"), "--covariate or --type COLUMN=category"),
        (message("{}.", row_ref(0)), "data row 1. Data row 1 is the first below the header."),
        ("X row 3 says na=1\x1b", r"X row 3 says na=1\x1b"),
    ],
)
def test_only_what_an_error_names_is_reworded(detail, expected):
    assert Refused.of(InvalidInput(detail)).message == expected
