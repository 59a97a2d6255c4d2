"""A decoder in a loop, behind an encoder and a graph of embeddings if the model has them."""

from functools import partial
from itertools import islice, pairwise
from typing import ClassVar, Self

import numpy as np

from onnxship.core import clock
from onnxship.core.manifest import NEW_TOKENS, Figure, Timing
from onnxship.core.tensors import EMBEDDINGS, Model, Models, Tensors, graph_inputs
from onnxship.gate.cases import Cases, read_case
from onnxship.gate.measures.base import Measure
from onnxship.gate.measures.transcripts import TRANSCRIPT
from onnxship.pipelines.generation.speech_modes import transcribe
from onnxship.pipelines.generation.teacher_forcing import TIMED_TOKENS, ForcedTokens, transcript_of
from onnxship.pipelines.pipeline import FIRST_TOKEN_SECONDS, Pipeline
from onnxship.predict.decoding import Decoding, Stream, context_in, with_embeddings
from onnxship.runtimes.runner import Generating

REAL_PROMPTS = 4


class GenerationPipeline(Pipeline):
    """Each graph is judged by what the whole model generates with it."""

    decoding: Decoding
    single_call: ClassVar[bool] = False

    @classmethod
    def of(cls, decoding: Decoding, measure: Measure) -> Self:
        fed_by = {later: earlier for earlier, later in pairwise(decoding.graphs)}
        return cls(measures=dict.fromkeys(decoding.graphs, measure), fed_by=fed_by, decoding=decoding)

    @property
    def runs_once(self) -> str | None:
        return self.decoding.encoder

    def graphs_for(self, graph: str) -> list[str]:
        return self.decoding.graphs

    def answering(self, graph: str, model: Model, others: Models) -> Model:
        return partial(self._answer, *self._halves(graph, model, others))

    def check_loop(self, model: Generating, cases: Cases) -> list[Figure]:
        """The share of the prompts that the runtime continues, and ends, as the generation config says.

        The gate has compared the logits. Here both sides pick from the file's, so a lossy one must agree too.
        """
        prompts = self._loop_prompts(cases, model.pad_token)
        wrong = [prompt for prompt in prompts if not self._continues_rightly(model, prompt)]
        figure = Figure(
            name="picked_tokens",
            output="its own loop",
            value=1 - len(wrong) / max(len(prompts), 1),
            count=len(prompts),
            unit="prompts",
            at_least=1,
            note=f"it goes wrong on a prompt that ends in token {wrong[0][-1]}" if wrong else None,
        )
        return [figure]

    def budget_share(self, graph: str) -> float:
        """Speech gets half. One changed token can spoil a whole clip, and the search sees no other mode."""
        whole = 0.5 if self.decoding.speech else 1
        return whole if graph == self.decoding.decoder else whole / 2

    def timed(self, graph: str, model: Model, others: Models) -> Model:
        if graph != self.decoding.decoder:
            return lambda inputs: model(graph_inputs(inputs))
        encode, decoder = self._halves(graph, model, others)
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

    def _halves(self, graph: str, model: Model, others: Models) -> tuple[Model, Model]:
        """What turns a source into the decoder's context, and the decoder as a model that takes tokens."""
        decoding = self.decoding
        models = {name: model if name == graph else others(name) for name in decoding.graphs}

        def encode(source: Tensors) -> Tensors:
            return decoding.context(source, models[decoding.encoder](source)) if decoding.encoder else {}

        def decoder(inputs: Tensors) -> Tensors:
            if decoding.embedder:
                inputs = with_embeddings(inputs, models[decoding.embedder], decoding)
            return models[decoding.decoder](inputs)

        return encode, decoder

    def _answer(self, encode: Model, decoder: Model, inputs: Tensors) -> Tensors:
        forced, decoding = ForcedTokens.of(inputs), self.decoding
        stream_behind = partial(Stream, decoder, decoding)
        if forced.runs_free:
            return transcribe(forced, decoding, encode, stream_behind)
        new_stream = partial(stream_behind, encode(forced.source))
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

    def _loop_prompts(self, cases: Cases, pad_token: int | None) -> list[list[int]]:
        """Real ones, and some that end in a token which a runtime may take for padding."""
        forced = (ForcedTokens.of(read_case(it).inputs) for it in cases.paths("held-out")[:REAL_PROMPTS])
        # The typical case shows that a prompt of its length leaves room for the new tokens.
        room = ForcedTokens.of(read_case(cases.paths("typical")[0]).inputs).prompt
        real = [it.tokens[0, : min(it.prompt, room)].tolist() for it in forced]
        made = [[*max(real, key=len)[:-1], token] for token in dict.fromkeys([0, *self.decoding.ends])]
        return [it for it in real + made if it[-1] != pad_token or it[-1] in self.decoding.ends]

    def _continues_rightly(self, model: Generating, prompt: list[int]) -> bool:
        picked, tokens = np.array([model.generate(prompt, TIMED_TOKENS)]), np.array([prompt])
        wanted = self.decoding.greedy(Stream(model, self.decoding, {}), tokens, np.ones_like(tokens), picked)
        return np.array_equal(picked, self.decoding.until_end(wanted, TIMED_TOKENS))
