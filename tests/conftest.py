"""Rules for the whole suite: the quick tier, parallel runs, and no skips in CI."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]
# Tests in these folders are `quick` without saying so. Those in `core` are doctests.
QUICK_FOLDERS = [ROOT / "core", ROOT / "tests/core", ROOT / "tests/service/codecs"]
# A test that uses one of these needs a browser or a server component.
COMPONENT_FIXTURES = {"page", "postgres", "minio"}
# Tests in the quick folders that take several seconds, over all their cases.
SLOW_TESTS = {
    "test_a_mutated_artifact_is_refused_or_can_be_used",
    "test_every_plot_is_drawn_and_names_no_rare_level",
    "test_every_result_of_the_study",
    "test_lineages_keep_their_last_rank_and_nothing_leaves_the_sheet",
    "test_on_the_study_tuning_beats_the_published_chart_and_its_intervals_cover",
    "test_scikit_learns_checks_pass",
    "test_the_cache_is_used_until_a_callee_in_another_file_changes",
}

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# A background job ignores interrupts, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--service-python",
        type=os.path.abspath,
        help="the interpreter that runs the service and its commands, if not the tests' own",
    )


def pytest_configure(config):
    if config.getoption("numprocesses", None):
        # The workers fill the cores already. They inherit these, as do the servers they start.
        for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.path.is_relative_to, QUICK_FOLDERS)):
            item.add_marker("quick")
        if needs_a_component(item) or item.name.partition("[")[0] in SLOW_TESTS:
            item.add_marker("slow")


def needs_a_component(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("setup_name") == "shared" or COMPONENT_FIXTURES & {*item.fixturenames}


def fail_a_skip_in_ci(report):
    """CI has every component and the reference data, so a skip there would hide a broken set-up."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"No test may skip in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_a_skip_in_ci((yield))
