import os

import hypothesis
import pytest
import torch

from torchops import _C

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
pytest.register_assert_rewrite("contract", "contract_pytorch", "sample")

# The compiler's cache does not notice a change to an op's backward formula.
os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"

# An element that a kernel leaves unwritten, or reads before writing, turns up as NaN.
_C.set_poison(True)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=_C.isas())
def isa(request):
    """Runs a test once on every instruction set that this CPU has."""
    before = _C.isa()
    _C.set_isa(request.param)
    yield request.param
    _C.set_isa(before)


@pytest.fixture(params=["cpu"])
def device(request):
    return request.param
