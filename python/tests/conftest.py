"""`SYNCUT_TEST_DEVICE` names the device of the tests that do not choose their own."""

import os
from pathlib import Path

import pytest

import syncut

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(scope="session")
def stored():
    return FIXTURES / "interface/python.fut_gpu"


@pytest.fixture(scope="session", params=os.environ.get("SYNCUT_TEST_DEVICE", "cpu,sim").split(","))
def program(request, stored):
    return syncut.load(stored, device=request.param)


@pytest.fixture(scope="session")
def on_cpu(stored):
    return syncut.load(stored, device="cpu")
