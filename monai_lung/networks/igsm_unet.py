"""IGSM-UNet, which finds nodules in whole slices."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from monai_lung.networks.igsm_blocks import ChannelAttention, GroupShuffle, SpatialAttention

ATTENTIONS = ("igsm", "plain", "channel", "spatial", "dual")


class IGSMUNet(nn.Module):
    """A symmetric 2D encoder-decoder with an Improved Group-Shuffle Module in every block. Returns logits.

    After "A Symmetric Encoder-Decoder Network with Enhanced Group-Shuffle Modules for Robust Lung Nodule Detection
    in CT Scans". The defaults have the paper's size. Images may have any height and width.

    Args:
        in_channels: channels of the image.
        out_channels: classes, for a softmax; the paper has background and nodule.
        features: each stage's width, from full resolution down. A stage is an encoder block and its mirror image.
        groups: one number for all stages, or one per stage. It must divide the stage's width.
        shuffle: "spatial" or "channel".
        attention: what ends each block: "igsm", or one of the paper's baselines, "plain" (nothing), "channel",
            "spatial" or "dual". "channel" and "dual" pool over the whole image; the others are local.
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 2,
        features: Sequence[int] = (48, 96, 192, 384, 640),
        groups: int | Sequence[int] = 8,
        shuffle: str = "spatial",
        attention: str = "igsm",
    ) -> None:
        super().__init__()
        if len(features) < 2 or min(features) < 1:
            raise ValueError(f"features must be two or more positive widths, got {features}.")
        stage_groups = [groups] * len(features) if isinstance(groups, int) else list(groups)
        if len(stage_groups) != len(features):
            raise ValueError(f"groups must be one number, or one for each of {len(features)} stages, got {groups}.")
        if attention not in ATTENTIONS:
            raise ValueError(f"attention must be one of {ATTENTIONS}, got {attention!r}.")

        def block(channels: int, stage: int) -> nn.Module:
            return _block(channels, features[stage], stage_groups[stage], shuffle, attention)

        self.encoder = nn.ModuleList(block(width, stage) for stage, width in enumerate([in_channels, *features[:-1]]))
        self.deepest_decoder = block(features[-1], -1)
        steps = [_Up(deep, width, block(2 * width, stage)) for stage, (width, deep) in enumerate(pairwise(features))]
        self.decoder = nn.ModuleList(reversed(steps))
        self.head = nn.Conv2d(features[0], out_channels, 1)
        nn.init.constant_(self.head.get_parameter("bias")[1:], -4.0)  # nearly every pixel is background

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for stage, block in enumerate(self.encoder):
            if stage > 0:
                skips.append(x)
                x = functional.max_pool2d(x, 2, ceil_mode=True)
            x = block(x)
        x = self.deepest_decoder(x)
        for step in self.decoder:
            x = step(x, skips.pop())
        return self.head(x)


def _block(in_channels: int, width: int, groups: int, shuffle: str, attention: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (in_channels, width):
        layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    if attention == "igsm":
        layers.append(GroupShuffle(width, groups, shuffle))
    if attention in ("channel", "dual"):
        layers.append(ChannelAttention(width))
    if attention in ("spatial", "dual"):
        layers.append(SpatialAttention())
    return nn.Sequential(*layers)


class _Up(nn.Module):
    def __init__(self, in_channels: int, width: int, refine: nn.Module) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(in_channels, width, 2, stride=2)
        self.refine = refine

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        # Pooling rounds an odd size up, which leaves a row or a column over.
        x = self.enlarge(x).narrow(2, 0, skip.shape[2]).narrow(3, 0, skip.shape[3])
        return self.refine(torch.cat([skip, x], 1))
