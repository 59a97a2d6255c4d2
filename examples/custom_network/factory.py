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


def kept_move(outputs, reference, best):
    """One value for each move that PyTorch got right."""
    was_right = reference["scores"].argmax(dim=1) == best
    return (outputs["scores"].argmax(dim=1) == best)[was_right]


def chance_moved(outputs, reference):
    """For each situation, the most that an order's chance changes."""
    return (outputs["scores"].softmax(dim=1) - reference["scores"].softmax(dim=1)).abs().amax(dim=1)


def if_there_is_a_choice(sample, encoded):
    """With a single order, the dispatcher does not ask the pointer."""
    return pointer_inputs(sample, encoded) if sample["order_xy"].shape[1] > 1 else None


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
        feed=if_there_is_a_choice,
        outputs=["scores"],
        axes={"van": BATCH, "orders": ORDERS, "is_open": ORDERS, "scores": ORDERS},
        labels=labels,
        metrics=[
            Metric("same_choice", same_choice, limit=0.95),
            Metric("accuracy", accuracy, against="labels"),
            Metric("kept_move", kept_move, against="both", limit=0.97),
            Metric("shift_p95", chance_moved, summary="p95", higher_is_better=False, limit=0.1),
            Metric("shift_max", chance_moved, summary="max", higher_is_better=False, limit=0.3),
        ],
    )
    return [encoder, pointer]
