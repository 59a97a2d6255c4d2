"""Scoring the likeliest tokens again, with weights of 16 bits.

An output layer that is also the embedding table can be neither equalized nor rounded with GPTQ, since the
lookups read the same integers. Its errors go straight into the scores, and in Whisper they outweigh those of
all the decoder's other layers. But only the best few scores decide anything. So the int8 product picks a
shortlist, and the table keeps eight more bits of each weight, which are read only for those rows.
"""

from onnxship.core.graph_editing import Writer, append_to
from onnxship.quantize.recipes.layers import Layer
from onnxship.quantize.recipes.stored import Stored
from onnxship.quantize.recipes.weight_only import looked_up_rows

SHORTLIST = 32
"""Enough for a beam search, and for a generation config that rules the very best tokens out."""


def rescore(layer: Layer, stored: Stored) -> None:
    """Put the better scores into the layer's output, whatever is later written in the layer's place."""
    bias, last = layer.bias, append_to(layer.end, "Identity")
    writer, scores = Writer(last), last.inputs[0]
    _, best = writer.TopK(scores, [min(SHORTLIST, layer.features[0])], sorted=0, _outputs=2)
    rows = looked_up_rows(writer, layer, stored, best)
    exact = writer.Squeeze(writer.MatMul(rows, writer.Unsqueeze(layer.input, [-1])), [-1])
    if bias is not None:
        exact = writer.Add(exact, writer.Gather(bias, best))
    last.replace_input_with(0, writer.ScatterElements(scores, best, exact, axis=-1))
