"""A language model's answer to a chat with pictures in it."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from onnxship.predict.base import InputError
from onnxship.predict.generation import Generator
from onnxship.predict.picture import open_picture
from onnxship.predict.tensors import Tensors

QUESTION = "Describe this picture."
Turns = list[dict[str, Any]]


def chat_turns(messages: Any, pictures: int) -> Turns:
    """A last answer is left out. Pictures that the chat has no place for go before the first question.

    Raises ValueError if it has places for another number of them.
    """
    turns: Turns = [{"role": turn["role"], "content": _parts(turn["content"])} for turn in messages]
    turns = turns[:-1] if turns[-1]["role"] == "assistant" else turns
    places = sum(part["type"] == "image" for turn in turns for part in turn["content"])
    if not places:
        question = turns[[turn["role"] for turn in turns].index("user")]
        question["content"] = [{"type": "image"}] * pictures + question["content"]
    elif places != pictures:
        raise ValueError(places)
    return turns


def _parts(content: Any) -> list[dict[str, str]]:
    """Without what a part says of its picture's file, which the processor would go and fetch."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [
        {"type": "image"} if it["type"] == "image" else {"type": "text", "text": it["text"] + ""}
        for it in parts
    ]


def encode_chats(processor: Any, chats: Sequence[Turns], pictures: Sequence[Sequence[Any]]) -> Tensors:
    """The pixels' mask is in booleans, as transformers.js gives it."""
    prompts = processor.apply_chat_template(chats, add_generation_prompt=True)
    start = processor.tokenizer.bos_token  # As in transformers, a template may write it itself.
    has_start = start and prompts[0].startswith(start)
    options = {"padding": True, "padding_side": "left", "add_special_tokens": not has_start}
    given = processor(text=prompts, images=pictures, return_tensors="np", **options)
    return {
        name: np.asarray(a, bool if name == "pixel_attention_mask" else None) for name, a in given.items()
    }


class PictureChat(Generator):
    """Takes an image, or several, with a text or a chat's messages, and gives the model's answer."""

    example: ClassVar[Any] = {"image": "photo.jpg", "text": QUESTION}

    def prepare(self) -> None:
        super().prepare()
        self.processor = self.load("AutoProcessor")
        if getattr(self.processor.image_processor, "backend", "pil") != "pil":
            self.processor.image_processor = self.load("AutoImageProcessor", backend="pil")

    def encode(self, given: Any) -> Tensors:
        named = given if isinstance(given, Mapping) else {"image": given}
        images = named.get("image")
        pictures = [open_picture(self, it) for it in (images if isinstance(images, list) else [images])]
        messages = named.get("messages") or [{"role": "user", "content": named.get("text") or QUESTION}]
        try:
            turns = chat_turns(messages, len(pictures))
        except (TypeError, KeyError, IndexError, ValueError):
            raise InputError(
                "Give messages with a role and a content, and a place for each picture."
            ) from None
        return encode_chats(self.processor, [turns], [pictures])
