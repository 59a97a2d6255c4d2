"""A decoder in a loop, behind an encoder and a graph of embeddings if the model has them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import islice, pairwise
from typing import ClassVar

import numpy as np

from onnxship.core import clock
from onnxship.core.manifest import NEW_TOKENS, Figure, Timing
from onnxship.core.tensors import EMBEDDINGS, Model, Models, Tensors, graph_inputs
from onnxship.gate.cases import Cases
from onnxship.gate.measures.base import Measure
from onnxship.gate.measures.transcripts import TRANSCRIPT
from onnxship.pipelines.generation.decoding import Decoding, Stream, context_in, with_embeddings
from onnxship.pipelines.generation.own_loop import picked_tokens
from onnxship.pipelines.generation.speech_modes import Transcriber
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens, transcript_of
from onnxship.pipelines.pipeline import FIRST_TOKEN_SECONDS, Pipeline
from onnxship.runtimes.runner import Generating


class GenerationPipeline(Pipeline):
    """Each graph is judged by what the whole model generates with it."""

    decoding: Decoding
    single_call: ClassVar[bool] = False

    @classmethod
    def of(cls, decoding: Decoding, measure: Measure) -> GenerationPipeline:
        fed_by = {later: earlier for earlier, later in pairwise(decoding.graphs)}
        return cls(measures=dict.fromkeys(decoding.graphs, measure), fed_by=fed_by, decoding=decoding)

    @property
    def runs_once(self) -> str | None:
        return self.decoding.encoder

    def graphs_for(self, graph: str) -> list[str]:
        return self.decoding.graphs

    def answering(self, graph: str, model: Model, others: Models) -> Model:
        return partial(self._answer, self._models(graph, model, others))

    def check_loop(self, model: Generating, cases: Cases) -> list[Figure]:
        return [picked_tokens(model, self.decoding, cases)]

    def budget_share(self, graph: str) -> float:
        return 1 if graph == self.decoding.decoder else 0.5

    def timed(self, graph: str, model: Model, others: Models) -> Model:
        if graph != self.decoding.decoder:
            return lambda inputs: model(graph_inputs(inputs))
        models = self._models(graph, model, others)
        decoder, encode = self._decoder(models), partial(self._encode, models)
        return partial(self._generate, decoder, lambda case: encode(ForcedTokens.of(case).source))

    def timed_alone(self, graph: str, model: Model) -> Model:
        """A decoder's case also holds PyTorch's encoder states or embeddings, in place of their graphs."""

        def generate(case: Tensors) -> Tensors:
            def decoder(inputs: Tensors) -> Tensors:
                return model(inputs | {EMBEDDINGS: case[EMBEDDINGS][:, : inputs["input_ids"].shape[1]]})

            return self._generate(decoder if EMBEDDINGS in case else model, context_in, case)

        return generate if graph == self.decoding.decoder else model

    def timed_shapes(self, graph: str, inputs: Tensors) -> dict[str, list[int]]:
        if graph != self.decoding.decoder:
            return super().timed_shapes(graph, inputs)
        forced = ForcedTokens.of(inputs)
        return {"input_ids": [len(forced.tokens), forced.prompt], NEW_TOKENS: [forced.timed_tokens]}

    def with_rates(self, graph: str, timing: Timing, inputs: Tensors) -> Timing:
        if timing.first_token_ms is None:
            return timing
        forced, rates = ForcedTokens.of(inputs), {}
        later_tokens = len(forced.tokens) * (forced.timed_tokens - 1)
        later_ms = timing.p50_ms - timing.first_token_ms
        if later_tokens and later_ms > 0:
            rates["tokens_per_second"] = round(1000 * later_tokens / later_ms, 1)
        if forced.seconds:
            rates["real_time_factor"] = round(timing.p50_ms / 1000 / forced.seconds, 4)
        return timing.model_copy(update=rates)

    def _models(self, graph: str, model: Model, others: Models) -> dict[str, Model]:
        return {name: model if name == graph else others(name) for name in self.decoding.graphs}

    def _answer(self, models: Mapping[str, Model], inputs: Tensors) -> Tensors:
        forced, decoding = ForcedTokens.of(inputs), self.decoding
        stream_behind = partial(Stream, self._decoder(models), decoding)
        if forced.runs_free and decoding.speech:
            transcribe = Transcriber(decoding, decoding.speech, partial(self._encode, models), stream_behind)
            return transcribe(forced)
        new_stream = partial(stream_behind, self._encode(models, forced.source))
        answer, _ = forced.follow(new_stream())
        if forced.transcript is not None:
            most = forced.transcript.shape[1]
            tokens = decoding.greedy(new_stream(), *forced.masked_prompt, forced.transcript)
            answer[TRANSCRIPT] = transcript_of(decoding.until_end(tokens, most), most, decoding)
        return answer

    def _generate(self, decoder: Model, encode: Model, inputs: Tensors) -> Tensors:
        """A fixed number of tokens, whatever they are."""
        forced, started = ForcedTokens.of(inputs), clock.model_seconds()
        tokens = self.decoding.greedy(Stream(decoder, self.decoding, encode(inputs)), *forced.masked_prompt)
        next(tokens)
        first = clock.model_seconds() - started
        list(islice(tokens, forced.timed_tokens - 1))
        return {FIRST_TOKEN_SECONDS: np.array(first)}

    def _encode(self, models: Mapping[str, Model], source: Tensors) -> Tensors:
        """What the decoder takes of the encoder, if there is one."""
        if self.decoding.encoder is None:
            return {}
        return self.decoding.context(source, models[self.decoding.encoder](source))

    def _decoder(self, models: Mapping[str, Model]) -> Model:
        """The decoder as a model that takes tokens, which for a vision-language model is two graphs."""
        decoder, embedder = models[self.decoding.decoder], models.get(self.decoding.embedder or "")
        if embedder is None:
            return decoder
        return lambda inputs: decoder(with_embeddings(inputs, embedder, self.decoding))
