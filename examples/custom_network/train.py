"""Stand in for a training run: teach the dispatcher to pick the most pressing open order.

    python train.py FOLDER

Writes FOLDER/dispatcher.pt, which holds {"cfg", "model"}, and the validation samples FOLDER/validation.pt.
"""

import random
import sys
from pathlib import Path

import torch
from network import Dispatcher, pointer_inputs

CFG = {"width": 64, "layers": 1, "kinds": 3}
STEPS = 150


def situations(batch):
    vans, orders = random.randint(1, 4), random.randint(1, 8)
    sample = {
        "depot_xy": torch.rand(batch, 2),
        "clock": torch.rand(batch),
        "van_xy": torch.rand(batch, vans, 2),
        "van_load": torch.rand(batch, vans),
        "van_kind": torch.randint(CFG["kinds"], (batch, vans)),
        "order_xy": torch.rand(batch, orders, 2),
        "order_age": torch.rand(batch, orders),
        "order_kind": torch.randint(CFG["kinds"], (batch, orders), dtype=torch.int32),
        "mask": torch.cat(
            [torch.ones(batch, 2 + vans, dtype=torch.bool), torch.rand(batch, orders - 1) < 0.8], 1
        ),
    }
    pressure = 2 * sample["order_age"] + sample["order_kind"]
    return sample, pressure.masked_fill(~sample["mask"][:, 1 + vans :], -1).argmax(dim=1)


random.seed(0)
torch.manual_seed(0)
model = Dispatcher(**CFG)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(STEPS):
    sample, best = situations(64)
    tokens, _ = model.encoder(**sample)
    scores = model.pointer(**pointer_inputs(sample, {"tokens": tokens}))["scores"]
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(scores, best).backward()
    optimizer.step()

(folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
torch.save({"cfg": CFG, "model": model.state_dict(), "steps": STEPS}, folder / "dispatcher.pt")
torch.save([situations(random.randint(1, 8)) for _ in range(160)], folder / "validation.pt")
