"""These tests need the operator that `make up` installs, and run under `hack/cluster run`.

The tests of a module share a cluster. Each first brings it to the state that it needs, so any can run alone.
"""

import pytest

from tests.support import kube

_IN_USE = pytest.StashKey()


@pytest.fixture(scope="session")
def kubernetes():
    return kube.connect()


@pytest.fixture(scope="session")
def operator(kubernetes):
    return kube.Operator(kubernetes)


@pytest.fixture(scope="module")
def namespace(kubernetes, operator, pytestconfig):
    operator.leader()
    with kube.Namespace.restricted(kubernetes, "e2e") as namespace:
        pytestconfig.stash[_IN_USE] = namespace
        yield namespace
        del pytestconfig.stash[_IN_USE]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (namespace := item.config.stash.get(_IN_USE, None)):
        for name in namespace.names("ShardedCluster"):
            report.sections.append((f"ShardedCluster {name}", kube.Shop(namespace, name).describe()))
        report.sections.append(("operator", "\n".join(kube.Operator(namespace.api).log().splitlines()[-80:])))
    return report
