"""Where this machine cannot boot hosts, the tests that need them are skipped with the reason.

With REQUIRE_HOSTS set, as in CI, they fail instead.
"""

import os

import pytest

from lab.hosts import HostsUnavailable


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay with one worker, in order, since they may share hosts. The fixture `new` shares nothing."""
    for item in items:
        if "new" not in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def skip_without_hosts():
    try:
        return (yield)
    except HostsUnavailable as error:
        if os.environ.get("REQUIRE_HOSTS"):
            raise
        pytest.skip(f"NOT RUN: {error}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from skip_without_hosts())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from skip_without_hosts())
