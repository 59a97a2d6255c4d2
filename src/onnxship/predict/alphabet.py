"""What a CTC model's classes write, and the words that a run of them makes."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

SILENT_TOKEN = re.compile(r"</?s>|<pad>|\[PAD\]|<blank>")


class Alphabet:
    """It is read from the vocabulary's file, so a model of phonemes needs no phonemizer."""

    def __init__(self, read: Callable[[str], dict[str, Any]]) -> None:
        """`read` gives a JSON file of the model by its name."""
        self._config, self._options = read("config.json"), read("tokenizer_config.json")
        delimiter = self._options.get("word_delimiter_token", "|")
        self.delimiter = delimiter["content"] if isinstance(delimiter, dict) else delimiter
        self.of_phonemes = "Phoneme" in (self._options.get("tokenizer_class") or "")
        found = read("vocab.json") or read("tokenizer.json").get("model", {}).get("vocab", {})
        if isinstance(found, list):
            found = {entry[0]: index for index, entry in enumerate(found)}
        elif any(isinstance(entry, dict) for entry in found.values()):  # One vocabulary a language.
            found = found.get(self._options.get("target_lang", ""), {})
        self.vocabulary: dict[str, int] = found

    @property
    def pieces(self) -> list[str]:
        """For each class: nothing for the blank, and a space between words."""
        added = {
            int(index): it["content"] for index, it in self._options.get("added_tokens_decoder", {}).items()
        }
        tokens = added | {index: token for token, index in self.vocabulary.items()}
        count = max(self._config.get("vocab_size", 0), max(self.vocabulary.values()) + 1)
        return [self._piece(index, tokens.get(index, "<unk>")) for index in range(count)]

    @property
    def has_words(self) -> bool:
        return not self.of_phonemes and any(" " in piece for piece in self.pieces)

    def _piece(self, index: int, token: str) -> str:
        if index == self._config.get("pad_token_id", 0) or SILENT_TOKEN.fullmatch(token):
            return ""
        piece = " " if token == self.delimiter else token.replace("▁", " ")
        return piece.lower() if self._options.get("do_lower_case") else piece


def timed_words(
    classes: Sequence[int], pieces: Sequence[str], has_words: bool
) -> Iterator[tuple[str, int, int]]:
    """Greedy CTC decoding: each word with its first frame, and the one after its last. Or else each token."""
    word, start, end, frame = "", 0, 0, 0
    for index, run in groupby(classes):
        first, frame = frame, frame + len(list(run))
        for letter in pieces[index] if has_words else f"{pieces[index]} ":
            if not letter.isspace():
                word, start, end = word + letter, start if word else first, frame
            elif word:
                yield word, start, end
                word = ""
    if word:
        yield word, start, end
