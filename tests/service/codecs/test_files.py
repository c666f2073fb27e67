import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise.data.hints import Hints
from chartwise.data.labels import Classes, as_outcomes
from chartwise.data.schema import Schema
from chartwise.errors import InvalidInput, LimitExceeded
from chartwise.limits import Limits
from chartwise_service.codecs import (
    EvaluateForm,
    FitForm,
    OutcomesForm,
    PredictForm,
    ReconstructForm,
    RowsForm,
    Undecodable,
    UnsupportedMediaType,
)
from tests.service.codecs.sending import inspect, send, send_form

CLEAN = "a,bé,y\n1.5,2000,yes\n-3,4.25,no\n5,6,yes\n"
X = [[1.5, 2000], [-3, 4.25], [5, 6]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.read_csv(io.StringIO(CLEAN))

SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces as separator": CLEAN.replace(",", " "),
    "aligned right": FRAME.to_string(index=False),
    "aligned, with row names": FRAME.to_string(),
    "aligned left": "a    bé    y  \r\n1.5  2000  yes\r\n-3   4.25  no \r\n5    6     yes\r\n",
    "numpy's header between spaces": "# " + CLEAN.replace(",", " "),
    "decimal commas": GERMAN,
    "semicolons and points": CLEAN.replace(",", ";"),
    "thousands points": GERMAN.replace("2000", "2.000"),
    "thousands spaces": GERMAN.replace("2000", "2\u202f000"),
    "thousands commas": CLEAN.replace("2000", '"2,000"'),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("4.25", '"4,25"'),
    "minus sign": CLEAN.replace("-", "−"),
    "blank rows": "\n" + CLEAN.replace("no\n", "no\n\n,,\n  \n") + ",,\n",
    "blank row of separators": CLEAN + ",,\n",
    "title": "Results, March\n\n" + CLEAN,
    "padded title": "Results,,\nYear,2024,\n,,\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "comments": "# by the lab, in March, 2024\n#\n" + CLEAN + "# end, at last\n",
    "numpy's header": "# " + CLEAN,
    "spaces around cells": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces before quotes": CLEAN.replace(",yes", ', "yes"').replace(",no", ', "no"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}" for line in CLEAN.splitlines(keepends=True)),
    "pandas": FRAME.to_csv(),
    "pandas twice": FRAME.to_csv().replace(",a", "Unnamed: 0,a"),
    "write.csv": '"","a","bé","y"\n"1",1.5,2000,"yes"\n"2",-3,4.25,"no"\n"3",5,6,"yes"\n',
    "write.table": '"a" "bé" "y"\n"1" 1.5 2000 "yes"\n"2" -3 4.25 "no"\n"3" 5 6 "yes"\n',
    "short header": "a\tbé\ty\ns1\t1.5\t2000\tyes\ns2\t-3\t4.25\tno\ns3\t5\t6\tyes\n",
    "totals": CLEAN + "Total,2010.25,\n",
    "totals with row names": FRAME.to_csv() + "Total,3.5,2010.25,\n",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_file_reads_like_the_clean_one(way):
    decoded = send_form({"file": SAVED[way]}, {"target": "y"})
    assert decoded.table.values.tolist() == X
    assert (decoded.table.columns, decoded.table.levels) == (("a", "bé"), {})
    assert decoded.y.tolist() == ["yes", "no", "yes"]


@given(
    st.lists(st.lists(st.floats(-1e9, 1e9) | st.just(np.nan), min_size=2, max_size=2), min_size=1),
    st.sampled_from([",.", "\t.", "\t,", ";,", ";.", "|."]),
    st.booleans(),
)
def test_what_pandas_writes_comes_back(rows, dialect, index):
    frame = pd.DataFrame([[0.5, 1], *rows][::-1], columns=["a", "b"])
    text = frame.to_csv(sep=dialect[0], decimal=dialect[1], index=index, na_rep="NA")
    np.testing.assert_array_equal(send(text).table.values, frame.to_numpy())


@pytest.mark.parametrize("gap", ["NA", "NaN", "", " NA ", "#N/A", '""'])
def test_gaps(gap):
    values = send(f"a,b\n{gap},1\n2,{gap}\n").table.values
    np.testing.assert_array_equal(values, [[np.nan, 1], [2, np.nan]])


GAP = [None, None]


@pytest.mark.parametrize(
    ("text", "form", "query", "rows"),
    [
        ("a,b\n1,2\nNA,NA\n", FitForm, {}, [[1, 2], GAP]),
        ('a\n1\n""\n3\n', PredictForm, {}, [[1], [None], [3]]),
        ("a,b\n,\n1,2\n\n,\n3,4\n,\n,\n", PredictForm, {}, [GAP, [1, 2], GAP, [3, 4]]),
        ('a;b\r\n1;2\r\n"";""\r\n# note\r\n3;4', PredictForm, {}, [[1, 2], GAP, [3, 4]]),
        ("a\tb\n1\tTRUE\n\t\n3\tFALSE\n", PredictForm, {}, [[1, 1], GAP, [3, 0]]),
        (",a,b\n,1,2\n,,\n,3,4\n", PredictForm, {}, [[1, 2], GAP, [3, 4]]),
        ("a,b\n1,2\n,\n", PredictForm, {"totals": "false"}, [[1, 2], GAP]),
        ("a,b\n1,\n,\n3,4\n,\n", FitForm, {}, [[1, None], GAP, [3, 4]]),
        # A row of data would have had a name, an id or some number.
        (",a,b\n0,1,2\n,,\n1,3,4\n", PredictForm, {}, [[1, 2], [3, 4]]),
        ("n,a,b\nx,1,2\n,,\ny,3,4\n", PredictForm, {"drop": "n"}, [[1, 2], [3, 4]]),
        ("n,a,b\n7,1,2\n,,\n8,3,4\n", PredictForm, {"id": "n"}, [[1, 2], [3, 4]]),
        ("a,b\n1,2\n,\n3,4\n", FitForm, {}, [[1, 2], [3, 4]]),
    ],
)
def test_a_row_of_separators_keeps_its_place_if_it_may_be_data(text, form, query, rows):
    np.testing.assert_array_equal(send(text, form, **query).table.values, np.array(rows, float))


@pytest.mark.parametrize("n_rows", [1, 3])
@pytest.mark.parametrize("delimiter", " ,\t")
@pytest.mark.parametrize("columns", [None, ("a", "b", "c")])
def test_what_savetxt_writes_needs_no_option(n_rows, delimiter, columns):
    values, file = np.random.default_rng(0).normal(size=(n_rows, 3)), io.BytesIO()
    np.savetxt(file, values, delimiter=delimiter, header=delimiter.join(columns or ()))
    table = send(file.getvalue()).table
    assert (table.columns, table.values.tolist()) == (columns, values.tolist())


def test_a_mothur_shared_file():
    text = "label\tGroup\tnumOtus\tOtu1\tOtu2\t\n0.03\t007\t2\t5\t6\t\n0.03\t10.20\t2\t1\t0\t\n"
    decoded = send_form({"file": text, "metadata": METADATA}, {"target": "diagnosis"})
    assert decoded.table.columns == send(text).table.columns == ("Otu1", "Otu2")
    assert decoded.y.tolist() == ["case", "control"]
    assert send(text, id="Group").ids == ["007", "10.20"]


@pytest.mark.parametrize(
    ("header", "cells", "query"),
    [
        ("#OTU ID\t{}\tTaxon\tConfidence", "{}\tk__B; p__F\t0.9", {}),
        ("#FeatureID\t{}", "{}", {}),
        ("Feature ID\tTaxon\t{}", "k__B; p__F\t{}", {"transpose": "true"}),
        ("ASV\t{}\tKingdom\tSpecies", "{}\tBacteria\tNA", {"transpose": "true"}),
        ("clade_name\tNCBI_tax_id\t{}", "2\t{}", {"transpose": "true"}),
        ("id\tChr\tStart\tEnd\tStrand\tLength\t{}", "1\t1\t9\t+\t9\t{}", {"transpose": "true"}),
        ("#OTU ID\ttotal\t{}\tnote", "3\t{}\trare", {"drop": "total,note"}),
    ],
)
def test_what_describes_a_feature_is_not_a_sample(header, cells, query):
    lines = [header.format("s1\ts2"), "p\t" + cells.format("1\t2"), "q\t" + cells.format("3\t4")]
    decoded = send("\n".join(lines), id="row_names", **query)
    assert (decoded.ids, decoded.table.columns) == (["s1", "s2"], ("p", "q"))
    assert decoded.table.values.tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("text", "query", "message"),
    [
        ("a,a\n1,2\n", {}, "'a' are repeated"),
        ("a,group\n1,2\n", {}, "'group'.*group, id or drop, or in keep"),
        ("a,Subject ID\n1,2\n", {}, "'Subject ID'"),
        ("a,b,Total\n1,2,3\n4,5,9\n", {}, "'Total' is the sum"),
        (",X,a\n1,1,7\n2,2,0\n3,3,5\n4,4,1\n5,5,2\n", {}, "'X' only numbers the rows"),
        ("a,,b\n1,2,3\n", {}, "Column 1.*no name"),
        ("1.5,2\n3,4\n", {}, "header=true.*header=false"),
        ("a,1,2\nb,3,4\n", {"transpose": "true"}, "header=true"),
        ("a,b\n", {}, "no rows"),
        ("", {"target": "y"}, "empty"),
        ("a,b\n1,2\n3\n", {}, "row '3' has 1 cells"),
        ("a\n1,5\n7,25\n", {}, "header has 1 cells"),
        ("a,b\n1.5,2,3\n2.5,3,4\n", {}, "header has 2 cells"),
        ("a,b\n10,5,3\n27,25,4\n", {}, "header has 2 cells"),
        ("a,b\n1,5,3\n", {}, "header has 2 cells"),
        ("a,b\n1,2\n3,inf\n", {}, "row 1, column 'b' is inf"),
        ("a,b\n1,2\n", {"target": "c"}, "target names the column 'c'.*'a', 'b'"),
        ("a,b\n1,2\n", {"drop": "b", "keep": "b"}, "both in keep"),
        ("a,y\n1,EU\n2,NA\n", {"target": "y"}, "row 1.*verbatim=y"),
        ("a,y\n1,2\n2,3\n3,4*\n", {"target": "y"}, r"'4\*' in row 2"),
        ("a,g\n1,x\n2,\n", {"group": "g"}, "'g' has no value in row 1"),
        ("a,w\n1,2\n2,x\n", {"weight": "w"}, "'x' in row 1"),
        ("a,b\n1,2\n3,4\n5,6\n7,8\n16,20\n", {}, "sum of the rows.*totals=true"),
        (",a\nx,1\ny,3\nMean,2\n", {}, "labelled 'Mean'"),
        ("a,b\n16,20\n1,2\n3,4\n5,6\n7,8\n", {}, "first row is the sum"),
        (",a,b,All\nx,1,2,3\ny,3,4,7\nAll,4,6,10\n", {}, "'All' is the sum"),
        ("#OTU ID,s,note\np,1,rare\nq,2,\n", {}, "'note' hold text.*drop"),
        ("#OTU ID,total,s,t\np,3,1,2\n", {}, "'total' would become a sample"),
        ("12 345 678\n", {}, "'12', '345', '678'.*header=false"),
        ("a    b   c\n1.5  20  3\n400      6\n", {}, "'400 6' has 2 cells"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(text, query, message):
    with pytest.raises(InvalidInput, match=message):
        inspect(text, **query)


@pytest.mark.parametrize(
    ("text", "query", "columns", "values"),
    [
        ("a,group\n1,2\n", {"keep": "group"}, ("a", "group"), [[1, 2]]),
        ("a,group\n1,2\n", {"drop": "Group"}, ("a",), [[1]]),
        ('"a","b"\n"17",5,3\n', {}, ("a", "b"), [[5, 3]]),
        ("X,Y\n" + "1,2\n" * 5, {}, ("X", "Y"), [[1, 2]] * 5),
        ("400,402\n3,4\n", {"header": "true"}, ("400", "402"), [[3, 4]]),
        ("1,2\n3,4\n", {"header": "false"}, None, [[1, 2], [3, 4]]),
        ("1,2\n3,4\n", {"header": "false", "target": "1"}, None, [[1], [3]]),
        ("1,2\n3,4\n", {"features": "a,y", "target": "y"}, ("a",), [[1], [3]]),
        (",0,1\n0,3,4\n", {}, ("0", "1"), [[3, 4]]),
        ("a;b\n1.234;2\n", {"decimal": "point"}, ("a", "b"), [[1.234, 2]]),
        ("a;b\n1.234;2\n", {"decimal": "comma"}, ("a", "b"), [[1234, 2]]),
        ("a;b\n1.234;2\n3;0,5\n", {}, ("a", "b"), [[1234, 2], [3, 0.5]]),
        ("a\tb\n1.234\t2\n3\t0,5\n", {}, ("a", "b"), [[1234, 2], [3, 0.5]]),
        ("a,b\nTRUE,1\nFALSE,2\n", {}, ("a", "b"), [[1, 1], [0, 2]]),
        ("k;p,k;q\n1,2\n", {}, ("k;p", "k;q"), [[1, 2]]),
        ("1.5 2\n", {"header": "false"}, None, [[1.5, 2]]),
        ('n       a\n"x  y"  1\nz       2\n', {"id": "n"}, ("a",), [[1], [2]]),
        ("leaf area\n1\n2\n", {}, ("leaf area",), [[1], [2]]),
        (",a\nx,1\nMean,2\n", {"totals": "false"}, ("a",), [[1], [2]]),
        ("a\n1\n2\n3\n", {"totals": "true"}, ("a",), [[1], [2]]),
        ("t,s,u\na,1,2\nb,3,4\n", {"transpose": "true"}, ("a", "b"), [[1, 3], [2, 4]]),
        ("t;s;u\na;1,234;TRUE\n", {"transpose": "true"}, ("a",), [[1.234], [1]]),
        ("a,1,2\nb,3,4\n", {"transpose": "true", "header": "false"}, ("a", "b"), [[1, 3], [2, 4]]),
    ],
)
def test_what_the_file_or_an_option_settles(text, query, columns, values):
    table = send(text, FitForm, **query).table
    assert inspect(text, **query).n_rows == len(values)
    assert (table.columns, table.values.tolist(), table.levels) == (columns, values, {})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a,b\n1,x\n", "row 0, column 'b' is 'x', which is not a number"),
        ("a,b\n1,2\n3,#DIV/0!\n", "row 1, column 'b' is '#DIV/0!'.*leave the cell empty"),
        ("a;b\n1;1.234\n", "row 0, column 'b' is '1.234'.*decimal=point or decimal=comma"),
        ('a,b\n1,"1,234"\n', "row 0, column 'b' is '1,234'.*decimal=point or decimal=comma"),
        ("a;b\n0,5;0.5\n1,5;2\n", "row 0, column 'b' is '0.5'.*one decimal mark"),
        ("a,b\n1,0x10\n", "'0x10'"),
    ],
)
def test_a_column_of_text_matters_only_if_the_model_needs_it(text, complaint):
    table = send(text).table
    assert Schema(1, ("a",)).read(table, unknown="ignore").X.shape[1] == 1
    with pytest.raises(InvalidInput, match=complaint):
        Schema(2, ("a", "b")).read(table, unknown="ignore")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a,b\nmg,cm\n1,2\n", "row 0 has 'mg', 'cm'.*units or a second header"),
        ("a,b\n1,2\na,b\n3,4\n", "row 1 has 'a', 'b'.*units or a second header"),
        ("Feature ID,s1\notu1,2\notu2,3\n", "transpose=true"),
    ],
)
def test_text_that_has_another_cause_than_its_column(text, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        inspect(text)


@pytest.mark.parametrize("form", [RowsForm, ReconstructForm, EvaluateForm])
def test_every_use_of_a_model_takes_ids(form):
    target = {"target": "y"} if form is EvaluateForm else {"drop": "y"}
    assert send("n,a,y\n007,1,0\n", form, id="n", **target).ids == ["007"]


def test_roles():
    text = "id,subject,a,w,y,note\n007,1.0,1,0.5,1,x\n#8,2.0,2,2,0,y\n"
    decoded = send(text, FitForm, id="id", group="subject", weight="w", target="Y", drop="note")
    assert (decoded.ids, decoded.groups) == (["007", "#8"], ["1", "2"])
    assert (decoded.y.tolist(), decoded.weights.tolist()) == ([1, 0], [0.5, 2])
    assert decoded.set_aside == ("id", "subject", "w", "y", "note")
    assert send(text, hints=Hints(set_aside=decoded.set_aside)).table.columns == ("a",)
    assert send(",a\n007,1\n", id="row_names").ids == ["007"]
    assert send(",a\n007,1\n").ids is None


@pytest.mark.parametrize(
    ("cells", "verbatim", "labels"),
    [
        ("TRUE false", "", [True, False]),
        ("TRUE maybe", "", ["TRUE", "maybe"]),
        ("0,5 1", "", [0.5, 1.0]),
        ("01 02", "", ["01", "02"]),
        ("None mild", "", ["None", "mild"]),
        ("NA EU", "y", ["NA", "EU"]),
        ("1 2", "y", ["1", "2"]),
    ],
)
def test_labels(cells, verbatim, labels):
    text = "a;y\n" + "".join(f"1;{cell}\n" for cell in cells.split())
    y = send(text, FitForm, target="y", verbatim=verbatim).y.tolist()
    assert [(label, type(label)) for label in y] == [(label, type(label)) for label in labels]


def test_labels_keep_their_spelling_for_the_model_to_judge():
    def classes(text):
        return Classes.learn(as_outcomes(send(text, FitForm, target="y").y))

    with pytest.raises(InvalidInput, match="'Yes', 'yes' differ only in case"):
        classes("a,y\n1,Yes\n2,yes\n3,No\n")
    outputs = classes("a,y\n1,case\n2,control\n").outputs(np.array([[0.25, 0.75]]))
    assert outputs["classes"] == ("case", "control")
    assert "probability" not in outputs


QIIME = (
    "# Constructed from biom file\n"
    "#OTU ID\t007\t10.20\ttaxonomy\n"
    "4479\t1.0\t0.0\tk__Bacteria; p__Firmicutes; c__Bacilli\n"
    "0815\t5.0\t7.0\tk__Bacteria; p__Bacteroidetes; c__\n"
)
METADATA = (
    "#SampleID\tdiagnosis\tsubject\tnote\n"
    "#q2:types\tcategorical\tnumeric\tcategorical\n"
    "other\t\t3\t\n"
    "10.20\tcontrol\t2\t\n"
    "007\tcase\t1\tfirst, of two\n"
)


@pytest.mark.parametrize("corner", ["#SampleID", "sample-id"])
def test_a_qiime_export_is_joined_to_its_metadata(corner):
    files = {"file": QIIME, "metadata": METADATA.replace("#SampleID", corner)}
    decoded = send_form(files, {"target": "diagnosis", "group": "subject", "id": corner})
    assert decoded.table.columns == ("4479", "0815")
    assert decoded.table.values.tolist() == [[1, 5], [0, 7]]
    assert decoded.y.tolist() == ["case", "control"]
    assert (decoded.groups, decoded.ids) == (["1", "2"], ["007", "10.20"])
    assert send(QIIME).table.values.tolist() == [[1, 5], [0, 7]]


@pytest.mark.parametrize("name", ["", "sample", "Sample ID"])
def test_metadata_joins_samples_in_rows(name):
    files = {"file": f"{name},a\n10.20,1\n007,2\n", "metadata": METADATA}
    assert send_form(files, {"target": "diagnosis"}).y.tolist() == ["control", "case"]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (METADATA.replace("007", "7"), "lacks the samples '007'"),
        (METADATA.replace("other", "007"), "two rows for the sample '007'"),
        (METADATA.replace("diagnosis", "state"), "target names the column 'diagnosis'"),
    ],
)
def test_metadata_that_does_not_fit(metadata, message):
    with pytest.raises(InvalidInput, match=message):
        send_form({"file": QIIME, "metadata": metadata}, {"target": "diagnosis"})


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("id,label\n007,1\n8,0\n", {}),
        ("y,event\n1,007\n0,8\n", {}),
        ("at,event,won\nx,007,1\nx,8,0\n", {"id": "event", "target": "won"}),
    ],
)
def test_outcomes(text, query):
    decoded = send(text, OutcomesForm, **query)
    assert (decoded.ids, decoded.y.tolist(), decoded.table) == (["007", "8"], [1, 0], None)


def test_scores():
    decoded = send("score_0\n1\n", ReconstructForm, holds="scores")
    assert (decoded.table, decoded.scores.values.tolist()) == (None, [[1]])


def test_a_wide_file():
    X = np.random.default_rng(0).integers(0, 99, (3, 50_000))
    lines = [[f"taxon {at}" for at in range(X.shape[1])], *X.tolist()]
    text = "".join(",".join(map(str, line)) + "\n" for line in lines)
    np.testing.assert_array_equal(send(text, FitForm).table.values, X)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_an_accent_far_down_a_file(encoding):
    text = "a,y\n" + "1.25,no\n" * 50_000 + "2,sí\n"
    assert send(text.encode(encoding), FitForm, target="y").y[-2:].tolist() == ["no", "sí"]


def test_what_is_not_a_table():
    with pytest.raises(Undecodable, match="zip archive cannot be read"):
        send(b"PK\x03\x04\x14\0")
    for other in (b"\x89HDF\r\n\x1a\n\0", b'{"id": null}'):
        with pytest.raises(UnsupportedMediaType, match="not a BIOM table"):
            send_form({"file": other})
    with pytest.raises(Undecodable, match="never closes"):
        send('a,note\n1,x\n2,"y\n3,z\n', drop="note")
    with pytest.raises(Undecodable, match="gzip"):
        send(SAVED["gzip"][:-9])
    with pytest.raises(Undecodable, match="multipart"):
        send("--b\r\n", content_type="multipart/form-data; boundary=b")


@pytest.mark.parametrize("n_rows", [3, 20_000])
@pytest.mark.parametrize("note", ["seen\n#urgent", "a\n\n,,\n# b\nc", 'a, "b"'])
def test_the_lines_of_a_quoted_cell_are_not_clutter(note, n_rows):
    frame = pd.DataFrame(
        {"a": range(n_rows), "b": 1, "note": [f"{at}{note}" for at in range(n_rows)]}
    )

    request = send(frame.to_csv(index=False).replace("\n", '\n# A 5" disk\n', 1), id="note")

    assert request.ids == frame["note"].tolist()
    assert request.table.values.tolist() == frame[["a", "b"]].to_numpy().tolist()


@pytest.mark.parametrize("above", ["", "\n", "# A note\n"])
def test_a_file_without_a_header_may_start_with_a_row_of_gaps(above):
    values = send(above + ",\n1,2\n3,4\n", header="false").table.values

    np.testing.assert_array_equal(values, [[np.nan, np.nan], [1, 2], [3, 4]])


def test_a_bare_matrix_keeps_its_first_sample_when_it_is_transposed():
    def turned(text):
        return send(text, transpose="true", header="false").table

    assert turned("0.5,2,3\n4,5,6\n").values.tolist() == [[0.5, 4], [2, 5], [3, 6]]
    assert turned("0,2\n0,5\n7,1\n").values.tolist() == [[0, 0, 7], [2, 5, 1]]
    assert turned("a,2,3\nb,5,6\n").columns == ("a", "b")
    with pytest.raises(InvalidInput, match="may name the features, or be a sample"):
        turned("1017,2,3\n7157,5,6\n")


def test_limits():
    limits = Limits(rows=100, columns=10, cells=500, artifact_bytes=10_000)
    assert len(send("a,b\r\n" + "1,2\r\n\r\n" * 100, limits=limits).table.values) == 100
    wide = ",".join(f"c{at}" for at in range(11)) + "\n" + "1," * 10 + "1\n"
    many_cells = "a,b,c,d,e,f\n" + "1,2,3,4,5,6\n" * 90
    for body in ("a\n" + "1\n" * 101, "a\n" + "1\n" * 10**6, wide, many_cells, "," * 10**6):
        with pytest.raises(LimitExceeded):
            send(body, limits=limits)
    spaced = "a,b\n1,2\n" + ",\n" * 10**5
    assert len(send(spaced + "3,4\n", FitForm, limits=limits).table.values) == 2
    assert len(send(spaced, limits=limits).table.values) == 1
    with pytest.raises(LimitExceeded, match="over 100 rows"):
        send(spaced + "3,4\n", limits=limits)
    with pytest.raises(LimitExceeded, match="unpacks"):
        send(gzip.compress(b" " * 10**7), limits=limits)
