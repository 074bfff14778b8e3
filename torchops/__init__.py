"""Fast, exact custom autograd ops for PyTorch."""

from torchops import _before_import  # noqa: F401

# isort: split
from torchops import functions, nn, text
from torchops._native import __version__, build_info
from torchops.adoption import flops as _flops  # noqa: F401 - registers the formulas
from torchops.adoption.lowering import decompositions
from torchops.adoption.restore import restore
from torchops.adoption.swap import accelerate
from torchops.adoption.takeover import accelerated, disable, enable
from torchops.memory import keep_memory, release_memory
from torchops.ops.align import ctc_align, monotonic_align
from torchops.ops.beam import multi_batch_beam, multi_batch_beam_add
from torchops.ops.conv3d import conv3d, conv3d_input, conv3d_weight, conv_transpose3d
from torchops.ops.ctc import ctc_loss, ctc_posteriors
from torchops.ops.decode import ctc_beam_search, ctc_greedy_decode
from torchops.ops.edit_distance import edit_distance
from torchops.ops.fft_conv import fft_conv
from torchops.ops.fft_product import fft_product, spectral_product
from torchops.ops.fractional_pool import fractional_edges, fractional_max_pool2d
from torchops.ops.histogram import histogram
from torchops.ops.lif import lif
from torchops.ops.limb_darkening import limb_darkening
from torchops.ops.lstm import blstm, lstm
from torchops.ops.lstm.cell import lstm_cell
from torchops.ops.skip_align import skip_align
from torchops.ops.subtensor import (
    advanced_inc_subtensor,
    advanced_set_subtensor,
    advanced_subtensor,
)
from torchops.ops.volume.gelu import gelu
from torchops.ops.volume.max_pool3d import max_pool3d
from torchops.ops.volume.norm import volume_norm
from torchops.ops.volume.prelu import prelu
from torchops.ops.volume.upsample3d import upsample3d
from torchops.routing.explain import explain
from torchops.text import CTCDecoder, word_errors
from torchops.tools.breakpoint import breakpoint
from torchops.tools.dynamic_rnn import dynamic_rnn
from torchops.tools.external_loss import external_loss
from torchops.tools.gradient import gradient, hessian_vector
from torchops.tools.native_op import native_op

__all__ = [
    "CTCDecoder",
    "__version__",
    "accelerate",
    "accelerated",
    "advanced_inc_subtensor",
    "advanced_set_subtensor",
    "advanced_subtensor",
    "blstm",
    "breakpoint",
    "build_info",
    "conv3d",
    "conv3d_input",
    "conv3d_weight",
    "conv_transpose3d",
    "ctc_align",
    "ctc_beam_search",
    "ctc_greedy_decode",
    "ctc_loss",
    "ctc_posteriors",
    "decompositions",
    "disable",
    "dynamic_rnn",
    "edit_distance",
    "enable",
    "explain",
    "external_loss",
    "fft_conv",
    "fft_product",
    "fractional_edges",
    "fractional_max_pool2d",
    "functions",
    "gelu",
    "gradient",
    "hessian_vector",
    "histogram",
    "keep_memory",
    "lif",
    "limb_darkening",
    "lstm",
    "lstm_cell",
    "max_pool3d",
    "monotonic_align",
    "multi_batch_beam",
    "multi_batch_beam_add",
    "native_op",
    "nn",
    "prelu",
    "release_memory",
    "restore",
    "skip_align",
    "spectral_product",
    "text",
    "upsample3d",
    "volume_norm",
    "word_errors",
]
