"""From whatever form a checkpoint has to a plain one: config.json, weights, and the processor's files."""

from __future__ import annotations

from onnxship.checkpoint.forms.adapter import is_adapter, merge_adapter
from onnxship.checkpoint.forms.assembly import with_processor
from onnxship.checkpoint.forms.quantized import refuse_quantized
from onnxship.checkpoint.forms.state_dict import rewrite_state_dict
from onnxship.checkpoint.forms.trainer import choose_checkpoint
from onnxship.checkpoint.origin import Origin, locate
from onnxship.settings import Settings


def open_source(settings: Settings) -> Origin:
    """A plain checkpoint is used where it lies. Any other form is written into the store as a plain one."""
    found = choose_checkpoint(locate(settings.source, settings.revision))
    refuse_quantized(found)
    if is_adapter(found, settings):
        return merge_adapter(found, settings)
    return rewrite_state_dict(found, settings) or with_processor(found, settings)
