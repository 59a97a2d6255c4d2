"""Driving a decoder through its cache, token by token, as its generation config says."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import count, islice
from typing import Any, Self

import numpy as np

from onnxship.predict.tensors import (
    EMBEDDINGS,
    IMAGE_FEATURES,
    LOGITS_TO_KEEP,
    MASK,
    Array,
    Graph,
    Tensors,
    is_encoder_cache,
    present_of,
)

Feed = Callable[[Array, Array, int], Array]
"""Takes the next tokens of a batch, their mask and a count, and gives the logits of so many last tokens."""

# Two logits this close are a tie: float noise may put either first.
TIE = 1e-3


@dataclass(kw_only=True)
class Rules:
    """A generation config's rules, by its names, as greedy search applies them. No default has an effect."""

    eos_token_id: list[int] = field(default_factory=list)
    suppress_tokens: list[int] = field(default_factory=list)
    begin_suppress_tokens: list[int] = field(default_factory=list)
    bad_words_ids: list[list[int]] = field(default_factory=list)
    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    min_length: int = 0
    min_new_tokens: int = 0

    @classmethod
    def of(cls, config: Any) -> Self:
        given = {it.name: value for it in fields(cls) if (value := getattr(config, it.name)) is not None}
        ends = np.ravel(given.pop("eos_token_id", [])).tolist()
        # transformers lets a number of new tokens replace the length, and never bans the end as a bad word.
        if "min_new_tokens" in given:
            given.pop("min_length", None)
        bad = [word for word in given.pop("bad_words_ids", []) if word not in ([end] for end in ends)]
        return cls(eos_token_id=ends, bad_words_ids=bad, **given)

    def apply(self, scores: Array, tokens: list[int], step: int) -> None:
        """Change one row's `scores` for the token after `tokens`, of which `step` were generated."""
        if self.repetition_penalty != 1:
            scores[tokens] *= self.repetition_penalty ** -np.sign(scores[tokens])
        scores[self.suppress_tokens] = -np.inf
        if step == 0:
            scores[self.begin_suppress_tokens] = -np.inf
        if len(tokens) < self.min_length or step < self.min_new_tokens:
            scores[self.eos_token_id] = -np.inf
        size = self.no_repeat_ngram_size
        seen = [tokens[start : start + size] for start in range(len(tokens) - size + 1)] if size else []
        for *before, last in (*self.bad_words_ids, *seen):
            if tokens[len(tokens) - len(before) :] == before:
                scores[last] = -np.inf


@dataclass(kw_only=True)
class Speech:
    """What a speech model's other modes need. Only Whisper has languages and timestamps."""

    most_tokens: int
    languages: list[int] = field(default_factory=list)
    """The tokens that the second one of the prompt is chosen from. Empty if the config fixes it."""
    first_timestamp: int | None = None
    """The token for 0 s. All later tokens are timestamps too, and the one before it is <|notimestamps|>."""
    max_initial_timestamp_index: int | None = None
    frame_seconds: float = 0


@dataclass(kw_only=True)
class Decoding:
    """How a model's graphs work together."""

    encoder: str | None
    embedder: str | None = None
    """The graph that turns tokens into the decoder's input, in a vision-language model."""
    image_token: int | None = None
    decoder: str
    cache: dict[str, tuple[int, ...]]
    """For each input that holds the past, its shape for one row before the first token."""
    rules: Rules
    speech: Speech | None = None

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """From its fields as JSON holds them."""
        speech = Speech(**stored["speech"]) if stored["speech"] else None
        return cls(**{**stored, "rules": Rules(**stored["rules"]), "speech": speech})

    @property
    def ends(self) -> list[int]:
        return self.rules.eos_token_id

    @property
    def graphs(self) -> list[str]:
        return [name for name in (self.encoder, self.embedder, self.decoder) if name]

    def context(self, source: Tensors, encoded: Tensors) -> Tensors:
        """What the later graphs take of the encoder."""
        return encoded if self.embedder else context_of(source, encoded["last_hidden_state"])

    def empty_cache(self, batch: int) -> Tensors:
        return {name: np.zeros((batch, *shape), np.float32) for name, shape in self.cache.items()}

    def greedy(self, feed: Feed, prompt: Array, mask: Array, ties: Array | None = None) -> Iterator[Array]:
        """The next token of each row, for ever. Where `ties` names a token that ties, it is taken."""
        logits = feed(prompt, mask, 1)[:, 0].copy()
        rows = [row[real > 0].tolist() for row, real in zip(prompt, mask, strict=True)]
        for step in count():
            for scores, row in zip(logits, rows, strict=True):
                self.rules.apply(scores, row, step)
            tokens = logits.argmax(axis=-1)
            if ties is not None and step < ties.shape[1]:
                tokens = preferring(ties[:, step], logits)
            yield tokens
            for row, token in zip(rows, tokens.tolist(), strict=True):
                row.append(token)
            logits = feed(tokens[:, None], np.ones_like(tokens)[:, None], 1)[:, 0].copy()

    def until_end(self, tokens: Iterator[Array], most: int) -> Array:
        """[batch, tokens], up to where every row has ended."""
        taken: list[Array] = []
        for step in islice(tokens, most):
            taken.append(step)
            if np.isin(taken, self.ends).any(axis=0).all():
                break
        return np.stack(taken, axis=1)


class Stream:
    """One batch on its way through the decoder graph."""

    def __init__(self, decoder: Graph, decoding: Decoding, context: Mapping[str, Array]) -> None:
        """`context` is what the decoder takes of the encoder."""
        self._decoder, self._decoding, self._inputs = decoder, decoding, dict(context)

    def inputs_for(self, tokens: Array, mask: Array) -> Tensors:
        if "attention_mask" in self._inputs:
            mask = np.concatenate([self._inputs["attention_mask"], mask], axis=1)
        else:
            self._inputs |= self._decoding.empty_cache(len(tokens))
        self._inputs |= {
            "input_ids": tokens,
            "attention_mask": mask,
            "position_ids": positions(mask)[:, -tokens.shape[1] :],
        }
        return self._inputs

    def __call__(self, tokens: Array, mask: Array, keep: int) -> Array:
        outputs = self._decoder(self.inputs_for(tokens, mask) | {LOGITS_TO_KEEP: np.array([keep])})
        for name in self._decoding.cache:
            # The encoder's keys and values are given once, with the first step.
            if not self._inputs[name].size or not is_encoder_cache(name):
                self._inputs[name] = outputs[present_of(name)]
        return outputs["logits"][:, -keep:]

    def reorder(self, rows: Array) -> None:
        """For beams, which all have the same encoder states and no padding."""
        for name in self._decoding.cache:
            if not is_encoder_cache(name):
                self._inputs[name] = self._inputs[name][rows]


def context_of(source: Mapping[str, Array], states: Array) -> Tensors:
    mask = {"encoder_attention_mask": source["attention_mask"]} if "attention_mask" in source else {}
    return {"encoder_hidden_states": states, **mask}


def context_in(inputs: Mapping[str, Array]) -> Tensors:
    return {name: array for name, array in inputs.items() if name.startswith(("encoder_", IMAGE_FEATURES))}


def with_embeddings(inputs: Tensors, embedder: Graph, decoding: Decoding) -> Tensors:
    """The pictures' features take the places of the image token in the prompt, and only there."""
    tokens, embeddings = inputs["input_ids"], embedder(inputs)[EMBEDDINGS].copy()
    if tokens.shape == inputs[MASK].shape and IMAGE_FEATURES in inputs:
        embeddings[tokens == decoding.image_token] = inputs[IMAGE_FEATURES]
    return inputs | {EMBEDDINGS: embeddings}


def positions(mask: Array) -> Array:
    """Counted among real tokens, so that padding may be on the left."""
    return (mask.cumsum(axis=1) - 1).clip(min=0)


def preferring(tokens: Array, logits: Array) -> Array:
    """The best tokens, or `tokens` where they tie with the best."""
    own = np.take_along_axis(logits, tokens[..., None], axis=-1)[..., 0]
    return np.where(own >= logits.max(axis=-1) - TIE, tokens, logits.argmax(axis=-1))
