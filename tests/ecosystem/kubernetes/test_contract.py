"""The contract of every sandbox back end, on pods."""

import pytest

from tests.runtime.sandbox.test_contract import *  # noqa: F403

pytestmark = pytest.mark.ecosystem


@pytest.fixture
def interfaces():
    """Every pod has an `eth0`. test_network.py shows that nothing gets out through it."""
    return 2
