"""A model that generates, as its decoder and the networks before that."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np

from onnxship.core.tensors import EMBEDDINGS, MASK, Array, Models, Tensors, is_cache
from onnxship.export.generation.batches import GeneratedBatches
from onnxship.export.generation.loaded import GeneratingModel, SeeingModel
from onnxship.export.network import Batch, Exportable, Network, Shapes, infer_axes
from onnxship.export.record import Export
from onnxship.gate.cases import Case, Cases, read_case
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.generation.pipeline import GenerationPipeline
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.pipelines.selection import Selection
from onnxship.predict.decoding import Stream, context_in

STATES_IN_A_VECTOR, LATER_STEPS_IN_A_VECTOR = 8, 3


def load(task: HubTask, selection: Selection, folder: Path) -> Exportable:
    """The graphs are judged by what they generate together, so they have the same cases."""
    loaded = _loaded(task, selection)
    decoding, generated = loaded.decoding, GeneratedBatches(loaded, selection)
    generated.drop_repeats()

    def batches() -> Iterable[Batch]:
        return _read(Export.cases_in(folder, decoding.encoder)) if decoding.encoder else generated

    earlier = [_encoder(loaded, decoding.encoder, generated)] if decoding.encoder else []
    if decoding.embedder and loaded.embedder:
        axes = {name: {0: "batch_size", 1: "sequence_length"} for name in ("input_ids", EMBEDDINGS)}
        embedder = Network(
            name=decoding.embedder,
            module=loaded.embedder,
            outputs=[EMBEDDINGS],
            example={"input_ids": np.ones((2, 3), np.int64)},
            batches=lambda: map(_for_embedder, batches()),
            name_axes=lambda seen: axes,
        )
        earlier.append(embedder)
    decoder = Network(
        name=decoding.decoder,
        module=loaded.decoder,
        outputs=["logits", *loaded.presents],
        example=loaded.decoder_example(),
        batches=lambda: _for_decoder(loaded, batches()),
        name_axes=lambda seen: loaded.decoder_axes(),
        notes=generated.notes,
        idle_parameters=loaded.encoder.own_parameters if loaded.encoder else 0,
    )
    return Exportable(
        GenerationPipeline.of(decoding, task.measure),
        [replace(network, evidence=generated.selection.evidence) for network in (*earlier, decoder)],
        original=loaded.model,
        predict_settings={"decoding": asdict(decoding), "prompt": loaded.prompt},
    )


def pytorch_models(task: HubTask) -> Models:
    loaded = cache(partial(_loaded, task))
    return lambda graph: loaded().with_own_cache(graph)


def _loaded(task: HubTask, selection: Selection | None = None) -> GeneratingModel:
    return (SeeingModel if cast(Generative, task.head).sees_pictures else GeneratingModel)(task, selection)


def _encoder(loaded: GeneratingModel, name: str, batches: Iterable[Batch]) -> Network:
    encoder, shapes = loaded.encoder, list[Shapes]()

    def own(batch: Batch) -> Batch:
        source, (states, *_) = ForcedTokens.of(batch.inputs).source, batch.origin.values()
        shapes.append({name: array.shape for name, array in (source | {encoder.output: states}).items()})
        if batch.group == "vector":
            real, origin = partial(_unpadded, source), batch.origin | batch.inputs
            return replace(batch, inputs=_one_tile(source), answer=None, real=real, origin=origin)
        return replace(batch, inputs=source | batch.inputs)

    return Network(
        name=name,
        module=encoder,
        outputs=[encoder.output],
        example=loaded.source,
        batches=lambda: map(own, batches),
        name_axes=lambda seen: infer_axes(shapes, loaded.source, encoder.input_axes, encoder.output_axes),
        idle_parameters=encoder.idle_parameters,
    )


def _unpadded(inputs: Tensors, output: Array) -> Array | None:
    """The positions of a call's output that are no padding, if a batch of texts has any."""
    if "input_ids" not in inputs or MASK not in inputs or inputs[MASK].all():
        return None
    return inputs[MASK][:, -output.shape[1] :].astype(bool)


def _one_tile(source: Tensors) -> Tensors:
    """Of a picture that is cut into tiles, a test vector keeps one. That takes megabytes as JSON already."""
    if all(array.ndim < 5 for array in source.values()):
        return source
    return {name: a[:, :1].round(3) if a.dtype.kind == "f" else a[:, :1] for name, a in source.items()}


def _for_embedder(batch: Batch) -> Batch:
    forced = ForcedTokens.of(batch.inputs)
    if batch.group == "vector":
        last = forced.tokens[:, -STATES_IN_A_VECTOR:]
        return replace(batch, inputs={"input_ids": last}, answer=None, origin={})
    return replace(batch, inputs={"input_ids": forced.tokens} | forced.as_inputs(), origin={})


def _read(cases: Cases) -> Iterator[Batch]:
    for case in map(read_case, cases.in_order()):
        header = case.header
        batch = Batch(header.group, case.inputs | case.origin, header.where, header.truth, origin=case.origin)
        real = partial(_real_positions, case)
        yield replace(batch, answer=case.with_padding(), real=real, raw=header.raw, rows=header.rows)


def _real_positions(case: Case, output: Array) -> Array | None:
    return case.real.get("log_probs") if output.ndim > 2 else None


def _for_decoder(loaded: GeneratingModel, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Beside its forced tokens, a case has the inputs of one plain call, which is what calibration runs."""
    for batch in batches:
        forced, context = ForcedTokens.of(batch.inputs), context_in(batch.origin)
        if batch.group == "vector":
            yield from _vector_steps(loaded, replace(batch, origin={}), forced, context)
        else:
            tokens = forced.tokens.copy()
            later = tokens[:, forced.prompt :]
            later[later == loaded.decoding.image_token] = 0  # A generated one has no features.
            call = Stream(loaded.decode, loaded.decoding, context).inputs_for(tokens, forced.mask)
            yield replace(batch, inputs=loaded.decoder_inputs(call) | forced.as_inputs(), origin={})


def _vector_steps(
    loaded: GeneratingModel, batch: Batch, forced: ForcedTokens, context: Tensors
) -> list[Batch]:
    """The prompt, and then a few tokens one at a time. Those get their KV cache from the step before."""
    prompt, mask = forced.masked_prompt
    if loaded.embedder:  # Its input is floats, so the prompt's end must do, without the pictures.
        prompt, mask, context = prompt[:, -STATES_IN_A_VECTOR:], mask[:, -STATES_IN_A_VECTOR:], {}
    elif "encoder_attention_mask" not in context:
        context = {name: array[:, :STATES_IN_A_VECTOR].round(3) for name, array in context.items()}
    steps: list[Batch] = []

    def recorded(inputs: Tensors) -> Tensors:
        outputs, inputs = loaded.decode(inputs), loaded.decoder_inputs(inputs)
        step = replace(
            batch, inputs=inputs, answer={"logits": outputs["logits"]}, real=partial(_unpadded, inputs)
        )
        new = {name: array for name, array in inputs.items() if not (is_cache(name) or name in context)}
        steps.append(replace(step, group="vector-step", inputs=new) if steps else step)
        return outputs

    tokens = loaded.decoding.greedy(Stream(recorded, loaded.decoding, context), prompt, mask)
    list(islice(tokens, 1 + LATER_STEPS_IN_A_VECTOR))
    return steps
