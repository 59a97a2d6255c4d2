"""From a text or a pair of texts: the prompt, the tokens, the cut at full length and the special tokens."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxship.checkpoint.rows import rows_of
from onnxship.core.graph_editing import END
from onnxship.core.tensors import MASK, Array
from onnxship.data import builtin
from onnxship.gate.cases import Case
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.readers.sentence_text import SentenceReader
from onnxship.pipelines.readers.text import EXAMPLE_TEXT, Text
from onnxship.predict.prompts import POOLING_MASK
from onnxship.runtimes.onnx_runtime import extensions_library
from onnxship.runtimes.versions import EXTENSIONS
from onnxship.wrap.front import Front, Trial
from onnxship.wrap.graph import STRING, Nodes, Values
from onnxship.wrap.tokens import subwords, word_pieces

TEXT = "text"
TOKENIZERS = {"WordPiece": word_pieces, "BPE": subwords}
OTHER_SCRIPTS = "Žižek’s “naïve” Straße, ΟΔΟΣ и Йошкар-Ола: 한국어 हिन्दी ไทย x☃y 10€ co\u00adop\u00a0…"  # noqa: RUF001


class TextFront(Front):
    input = TEXT

    def __init__(self, task: HubTask, max_length: int | None) -> None:
        super().__init__(task, task.reader.processor)
        assert isinstance(task.reader, SentenceReader)
        self._reader, self._most = task.reader, max_length or END
        kind = type(self.processor.backend_tokenizer.model).__name__ if self.processor.is_fast else None
        if kind not in TOKENIZERS:
            raise self.unfit("it has no tokenizer.json of WordPiece or BPE")
        if self._reader.sentence.chat:
            raise self.unfit("its texts go through a chat template")
        self._tokens, self.operators = TOKENIZERS[kind], extensions_library()

    def write(self, nodes: Nodes) -> Values:
        reader, prompt = self._reader, self._reader.sentence.prompt
        given = nodes.input(TEXT, STRING, ["one_or_two" if reader.takes_pairs else 1])
        first = nodes.Gather(given, [0])
        if prompt:
            first = nodes.StringConcat(nodes.strings(prompt), first, _domain=EXTENSIONS)
        if reader.takes_pairs:
            row = self._alone_or_paired(nodes, first, given)
        else:
            row = self._joined(nodes, list(self._tokens(nodes, [first], self.processor)))
        ids, types = nodes.Gather(row, [0]), nodes.Gather(row, [1])
        made = {"input_ids": ids, "token_type_ids": types, MASK: nodes.ones(nodes.Shape(ids))}
        skipped = reader.prompting.prompt_length(self.processor, prompt, self.processor.all_special_ids)
        return made | {POOLING_MASK: nodes.Greater(nodes.CumSum(made[MASK], 1), skipped)}

    def trials(self) -> Iterator[Trial]:
        reader, selection = self._reader, rows_of(self.task)
        added, long = " a".join(self.processor.get_added_vocab()), " ".join(builtin.sentences() * 3)
        words = " ".join(it.content for it in self.processor.added_tokens_decoder.values() if not it.special)
        texts = reader.awkward_texts() | {"a text in other scripts": Text(OTHER_SCRIPTS)}
        texts |= {
            "a text of its added tokens": Text(f"{added} {words.swapcase()}"),
            "a long text": Text(long),
        }
        if reader.takes_pairs:
            texts |= {"a pair": Text(EXAMPLE_TEXT, long), "a long pair": Text(long, long[: len(long) // 2])}
        samples = [*selection.held_out, *selection.tuning, *(Sample(it, what) for what, it in texts.items())]
        for sample in samples:
            for call in self.calls(sample):
                text = Text(*call.tolist())._replace(length=self._most)
                if (expected := reader.encode([Sample(text, sample.where)]).tensors)["input_ids"].size:
                    yield Trial(sample.where, call, expected)

    def calls(self, sample: Sample[Any]) -> list[Array]:
        texts = np.array(list(sample.input.raw.values()))
        return [texts] if self._reader.takes_pairs else list(texts[:, None])

    def samples_of(self, cases: Iterator[Case]) -> Iterator[Sample[Any] | None]:
        for case in cases:
            raw, tested = case.header.raw, self._reader.tested_length
            sample = Sample(Text(raw["text"], raw.get("text_pair")), case.header.where)
            yield None if tested < self._most and case.inputs["input_ids"].shape[1] >= tested else sample

    def _alone_or_paired(self, nodes: Nodes, first: ir.Value, given: ir.Value) -> ir.Value:
        """Both rows are made, and one is taken. A third text fails, since the texts are no batch."""
        count, filled = nodes.length(given), nodes.Concat(given, nodes.strings(""), axis=0)
        second = nodes.Reshape(nodes.Slice(filled, [1], nodes.listed(nodes.Max(count, 2))), [1])
        tokens = list(self._tokens(nodes, [first, second], self.processor))
        alone, paired = self._joined(nodes, tokens[:1]), self._joined(nodes, tokens)
        is_pair, middle = nodes.Greater(count, 1), nodes.length(alone, 1)
        start, end = nodes.Where(is_pair, middle, 0), nodes.Where(is_pair, END, middle)
        return nodes.Slice(nodes.Concat(alone, paired, axis=1), nodes.listed(start), nodes.listed(end), [1])

    def _joined(self, nodes: Nodes, texts: list[ir.Value]) -> ir.Value:
        """The ids above their type ids. The special tokens go where the tokenizer puts them in an example."""
        special = {"add_special_tokens": self._reader.prompting.add_special_tokens}
        (example,) = self.processor(*["a"] * len(texts), **special).encodings
        places = zip(example.sequence_ids, example.ids, example.type_ids, strict=True)
        kept, parts = _cut(nodes, texts, self._most - example.sequence_ids.count(None)), []
        for text, run in groupby(places, key=lambda place: place[0]):
            _, ids, types = zip(*run, strict=True)
            if text is None:
                parts.append(nodes.constant([ids, types]))
            else:
                line = nodes.Unsqueeze(kept[text], [0])
                parts.append(nodes.Concat(line, nodes.Expand(types[0], nodes.Shape(line)), axis=0))
        return nodes.Concat(*parts, axis=1)


def _cut(nodes: Nodes, texts: list[ir.Value], room: int) -> list[ir.Value]:
    """As "longest_first" cuts: the shorter text gets up to half the room, and the other the rest."""
    if len(texts) == 1:
        return [nodes.Slice(texts[0], [0], [room])]
    lengths = [nodes.length(text) for text in texts]
    short = nodes.Min(*lengths, room // 2)
    first = nodes.Where(nodes.Greater(*lengths), nodes.Sub(room, short), short)
    ends = (first, nodes.Sub(room, first))
    return [nodes.Slice(text, [0], nodes.listed(end)) for text, end in zip(texts, ends, strict=True)]
