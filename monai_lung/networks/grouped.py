"""A grouped convolution that trains quickly on a CPU."""

import torch
from torch import nn
from torch.nn import functional

NARROW = 16


class GroupedConv(nn.Conv2d):
    """`Conv2d` with groups, keeping the map's size. On few channels it trains as a dense one with zeros in its kernel.

    The result is the same, and a CPU computes the dense gradients up to four times as fast.
    """

    def __init__(self, channels: int, size: int, groups: int, dilation: int = 1, bias: bool = True) -> None:
        padding = dilation * (size // 2)
        super().__init__(channels, channels, size, padding=padding, dilation=dilation, groups=groups, bias=bias)
        self.narrow = channels <= NARROW and size <= 3

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, groups = self.weight, self.groups
        if self.training and self.narrow and input.is_cpu:
            same_group = torch.eye(groups, dtype=weight.dtype)[:, None, :, None, None, None]
            weight = (weight.unflatten(0, [groups, -1]).unsqueeze(2) * same_group).flatten(2, 3).flatten(0, 1)
            groups = 1
        return functional.conv2d(input, weight, self.bias, self.stride, self.padding, self.dilation, groups)
