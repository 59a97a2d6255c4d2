"""onnxship run dispatcher.pt --data validation.pt --factory factory.py:build"""

from pathlib import Path

import torch
from network import Dispatcher, pointer_inputs

from onnxship import Graph, Metric

BATCH = {0: "B"}
VANS, ORDERS, TOKENS = BATCH | {1: "N"}, BATCH | {1: "M"}, BATCH | {1: "T = 1 + N + M"}


def same_choice(outputs, reference):
    return accuracy(outputs, reference["scores"].argmax(dim=1))


def accuracy(outputs, best):
    return (outputs["scores"].argmax(dim=1) == best).float().mean()


def build(checkpoint: Path, data: Path) -> list[Graph]:
    saved = torch.load(checkpoint)
    model = Dispatcher(**saved["cfg"])
    model.load_state_dict(saved["model"])
    samples, labels = zip(*torch.load(data), strict=True)
    encoder = Graph(
        name="encoder",
        module=model.encoder,
        samples=samples,
        outputs=["tokens", "outlook"],
        axes={
            **dict.fromkeys(["depot_xy", "clock", "outlook"], BATCH),
            **dict.fromkeys(["van_xy", "van_load", "van_kind"], VANS),
            **dict.fromkeys(["order_xy", "order_age", "order_kind"], ORDERS),
            **dict.fromkeys(["mask", "tokens"], TOKENS),
        },
        variants=["fp32", "int8", "q4"],
        report={"config": saved["cfg"], "training steps": saved["steps"]},
    )
    pointer = Graph(
        name="pointer",
        module=model.pointer,
        after="encoder",
        feed=pointer_inputs,
        outputs=["scores"],
        axes={"van": BATCH, "orders": ORDERS, "is_open": ORDERS, "scores": ORDERS},
        labels=labels,
        metrics=[
            Metric("same_choice", same_choice, limit=0.95),
            Metric("accuracy", accuracy, against="labels"),
        ],
    )
    return [encoder, pointer]
