"""RM-SViT: attention among super tokens, each a soft cluster of the tokens near its cell."""

import torch
from torch import nn
from torch.nn import functional as F


def neighbourhoods(cells: torch.Tensor) -> torch.Tensor:
    """(batch, rows, columns, c) to (batch, rows, columns, 9, c): the 3x3 cells around each, zero beyond the edge."""
    rows, columns = cells.shape[1], cells.shape[2]
    padded = F.pad(cells, [0, 0, 1, 1, 1, 1])
    return torch.stack([padded[:, n // 3 : n // 3 + rows, n % 3 : n % 3 + columns] for n in range(9)], dim=3)


def collect(sent: torch.Tensor) -> torch.Tensor:
    """The transpose of `neighbourhoods`: each cell sums what the cells around it addressed to it."""
    rows, columns = sent.shape[1], sent.shape[2]
    padded = F.pad(sent, [0, 0, 0, 0, 1, 1, 1, 1])
    parts = [padded[:, n // 3 : n // 3 + rows, n % 3 : n % 3 + columns, 8 - n] for n in range(9)]
    return torch.stack(parts).sum(0)


class RMSViT(nn.Module):
    """Cluster tokens into super tokens (Eq. 1 to 3), attend among those (Eq. 4 to 6), and add the result back.

    A token is associated only with the super tokens of the 3x3 cells around its own. With no iterations it belongs
    to its own cell alone.
    """

    def __init__(self, channels: int, cell_size: int = 8, iterations: int = 1, heads: int = 4) -> None:
        super().__init__()
        if cell_size < 1 or iterations < 0:
            raise ValueError(f"cell_size must be 1 or more and iterations 0 or more, got {cell_size}, {iterations}.")
        if channels % heads:
            raise ValueError(f"The deepest width, {channels}, must be a multiple of the {heads} heads.")
        self.cell_size, self.iterations, self.heads = cell_size, iterations, heads
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.project = nn.Linear(channels, channels)  # the paper's 1x1 convolution
        self.norm = nn.LayerNorm(channels)

    def to_cells(self, x: torch.Tensor) -> torch.Tensor:
        """(batch, c, height, width) to (batch, rows, columns, tokens in a cell, c), filling part cells with zeros."""
        size = self.cell_size
        batch, channels, height, width = x.shape
        rows, columns = (height + size - 1) // size, (width + size - 1) // size
        x = F.pad(x, [0, columns * size - width, 0, rows * size - height])
        return x.reshape(batch, channels, rows, size, columns, size).permute(0, 2, 4, 3, 5, 1).flatten(3, 4)

    def from_cells(self, cells: torch.Tensor) -> torch.Tensor:
        size = self.cell_size
        batch, rows, columns, _, channels = cells.shape
        cells = cells.reshape(batch, rows, columns, size, size, channels).permute(0, 5, 1, 3, 2, 4)
        return cells.reshape(batch, channels, rows * size, columns * size)

    def attend(self, super_tokens: torch.Tensor) -> torch.Tensor:
        flat = super_tokens.flatten(1, 2)
        query, key, value = self.qkv(flat).unflatten(2, [3, self.heads, -1]).permute(2, 0, 3, 1, 4).unbind(0)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return self.norm(self.project(attended) + flat).reshape(super_tokens.shape)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.to_cells(x)
        is_token = self.to_cells(torch.ones_like(x[:, :1]))
        super_tokens = tokens.sum(3) / is_token.sum(3)
        beyond_edge = neighbourhoods(is_token[:, :, :, 0]).transpose(3, 4) == 0
        association = F.pad(is_token, [4, 4])
        for _ in range(self.iterations):
            scores = tokens @ neighbourhoods(super_tokens).transpose(3, 4) * self.norm.normalized_shape[0] ** -0.5
            association = scores.masked_fill(beyond_edge, float("-inf")).softmax(4) * is_token
            shares = association.transpose(3, 4)
            super_tokens = collect(shares @ tokens) / collect(shares.sum(4, keepdim=True)).clamp(min=1e-6)
        context = self.from_cells(association @ neighbourhoods(self.attend(super_tokens)))
        return x + context[:, :, : x.shape[2], : x.shape[3]]
