"""Slow, plain NumPy versions of the layers that the papers are written in. Maps are (channel, row, column)."""

import numpy as np
import torch
from torch import nn


def scrambled(module):
    """In evaluation mode, with no scale left at one and no offset at zero to hide a missing term."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.squeeze().ndim <= 1:
                parameter.add_(torch.empty_like(parameter).uniform_(-0.3, 0.3))
        for norm in layers(module, nn.BatchNorm2d):
            norm.running_mean.uniform_(-0.2, 0.2)
            norm.running_var.uniform_(0.3, 1.2)
    return module.eval()


def layers(module, kind):
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def values(tensor):
    return tensor.detach().double().numpy()


def run(module, x):
    return values(module.double()(torch.from_numpy(x)[None])[0])


def random_map(*shape):
    return values(torch.randn(*shape))


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)


def convolve(x, weight, dilation=1):
    """Stride 1, zeros beyond the edge, the size kept."""
    reach = weight.shape[-1] // 2 * dilation
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach)])
    result = np.zeros((len(weight), *x.shape[1:]))
    for row, column in np.ndindex(x.shape[1:]):
        patch = padded[:, row : row + 2 * reach + 1 : dilation, column : column + 2 * reach + 1 : dilation]
        result[:, row, column] = (weight * patch).sum((1, 2, 3))
    return result


def bias(layer):
    return 0 if layer.bias is None else values(layer.bias)[:, None, None]


def conv(x, layer, size):
    assert layer.weight.shape[1:] == (len(x), size, size)
    return convolve(x, values(layer.weight)) + bias(layer)


def depthwise(x, layer, size, dilation=1):
    assert layer.weight.shape == (len(x), 1, size, size)
    weight = values(layer.weight)
    return np.concatenate([convolve(x[[c]], weight[[c]], dilation) for c in range(len(x))]) + bias(layer)


def transposed_conv(x, layer):
    """Each pixel becomes a 2x2 square."""
    weight = values(layer.weight)
    result = np.zeros((weight.shape[1], 2 * x.shape[1], 2 * x.shape[2]))
    for row, column in np.ndindex(x.shape[1:]):
        result[:, 2 * row : 2 * row + 2, 2 * column : 2 * column + 2] = np.tensordot(x[:, row, column], weight, 1)
    return result + bias(layer)


def max_pool(x):
    return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2).max((2, 4))


def linear(vector, layer):
    result = values(layer.weight).reshape(len(layer.weight), -1) @ vector
    return result if layer.bias is None else result + values(layer.bias)


def batch_norm(x, layer, channels=slice(None)):
    mean, variance, scale, offset = (
        values(part)[channels, None, None] for part in (layer.running_mean, layer.running_var, layer.weight, layer.bias)
    )
    return (x - mean) / np.sqrt(variance + layer.eps) * scale + offset


def double_conv(x, block):
    """Twice: 3x3 convolution, batch norm, ReLU."""
    for layer, norm in zip(layers(block, nn.Conv2d)[:2], layers(block, nn.BatchNorm2d)[:2], strict=True):
        x = relu(batch_norm(conv(x, layer, 3), norm))
    return x


def relu(x):
    return np.maximum(x, 0)
