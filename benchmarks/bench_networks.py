"""3D networks, fused and after `accelerate`, against the engines that a user could turn to."""

import copy
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import torchops
from benchmarks import real_tools
from benchmarks.harness import Case, Comparison, installed, keeping_memory, with_gradients
from benchmarks.measure import Call
from benchmarks.truth import assert_close, smoothed
from torchops import _C

LAST = torch.channels_last_3d


def network(name: str) -> tuple[nn.Module, int]:
    """And the channels of its input."""
    if name in dict(REAL_ROWS):
        return real_tools.network(name), 1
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
        "attention gates": lambda: nets.AttentionUnet(3, 1, 3, (16, 32, 64, 128), (2, 2, 2)),
        "DenseNet-121": lambda: nets.DenseNet121(3, 1, 4),
        "BasicUNet": lambda: nets.BasicUNet(3, 1, 2),
    }
    return makers[name](), 4 if name == "SegResNet" else 1


def engines(model: nn.Module, x: Tensor, precision: str = "f32") -> dict[str, Call]:
    """Those that are installed, on PyTorch's number of threads. `precision` is OpenVINO's."""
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
        settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
        settings |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
        request = core.compile_model(
            core.read_model(file.getvalue()), "CPU", settings
        ).create_infer_request()
        found["OpenVINO"] = lambda: request.infer([array], share_inputs=True, share_outputs=True)
    return found


def _models(name: str, batch: int, volume: str, fused: bool) -> tuple[Any, nn.Module, Tensor]:
    """Ours, the stock one, and an input."""
    torch.compiler.reset()
    stock, channels = network(name)
    ours = copy.deepcopy(stock)
    x = torch.randn(batch, channels, *map(int, volume.split("x")))
    return torch.compile(ours, backend="torchops") if fused else torchops.accelerate(ours), stock, x


def _channels_last(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).to(memory_format=LAST)  # type: ignore[call-overload]


def inference(name: str, volume: str, fused: bool = True, inductor: bool = True) -> Case:
    ours, stock, x = _models(name, 1, volume, fused)
    peers: dict[str, Call] = {"PyTorch": partial(stock.eval(), x)}
    if name not in dict(REAL_ROWS):  # where a call takes a quarter of a minute
        peers["PyTorch, channels-last"] = partial(_channels_last(stock), x.to(memory_format=LAST))
    if inductor:
        frozen = torch.compile(copy.deepcopy(stock), options={"freezing": True})
        peers["Inductor"] = partial(frozen, x)
    peers = {label: torch.no_grad()(call) for label, call in peers.items()} | engines(stock, x)
    call = torch.no_grad()(partial(ours.eval(), x))
    return keeping_memory(Case(call, peers, memory_peer="PyTorch"))


def against_bfloat16(name: str, volume: str) -> Case:
    """Ours stays in float32."""
    ours, stock, x = _models(name, 1, volume, fused=True)
    call, exact = (torch.no_grad()(partial(model.eval(), x)) for model in (ours, stock))
    peers = {"OpenVINO, bfloat16": engines(stock, x, "bf16")["OpenVINO"]}
    return keeping_memory(Case(call, peers, exact=exact))


def training(name: str, volume: str, fused: bool = True) -> Case:
    ours, stock, x = _models(name, 2, volume, fused)

    def step(model: nn.Module, x: Tensor) -> Call:
        """Gives the output and one gradient: those of biases before a norm are rounding noise."""
        both = with_gradients(partial(model, x), model.parameters())
        return lambda: both()[:2]  # type: ignore[index]

    peers = {
        "PyTorch": step(stock, x),
        "PyTorch, channels-last": step(_channels_last(stock), x.to(memory_format=LAST)),
    }

    def check() -> None:
        assert_close(ours(x), stock(x), 1e-4)
        smooth: Any = (
            torch.compile(smoothed(stock), backend="torchops") if fused else smoothed(ours)
        )
        assert_close(step(smooth, x)(), step(smoothed(stock), x)(), 1e-4)

    return keeping_memory(Case(step(ours, x), peers, check=check, memory_peer="PyTorch"))


REAL_ROWS = [
    ("PlainConvUNet", "128x128x128"),
    ("ResidualEncoderUNet", "128x128x128"),
    ("StripModel", "192x192x192"),
]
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
OTHERS = [
    ("anisotropic, batch norm", "20x104x88"),
    ("attention gates", "40x72x88"),
    ("DenseNet-121", "64x96x80"),
    ("BasicUNet", "45x67x71"),
]
_table = partial(Comparison, row_header="network, volume", needs="monai")
_against_engines = partial(inference, inductor=False)
_is_wide = torchops.build_info()["isa"] == "avx512"
SUITES = [
    _table(
        "Inference after accelerate",
        make=partial(_against_engines, fused=False),
        rows=ROWS,
        brief_row=("UNet", "16x16x16"),
    ),
    _table("Fused inference", make=inference, rows=ROWS, gate=2.2 if _is_wide else 2.8),
    _table(
        "The real tools' networks, fused",
        make=inference,
        rows=REAL_ROWS,
        gate=3.2,
        needs="nnunetv2",
        memory=0.6,
    ),
    _table("Other networks and sizes, fused", make=_against_engines, rows=OTHERS),
    _table(
        "Training at batch 2 after accelerate", make=partial(training, fused=False), rows=HALVES
    ),
    _table("Fused training at batch 2", make=training, rows=HALVES, gate=2.8 if _is_wide else 3.4),
]
if _C.has_bfloat16_vectors():  # where that is OpenVINO's default
    SUITES.append(
        _table("Against OpenVINO in bfloat16", make=against_bfloat16, rows=ROWS, needs="openvino")
    )
