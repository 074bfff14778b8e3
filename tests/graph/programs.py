"""Random small networks, as lists of steps over a pool of volumes."""

import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from torch import nn

CHANNELS = st.sampled_from([1, 3, 8, 16, 19])


def conv(draw, channels):
    kernel = draw(st.sampled_from([1, 3, 3, (1, 3, 3), 2]))
    groups = draw(st.sampled_from([1, 1, channels]))
    outputs = (
        draw(st.just(channels) | CHANNELS) if groups == 1 else channels * draw(st.integers(1, 2))
    )
    return nn.Conv3d(
        channels, outputs, kernel, padding="same", groups=groups, bias=draw(st.booleans())
    )


def norm(draw, channels):
    affine, tracks = draw(st.booleans()), draw(st.booleans())
    return draw(
        st.sampled_from(
            [
                nn.BatchNorm3d(channels, 0.1, affine=affine, track_running_stats=tracks),
                nn.BatchNorm3d(channels, 0.1, affine=affine).eval(),
                nn.InstanceNorm3d(channels, 0.1, affine=affine, track_running_stats=tracks),
                nn.GroupNorm(4 if channels % 4 == 0 else 1, channels, 0.1, affine),
            ]
        )
    )


def activation(draw, channels):
    in_place = draw(st.booleans())
    kinds = [
        nn.ReLU(in_place),
        nn.LeakyReLU(0.2, in_place),
        nn.ELU(0.7, in_place),
        nn.SiLU(in_place),
    ]
    kinds += [
        nn.GELU(),
        nn.PReLU(),
        nn.PReLU(channels),
        nn.Sigmoid(),
        nn.Softplus(),
        nn.Dropout3d(0),
    ]
    return draw(st.sampled_from(kinds))


def down_and_up(draw, channels):
    downs = (
        nn.MaxPool3d(2),
        nn.MaxPool3d(3, 2, 1),
        nn.AvgPool3d(2),
        nn.Conv3d(channels, channels, 3, 2, 1),
    )
    ups = (
        nn.Upsample(None, 2),
        nn.Upsample(None, 2, "trilinear"),
        nn.ConvTranspose3d(channels, channels, 2, 2),
    )
    ups += (nn.ConvTranspose3d(channels, channels, 3, 2, 1, 1),)
    between = draw(st.sampled_from([conv, norm, activation]))(draw, channels)
    if getattr(between, "out_channels", channels) != channels:
        between = nn.Identity()
    return nn.Sequential(draw(st.sampled_from(downs)), between, draw(st.sampled_from(ups)))


def add_in_place(a, b):
    a += b
    return a


def edit_a_view(a, _):
    a[:, :1].mul_(0.5)
    return a


JOINS = {
    "add": lambda a, b: a + b,
    "add in place": add_in_place,
    "gate": lambda a, b: a * torch.sigmoid(b) - 1,
    "edit a view": edit_a_view,
    "pad": lambda a, b: F.pad(a, (1, 0, 0, 0, 0, 0))[..., :-1] + b,
}


class Program(nn.Module):
    """Each step reads one or two earlier volumes, most often the last."""

    def __init__(self, draw, channels):
        super().__init__()
        self.layers, self.steps = nn.ModuleList(), []
        widths = [channels]

        for _ in range(draw(st.integers(2, 9))):
            kind = draw(
                st.sampled_from([conv, conv, norm, activation, down_and_up, "cat", "add", *JOINS])
            )
            a = len(widths) - 1 - draw(st.sampled_from([0, 0, 0, *range(len(widths))]))
            if kind == "cat":
                b = draw(st.integers(0, len(widths) - 1))
                widths.append(widths[a] + widths[b])
            elif kind in JOINS:
                b = draw(
                    st.sampled_from([i for i, width in enumerate(widths) if width == widths[a]])
                )
                widths.append(widths[a])
            else:
                self.layers.append(layer := kind(draw, widths[a]))
                kind, b = len(self.layers) - 1, None
                widths.append(getattr(layer, "out_channels", widths[a]))
            self.steps.append((kind, a, b))
        self.outputs = [
            len(widths) - 1,
            *draw(st.lists(st.integers(0, len(widths) - 1), max_size=1)),
        ]
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.dim() == 1:
                tensor.data.uniform_(0.2, 1)

    def forward(self, x):
        volumes = [x]
        for kind, a, b in self.steps:
            if kind == "cat":
                volumes.append(torch.cat([volumes[a], volumes[b]], 1))
            elif b is None:
                volumes.append(self.layers[kind](volumes[a]))
            else:
                volumes.append(JOINS[kind](volumes[a], volumes[b]))
        return [volumes[i] for i in self.outputs]

    def extra_repr(self):
        return f"{self.steps}, {self.outputs}"
