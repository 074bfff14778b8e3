import contextlib
import gc
import logging.handlers
import os

import hypothesis
import pytest
import torch

import emulator
import gpu
import torchops
from torchops import _C

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    # A test's back end is meant to stay the same for all its examples.
    suppress_health_check=[
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.differing_executors,
        hypothesis.HealthCheck.too_slow,
    ],
)
hypothesis.settings.load_profile("seeded")
pytest.register_assert_rewrite("contract", "sample")

# The compiler's cache does not notice a change to an op's backward formula.
os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"

# An element that a kernel leaves unwritten, or reads before writing, turns up as NaN.
_C.set_poison(True)

# Or one test's `accelerate` would hide the next tests' large tensors from the sanitizers.
torchops.keep_memory(0)

# The contract is about float32, which cuDNN would otherwise round to TF32.
torch.backends.cudnn.allow_tf32 = False

# A test that reaches TorchScript is skipped beside a torch that has dropped it.
if not hasattr(torch.jit, "script"):
    torch.jit.script = torch.jit.trace = lambda *_, **__: pytest.skip("TorchScript is gone")


def pytest_addoption(parser):
    parser.addoption("--backend", help="run only the tests of this back end, such as cuda")


def pytest_configure(config):
    """Parallel workers, which inherit this, get a core each. A test that needs more asks."""
    if config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        os.environ["OMP_WAIT_POLICY"] = "passive"


def pytest_collection_finish():
    gc.freeze()  # or every collection would walk all of PyTorch's objects again


def backend_of(item):
    return item.callspec.params.get("backend") if hasattr(item, "callspec") else None


def pytest_collection_modifyitems(config, items):
    """pytest gives a test that has no back end here a placeholder, which it would skip."""
    wanted = config.getoption("backend")
    items[:] = [
        item
        for item in items
        if isinstance(backend_of(item), str | None) and wanted in (None, backend_of(item))
    ]


def pytest_generate_tests(metafunc):
    """`isa` repeats a test on each instruction set, and `device` on a GPU if there is one. Both
    together, or `device` with the mark `emulated`, also run the CUDA kernels on the emulator."""
    if "backend" not in metafunc.fixturenames:
        return
    names, marked = metafunc.fixturenames, metafunc.definition.get_closest_marker
    on_cpu = not marked("cuda_only") and not marked("gpu_only")
    backends = [] if not on_cpu else _C.isas() if "isa" in names else ["cpu"]
    if "device" in names:
        emulate = "isa" in names or marked("emulated") or marked("cuda_only")
        emulate = emulate and getattr(metafunc.cls, "has_cuda_kernel", True)
        backends += ["emulated"] if emulate and emulator.AVAILABLE else []
        backends += ["cuda"] if gpu.AVAILABLE and not marked("not_on_gpu") else []
    metafunc.parametrize("backend", backends, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A GPU's test that ignored its `device` would pass on the CPU's kernels."""
    if backend_of(pyfuncitem) != "cuda" or (before := gpu.allocations()) is None:
        return (yield)
    result = yield
    assert gpu.allocations() > before, "the test made no tensor on the GPU"
    return result


@pytest.fixture
def backend(request):
    with contextlib.ExitStack() as stack:
        if request.param == "emulated":
            stack.enter_context(emulator.running())
        elif request.param == "cuda":
            stack.enter_context(gpu.guarded(in_worker=hasattr(request.config, "workerinput")))
        elif request.param in _C.isas():
            stack.callback(_C.set_isa, _C.isa())
            _C.set_isa(request.param)
        yield request.param


@pytest.fixture
def isa(backend):
    return backend


@pytest.fixture
def device(backend):
    return "cuda" if backend == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def default_device(device):
    with torch.device(device):
        yield


@pytest.fixture
def everywhere(isa, default_device):
    """Repeats a test on each back end, with new tensors on its device."""


@pytest.fixture
def log():
    """The package's messages so far, by level."""
    logger, handler = logging.getLogger("torchops"), logging.handlers.BufferingHandler(100)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield lambda level: [r.getMessage() for r in handler.buffer if r.levelname == level]
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)
