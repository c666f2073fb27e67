"""The validation on a version's page."""

import pytest

from chartwise_service.ui.formats import number, percent
from tests.core.samples import clouds, logistic_rows
from tests.service.ui.browsing import HOSTILE

pytestmark = pytest.mark.setups("folder")


def shown(visitor, name, picture, spec, X, y):
    version = visitor.server.fit(name, spec, X=X.tolist(), y=y)
    visitor.go(f"/ui/models/{name}/versions/1")
    visitor.inspect(f"validation-{picture}")
    return version["summary"]["validation"]


def counts(visitor):
    return [int(cell) for cell in visitor.page.locator("#confusion td").all_inner_texts()]


def test_two_classes_show_the_aucs_interval_and_the_confusion(visitor, name):
    (X, y), spec = logistic_rows(400), {"kind": "logistic", "positive": "ill", "threshold": 0.3}
    validation = shown(visitor, name, "two", spec, X, ["ill" if each else "well" for each in y])
    assert "95% interval {auc_lower:.3f} to {auc_upper:.3f}".format(**validation) in visitor.text()
    assert counts(visitor) == [count for row in validation["confusion"] for count in row]
    assert "from a probability of 30%" in visitor.text("#confusion")
    assert visitor.page.get_by_alt_text("ROC curve").count() == 1


def test_many_classes_show_each_ones_results(visitor, name):
    (X, y), labels = clouds(420, n_classes=7), [*HOSTILE, "setosa", "versicolor", "virginica"]
    validation = shown(visitor, name, "many", {"kind": "logistic"}, X, [labels[at] for at in y])
    assert sum(counts(visitor)) == 420
    assert f"This version {validation['multiclass_brier']:.3f}" in visitor.text("#validation")
    for each in validation["by_class"]:
        assert percent(each["recall"]) in visitor.text("#by-class")


def test_a_regression_is_put_in_words(visitor, name):
    X, _ = clouds(300)
    validation = shown(
        visitor, name, "number", {"kind": "linear"}, X[:, 1:], (X @ [1, 2, 3, 0]).tolist()
    )
    assert f"missed its outcome by {number(validation['mae'])} on average" in visitor.text()
    assert f"held {percent(validation['interval_coverage'])} of the outcomes" in visitor.text()
