"""A release's tokenizer. Where tokenizer.json says all, transformers' slow import is spared."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnxship.predict.base import Predictor


class Tokens(dict[str, list[int]]):
    encodings: list[Any]
    """As in transformers: what the tokenizers library tells of each token, such as its place in the text."""


class PlainTokenizer:
    """The few methods of transformers' tokenizers that a prediction calls, on tokenizer.json alone."""

    def __init__(self, folder: Path, truncation_side: str) -> None:
        from tokenizers import Tokenizer

        self._tokenizer, self._side = Tokenizer.from_file(str(folder / "tokenizer.json")), truncation_side
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._cut: tuple[int, str] | None = None

    def __call__(
        self,
        text: str,
        text_pair: str | None = None,
        *,
        truncation: bool | str = False,
        max_length: int | None = None,
        add_special_tokens: bool = True,
    ) -> Tokens:
        strategy = truncation if isinstance(truncation, str) else "longest_first"
        cut = (max_length, strategy) if truncation and max_length else None
        if cut != self._cut:
            if cut:
                self._tokenizer.enable_truncation(cut[0], strategy=strategy, direction=self._side)
            else:
                self._tokenizer.no_truncation()
            self._cut = cut
        found = self._tokenizer.encode(text, text_pair or None, add_special_tokens=add_special_tokens)
        tokens = Tokens(input_ids=found.ids, token_type_ids=found.type_ids)
        tokens.encodings = [found]
        return tokens

    def decode(self, tokens: Sequence[int], *, skip_special_tokens: bool = False) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens)

    def convert_ids_to_tokens(self, token: int) -> str:
        return self._tokenizer.id_to_token(token) or ""

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._tokenizer.decoder.decode(tokens) if self._tokenizer.decoder else " ".join(tokens)


class WithTokenizer(Predictor):
    tokenizer: Any

    def prepare(self) -> None:
        super().prepare()
        self.tokens: dict[str, Any] = self.settings["tokenizer"]
        """Its special tokens, and the sides on which it pads and cuts."""
        if self.tokens["is_plain"]:
            self.tokenizer = PlainTokenizer(self.folder, self.tokens["truncation_side"])
        else:
            self.tokenizer = self.load("AutoTokenizer")
        self.max_length: int | None = self.settings["max_length"]

    def tokenize(self, first: str, second: str | None = None, truncation: bool | str = True) -> Any:
        cut = truncation if self.max_length else False
        return self.tokenizer(first, second, truncation=cut, max_length=self.max_length)
