"""Each fixture is a function, so a test can start as many processes as it needs. All end with the test."""

from functools import partial

import pytest

from harness import Simulator, Up, Workspace, plain_envoy


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def shared(tmp_path_factory, request):
    """A workspace that lasts for a whole file, since Envoy is slow to start. Build module-scoped fixtures on it:

    @pytest.fixture(scope="module")
    def gateway(shared):
        return Up(shared, {"identity": "none", "providers": {"openai": Simulator(shared, {"a": {}}).entry()}})
    """
    with Workspace(tmp_path_factory.mktemp(request.path.stem)) as workspace:
        yield workspace


@pytest.fixture
def sluice(workspace):
    """`sluice("check", file, stdin="", env={}, check=True)` runs a command to its end."""
    return workspace.sluice


@pytest.fixture
def simulator(workspace):
    """`simulator(a={"rules": {"limits": {"tpm": 1000}}}, b={})`; by default one account `a` with no limits."""
    return lambda **accounts: Simulator(workspace, accounts or {"a": {}})


@pytest.fixture
def up(workspace):
    """`up(policy, *arguments, workers=2, data=None, drain=0, env={})` runs `sluice up`."""
    return partial(Up, workspace)


@pytest.fixture
def envoy(workspace):
    """`envoy(policy, edit=None, workers=2, env={})` runs plain Envoy, with a sidecar only if the policy names one."""
    return partial(plain_envoy, workspace)
