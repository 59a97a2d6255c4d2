"""A class for each word, as in named-entity recognition: of a text, or of a page as LayoutLM reads it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, cycle, islice, pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from onnxship.core.hashing import hash_value
from onnxship.data.row import Row
from onnxship.gate.measures.classes import TokenScores
from onnxship.pipelines.base.classification import WithClasses
from onnxship.pipelines.base.reader import Config, Encoded, Sample
from onnxship.pipelines.readers import picture
from onnxship.pipelines.readers.text import Text, TextReader
from onnxship.predict.base import Predictor
from onnxship.predict.entities import Tagger
from onnxship.predict.pages import PAGE, PageTagger, tokenize_page


class WordsReader(TextReader):
    columns = ("text", "tokens")

    def read(self, row: Row) -> Text:
        return Text(" ".join(row.texts("tokens"))) if _has_words(row) else super().read(row)


class TokenClassification(WithClasses):
    name = "token-classification"
    reads: ClassVar[type[TextReader]] = WordsReader
    reader: TextReader
    architectures = ("ForTokenClassification",)
    auto_model = "AutoModelForTokenClassification"
    truths = ("tags",)
    predictor: ClassVar[type[Predictor] | None] = Tagger

    @classmethod
    def suits(cls, config: Config) -> bool:
        return not DocumentTokens.suits(config)

    @cached_property
    def measure(self) -> TokenScores:
        return TokenScores(labels=tuple(self.labels))

    def label_of(self, row: Row, given: Any) -> Any:
        """A `(first character, class)` pair for each word."""
        if not _has_words(row) or row.get("tags") is None:
            return None
        words = row.texts("tokens")
        starts = accumulate((len(word) + 1 for word in words), initial=0)
        tags = self.tags_in(row, len(words))
        return [(start, tag) for start, tag in zip(starts, tags, strict=False) if tag is not None]

    def tags_in(self, row: Row, words: int) -> list[int | None]:
        tags = row.words("tags")
        if tags is None or len(tags) != words:
            raise row.wrong("tags", f"a list with one tag for each of the {words} tokens")
        return list(map(self.classes.class_id, tags))

    def truth(self, sample: Sample[Any], batch: Encoded) -> Any:
        if not sample.label or not self.reader.processor.is_fast:
            return None
        tokens = self.reader.tokenize(sample.input)
        placed = ((tokens.char_to_token(start), tag) for start, tag in sample.label)
        return [(token, tag) for token, tag in placed if token is not None]


class Page(NamedTuple):
    words: list[str]
    boxes: list[list[int]]
    scan: picture.Picture | None
    length: int | None = None


class PageReader(TextReader):
    """A sample's input is a `Page`: the model also reads where each word stands, and some see the scan."""

    columns = ("tokens", "boxes", "image")
    gives = ("bbox",)
    predictor = PageTagger
    has_plain_tokenizer = False

    def rows_of(self, sentences: list[str]) -> Iterator[dict[str, Any]]:
        """Each sentence is one line on its page."""
        for number, words in enumerate(map(str.split, sentences)):
            edges, top = np.linspace(20, 980, len(words) + 1).astype(int).tolist(), 20 * number
            boxes = [[left, top, right, top + 15] for left, right in pairwise(edges)]
            yield {"tokens": words, "boxes": boxes, "image": number}

    def read(self, row: Row) -> Any:
        words, boxes = row.texts("tokens"), row.nested("boxes")
        if not (isinstance(boxes, list) and len(boxes) == len(words) and all(map(_is_box, boxes))):
            wanted = f"[left, top, right, bottom] from 0 to {PAGE} for each of the {len(words)} tokens"
            raise row.wrong("boxes", wanted)
        return Page(words, np.array(boxes, int).tolist(), picture.picture_in(row) if self._sees else None)

    def content_hash(self, sample: Sample[Any]) -> str:
        words, boxes, scan, _ = sample.input
        return hash_value([words, boxes, None if scan is None else picture.picture_hash(scan, sample.where)])

    def of_length(self, samples: Sequence[Sample[Any]], length: int) -> Sample[Any]:
        placed = (pair for it in cycle(samples) for pair in zip(it.input.words, it.input.boxes, strict=True))
        words, boxes = map(list, zip(*islice(placed, length), strict=True))
        return Sample(Page(words, boxes, samples[0].input.scan, length), f"A page of {length} tokens")

    def encode(self, samples: Sequence[Sample[Any]]) -> Encoded:
        rows = [self.tokenize(sample.input) for sample in samples]
        unplaced = [{name: row[name] for name in row if name not in ("bbox", "labels")} for row in rows]
        batch = self.pad(unplaced, cut=any(map(self.was_cut, samples, rows)))
        bbox = np.zeros((*batch.tensors["input_ids"].shape, 4), np.int64)
        bbox[batch.tensors["attention_mask"] > 0] = [box for row in rows for box in row["bbox"]]
        scans = [picture.pixels_of(replace(it, input=it.input.scan)) for it in samples if self._sees]
        pixels = {"pixel_values": self._scanner(scans, return_tensors="np").pixel_values} if scans else {}
        return replace(batch, tensors=batch.tensors | {"bbox": bbox} | pixels)

    def was_cut(self, sample: Sample[Any], row: Any) -> bool:
        return bool(row.encodings[0].overflowing) and not sample.input.length

    def tokenize(self, text: Any, **options: Any) -> Any:
        words, boxes, _, length = text
        options |= {"truncation": True, "max_length": length or self.tested_length}
        return tokenize_page(self.processor, words, boxes, **options)

    def as_given(self, sample: Sample[Any]) -> Any:
        words, boxes, scan, _ = sample.input
        page, image = {"tokens": words, "boxes": boxes}, picture.plain_file(scan)
        return page if scan is None else image and page | {"image": image}

    def awkward_inputs(self) -> dict[str, Any]:
        return {}

    @property
    def _sees(self) -> bool:
        return bool(self.config.get("visual_embed") or self.config.get("image_feature_pool_shape"))

    @cached_property
    def _scanner(self) -> Any:
        scans = picture.PictureReader(self.files, self.settings)
        scans.check_files([path.name for path in self.folder.iterdir()])
        return scans.load_processor(apply_ocr=False)


class DocumentTokens(TokenClassification):
    reads = PageReader
    goes_first = True
    predictor = PageTagger
    takes_fixed_shapes = takes_preprocess = False

    @classmethod
    def suits(cls, config: Config) -> bool:
        return "max_2d_position_embeddings" in config

    def label_of(self, row: Row, given: Page) -> Any:
        """A class for each word."""
        return None if row.get("tags") is None else self.tags_in(row, len(given.words))

    def truth(self, sample: Sample[Any], batch: Encoded) -> Any:
        tokens = self.reader.tokenize(sample.input)
        placed = ((tokens.word_to_tokens(word), tag) for word, tag in enumerate(sample.label or ()))
        return [(span.start, tag) for span, tag in placed if span and tag is not None]


def _has_words(row: Row) -> bool:
    return "tokens" in row.values and (row.get("tokens") is not None or row.get("text") is None)


def _is_box(box: Any) -> bool:
    numbers = isinstance(box, list) and len(box) == 4 and all(isinstance(edge, int | float) for edge in box)
    return numbers and 0 <= box[0] <= box[2] <= PAGE and 0 <= box[1] <= box[3] <= PAGE
