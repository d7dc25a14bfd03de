"""With --strict-skips, a test that is skipped fails, unless no script could have installed what it
lacks: a kind of processor, or real data where TRAIND_TEST_DATA names none."""

import os
import re

import pytest


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on an unexpected skip")


def is_expected(reason):
    if "TRAIND_TEST_DATA" in reason:
        return not os.environ.get("TRAIND_TEST_DATA")
    return bool(re.search("this processor has|the cores are x86's", reason))


def fail_if_unexpected(report, config):
    if report.skipped and config.getoption("--strict-skips"):
        reason = report.longrepr[-1] if isinstance(report.longrepr, tuple) else "it may fail"
        if not is_expected(reason):
            report.outcome, report.longrepr = "failed", f"unexpected skip: {reason}"
            vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_unexpected((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_if_unexpected((yield), collector.config)
