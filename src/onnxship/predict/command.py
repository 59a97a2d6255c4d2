"""The command line: inputs as arguments or on standard input, and an answer a line, as JSON."""

import argparse
import inspect
import json
import sys
from contextlib import suppress
from typing import Any

from onnxship.predict.base import InputError, Predictor


def main(kind: type[Predictor], arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=kind.__doc__)
    parser.add_argument(
        "inputs", nargs="*", help="Texts, paths or JSON. Default: the lines of standard input."
    )
    parser.add_argument("--folder", help="The release. Default: the folder of this file.")
    parser.add_argument("--variant", help="Such as fp32 or int8. Default: the recommended one.")
    parser.add_argument("--threads", type=int, help="Default: one for each core.")
    parser.add_argument("--trust-remote-code", action="store_true", help="For a tokenizer of the author's.")
    own = [it for it in inspect.signature(kind.predict).parameters.values() if it.kind is it.KEYWORD_ONLY]
    for option in own:
        needed = option.default is option.empty
        default = "" if needed or option.default is None else f"Default: {option.default}"
        read = _text_or_json if "str" in str(option.annotation) else json.loads
        parser.add_argument(f"--{option.name.replace('_', '-')}", type=read, required=needed, help=default)
    given = {name: it for name, it in vars(parser.parse_intermixed_args(arguments)).items() if it is not None}
    inputs = given.pop("inputs", []) or (line.rstrip("\n") for line in sys.stdin)
    options = {it.name: given.pop(it.name) for it in own if it.name in given}
    try:
        model = kind(**given)
        for line in inputs:
            answer = model(_text_or_json(line), **options)
            print(json.dumps(answer, ensure_ascii=False, default=lambda array: array.tolist()), flush=True)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


def _text_or_json(text: str) -> Any:
    with suppress(ValueError):
        if text.startswith(("{", "[")):
            return json.loads(text)
    return text
