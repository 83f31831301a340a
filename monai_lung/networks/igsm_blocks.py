"""The Improved Group-Shuffle Module, and the attention modules that its paper compares it with."""

import torch
from torch import nn
from torch.nn import functional

from monai_lung.networks.grouped import GroupedConv

SHUFFLES = ("channel", "spatial")

# (row, column) steps to a pixel's eight neighbours, in opposite pairs so that the map as a whole does not drift.
NEIGHBOURS = ((-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (1, 1), (-1, 1), (1, -1))


class GroupShuffle(nn.Module):
    """IGSM: a 3x3 convolution, BN and ReLU in each group, a shuffle, a 1x1 fusion and a residual connection.

    The channel-wise shuffle interleaves the groups. The paper does not define its spatial-wise shuffle. Ours
    interleaves them too, and then reads channel k from the pixel's neighbour k mod 8, or zero beyond the edge.
    """

    def __init__(self, channels: int, groups: int = 8, shuffle: str = "spatial") -> None:
        super().__init__()
        if shuffle not in SHUFFLES:
            raise ValueError(f"shuffle must be one of {SHUFFLES}, got {shuffle!r}.")
        if groups < 1 or channels % groups:
            raise ValueError(f"{channels} channels cannot be divided into {groups} groups of equal size.")
        self.spatial = shuffle == "spatial"
        self.conv = GroupedConv(channels, 3, groups, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.fuse = nn.Conv2d(channels, channels, 1)

        place_after_shuffle = torch.arange(channels).reshape(groups, -1).T.flatten().argsort()
        steps = torch.tensor(NEIGHBOURS)[place_after_shuffle % len(NEIGHBOURS)]
        shifts = torch.zeros(channels, 1, 3, 3)
        shifts[torch.arange(channels), 0, 1 + steps[:, 0], 1 + steps[:, 1]] = 1
        self.place_after_shuffle: torch.Tensor
        self.shifts: torch.Tensor
        self.register_buffer("place_after_shuffle", place_after_shuffle, persistent=False)
        self.register_buffer("shifts", shifts, persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = functional.relu(self.norm(self.conv(x)))
        if self.spatial:
            y = functional.conv2d(y, self.shifts, padding=1, groups=self.conv.out_channels)
        # Reordering the fusion's weights gives what reordering the channels would, without copying the map.
        return x + functional.conv2d(y, self.fuse.weight.index_select(1, self.place_after_shuffle), self.fuse.bias)


class ChannelAttention(nn.Module):
    """Squeeze and excitation: each channel is scaled by a gate computed from all channels' means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 8, 8)  # with fewer units, all can be dead from the start
        self.squeeze = nn.Conv2d(channels, hidden, 1)
        self.excite = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.sigmoid(self.excite(functional.relu(self.squeeze(x.mean((2, 3), keepdim=True)))))


class SpatialAttention(nn.Module):
    """Each pixel is scaled by a gate computed from the mean and the maximum over channels in its 7x7 surroundings."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.sigmoid(self.conv(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)))
