"""Tables as users have them, through a real server. `cases` holds small files of each kind."""

import gzip
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.core.samples import customers
from tests.service.codecs.sending import arrow, parquet
from tests.service.running import expect, expect_problem
from tests.shared import shared_file

pytestmark = pytest.mark.setups("folder")

CASES = Path(__file__).parents[1] / "cases"
HELLINGER, LOGISTIC = {"kind": "pca", "geometry": "hellinger"}, {"kind": "logistic"}
FRAME, Y = customers()
TURNED = {"transpose": "true"}


class Client:
    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, f"/v1/models/{name}"

    def post(self, route, file, metadata=None, **fields):
        """A file is bytes, text with a line end, a path or the name of a case."""
        files = {"file": file} | ({} if metadata is None else {"metadata": metadata})
        for part, given in files.items():
            is_text = isinstance(given, str) and "\n" in given
            given = given.encode() if is_text else given
            files[part] = given if isinstance(given, bytes) else (CASES / given).read_bytes()
        url = route if route.startswith("/") else f"{self.url}/{route}"
        return self.server.http.post(url, files=files, data=fields)

    def try_fit(self, file, spec=HELLINGER, metadata=None, **fields):
        return self.post("versions", file, metadata, spec=json.dumps(spec), **fields)

    def fit(self, *arguments, **fields):
        return expect(201, self.try_fit(*arguments, **fields))

    def use(self, route, *files, **fields):
        return expect(200, self.post(route, *files, **fields))


@pytest.fixture
def client(server, name):
    return Client(server, name)


def workbook(frame):
    frame.to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


def with_dates(frame):
    return frame.astype({"since": "datetime64[s]"})


WRITERS = {
    "CSV": lambda frame: frame.to_csv(index=False),
    "R": lambda frame: frame.to_csv(na_rep="NA"),
    "German": lambda frame: with_dates(frame).to_csv(
        index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
    ),
    "American": lambda frame: with_dates(frame).to_csv(index=False, date_format="%m/%d/%y"),
    "Parquet": lambda frame: with_dates(frame).astype({"plan": "category"}).to_parquet(),
    "Arrow": lambda frame: arrow(pa.table(frame)),
    "Excel": lambda frame: workbook(with_dates(frame)),
}


@pytest.mark.parametrize("form", WRITERS)
def test_every_format_gives_the_answers_of_json(client, form):
    rows, file = json.loads(FRAME.to_json(orient="records")), WRITERS[form](FRAME.assign(y=Y))
    from_json = client.server.fit(client.name, LOGISTIC, X=rows, y=Y.tolist())
    expected = client.server.use(client.name, "predict", X=rows)["probability"]

    schema = client.fit(file, LOGISTIC, target="y")["schema"]
    assert schema[-1].pop("day_first", None) == {"German": True, "American": False}.get(form)
    assert schema == from_json["schema"]
    assert client.use("predict?version=2", file)["probability"] == expected
    assert client.use("predict?version=1", file, drop="y")["probability"] == expected


def test_requests_that_arrive_together_get_their_own_answers(client):
    client.fit(FRAME.assign(y=Y).to_csv(index=False), LOGISTIC, target="y")
    rows = json.loads(FRAME[:200].to_json(orient="records"))
    rows[3]["plan"], rows[7]["town"] = "gold", None
    expected = client.server.use(client.name, "predict", X=rows)

    with ThreadPoolExecutor(16) as pool:
        replies = list(
            pool.map(lambda row: client.server.use(client.name, "predict", X=[row]), rows)
        )

    assert [reply["probability"][0] for reply in replies] == expected["probability"]
    assert [reply["diagnostics"]["unseen"][0] for reply in replies].index(1) == 3


@pytest.mark.parametrize(
    ("file", "fields", "n_rows", "features", "note"),
    [
        (
            "stacked-ranks.tsv",
            TURNED,
            3,
            ["k__B|p__F|s__x", "k__B|p__F|s__y", "k__B|p__G|s__z"],
            "species",
        ),
        ("stacked-ranks.tsv", {"rank": "phylum"}, 3, ["k__B|p__F", "k__B|p__G"], "phylum"),
        ("humann.tsv", TURNED, 3, ["PWY-1", "PWY-2"], "'UNMAPPED'"),
        ("bracken.tsv", TURNED, 3, [f"Species {each}" for each in "abcde"], "'s0_frac'"),
        ("metaphlan2.tsv", TURNED, 3, ["k__A", "k__B"], ""),
        ("metaphlan2.tsv", {}, 3, ["k__A", "k__B"], ""),
        ("polars.arrow", {}, 4, ["a", "b"], ""),
        ("blank-cells.tsv", TURNED | {"missing": "zero"}, 3, ["B;x", "B;y", "B;z"], ""),
        ("#OTU ID\ts\tt\tu\nx\t1\t2\t3\n\t5\t1\t1\n", {}, 3, ["x", "unassigned"], "without a name"),
        ("Study 4\n,a,b\nx,1,5\ny,2,5\nTotal,3,10\n", {}, 2, ["a", "b"], "totals"),
    ],
)
def test_what_a_file_holds(client, file, fields, n_rows, features, note):
    version = client.fit(file, **fields)
    shown = client.use("/v1/tables/inspect", file, spec=json.dumps(HELLINGER), **fields)

    assert (version["n_rows"], version["features"]) == (n_rows, features)
    assert note in " ".join(version["warnings"])
    assert [shown[key] for key in ("n_rows", "schema", "warnings")] == [
        n_rows,
        version["schema"],
        version["warnings"],
    ]
    # The options that change what a column means are the version's now.
    later = {name: value for name, value in fields.items() if name == "transpose"}
    assert len(client.use("project", file, **later)["scores"]) == n_rows


@pytest.mark.parametrize(
    ("file", "spec", "fields", "cause"),
    [
        ("dada2-seqtab.csv", HELLINGER, TURNED, "DNA sequences"),
        ("fill.csv", {"kind": "dineof"}, {}, "-9999.*na=-9999.*keep"),
        ("float32-ids.parquet", HELLINGER, {"id": "id"}, "a float cannot hold"),
        ("headerless.csv", HELLINGER, {}, "header=false"),
        ("singleton.csv", LOGISTIC, {"target": "y"}, "the class 'rare'"),
        ("blank-cells.tsv", HELLINGER, TURNED, "sample 's1', column 'B;y'.*missing=zero"),
        ("#OTU ID\ts\tt\tu\nx\t1\t0\t3\ny\t5\t0\t1\n", HELLINGER, {}, "^The sample 't' has no"),
        ("a,b\nmg,cm\n1,2\n3,4\n", HELLINGER, {}, "row 0 has 'mg', 'cm'"),
        (
            "age,bmi,x,y,z\n41,22.5,1,0,9\n52,27.1,7,3,2\n",
            HELLINGER,
            {},
            "'age', 'bmi'.*covariates",
        ),
        (
            "table.tsv",
            LOGISTIC,
            {"target": "Var", "metadata": "id\tVar\nS0\ta\ns1\tb\n"},
            "'s0'.*'S0'",
        ),
        ("table.tsv", HELLINGER, {"rank": "genus"}, "rank needs features that are lineages"),
        ("table.tsv", HELLINGER, {"sheet": "one"}, "workbook"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_nothing(client, file, spec, fields, cause):
    assert re.search(cause, expect(422, client.try_fit(file, spec, **fields))["detail"])
    expect_problem(404, "model_not_found", client.server.http.get(client.url))


def test_a_netcdf_file_is_called_one(client):
    reply = client.try_fit(b"CDF\x01\0\0\0\0\xff\xfe")
    assert "netCDF" in expect_problem(415, "unsupported_media_type", reply)


@pytest.mark.parametrize("n_rows", [1, 2])
def test_a_cell_too_many_is_no_row_name(client, n_rows):
    client.fit("table.tsv")
    file = "w\tx\ty\tz\n" + "".join(f"{row + 1}\t2\t3\t4\t5\n" for row in range(n_rows))
    expect_problem(422, "ragged_rows", client.post("project", file))


def test_spellings_of_a_missing_cell_are_stored(client):
    version = client.fit("fill.csv", {"kind": "dineof"}, na="-9999")
    rows = client.use("impute", "fill.csv")["X"]
    assert version["read_options"]["na"] == ["-9999"]
    assert min(map(min, rows)) > 5
    assert client.server.use(client.name, "impute", X=[[-9999, *rows[0][1:]]])["X"][0][0] > 5
    schema = client.use("/v1/tables/inspect", "question-marks.csv")["schema"]
    assert [column["missing"] for column in schema] == pytest.approx([0, 0.2, 0.2])


def test_text_that_other_columns_take_for_missing_or_for_a_total(client):
    lands = np.resize(["NA", "Average", "007", "DE"], len(Y))
    file = FRAME.assign(land=lands, y=Y)[:-2].to_csv(index=False).replace("income", "x")
    levels = client.fit(file, LOGISTIC, target="y", verbatim="land")["schema"][-1]["levels"]
    assert sorted(levels) == ["007", "Average", "DE", "NA"]
    header, *rows = file.splitlines()
    for few in (rows[:1], rows[:2], rows[2:3]):
        diagnostics = client.use("predict", "\n".join([header, *few]))["diagnostics"]
        assert not any(diagnostics["unseen"] + diagnostics["out_of_support"])


@pytest.mark.parametrize("levels", [[str(n) for n in range(1, 9)], list(range(1, 9))])
def test_a_dictionary_of_codes_is_a_category(client, levels):
    frame = pd.DataFrame({"code": pd.Categorical(np.resize(levels, len(Y))), "y": Y})
    file = parquet(pa.table(frame))
    assert client.fit(file, LOGISTIC, target="y")["schema"][0]["type"] == "category"
    assert client.use("predict", "code\n3\n9\n")["diagnostics"]["unseen"] == [0, 1]
    as_number = LOGISTIC | {"types": {"code": "number"}}
    assert client.fit(file, as_number, target="y")["schema"][0]["type"] == "number"
    detail = expect_problem(409, "incompatible_version", client.server.promote(client.name, 2))
    assert "a number in the column 'code', not a category" in detail
    client.fit(frame.assign(code=np.resize(["a", "b"], len(Y))).to_csv(), LOGISTIC, target="y")
    expect(200, client.server.promote(client.name, 3))


LABELS = [f"s{row}\t{'ab'[row % 2]}\t{30 + row}\t{'fm'[row % 3 > 0]}" for row in range(18)]
SHEETS = {
    "plain": ("\n".join(["id\tdx\tage\tsex", *LABELS[::-1]]), {}),
    "short rows and comments": (
        "\n".join(["#SampleID\tdx\tage\tsex\tnote", "# a\tb\tc\td\te\tf", *LABELS, "# x\ty"]),
        {},
    ),
    "ids in a named column": (
        "\n".join(["n\trun\tdx\tage\tsex", *(f"{n}\t{row}" for n, row in enumerate(LABELS))]),
        {"id": "run"},
    ),
    "samples in columns": (
        "\n".join(map("\t".join, zip(*map(str.split, ["id dx age sex", *LABELS]), strict=True))),
        {},
    ),
}


@pytest.mark.parametrize("way", SHEETS)
def test_a_sheet_gives_the_target_and_the_covariates(client, way):
    sheet, fields = SHEETS[way]
    spec = LOGISTIC | {"geometry": "aitchison", "covariates": ["age", "sex"]}
    client.fit("table.tsv", spec, SHEETS["plain"][0], target="dx")
    schema = client.fit("table.tsv", spec, sheet, target="dx", **fields)["schema"]
    replies = [client.use(f"predict?version={n}", "table.tsv", sheet, **fields) for n in (1, 2)]

    assert [column["type"] for column in schema] == ["part"] * 4 + ["number", "category"]
    assert replies[0]["probabilities"] == replies[1]["probabilities"]
    assert replies[0]["ids"] == [f"s{row}" for row in range(18)]
    assert replies[0].get("recorded", False) == ("id" in fields)
    assert "'age', 'sex'" in expect_problem(
        422, "missing_column", client.post("predict", "table.tsv")
    )


@pytest.mark.parametrize(
    ("sheet", "target", "n_rows"), [("insdc.tsv", "dx", 12), ("task.tsv", "Var", 14)]
)
def test_a_sheet_chooses_the_samples_that_it_labels(client, sheet, target, n_rows):
    version = client.fit("table.tsv", LOGISTIC, sheet, target=target)
    assert (version["n_rows"], len(version["classes"])) == (n_rows, 2)
    assert version["warnings"][0].startswith(f"{18 - n_rows} of the file's 18 samples")
    report = client.use("evaluate", "table.tsv", sheet, target=target)
    assert (report["n"], report["notes"][0]) == (n_rows, version["warnings"][0])


def test_one_profile_is_a_row(client):
    client.fit("stacked-ranks.tsv")
    profile = (
        "#mpa_v30\n#SampleID\tstool 7\n"
        "#clade_name\tNCBI_tax_id\trelative_abundance\tadditional_species\n"
        "k__B\t2\t100.0\t\nk__B|p__F\t2|1\t100.0\t\n"
        "k__B|p__F|s__x\t2|1|5\t60.0\tk__B|p__F|s__q,k__B|p__F|s__r\nk__B|p__F|s__y\t2|1|6\t40.0\n"
    )
    reply = client.use("project", profile)
    expected = client.server.use(client.name, "project", X=[[60, 40, 0]])
    assert (reply["ids"], reply["scores"]) == (["stool 7"], expected["scores"])


def test_lineages_are_summed_at_a_rank(client):
    table = (
        "#OTU ID\ts\tt\tu\ttaxonomy\n1\t1\t2\t3\tk__B; p__F; c__X\n2\t4\t0\t1\tk__B; p__F; c__\n"
        "3\t2\t2\t9\tk__B; p__G\n4\t1\t1\t0\tk__B; p__\n5\t0\t3\t1\t\n"
    )
    version = client.fit(table, {"kind": "pca"}, rank="phylum")
    assert version["features"] == ["k__B; p__F", "k__B; p__G", "k__B", "unassigned"]
    assert client.use("impute", table)["X"] == [[5, 2, 1, 0], [2, 2, 1, 3], [4, 9, 0, 1]]


def test_replicates_of_a_sample_show_no_skill(client):
    version = client.fit("replicates.csv", {"kind": "chart"}, id="sample", target="y")
    assert version["summary"]["validation"]["auc"] < 0.7
    assert "no clear skill" in version["warnings"][0]


def test_ids_and_other_units(client):
    client.fit("proportions.csv", LOGISTIC, target="y")
    assert all(client.use("predict", "percent.csv")["diagnostics"]["out_of_support"])
    client.use("predict", "visit-ids.csv", id="id")
    assert client.use("outcomes", "visit-outcomes.csv")["accepted"] == 2
    ids = client.use("/v1/tables/inspect", "uuid-arrow.parquet", id="id")["ids"]
    assert all(re.fullmatch(r"\w{8}(-\w{4}){3}-\w{12}", each) for each in ids)


def test_outcomes_are_read_against_the_classes(client):
    assert client.fit("codes.csv", LOGISTIC, target="y")["classes"] == ["01", "10"]
    client.server.use(client.name, "predict", X=[[1, 2]], ids=["q"])
    assert client.use("outcomes", "codes-outcomes.csv")["accepted"] == 1
    assert client.server.use(client.name, "outcomes", ids=["q"], y=[10])["repeated"] == 1
    assert client.use("evaluate", "a,b,y\n1,2,10\n", target="y")["n"] == 1


@pytest.mark.parametrize(
    ("file", "fields", "shape"),
    [
        ("rich_hdf5.biom", {}, (6, 5)),
        ("rich_json.biom", {}, (6, 5)),
        ("chardonnay.qza", {}, (82, 281)),
        ("datasets.xlsx", {"sheet": "quakes"}, (1000, 5)),
    ],
)
def test_other_programs_files_as_the_whole_body(client, file, fields, shape):
    data = shared_file(f"data/formats/{file}").read_bytes()
    client.fit(gzip.compress(data), {"kind": "pca"}, **fields)
    reply = client.server.http.post(f"{client.url}/impute", content=data, params=fields)
    X = np.array(expect(200, reply)["X"])
    assert X.shape == shape
    assert shape != (6, 5) or X.sum(axis=1).tolist() == [7, 3, 4, 6, 3, 4]


@pytest.mark.parametrize("task", ["gevers_ileum", "karlsson", "sokol_crohn", "turnbaugh"])
def test_a_published_task_as_it_is(client, task):
    table, sheet = (shared_file(f"data/mlrepo/{task}.{end}") for end in ("tsv.gz", "task.tsv"))
    version = client.fit(table, {"kind": "chart", "geometry": "compositional"}, sheet, target="Var")
    assert version["n_rows"] == len(pd.read_csv(sheet, sep="\t"))
    assert version["summary"]["validation"]["auc"] > 0.65
    assert client.use("predict", table)["ids"] == list(pd.read_csv(table, sep="\t", nrows=0))[1:]


TABLES = [
    *("attrition", "cancer_cohorts", "cars", "cells", "churn", "concrete", "credit", "houses"),
    *("jobs", "leaves", "mortgage", "penguins", "spam", "telco", "votes"),
]


@pytest.mark.parametrize("table", TABLES)
def test_no_check_refuses_an_ordinary_table(client, table):
    path = shared_file(f"data/tables/{table}.csv.gz")
    frame = pd.read_csv(path)
    kind = "linear" if frame["y"].nunique() > 50 else "discriminant"
    version = client.fit(path, {"kind": kind}, target="y")

    texts = {name for name in frame if frame[name].dtype == "str"} - {"y"}
    assert {each["name"] for each in version["schema"] if each["type"] != "number"} == texts
    assert not any("determines" in warning for warning in version["warnings"])
    assert sum(client.use("predict", path)["diagnostics"]["filled"]) == frame.isna().sum().sum()
