"""S³TU-Net against its paper's equations and prose, and against our readings where the paper is silent."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.special import erf, softmax
from torch import nn

from monai_lung.networks import S3TUNet
from monai_lung.networks.s3tunet_blocks import (
    D2BRConv,
    DropBlock,
    DWFConv,
    LargeKernelAttention,
    S2MLPLink,
    ScaledReLU,
    SpatialShift,
)
from monai_lung.networks.s3tunet_super_tokens import RMSViT
from tests.networks import literal
from tests.networks.literal import assert_same, layers, random_map, run, scrambled, values


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def dwf_conv(x, block):
    """Section II-B: each 3x3 convolution is followed by BN, a ReLU with a weight, and large-kernel attention."""
    convs = [layer for layer in block.children() if isinstance(layer, nn.Conv2d)]
    followers = (layers(block, kind) for kind in (nn.BatchNorm2d, ScaledReLU, LargeKernelAttention))
    assert len(convs) == 2
    for conv, norm, relu, attention in zip(convs, *followers, strict=True):
        x = values(relu.scale) * literal.relu(literal.batch_norm(literal.conv(x, conv, 3), norm))
        wide = literal.depthwise(literal.depthwise(x, attention.local, 5), attention.distant, 7, dilation=3)
        x = x * literal.conv(wide, attention.mix, 1)
    return x


def ss1(x):
    """Eq. 7 on (w, h, c). Each line reads "this value, at that position"."""
    (w, h, c), out = x.shape, x.copy()
    out[1:, :, : c // 4] = x[: w - 1, :, : c // 4]
    out[: w - 1, :, c // 4 : c // 2] = x[1:, :, c // 4 : c // 2]
    out[:, 1:, c // 2 : 3 * c // 4] = x[:, : h - 1, c // 2 : 3 * c // 4]
    out[:, : h - 1, 3 * c // 4 :] = x[:, 1:, 3 * c // 4 :]
    return out


def ss2(x):
    """Eq. 8."""
    (w, h, c), out = x.shape, x.copy()
    out[:, 1:, : c // 4] = x[:, : h - 1, : c // 4]
    out[:, : h - 1, c // 4 : c // 2] = x[:, 1:, c // 4 : c // 2]
    out[1:, :, c // 2 : 3 * c // 4] = x[: w - 1, :, c // 2 : 3 * c // 4]
    out[: w - 1, :, 3 * c // 4 :] = x[1:, :, 3 * c // 4 :]
    return out


def s2mlp_link(x, link):
    c, h, w = x.shape
    f1, f2, f3 = (literal.conv(x, third, 1).transpose(1, 2, 0) for third in link.branches)
    x_all = np.stack([ss1(f1), ss2(f2), f3]).reshape(3, h * w, c)
    a = sum(x_all[i, j] for i in range(3) for j in range(h * w)) / (3 * h * w)  # Eq. 9
    mlp1, mlp2 = layers(link, nn.Linear)
    hidden = literal.linear(a, mlp1)
    assert len(hidden) == c // 2
    a_hat = literal.linear(hidden * (1 + erf(hidden / np.sqrt(2))) / 2, mlp2)  # Eq. 10
    a_bar = softmax(a_hat.reshape(3, c), axis=0)  # Eq. 11
    x_hat = sum(x_all[k] * a_bar[k] for k in range(3))  # Eq. 12 to 14
    return literal.conv(x_hat.T.reshape(c, h, w), link.project, 1)


def rm_svit(feature_map, module, cell_size, iterations, heads):
    d, height, width = feature_map.shape
    x = feature_map.reshape(d, -1).T
    cell_of = [(row // cell_size, column // cell_size) for row, column in np.ndindex(height, width)]
    cells = sorted(set(cell_of))  # Eq. 1
    association = np.array([[own == cell for cell in cells] for own in cell_of], float)
    s = np.array([x[association[:, j] == 1].mean(0) for j in range(len(cells))])
    for _ in range(iterations):
        association = np.zeros_like(association)
        for i, own in enumerate(cell_of):
            near = [j for j, cell in enumerate(cells) if np.abs(np.subtract(cell, own)).max() <= 1]
            association[i, near] = softmax([x[i] @ s[j] / np.sqrt(d) for j in near])  # Eq. 2
        s = (association / association.sum(0)).T @ x  # Eq. 3

    q, k, v = np.split(np.array([literal.linear(token, module.qkv) for token in s]), 3, axis=1)  # Eq. 4
    attended = np.zeros_like(s)
    for head in np.split(np.arange(d), heads):
        attended[:, head] = softmax(q[:, head] @ k[:, head].T / np.sqrt(len(head)), axis=1) @ v[:, head]  # Eq. 5
    output = np.array([literal.linear(token, module.project) for token in attended]) + s  # Eq. 6
    output = (output - output.mean(1, keepdims=True)) / np.sqrt(output.var(1, keepdims=True) + module.norm.eps)
    output = output * values(module.norm.weight) + values(module.norm.bias)
    return feature_map + (association @ output).T.reshape(feature_map.shape)


def test_dwf_conv():
    block, x = scrambled(DWFConv(2, 3)), random_map(2, 13, 11)
    assert_same(run(block, x), dwf_conv(x, block))


def test_d2br_conv_drops_nothing_in_evaluation():
    block, x = scrambled(D2BRConv(2, 3, 0.3)), random_map(2, 9, 8)
    assert_same(run(block, x), literal.double_conv(x, block))


def test_d2br_conv_drops_between_convolution_and_batch_norm():
    block, x = scrambled(D2BRConv(2, 6, 0.3)), random_map(2, 14, 15)
    factors = []
    for drop in layers(block, DropBlock):
        drop.train().register_forward_hook(lambda _, given, kept: factors.append(values(kept / given[0])[0]))
    actual = run(block, x)
    for conv, factor, norm in zip(layers(block, nn.Conv2d), factors, layers(block, nn.BatchNorm2d), strict=True):
        assert (factor == 0).any()
        x = literal.relu(literal.batch_norm(literal.conv(x, conv, 3) * np.nan_to_num(factor), norm))
    assert_same(actual, x)


@pytest.mark.parametrize(("height", "width", "side"), [(32, 28, 7), (8, 8, 7), (4, 9, 4)])
def test_drop_block_zeroes_whole_squares_and_keeps_the_mean(height, width, side):
    kept = DropBlock(0.1, 7)(torch.ones(4, 256, height, width)).flatten(0, 1).numpy()
    dropped = kept == 0
    assert np.array_equal(ndimage.binary_opening(dropped, np.ones((1, side, side))), dropped)
    assert dropped.mean() == pytest.approx(0.1, abs=0.025)
    assert kept.mean() == pytest.approx(1, abs=1e-4)
    assert len(np.unique(kept)) == 2


@pytest.mark.parametrize("shape", [(8, 5, 6), (6, 4, 3), (4, 1, 1)])
@pytest.mark.parametrize(("columns_first", "equation"), [(False, ss1), (True, ss2)])
def test_spatial_shifts(shape, columns_first, equation):
    x = random_map(*shape)
    assert_same(run(SpatialShift(len(x), columns_first), x), equation(x.transpose(1, 2, 0)).transpose(2, 0, 1))


def test_s2mlp_link():
    link, x = scrambled(S2MLPLink(8)), random_map(8, 5, 6)
    assert_same(run(link, x), s2mlp_link(x, link))


@pytest.mark.parametrize("iterations", [0, 1, 2, 3])
@pytest.mark.parametrize(("height", "width", "cell_size"), [(8, 10, 2), (11, 7, 3), (16, 16, 8), (3, 2, 16)])
def test_rm_svit(height, width, cell_size, iterations):
    module, x = scrambled(RMSViT(8, cell_size, iterations, heads=2)), 2 * random_map(8, height, width)
    assert_same(run(module, x), rm_svit(x, module, cell_size, iterations, heads=2))


@pytest.mark.parametrize("ideas", [True, False])
def test_whole_network(ideas):
    """Section II-A, and the plain U-Net that the ablations start from."""
    switches = dict.fromkeys(("structured_convs", "super_tokens", "shift_links"), ideas)
    network = scrambled(S3TUNet(1, 1, (4, 4, 8, 8), cell_size=2, heads=2, **switches))
    outer_block = dwf_conv if ideas else literal.double_conv

    image = random_map(1, 24, 16)
    x, skips = outer_block(image, network.stem), []
    for stage in network.encoder:
        skips.append(x)
        x = literal.double_conv(literal.max_pool(x), stage)
    assert x.shape == (8, 3, 2)
    if ideas:
        x = rm_svit(x, network.bottleneck[0], cell_size=2, iterations=1, heads=2)
    x = outer_block(x, network.bottleneck[1])
    for stage, skip in zip(network.decoder, reversed(skips), strict=True):
        linked = s2mlp_link(skip, stage.link) if ideas else skip
        x = literal.double_conv(np.concatenate([linked, literal.transposed_conv(x, stage.upsample)]), stage.convolve)
    assert_same(run(network, image), literal.conv(x, network.head, 1))
