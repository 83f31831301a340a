"""IGSM-UNet against its paper's prose (sections 3.1 to 3.4), and against our readings where the paper is silent."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch import nn

from monai_lung.networks import IGSMUNet
from monai_lung.networks.igsm_blocks import ChannelAttention, GroupShuffle, SpatialAttention
from tests.networks import literal
from tests.networks.literal import assert_same, layers, random_map, run, scrambled, values

UP, DOWN, LEFT, RIGHT = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
NEIGHBOURS = [UP, DOWN, LEFT, RIGHT, UP + LEFT, DOWN + RIGHT, UP + RIGHT, DOWN + LEFT]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def igsm(x, module, groups, shuffle):
    channels, height, width = x.shape
    transformed = []
    for group in np.split(np.arange(channels), groups):
        convolved = literal.convolve(x[group], values(module.conv.weight)[group])
        transformed.append(literal.relu(literal.batch_norm(convolved, module.norm, group)))
    shuffled = np.concatenate(transformed).reshape(groups, -1, height, width).swapaxes(0, 1).reshape(x.shape)
    if shuffle == "spatial":
        moved = np.zeros_like(shuffled)
        for channel, row, column in np.ndindex(x.shape):
            from_row, from_column = np.array([row, column]) + NEIGHBOURS[channel % 8]
            if 0 <= from_row < height and 0 <= from_column < width:
                moved[channel, row, column] = shuffled[channel, from_row, from_column]
        shuffled = moved
    return x + literal.conv(shuffled, module.fuse, 1)


def channel_attention(x, module):
    gates = expit(literal.linear(literal.relu(literal.linear(x.mean((1, 2)), module.squeeze)), module.excite))
    return np.array([gate * channel for gate, channel in zip(gates, x, strict=True)])


def spatial_attention(x, module):
    return x * expit(literal.conv(np.array([x.mean(0), x.max(0)]), module.conv, 7))


@pytest.mark.parametrize("shuffle", ["channel", "spatial"])
@pytest.mark.parametrize(("channels", "groups"), [(6, 2), (12, 4), (8, 8), (24, 8), (32, 16), (5, 1)])
def test_group_shuffle(channels, groups, shuffle):
    module, x = scrambled(GroupShuffle(channels, groups, shuffle)), random_map(channels, 5, 7)
    assert_same(run(module, x), igsm(x, module, groups, shuffle))


@pytest.mark.parametrize("attention", ["igsm", "plain", "channel", "spatial", "dual"])
def test_whole_network(attention):
    groups = (2, 4, 3)
    network = scrambled(IGSMUNet(1, 2, (4, 8, 12), groups, attention=attention))

    def block(x, module, stage):
        x = literal.double_conv(x, module)
        if attention == "igsm":
            x = igsm(x, *layers(module, GroupShuffle), groups[stage], "spatial")
        if attention in ("channel", "dual"):
            x = channel_attention(x, *layers(module, ChannelAttention))
        if attention in ("spatial", "dual"):
            x = spatial_attention(x, *layers(module, SpatialAttention))
        return x

    image = random_map(1, 12, 8)
    first = block(image, network.encoder[0], 0)
    second = block(literal.max_pool(first), network.encoder[1], 1)
    x = block(block(literal.max_pool(second), network.encoder[2], 2), network.deepest_decoder, 2)
    for step, skip, stage in zip(network.decoder, (second, first), (1, 0), strict=True):
        x = block(np.concatenate([skip, literal.transposed_conv(x, step.enlarge)]), step.refine, stage)
    assert_same(run(network, image), literal.conv(x, network.head, 1))


def test_default_size_is_the_papers():
    with torch.device("meta"):
        network = IGSMUNet()
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(25.3e6, rel=0.05)


def test_the_papers_groups_in_blocks_4_to_7():
    with torch.device("meta"):
        network = IGSMUNet(groups=(8, 8, 8, 16, 2))
    assert [module.conv.groups for module in layers(network, GroupShuffle)] == [8, 8, 8, 16, 2, 2, 16, 8, 8, 8]


@pytest.mark.parametrize(("shuffle", "side"), [("channel", 3), ("spatial", 5)])
def test_only_the_spatial_shuffle_widens_the_view(shuffle, side):
    x = torch.randn(1, 64, 9, 9, requires_grad=True)
    GroupShuffle(64, 8, shuffle).eval()(x)[0, :, 4, 4].sum().backward()
    seen = x.grad[0].abs().sum(0) > 0
    assert seen.sum() == side**2
    assert seen[4 - side // 2 : 5 + side // 2, 4 - side // 2 : 5 + side // 2].all()


def test_the_channel_shuffle_only_relabels_the_fusions_weights():
    module, x = scrambled(GroupShuffle(12, 4, "channel")), random_map(12, 5, 4)
    fuse = nn.Conv2d(12, 12, 1)
    fuse.weight.data = module.fuse.weight.data[:, [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]]
    fuse.bias = module.fuse.bias
    assert_same(run(module, x), x + run(nn.Sequential(module.conv, module.norm, nn.ReLU(), fuse), x))


def test_a_patch_gives_what_the_whole_slice_gives():
    network, image = scrambled(IGSMUNet(features=(8, 16))), random_map(1, 81, 75)
    whole, patch = run(network, image), run(network, image[:, 10:74, 4:68])
    assert_same(patch[:, 26:38, 26:38], whole[:, 36:48, 30:42])
