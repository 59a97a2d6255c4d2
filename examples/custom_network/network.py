"""A dispatcher for deliveries. It reads a depot, N vans and M orders as T = 1 + N + M tokens."""

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self, width, layers, kinds):
        super().__init__()
        self.depot, self.van, self.order = (nn.Linear(3, width) for _ in range(3))
        self.van_kind, self.order_kind = (nn.Embedding(kinds, width) for _ in range(2))
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.outlook = nn.Linear(width, 4)

    def forward(self, depot_xy, clock, van_xy, van_load, van_kind, order_xy, order_age, order_kind, mask):
        depot = self.depot(torch.cat([depot_xy, clock[:, None]], dim=-1))
        vans = self.van(torch.cat([van_xy, van_load[..., None]], dim=-1)) + self.van_kind(van_kind)
        orders = self.order(torch.cat([order_xy, order_age[..., None]], dim=-1)) + self.order_kind(order_kind)
        tokens = torch.cat([depot[:, None], vans, orders], dim=1)
        for block in self.blocks:
            tokens = block(tokens, mask)
        return tokens, self.outlook(tokens[:, 0])


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attend = nn.Linear(width, 3 * width)
        self.mix = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, tokens, mask):
        query, key, value = self.attend(self.first_norm(tokens)).chunk(3, dim=-1)
        scores = (query @ key.mT / key.shape[-1] ** 0.5).masked_fill(~mask[:, None], -1e4)
        tokens = tokens + scores.softmax(dim=-1) @ value
        return tokens + self.mix(self.second_norm(tokens))


class Pointer(nn.Module):
    """Scores the orders for one van."""

    def __init__(self, width):
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, van, orders, is_open):
        scores = (self.key(orders) * self.query(van)[:, None]).mean(dim=-1)
        return {"scores": scores.masked_fill(~is_open, -1e9)}


class Dispatcher(nn.Module):
    def __init__(self, width, layers, kinds):
        super().__init__()
        self.encoder, self.pointer = Encoder(width, layers, kinds), Pointer(width)


def pointer_inputs(sample, encoded):
    """The first van asks, and the tokens after the vans are the orders."""
    first_order, tokens = 1 + sample["van_xy"].shape[1], encoded["tokens"]
    return {
        "van": tokens[:, 1],
        "orders": tokens[:, first_order:],
        "is_open": sample["mask"][:, first_order:],
    }
