"""A model that generates, as one network or as an encoder and a decoder."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from onnxship.data.selection import Selection
from onnxship.export.axes import Axes, Shapes, infer_axes
from onnxship.export.loading import load_model, trusted_outputs
from onnxship.export.network import Batch, Network, answer
from onnxship.gate.cases import Cases, Model, Tensors, read_case
from onnxship.generation.decoding import PAST, PRESENT, Decoding, Stream, context_of, is_encoder_cache
from onnxship.generation.modules import Decoder, Encoder, NativeStream, cache_layout, takes, window_of
from onnxship.generation.script import Generator, Script
from onnxship.generation.scripts import Scripts
from onnxship.task_types.generative import Generative

STATES_IN_A_VECTOR = 8
TRACED_PAST, TRACED_KNOWN_STATES = 5, 4


class GeneratingModel:
    """The loaded model, and what it shows of itself on one small batch."""

    def __init__(self, task: Generative[Any], selection: Selection | None = None) -> None:
        self.task = task
        model, unfilled = load_model(task)
        self.model = task.adapt(model).eval()
        samples = selection.held_out if selection else [task.read(next(task.builtin_rows()))]
        self.source = task.encode([task.of_length(samples, length) for length in task.lengths.traced]).tensors
        has_encoder, tokens = task.has_encoder, np.ones((2, 3), np.int64)
        if selection:
            trusted_outputs(
                model, self.source | ({"decoder_input_ids": tokens} if has_encoder else {}), task, unfilled
            )
        self.encoder = Encoder(model) if has_encoder else None
        self.context = (
            context_of(self.source, self.encode(self.source)["last_hidden_state"]) if has_encoder else {}
        )

        (stream := NativeStream(model, self.context))(tokens, tokens)
        name, settings = task.settings.name, model.generation_config
        self.decoding = Decoding(
            encoder=f"encoder_{name}" if has_encoder else None,
            decoder=f"decoder_{name}_merged" if has_encoder else name,
            cache=cache_layout(stream.cache, type(model).__name__),
            ends=np.ravel([] if settings.eos_token_id is None else settings.eos_token_id).tolist(),
            suppressed=settings.suppress_tokens or [],
            suppressed_first=settings.begin_suppress_tokens or [],
        )
        task.attention_window = window_of(stream.cache)
        if has_encoder:
            task.example_prompt = task.prompt(model, lambda: NativeStream(model, self.context), 2)[0].tolist()
        self.decoder = Decoder(model, list(self.decoding.cache))
        self.presents = [f"{PRESENT}.{name}" for name in self.decoding.cache]

    def encode(self, source: Tensors) -> Tensors:
        assert self.encoder
        return answer(self.encoder, source, ["last_hidden_state"])

    def decode(self, inputs: Tensors) -> Tensors:
        return answer(self.decoder, self.decoder_inputs(inputs), ["logits", *self.presents])

    def graph(self, name: str) -> Model:
        return self.decode if name == self.decoding.decoder else self.encode

    def timed(self, name: str) -> Model:
        if name == self.decoding.decoder:
            return Generator(self.decoding, self._native_graph).timed
        return lambda inputs: self.encode(Script.of(inputs).source)

    def _native_graph(self, name: str) -> Model:
        """For timing: the original model behind the graph's interface, keeping its own cache."""
        if name != self.decoding.decoder:
            return self.encode
        stream = NativeStream(self.model, {})

        def step(inputs: Tensors) -> Tensors:
            nonlocal stream
            tokens, mask = inputs["input_ids"], inputs["attention_mask"]
            if tokens.shape == mask.shape:
                stream = NativeStream(
                    self.model, {name: a for name, a in inputs.items() if name.startswith("encoder_")}
                )
            unchanged = {f"{PRESENT}.{name}": inputs[f"{PAST}.{name}"] for name in self.decoding.cache}
            return {"logits": stream(tokens, mask[:, -tokens.shape[1] :]), **unchanged}

        return step

    def decoder_inputs(self, inputs: Tensors) -> Tensors:
        """Those that the decoder graph has, in its order."""
        own = ["attention_mask", *["position_ids"] * takes(self.model, "position_ids")]
        names = [
            "input_ids",
            *(self.context if self.encoder else own),
            *(f"{PAST}.{name}" for name in self.decoding.cache),
        ]
        return {name: inputs[name] for name in names}


def generating_networks(
    task: Generative[Any], selection: Selection, cases_of: Callable[[str], Cases]
) -> list[Network]:
    """Both graphs are judged by what they generate together, so they have the same scripts."""
    loaded = GeneratingModel(task, selection)
    decoding = loaded.decoding
    scripts = Scripts(task, loaded.model, decoding, selection)
    decoder = Network(
        name=decoding.decoder,
        module=loaded.decoder,
        outputs=["logits", *loaded.presents],
        example=_decoder_example(loaded),
        batches=lambda: map(
            partial(_for_decoder, loaded), _read(cases_of(decoding.encoder)) if decoding.encoder else scripts
        ),
        name_axes=lambda seen: _decoder_axes(loaded),
        measure=task.measure,
        notes=scripts.notes,
        after=decoding.encoder,
        decoding=decoding,
        partner=loaded.graph,
        idle_parameters=loaded.encoder.own_parameters if loaded.encoder else 0,
    )
    if not (decoding.encoder and loaded.encoder):
        return [decoder]
    shapes: list[Shapes] = []
    encoder = replace(
        decoder,
        name=decoding.encoder,
        module=loaded.encoder,
        outputs=["last_hidden_state"],
        example=loaded.source,
        batches=lambda: (_for_encoder(batch, shapes) for batch in scripts),
        name_axes=lambda seen: infer_axes(
            shapes, loaded.source, ["encoder_sequence_length"], ["encoder_state_length"]
        ),
        notes=[],
        after=None,
        idle_parameters=0,
    )
    return [encoder, decoder]


def _for_encoder(batch: Batch, shapes: list[Shapes]) -> Batch:
    source, states = (
        Script.of(batch.inputs).source,
        {"last_hidden_state": batch.origin["encoder_hidden_states"]},
    )
    shapes.append({name: array.shape for name, array in (source | states).items()})
    if batch.group == "vector":
        return replace(batch, inputs=source, answer=states, origin=batch.origin | batch.inputs)
    return replace(batch, inputs=source | batch.inputs)


def _read(cases: Cases) -> Iterator[Batch]:
    for case in map(read_case, cases.in_order()):
        header = case.header
        yield Batch(
            header.group,
            case.inputs | case.origin,
            header.where,
            header.truth,
            raw=header.raw,
            origin=case.origin,
            answer=case.expected,
        )


def _for_decoder(loaded: GeneratingModel, batch: Batch) -> Batch:
    """Beside its script, a case has the inputs of one plain call, which is what calibration runs."""
    script = Script.of(batch.inputs)
    context = {name: array for name, array in batch.origin.items() if name.startswith("encoder_")}
    if batch.group == "vector" and "encoder_attention_mask" not in context:
        context = {name: array[:, :STATES_IN_A_VECTOR].round(3) for name, array in context.items()}
    last = script.prompt if batch.group == "vector" else None
    stream = Stream(loaded.decode, loaded.decoding, context)
    inputs = loaded.decoder_inputs(stream.inputs_for(script.tokens[:, :last], script.mask[:, :last]))
    if batch.group == "vector":
        return replace(batch, inputs=inputs, origin={}, answer={"logits": loaded.decode(inputs)["logits"]})
    return replace(batch, inputs=inputs | script.as_inputs(), origin={})


def _decoder_example(loaded: GeneratingModel) -> Tensors:
    """Every length differs from the others, and is above 1, so that the tracer fixes none."""
    tokens, mask = np.ones((2, 3), np.int64), np.ones((2, 3 + TRACED_PAST), np.int64)
    past = {
        f"{PAST}.{name}": np.zeros(
            (2, heads, TRACED_KNOWN_STATES if is_encoder_cache(name) else TRACED_PAST, width), np.float32
        )
        for name, (heads, width) in loaded.decoding.cache.items()
    }
    own = {"input_ids": tokens, "attention_mask": mask, "position_ids": tokens.cumsum(axis=1)}
    return loaded.decoder_inputs(own | loaded.context | past)


def _decoder_axes(loaded: GeneratingModel) -> Axes:
    side = "decoder_" if loaded.encoder else ""
    new, past, total = (f"{when}{side}sequence_length" for when in ("", "past_", "total_"))
    lengths = {"input_ids": new, "position_ids": new, "logits": new, "attention_mask": total}
    lengths |= dict.fromkeys(loaded.context, "encoder_sequence_length")
    axes = {name: {0: "batch_size", 1: length} for name, length in lengths.items()}
    for name in loaded.decoding.cache:
        of_encoder = is_encoder_cache(name)
        axes[f"{PAST}.{name}"] = {0: "batch_size", 2: "past_encoder_sequence_length" if of_encoder else past}
        axes[f"{PRESENT}.{name}"] = {
            0: "batch_size",
            2: "new_encoder_sequence_length" if of_encoder else total,
        }
    return axes
