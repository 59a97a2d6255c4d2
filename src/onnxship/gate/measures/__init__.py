"""How two answers are compared: one file for each kind of output."""

from typing import Annotated

from pydantic import Field

from onnxship.gate.measures.classes import ClassScores, TokenScores
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.gate.measures.label_sets import LabelSets
from onnxship.gate.measures.next_tokens import NextTokens
from onnxship.gate.measures.outputs import Outputs
from onnxship.gate.measures.scores import Scores
from onnxship.gate.measures.spans import Spans
from onnxship.gate.measures.spoken_words import SpokenWords
from onnxship.gate.measures.table_rows import TableRows
from onnxship.gate.measures.transcripts import Transcripts

AnyMeasure = Annotated[
    ClassScores
    | Embeddings
    | LabelSets
    | NextTokens
    | SpokenWords
    | Outputs
    | Scores
    | Spans
    | TableRows
    | TokenScores
    | Transcripts,
    Field(discriminator="kind"),
]

__all__ = [
    "AnyMeasure",
    "ClassScores",
    "Embeddings",
    "LabelSets",
    "NextTokens",
    "Outputs",
    "Scores",
    "Spans",
    "SpokenWords",
    "TableRows",
    "TokenScores",
    "Transcripts",
]
