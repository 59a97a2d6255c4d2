"""Texts as sentence-transformers feeds them: behind a prompt, or in a chat template."""

from dataclasses import dataclass, field
from typing import Any

from onnxship.predict.base import InputError
from onnxship.predict.tensors import Array, Tensors
from onnxship.predict.text import TextModel

POOLING_MASK = "pooling_mask"
"""The attention mask without the prompt, for a model that leaves its prompt out of the pooling."""


@dataclass(frozen=True)
class Prompting:
    chat: str | None = None
    """If every text goes through the chat template, whether that takes it as a "text" or in "parts"."""
    template_options: dict[str, Any] = field(default_factory=dict)
    keeps_suffix: bool = False
    """Whether a chat that is cut still ends as the template ends."""
    add_special_tokens: bool = True
    truncation: bool | str = True

    def tokenize(
        self, tokenizer: Any, prompt: str, first: str, second: str | None, length: int | None, **options: Any
    ) -> Any:
        options |= {"add_special_tokens": self.add_special_tokens, "max_length": length}
        options["truncation"] = self.truncation if length else False
        if not self.chat:
            return tokenizer(prompt + first, second, **options)
        tokens = tokenizer(self._as_chat(tokenizer, prompt, first, second), **options)
        ids = tokens["input_ids"]
        if self.keeps_suffix and len(ids) == length and (suffix := self._suffix(tokenizer, prompt, second)):
            ids[-len(suffix) :] = suffix[-len(ids) :]
        return tokens

    def prompt_length(self, tokenizer: Any, prompt: str, special: list[int]) -> int:
        """As sentence-transformers counts it: without the special token that ends a text."""
        tokens = self.tokenize(tokenizer, prompt, "", None, None)["input_ids"] if prompt else []
        return len(tokens) - 1 if tokens and tokens[-1] in special else len(tokens)

    def _as_chat(self, tokenizer: Any, prompt: str, first: str, second: str | None) -> str:
        turns = {"query": first, "document": second} if second else {"user": first}
        if prompt:
            turns = {"system": prompt, **turns}
        messages = [
            {"role": role, "content": [{"type": "text", "text": said}] if self.chat == "parts" else said}
            for role, said in turns.items()
        ]
        return tokenizer.apply_chat_template(messages, tokenize=False, **self.template_options)

    def _suffix(self, tokenizer: Any, prompt: str, second: str | None) -> list[int]:
        """The tokens that the template puts after the last text: those that two different chats end in."""
        chats = (self._as_chat(tokenizer, prompt, it, it if second else None) for it in ("0", "1 2 3 4"))
        one, other = (
            tokenizer(chat, add_special_tokens=self.add_special_tokens)["input_ids"][::-1] for chat in chats
        )
        differing = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        return one[: next(differing, 0)][::-1]


def without_prompt(mask: Array, prompt_length: int) -> Array:
    return mask * (mask.cumsum(axis=1) > prompt_length)


class PromptedModel(TextModel):
    def prepare(self) -> None:
        super().prepare()
        self.prompting = Prompting(**self.settings.get("prompting", {}))
        own = self.read("config_sentence_transformers.json") if "prompting" in self.settings else {}
        self.prompts: dict[str, str] = own.get("prompts") or {}
        self.default_prompt = self.prompts.get(own.get("default_prompt_name") or "") or ""

    def encode(self, given: Any, prompt: str | None = None) -> Tensors:
        prompt = self.default_prompt if prompt is None else prompt
        tokens = self.prompting.tokenize(self.tokenizer, prompt, *self.texts_in(given), self.max_length)
        row = self.as_row(tokens)
        if POOLING_MASK in self.graph.shapes:
            length = self.prompting.prompt_length(self.tokenizer, prompt, self.tokens["special_ids"])
            row[POOLING_MASK] = without_prompt(row["attention_mask"], length)
        return row

    def prompt_named(self, name: str) -> str:
        if name not in self.prompts:
            raise InputError(
                f"The model has no prompt '{name}'. It has: {', '.join(self.prompts) or 'none'}."
            )
        return self.prompts[name] or ""
