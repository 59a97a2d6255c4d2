"""Checking a runtime that picks a decoder's tokens itself, as onnxruntime-genai does.

The gate compares the file's logits with PyTorch's. What is left is that the runtime picks from those logits
what transformers would pick. Both sides use the same logits, so a lossy file must agree exactly too.
"""

from collections.abc import Iterator

import numpy as np

from onnxship.core.manifest import Figure
from onnxship.gate.cases import Cases, read_case
from onnxship.pipelines.generation.decoding import Decoding, Stream
from onnxship.pipelines.generation.teacher_forcing import TIMED_TOKENS, ForcedTokens
from onnxship.runtimes.runner import Generating

REAL_PROMPTS = 4


def picked_tokens(model: Generating, decoding: Decoding, cases: Cases) -> Figure:
    """The share of the prompts that the runtime continues, and ends, as the generation config says."""
    prompts = [it for it in _prompts(cases, decoding) if it[-1] != model.pad_token or it[-1] in decoding.ends]
    wrong = [prompt for prompt in prompts if not _continues_rightly(model, decoding, prompt)]
    return Figure(
        name="picked_tokens",
        output="its own loop",
        value=1 - len(wrong) / max(len(prompts), 1),
        count=len(prompts),
        unit="prompts",
        at_least=1,
        note=f"it goes wrong on a prompt that ends in token {wrong[0][-1]}" if wrong else None,
    )


def _prompts(cases: Cases, decoding: Decoding) -> Iterator[list[int]]:
    """Real ones, and some that end in a token which a runtime may take for padding."""
    forced = (ForcedTokens.of(read_case(it).inputs) for it in cases.paths("held-out")[:REAL_PROMPTS])
    # The typical case shows that a prompt of its length leaves room for the new tokens.
    room = ForcedTokens.of(read_case(cases.paths("typical")[0]).inputs).prompt
    real = [it.tokens[0, : min(it.prompt, room)].tolist() for it in forced]
    yield from real
    for token in dict.fromkeys([0, *decoding.ends]):
        yield [*max(real, key=len)[:-1], token]


def _continues_rightly(model: Generating, decoding: Decoding, prompt: list[int]) -> bool:
    picked, tokens = np.array([model.generate(prompt, TIMED_TOKENS)]), np.array([prompt])
    wanted = decoding.greedy(Stream(model, decoding, {}), tokens, np.ones_like(tokens), ties=picked)
    return np.array_equal(picked, decoding.until_end(wanted, TIMED_TOKENS))
