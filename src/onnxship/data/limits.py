"""How large data may be. The limits turn a wrong file into a quick refusal; docs/inputs.md states them."""

from onnxship.core.errors import BadInput

FILE_BYTES = 16 << 30
ROW_LENGTH = 16 << 20
"""In characters or bytes, whichever the format counts. Audio and images embedded in a file are exempt."""
TEXT_LENGTH = 1_000_000
"""In characters, which is a long novel. A tokenizer needs about 270 bytes for each."""
PIXELS = 70_000_000
WORKBOOK_BYTES = 128 << 20
NESTING = 32


def too_long(where: str) -> BadInput:
    return BadInput(
        f"{where} is longer than the {ROW_LENGTH >> 20} MiB that a row may have. "
        "Put one sample in each row, and look for a quote that is never closed."
    )


def check_text(length: int, column: str, where: str) -> None:
    if length > TEXT_LENGTH:
        raise BadInput(
            f"{where}: '{column}' has {length:,} characters, and a text may have {TEXT_LENGTH:,}. "
            "The model reads only its start, so cut it or remove the row."
        )


def too_deep(where: str) -> BadInput:
    return BadInput(f"{where} is nested more than {NESTING} levels deep. Give each row flat columns.")
