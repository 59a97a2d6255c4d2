"""A class for each word on a page. Models such as LayoutLM also read where it stands, and some the scan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from onnxship.core.hashing import hash_value
from onnxship.data import builtin, media
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.pipelines.base.hub_task import Encoded, Sample, TaskSettings
from onnxship.pipelines.base.image import USAGE, Picture, picture_hash, pixels_of
from onnxship.pipelines.token_classification import TokenClassification
from onnxship.settings.records import UserFiles

PAGE = 1000
WORDS = (
    'words, boxes = ["Total", "due"], [[100, 50, 180, 70], [190, 50, 240, 70]]  # The page is 1000 by 1000.'
)
WITH_BOXES = 'inputs = processor(words, boxes=boxes, truncation=True, return_tensors="np")'
WITHOUT_BOXES = """\
inputs = processor(words, is_split_into_words=True, truncation=True, return_tensors="np")
inputs["bbox"] = [[[0] * 4, *(boxes[word] for word in inputs.word_ids()[1:-1]), [1000] * 4]]"""
SCAN = """\
scanner = transformers.AutoImageProcessor.from_pretrained(folder, apply_ocr=False)
inputs["pixel_values"] = scanner(image, return_tensors="np").pixel_values"""


class Page(NamedTuple):
    words: list[str]
    boxes: list[list[int]]
    scan: Picture | None
    length: int | None = None


class DocumentTokens(TokenClassification):
    """A sample's input is a `Page`, and its label a class for each word."""

    takes_fixed_shapes = takes_preprocess = False
    gives = ("bbox",)
    columns = Columns(inputs=("tokens", "boxes", "image"), truths=("tags",))

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self._sees = bool(self.config.get("visual_embed") or self.config.get("image_feature_pool_shape"))

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        return cls.fits(architecture) and cls.suits(config)

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        return "max_2d_position_embeddings" in config

    def inspect(self, model: Any) -> None:
        super().inspect(model)
        lines = [WORDS, WITH_BOXES if self._tokenizer_takes_boxes else WITHOUT_BOXES]
        self.usage_input = "\n".join([*lines, *[USAGE + SCAN] * self._sees])

    def builtin_rows(self) -> Iterator[Row]:
        """Each sentence is one line on its page."""
        for number, words in enumerate(map(str.split, builtin.sentences())):
            edges, top = np.linspace(20, 980, len(words) + 1).astype(int).tolist(), 20 * number
            boxes = [[left, top, right, top + 15] for left, right in pairwise(edges)]
            yield Row({"tokens": words, "boxes": boxes, "image": number}, builtin.WHERE)

    def read(self, row: Row) -> Sample[Any]:
        words, boxes, tags = row.texts("tokens"), row.nested("boxes"), row.words("tags")
        if not (isinstance(boxes, list) and len(boxes) == len(words) and all(map(_is_box, boxes))):
            raise row.wrong(
                "boxes", f"[left, top, right, bottom] from 0 to {PAGE} for each of the {len(words)} tokens"
            )
        if row.get("tags") is not None and len(tags or ()) != len(words):
            raise row.wrong("tags", f"a list with one tag for each of the {len(words)} tokens")
        scan = (media.image_in(row) if self.files.data else row.get("image")) if self._sees else None
        return Sample(
            Page(words, np.array(boxes, int).tolist(), scan),
            row.where,
            tags and list(map(self.class_id, tags)),
        )

    def content_hash(self, sample: Sample[Any]) -> str:
        words, boxes, scan, _ = sample.input
        return hash_value([words, boxes, None if scan is None else picture_hash(scan, sample.where)])

    def of_length(self, samples: Sequence[Sample[Any]], length: int) -> Sample[Any]:
        placed = (pair for it in cycle(samples) for pair in zip(it.input.words, it.input.boxes, strict=True))
        words, boxes = map(list, zip(*islice(placed, length), strict=True))
        return Sample(Page(words, boxes, samples[0].input.scan, length), f"A page of {length} tokens")

    def encode(self, samples: Sequence[Sample[Any]]) -> Encoded:
        rows = [self._tokens(sample.input) for sample in samples]
        cut = any(
            row.encodings[0].overflowing and not it.input.length
            for row, it in zip(rows, samples, strict=True)
        )
        batch = self.pad(
            [{name: row[name] for name in row if name not in ("bbox", "labels")} for row in rows], cut=cut
        )
        bbox = np.zeros((*batch.tensors["input_ids"].shape, 4), np.int64)
        bbox[batch.tensors["attention_mask"] > 0] = [box for row in rows for box in row["bbox"]]
        scans = [pixels_of(replace(it, input=it.input.scan)) for it in samples if self._sees]
        pixels = {"pixel_values": self._scanner(scans, return_tensors="np").pixel_values} if scans else {}
        return replace(batch, tensors=batch.tensors | {"bbox": bbox} | pixels)

    def encode_row(self, sample: Sample[Any]) -> tuple[Encoded, Any]:
        tokens = self._tokens(sample.input)
        placed = ((tokens.word_to_tokens(word), tag) for word, tag in enumerate(sample.label or ()))
        return self.encode([sample]), [(span.start, tag) for span, tag in placed if span and tag is not None]

    def _tokens(self, page: Page) -> Any:
        options = {"truncation": True, "max_length": page.length or self.tested_length}
        if self._tokenizer_takes_boxes:
            return self.processor(page.words, boxes=page.boxes, **options)
        tokens = self.processor(page.words, is_split_into_words=True, **options)
        tokens["bbox"] = [[0] * 4, *(page.boxes[word] for word in tokens.word_ids()[1:-1]), [PAGE] * 4]
        return tokens

    @property
    def _tokenizer_takes_boxes(self) -> bool:
        return hasattr(self.processor, "cls_token_box")

    @cached_property
    def _scanner(self) -> Any:
        from transformers import AutoImageProcessor

        self.require_processor_config([path.name for path in self.folder.iterdir()], "image processor")
        return AutoImageProcessor.from_pretrained(self.folder, apply_ocr=False, local_files_only=True)


def _is_box(box: Any) -> bool:
    numbers = isinstance(box, list) and len(box) == 4 and all(isinstance(edge, int | float) for edge in box)
    return numbers and 0 <= box[0] <= box[2] <= PAGE and 0 <= box[1] <= box[3] <= PAGE
