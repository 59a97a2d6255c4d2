"""A waveform for a text, in one call, as VITS and MMS give it."""

from collections.abc import Mapping
from typing import Any

from onnxship.core.tensors import Array
from onnxship.gate.measures.sounds import Sounds
from onnxship.pipelines.base.hub_task import Encoded
from onnxship.pipelines.base.text import TextTask


class TextToSpeech(TextTask):
    name, aliases = "text-to-speech", ("text-to-audio",)
    architectures = ()
    auto_model = "AutoModelForTextToWaveform"
    takes_fixed_shapes = False
    head = ()
    outputs = ("waveform", "sequence_lengths")
    output_axes = ("num_samples",)
    measure = Sounds()
    long_inputs = 2
    usage_output = 'print(outputs["waveform"].shape[1] / config.sampling_rate, "seconds")'

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        return "speaking_rate" in config

    @property
    def untested(self) -> list[str]:
        several = self.config.get("num_speakers", 1) > 1
        return [*super().untested, *["a choice of speaker: the file takes none"] * several]

    def real_positions(self, batch: Encoded, output: Array) -> Array | None:
        return None
