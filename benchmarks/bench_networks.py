"""MONAI's 3D networks after `accelerate`, against the engines that a user could export them to."""

import copy
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import torchops
from benchmarks.harness import Case, Comparison, installed, keeping_memory, with_gradients
from benchmarks.measure import Call
from benchmarks.truth import assert_close, smoothed

LAST = torch.channels_last_3d


def network(name: str) -> tuple[nn.Module, int]:
    """And the channels of its input."""
    from monai.networks import nets

    def dynamic(kernels: list[Any], strides: list[Any], filters: list[int], **options: Any) -> Any:
        return nets.DynUNet(3, 1, 14, kernels, strides, strides[1:], filters, **options)

    flat = [1, 3, 3], [1, 2, 2]
    makers: dict[str, Callable[[], nn.Module]] = {
        "nnU-Net": lambda: dynamic([3] * 5, [1, 2, 2, 2, 2], [32, 64, 128, 256, 320]),
        "SegResNet": lambda: nets.SegResNet(3, 16, 4, 3),
        "UNet": lambda: nets.UNet(3, 1, 2, (16, 32, 64, 128, 256), (2,) * 4, num_res_units=2),
        "ResNet-18": lambda: nets.resnet18(n_input_channels=1, num_classes=8, conv1_t_stride=2),
        "MedNeXt": lambda: nets.MedNeXt(
            3,
            16,
            1,
            3,
            use_residual_connection=True,
            blocks_down=(1,) * 4,
            blocks_bottleneck=1,
            blocks_up=(1,) * 4,
        ),
        "anisotropic, batch norm": lambda: dynamic(
            [flat[0], 3, 3, 3], [1, flat[1], 2, 2], [24, 48, 96, 192], norm_name="batch"
        ),
    }
    return makers[name](), 4 if name == "SegResNet" else 1


def engines(model: nn.Module, x: Tensor) -> dict[str, Call]:
    """Those that are installed, in float32 and on PyTorch's number of threads."""
    file, threads, array, found = (
        io.BytesIO(),
        torch.get_num_threads(),
        x.numpy(),
        dict[str, Call](),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    if installed("onnxruntime"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between the turns
        session = onnxruntime.InferenceSession(file.getvalue(), options)
        found["ONNX Runtime"] = lambda: session.run(None, {"x": array})
    if installed("openvino"):
        import openvino

        core = openvino.Core()
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        settings |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
        request = core.compile_model(
            core.read_model(file.getvalue()), "CPU", settings
        ).create_infer_request()
        found["OpenVINO"] = lambda: request.infer([array], share_inputs=True, share_outputs=True)
    return found


def _models(name: str, batch: int, volume: str) -> tuple[nn.Module, nn.Module, nn.Module, Tensor]:
    """Ours, the stock one, the stock one in channels-last, and an input."""
    stock, channels = network(name)
    last = copy.deepcopy(stock).to(memory_format=LAST)  # type: ignore[call-overload]
    x = torch.randn(batch, channels, *map(int, volume.split("x")))
    return torchops.accelerate(copy.deepcopy(stock)), stock, last, x


def inference(name: str, volume: str, compiled: bool = False) -> Case:
    ours, stock, last, x = _models(name, 1, volume)
    run: Any = torch.compile(ours.eval()) if compiled else ours.eval()
    peers: dict[str, Call] = {
        "PyTorch": torch.no_grad()(partial(stock.eval(), x)),
        "PyTorch, channels-last": torch.no_grad()(partial(last.eval(), x.to(memory_format=LAST))),
    }
    call = torch.no_grad()(partial(run, x))
    peers |= engines(stock, x)
    return keeping_memory(Case(call, peers, memory_peer="PyTorch"))


def training(name: str, volume: str) -> Case:
    ours, stock, last, x = _models(name, 2, volume)

    def step(model: nn.Module, x: Tensor) -> Call:
        """Gives the output and one gradient: those of biases before a norm are rounding noise."""
        both = with_gradients(partial(model, x), model.parameters())
        return lambda: both()[:2]  # type: ignore[index]

    peers = {
        "PyTorch": step(stock, x),
        "PyTorch, channels-last": step(last, x.to(memory_format=LAST)),
    }

    def check() -> None:
        assert_close(ours(x), stock(x), 1e-4)
        assert_close(step(smoothed(ours), x)(), step(smoothed(stock), x)(), 1e-4)

    return keeping_memory(Case(step(ours, x), peers, check=check, memory_peer="PyTorch"))


ROWS = [
    ("nnU-Net", "64x96x96"),
    ("SegResNet", "64x96x96"),
    ("UNet", "96x96x96"),
    ("ResNet-18", "64x96x96"),
    ("MedNeXt", "64x64x64"),
]
HALVES = [
    ("nnU-Net", "32x48x48"),
    ("SegResNet", "32x48x48"),
    ("UNet", "48x48x48"),
    ("ResNet-18", "32x48x48"),
    ("MedNeXt", "32x32x32"),
]
OTHERS = [("anisotropic, batch norm", "20x104x88"), ("SegResNet", "40x72x88")]
_table = partial(Comparison, row_header="network, volume", needs="monai")
SUITES = [
    _table("Inference", make=inference, rows=ROWS, gate=2, brief_row=("UNet", "16x16x16")),
    _table("Compiled inference", make=partial(inference, compiled=True), rows=ROWS, gate=2.3),
    _table("Training at batch 2", make=training, rows=HALVES, gate=3),
    _table("Other networks and sizes", make=inference, rows=OTHERS),
]
