"""PyTorch's ops that we have a kernel for, as the dispatcher names them."""

from typing import NamedTuple


class Counterpart(NamedTuple):
    op: str  # ours
    is_backward: bool = False
    volumes_only: bool = True
    is_composite: bool = False  # made of other ops, which autograd records one by one


def _both_passes(name: str, op: str, volumes_only: bool = True) -> dict[str, Counterpart]:
    return {
        name: Counterpart(op, False, volumes_only),
        f"{name}_backward": Counterpart(op, True, volumes_only),
    }


COUNTERPARTS = {
    "_convolution": Counterpart("conv3d"),
    "convolution_backward": Counterpart("conv3d", is_backward=True),
    **_both_passes("native_batch_norm", "volume_norm"),  # instance norm too
    "_native_batch_norm_legit": Counterpart("volume_norm"),
    "_native_batch_norm_legit.no_stats": Counterpart("volume_norm"),
    **_both_passes("native_group_norm", "volume_norm"),
    **_both_passes("max_pool3d_with_indices", "max_pool3d"),
    **_both_passes("upsample_nearest3d", "upsample3d"),
    **_both_passes("_upsample_nearest_exact3d", "upsample3d"),
    **_both_passes("upsample_trilinear3d", "upsample3d"),
    **_both_passes("_prelu_kernel", "prelu"),
    **_both_passes("gelu", "gelu"),
    **_both_passes("_ctc_loss", "ctc_loss", volumes_only=False),
    "_ctc_loss.Tensor": Counterpart("ctc_loss", volumes_only=False),
    "_ctc_loss_backward.Tensor": Counterpart("ctc_loss", is_backward=True, volumes_only=False),
    "lstm.input": Counterpart("lstm", volumes_only=False, is_composite=True),
    "lstm.data": Counterpart("lstm", volumes_only=False, is_composite=True),
    "lstm_cell": Counterpart("lstm_cell", volumes_only=False, is_composite=True),
    **_both_passes("mkldnn_rnn_layer", "lstm", volumes_only=False),
}
