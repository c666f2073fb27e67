"""Tables with a row per feature, and the sheets that go with them."""

import numpy as np
import pandas as pd
import pytest

import chartwise
from chartwise.errors import InvalidInput
from chartwise_service.codecs import PredictForm
from tests.service.codecs.sending import send, send_form

KRAKEN = {"d__B": 1000, "d__B|p__F": 600, "d__B|p__F|s__A": 550}
KRAKEN |= {"d__B|p__G": 350, "d__B|p__G|s__C": 300}
HUMANN = {"UNMAPPED": 9, "PWY-1": 3, "PWY-1|s__x": 3, "PWY-2": 1}
TAXA = ["k__B|s__A", "k__B|s__B", "k__B|s__C"]


def text(corner, counts):
    pairs = counts.items() if isinstance(counts, dict) else counts
    return f"{corner}\ts1\ts2\n" + "".join(f"{name}\t{n}\t{2 * n}\n" for name, n in pairs)


def first_sample(body, **options):
    table = send(body, **options).table
    return dict(zip(table.columns, table.values[0], strict=True))


def test_a_stacked_taxon_may_exceed_its_children():
    body = text("#Classification", KRAKEN)
    assert first_sample(body) == {"d__B|p__F|s__A": 550, "d__B|p__G|s__C": 300}
    assert first_sample(body, rank="phylum") == {"d__B|p__F": 600, "d__B|p__G": 350}
    fungi = text("#Classification", KRAKEN | {"d__E": 90, "d__E|k__Fungi": 70})
    assert first_sample(fungi, rank="kingdom") == {"d__B": 1000, "d__E": 90}


@pytest.mark.parametrize(
    "counts",
    [
        {"k__B;__;__": 90, "k__B;p__F;__": 50, "k__B;p__F;c__C": 10},
        {"k__B;p__F": 50, "k__B;p__F;c__C": 10, "k__B;p__G": 5},
        {"k__B": 5, "k__B;p__F": 50, "k__B;p__G": 10},
    ],
)
def test_a_short_lineage_may_be_a_feature_of_its_own(counts):
    assert first_sample(text("#OTU ID", counts)) == counts


@pytest.mark.parametrize("names", [["B", "B;P0", "B;P1"], ["k_B", "k_B|p_0", "k_B|p_1"]])
def test_a_root_without_a_prefix_is_no_part(names):
    body = text("taxon", zip(names, (10, 6, 4), strict=True))
    assert first_sample(body, transpose="true") == {names[1]: 6, names[2]: 4}


@pytest.mark.parametrize(
    ("lineages", "name"),
    [
        (["k__B; p__F; c__X", "k__B;p__F"], "k__B; p__F"),
        (["B(100);Firm(100);", "B(100);Firm(98);"], "B;Firm"),
    ],
)
def test_lineages_are_summed_whatever_their_spelling(lineages, name):
    body = "#OTU ID\ts1\ttaxonomy\no1\t1\t{}\no2\t2\t{}\n".format(*lineages)
    assert first_sample(body, rank="phylum") == {name: 3}


@pytest.mark.parametrize(
    "corner", ["# Pathway HUMAnN v4.0.0.alpha.1", "# Gene Family HUMAnN v4.0.0", "Pathway"]
)
def test_humann_headers(corner):
    assert first_sample(text(corner, HUMANN)) == {"PWY-1": 3, "PWY-2": 1}


def test_an_ordinary_column_may_be_called_pathway():
    assert send(text("Pathway", {"a": 1, "b": 2})).table.columns == ("Pathway", "s1", "s2")


def test_features_without_a_name_add_up():
    body = text("#OTU ID", [("", 1), ("o", 4), ("", 2)])
    assert first_sample(body) == {"unassigned": 3, "o": 4}
    assert first_sample(body.replace("\t8", "\t?")) == {"unassigned": 3, "o": 4}


@pytest.mark.parametrize("geometry", [{"geometry": "hellinger", "covariates": ["age"]}, {}])
def test_a_profile_omits_taxa_but_not_covariates(geometry):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(100 * random.dirichlet([3] * 3, 40), columns=TAXA)
    frame["age"] = random.integers(20, 80, 40)
    model = chartwise.fit({"kind": "logistic", "ridge": 1} | geometry, frame, np.arange(40) % 2)
    profile = f"#SampleID\tMetaphlan2_Analysis\nk__B\t100\n{TAXA[0]}\t60\n{TAXA[1]}\t40\n"
    with pytest.raises(InvalidInput, match="lacks the columns 'age';"):
        model.predict(send(profile, hints=model.hints).table)
    if geometry:
        files = {"file": profile, "metadata": "id\tage\nMetaphlan2_Analysis\t70\n"}
        table = send_form(files, form=PredictForm, hints=model.hints).table
        expected = model.predict([[60, 40, 0, 70]])["probability"]
        assert model.predict(table)["probability"] == expected


def test_a_sheet_must_match_more_than_a_few_samples():
    def read(n_labelled):
        file = "id,a\n" + "".join(f"s{at},{at % 7}\n" for at in range(40))
        sheet = "id,y\n" + "".join(f"s{at},{at % 2}\n" for at in range(n_labelled))
        return send_form({"file": file, "metadata": sheet}, {"target": "y"})

    assert len(read(10).y) == 10
    with pytest.raises(InvalidInput, match="matches 6 of the file's 40"):
        read(6)
