"""A text's tokens, without the special ones, by the operators of onnxruntime-extensions."""

import json
import unicodedata
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from typing import Any

import onnx_ir as ir

from onnxship.core.graph_editing import END
from onnxship.core.store import remembered
from onnxship.runtimes.versions import EXTENSIONS
from onnxship.wrap.graph import Nodes

PRIVATE_PLANES = 0xF0000
GAP = "\x01"
"""A token of our own, which stands between the words. A tokenizer removes this character from a text."""


def word_pieces(nodes: Nodes, texts: Iterable[ir.Value], tokenizer: Any) -> Iterable[ir.Value]:
    """The operator's own rules know few accents and punctuation marks, and so it gets finished words."""
    backend, vocabulary = tokenizer.backend_tokenizer, tokenizer.get_vocab()
    rules = json.loads(backend.to_str())
    find = partial(_changed_characters, backend)
    changes = remembered([rules["normalizer"], rules["pre_tokenizer"]], find, force=False)
    dropped, blank = ([it for it, new in changes.items() if new == kind] for kind in ("", " "))
    whole = sorted(tokenizer.get_added_vocab(), key=len, reverse=True)
    changes |= {token: f" {token} " for token in whole}
    units = nodes.strings("(" + "|".join([*map(_escaped, whole), "."]) + ")")
    mapping = "\n".join(f"{old}\t{new}" for old, new in changes.items() if new.strip())
    unknown, operator = rules["model"]["unk_token"], {"_domain": EXTENSIONS}

    def replaced(text: ir.Value, pattern: str, new: str) -> ir.Value:
        return nodes.StringRegexReplace(text, nodes.strings(pattern), nodes.strings(new), **operator)

    for text in texts:
        text = replaced(replaced(text, _any_of(dropped), ""), _any_of(blank), " ")
        parts = nodes.StringRegexSplitWithOffsets(text, units, units, _outputs=4, **operator)[0]
        parts = nodes.StringMapping(parts, map=mapping, **operator)
        parts = nodes.Concat(nodes.strings(f"{GAP} "), parts, nodes.strings(" "), axis=0)
        words = replaced(nodes.StringJoin(parts, nodes.strings(""), [0], **operator), " +", f" {GAP} ")
        ids = nodes.BertTokenizer(
            words,
            vocab_file="\n".join([*sorted(vocabulary, key=vocabulary.get), GAP]),
            do_basic_tokenize=0,
            suffix_indicator=rules["model"]["continuing_subword_prefix"],
            **{f"{role}_token": unknown for role in ("unk", "sep", "pad", "cls", "mask")},
            _outputs=3,
            **operator,
        )[0]
        yield _unknown_as_a_whole(nodes, nodes.Slice(ids, [1], [-1]), vocabulary[unknown], len(vocabulary))


def subwords(nodes: Nodes, texts: Iterable[ir.Value], tokenizer: Any) -> Iterable[ir.Value]:
    """Byte-level BPE, which the operator reads from tokenizer.json."""
    config = {**tokenizer.special_tokens_map, "tokenizer_class": "GPT2Tokenizer"}
    config |= {"add_bos_token": False, "add_eos_token": False}
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    for ours in ("post_processor", "truncation", "padding"):
        del rules[ours]
    files = {"tokenizer_config": json.dumps(config), "tokenizer_vocab": json.dumps(rules)}
    for text in texts:
        yield nodes.Reshape(nodes.HfJsonTokenizer(text, _domain=EXTENSIONS, **files), [-1])


def _changed_characters(backend: Any) -> dict[str, str]:
    """What the tokenizer makes of each character inside a word, with a space where it starts a new word."""
    changes = {}
    for old in map(chr, range(PRIVATE_PLANES)):
        if unicodedata.category(old) not in ("Cn", "Cs"):
            text = backend.normalizer.normalize_str(f"0{old}0") if backend.normalizer else f"0{old}0"
            words = backend.pre_tokenizer.pre_tokenize_str(text)
            if (new := " ".join(word for word, _ in words)[1:-1]) != old or old == " ":
                changes[old] = new
    return changes


def _unknown_as_a_whole(nodes: Nodes, ids: ir.Value, unknown: int, gap: int) -> ir.Value:
    """The operator keeps a word's first pieces if its end is unknown. The tokenizer does not.

    `ids` start and end with a gap.
    """
    own, following = nodes.Slice(ids, [0], [-1]), nodes.Slice(ids, [1], [END])
    is_last = nodes.Equal(following, gap)
    is_spoilt = nodes.Equal(nodes.Compress(own, is_last), unknown)
    word = nodes.CumSum(nodes.to_int(is_last), 0, exclusive=1)
    is_dropped = nodes.Or(nodes.Equal(own, gap), nodes.And(nodes.Gather(is_spoilt, word), nodes.Not(is_last)))
    return nodes.Compress(own, nodes.Not(is_dropped))


def _escaped(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _any_of(characters: list[str]) -> str:
    """A regular expression for these sorted characters, as ranges."""
    runs = groupby(enumerate(characters), key=lambda item: ord(item[1]) - item[0])
    ranges = ([character for _, character in run] for _, run in runs)
    return "[" + "".join(f"{_escaped(it[0])}-{_escaped(it[-1])}" for it in ranges) + "]"
