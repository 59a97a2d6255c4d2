"""A waveform for a text, in one call, as VITS and MMS give it."""

from collections.abc import Collection, Mapping
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.tensors import Array
from onnxship.data.row import Row, Unusable
from onnxship.gate.measures.sounds import Sounds
from onnxship.pipelines.base.hub_task import Encoded, Lengths, Sample
from onnxship.pipelines.base.text import Text, TextTask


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
    # Durations are rounded up to whole frames. Among many, two runtimes would round one differently.
    most_samples = 64
    usage_output = 'print(outputs["waveform"].shape[1] / config.sampling_rate, "seconds")'

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        return "speaking_rate" in config

    def check_files(self, names: Collection[str]) -> None:
        if self.config.get("num_speakers", 1) > 1:
            raise BadInput(
                f"{self.files.source} has several speakers, and {self.name} gives it none. "
                "Ship it as your own network that names one, with --factory."
            )
        super().check_files(names)

    def read(self, row: Row) -> Sample[Text]:
        if not self.processor.tokenize(row.text("text")):
            raise Unusable(f"{row.where} has no letter that this model speaks. Give --data in its language.")
        return super().read(row)

    @property
    def lengths(self) -> Lengths:
        """The tokenizer drops what it cannot speak, so one word may leave no token."""
        return self.lengths_from(5)

    def real_positions(self, batch: Encoded, output: Array) -> Array | None:
        return None
