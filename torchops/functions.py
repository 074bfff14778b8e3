"""The ``torch.autograd.Function`` of every op: the very classes that the public calls use.

`apply` takes the raw op's arguments in their order, with the public call's keywords, defaults and
errors.
"""

from torchops.ops.align import CTCAlign, MonotonicAlign
from torchops.ops.beam import MultiBatchBeam, MultiBatchBeamAdd
from torchops.ops.conv3d.functions import Conv3d, Conv3dInput, Conv3dWeight
from torchops.ops.ctc import CTCLoss, CTCPosteriors
from torchops.ops.decode import CTCBeamSearch, CTCGreedyDecode
from torchops.ops.edit_distance import EditDistance
from torchops.ops.fft_conv.functions import FFTConv
from torchops.ops.fft_product import FFTProduct
from torchops.ops.fractional_pool import FractionalMaxPool2d
from torchops.ops.histogram import Histogram
from torchops.ops.lif import LIF
from torchops.ops.limb_darkening import LimbDarkening
from torchops.ops.lstm.bidirectional import BLSTM
from torchops.ops.lstm.cell import LSTMCell
from torchops.ops.lstm.first_schema import LSTM, LSTMArguments
from torchops.ops.lstm.functions import LSTMLayer
from torchops.ops.skip_align import SkipAlign
from torchops.ops.subtensor import AdvancedIncSubtensor, AdvancedSetSubtensor, AdvancedSubtensor
from torchops.ops.volume.gelu import GELU
from torchops.ops.volume.max_pool3d import MaxPool3d
from torchops.ops.volume.norm import VolumeNorm
from torchops.ops.volume.prelu import PReLU
from torchops.ops.volume.upsample3d import Upsample3d

__all__ = [
    "BLSTM",
    "GELU",
    "LIF",
    "LSTM",
    "AdvancedIncSubtensor",
    "AdvancedSetSubtensor",
    "AdvancedSubtensor",
    "CTCAlign",
    "CTCBeamSearch",
    "CTCGreedyDecode",
    "CTCLoss",
    "CTCPosteriors",
    "Conv3d",
    "Conv3dInput",
    "Conv3dWeight",
    "EditDistance",
    "FFTConv",
    "FFTProduct",
    "FractionalMaxPool2d",
    "Histogram",
    "LSTMArguments",
    "LSTMCell",
    "LSTMLayer",
    "LimbDarkening",
    "MaxPool3d",
    "MonotonicAlign",
    "MultiBatchBeam",
    "MultiBatchBeamAdd",
    "PReLU",
    "SkipAlign",
    "Upsample3d",
    "VolumeNorm",
]
