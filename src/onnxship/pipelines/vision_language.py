"""A language model that answers a chat with pictures in it."""

import json
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import TemplateError

from onnxship.core.errors import blaming_input
from onnxship.core.hashing import hash_value
from onnxship.core.model_files import WITHOUT_A_LIMIT
from onnxship.data import builtin
from onnxship.data.row import Row
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.reader import Config, Encoded, Lengths, Reader, Sample
from onnxship.pipelines.readers.picture import Picture, picture_hash, picture_in, pixels_of, plain_file
from onnxship.pipelines.readers.text import complete_tokenizer_files
from onnxship.predict.picture_chat import QUESTION, PictureChat, chat_turns, encode_chats

BUILTIN_ROWS = 12
CHAT = 'a list such as [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Hi"}]}]'


class Chat(NamedTuple):
    pictures: tuple[Picture, ...]
    messages: str
    """As JSON."""


class PictureChatReader(Reader[Chat]):
    modality = "image"
    auto_processor = "AutoProcessor"
    processor_kind = "processor"
    columns = ("image", "text", "messages")
    lengths = Lengths(shortest=64, traced=(161, 160), typical=224, longest=449)
    predictor = PictureChat

    def builtin_rows(self) -> Iterator[Row]:
        return (Row({"image": seed}, builtin.WHERE) for seed in range(BUILTIN_ROWS))

    def read(self, row: Row) -> Chat:
        own = [Row({"image": one}, row.where, row.base) for one in row.items("image") or ()] or [row]
        pictures = tuple(map(picture_in, own))
        question = {"role": "user", "content": row.optional_text("text") or QUESTION}
        messages = row.nested("messages") if row.get("messages") else [question]
        try:
            return _chat(pictures, messages)
        except (TypeError, KeyError, IndexError):
            raise row.wrong("messages", CHAT) from None
        except ValueError:
            wanted = f"a chat with a place for each of its {len(pictures)} pictures"
            raise row.wrong("messages", wanted) from None

    def content_hash(self, sample: Sample[Chat]) -> str:
        pictures, messages = sample.input
        return hash_value([[picture_hash(it, sample.where) for it in pictures], messages])

    def of_length(self, samples: Sequence[Sample[Chat]], length: int) -> Sample[Chat]:
        """An odd length gives two pictures. Small ones are wide, and so make few tiles."""
        size = (length * (4 if length < self.lengths.typical else 1), length)
        chosen = islice(cycle(samples), length % len(samples), None)
        pictures = (pixels_of(Sample(it.input.pictures[0], it.where)).resize(size) for it in chosen)
        chat = _chat(tuple(islice(pictures, 1 + length % 2)), [{"role": "user", "content": QUESTION}])
        return Sample(chat, f"A picture {length} pixels high")

    def encode(self, samples: Sequence[Sample[Chat]]) -> Encoded:
        pictures = [[pixels_of(Sample(one, it.where)) for one in it.input.pictures] for it in samples]
        problem = f"The processor of {self.files.source} cannot read {samples[0].where}"
        fix = "Take any image token out of the text, and see that the processor has its chat template."
        with blaming_input(problem, fix, (ValueError, TemplateError)):
            chats = [json.loads(sample.input.messages) for sample in samples]
            tensors = encode_chats(self.processor, chats, pictures)
        return Encoded(tensors, [2 * self.lengths.longest] * len(samples))  # So a batch has two rows.

    def as_given(self, sample: Sample[Chat]) -> Any:
        files = list(map(plain_file, sample.input.pictures))
        return {"image": files, "messages": json.loads(sample.input.messages)} if all(files) else None

    def awkward_inputs(self) -> dict[str, Any]:
        chat = chat_turns([{"role": "user", "content": QUESTION}], 1)
        return {what: {"image": [it], "messages": chat} for what, it in builtin.awkward_pictures().items()}

    def save_files(self, folder: Path) -> None:
        tokenizer = self.processor.tokenizer
        longest = min(tokenizer.model_max_length, WITHOUT_A_LIMIT)
        complete_tokenizer_files(tokenizer, folder, longest, always_cuts=False)


class VisionLanguage(Generative):
    """A file is scored on PyTorch's own greedy answer."""

    name = "image-text-to-text"
    reads = PictureChatReader
    architectures = ("ForConditionalGeneration",)
    goes_first = True
    auto_model = "AutoModelForImageTextToText"
    has_pipeline, has_encoder, sees_pictures = False, False, True
    # A processor may cut each picture into many tiles, which take seconds and fifty megabytes.
    most_samples = 64
    untested = ("sampling, and chats of more than two pictures unless the data has them",)

    @classmethod
    def suits(cls, config: Config) -> bool:
        return any("image_token" in key for key in config) and not config.get("is_encoder_decoder")


def _chat(pictures: tuple[Picture, ...], messages: Any) -> Chat:
    return Chat(pictures, json.dumps(chat_turns(messages, len(pictures))))
