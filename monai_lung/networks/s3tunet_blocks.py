"""S³TU-Net's structured convolutions (DWF-Conv, D²BR-Conv) and its skip connection (S²-MLP Link)."""

import torch
from torch import nn
from torch.nn import functional as F

from monai_lung.networks.grouped import GroupedConv


class DropBlock(nn.Module):
    """Zero square blocks of each channel while training (Ghiasi et al. 2018). A block never exceeds the map."""

    def __init__(self, probability: float, block_size: int = 7) -> None:
        super().__init__()
        if not 0 <= probability < 1 or block_size < 1:
            raise ValueError(f"DropBlock needs 0 <= probability < 1 and a size, got {probability} and {block_size}.")
        self.probability = float(probability)
        self.block_size = block_size

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training or self.probability == 0:
            return x
        batch, channels, height, width = x.shape
        size = min(self.block_size, height, width)
        rows, columns = height - size + 1, width - size + 1
        seed_rate = self.probability * height * width / (size * size * rows * columns)
        # Channels come last, as in training's maps. Spreading the seeds one axis at a time is quicker than pooling.
        seeds = torch.rand(batch, rows, columns, channels, device=x.device) < seed_rate
        tall = torch.zeros(batch, height, columns, channels, dtype=torch.bool, device=x.device)
        dropped = torch.zeros(batch, height, width, channels, dtype=torch.bool, device=x.device)
        for step in range(size):
            tall[:, step : step + rows].bitwise_or_(seeds)
        for step in range(size):
            dropped[:, :, step : step + columns].bitwise_or_(tall)
        keep = (~dropped).permute(0, 3, 1, 2).float()
        return x * (keep * (keep.numel() / keep.sum().clamp(min=1))).to(x.dtype)


class ScaledReLU(nn.Module):
    """ReLU times a learned weight per channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.relu(x) * self.scale.to(x.dtype)  # in mixed precision the product would be widened


class LargeKernelAttention(nn.Module):
    """Multiply the input by a depthwise, a dilated depthwise and a 1x1 convolution of itself (Guo et al. 2022)."""

    def __init__(self, channels: int, kernel_size: int = 7, dilation: int = 3) -> None:
        super().__init__()
        self.local = nn.Conv2d(channels, channels, 2 * dilation - 1, padding=dilation - 1, groups=channels)
        self.distant = GroupedConv(channels, kernel_size, groups=channels, dilation=dilation)
        self.mix = nn.Conv2d(channels, channels, 1)
        # Attention starts near one: a product of two random maps is heavy-tailed and trains slowly.
        nn.init.ones_(self.mix.get_parameter("bias"))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.mix(self.distant(self.local(x)))


class DWFConv(nn.Sequential):
    """Twice: 3x3 convolution, batch norm, scaled ReLU, large-kernel attention."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 7, dilation: int = 3) -> None:
        super().__init__()
        for channels in (in_channels, out_channels):
            self.append(nn.Conv2d(channels, out_channels, 3, padding=1, bias=False))
            self.append(nn.BatchNorm2d(out_channels))
            self.append(ScaledReLU(out_channels))
            self.append(LargeKernelAttention(out_channels, kernel_size, dilation))


class D2BRConv(nn.Sequential):
    """Twice: 3x3 convolution, DropBlock, batch norm, ReLU. With no dropping it is U-Net's own block."""

    def __init__(self, in_channels: int, out_channels: int, drop_probability: float, block_size: int = 7) -> None:
        super().__init__()
        for channels in (in_channels, out_channels):
            self.append(nn.Conv2d(channels, out_channels, 3, padding=1, bias=False))
            self.append(DropBlock(drop_probability, block_size))
            self.append(nn.BatchNorm2d(out_channels))
            self.append(nn.ReLU(inplace=True))


class SpatialShift(nn.Module):
    """Move each quarter of the channels one pixel its own way; the edge left behind keeps its value (Eq. 7, 8).

    The quarters move down, up, right and left, or with `columns_first` right, left, down and up.
    """

    def __init__(self, channels: int, columns_first: bool) -> None:
        super().__init__()
        taps = [(0, 1), (2, 1), (1, 0), (1, 2)]
        kernel = torch.zeros(channels, 1, 3, 3)
        for quarter, (row, column) in enumerate(taps):
            kernel[quarter * channels // 4 : (quarter + 1) * channels // 4, 0, row, column] = 1
        # A fixed depthwise convolution is several times quicker on a CPU than slicing and joining.
        self.kernel: torch.Tensor
        self.register_buffer("kernel", kernel.mT.contiguous() if columns_first else kernel, persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Padding by replication would cost more than the shift, and undo mixed precision.
        channels = self.kernel.shape[0]
        left_behind = 1 - F.conv2d(torch.ones_like(x[:1]), self.kernel, padding=1, groups=channels)
        return F.conv2d(x, self.kernel, padding=1, groups=channels) + x * left_behind


class S2MLPLink(nn.Module):
    """Expand to three branches, shift two of them, weigh all three by split attention (Eq. 9 to 14), project."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 2, 1)
        # The three thirds of the paper's linear layer to 3c.
        self.branches = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(3))
        self.shift_rows_first = SpatialShift(channels, columns_first=False)
        self.shift_columns_first = SpatialShift(channels, columns_first=True)
        self.weigh = nn.Sequential(nn.Linear(channels, hidden), nn.GELU(), nn.Linear(hidden, 3 * channels))
        self.project = nn.Conv2d(channels, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        first = self.shift_rows_first(self.branches[0](x))
        second = self.shift_columns_first(self.branches[1](x))
        third = self.branches[2](x)
        pooled = (first + second + third).mean([2, 3]) / 3
        weights = self.weigh(pooled).unflatten(1, [3, -1]).softmax(1)[..., None, None]
        return self.project(first * weights[:, 0] + second * weights[:, 1] + third * weights[:, 2])
