"""A waveform for a text, in one call, as VITS and MMS give it."""

from collections.abc import Collection

from onnxship.core.errors import BadInput
from onnxship.data.row import Row, Unusable
from onnxship.gate.measures.signals import Sounds
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.readers.text import Text, TextReader
from onnxship.predict.text_to_speech import Speaker


class SpokenTextReader(TextReader):
    output_axes = ("num_samples",)
    long_inputs = 2
    fewest_tokens = 5  # The tokenizer drops what it cannot speak, so one word may leave no token.

    def check_files(self, names: Collection[str]) -> None:
        if self.config.get("num_speakers", 1) > 1:
            raise BadInput(
                f"{self.files.source} has several speakers, and {TextToSpeech.name} gives it none. "
                "Ship it as your own network that names one, with --factory."
            )
        super().check_files(names)

    def read(self, row: Row) -> Text:
        if not self.processor.tokenize(row.text("text")):
            raise Unusable(f"{row.where} has no letter that this model speaks. Give --data in its language.")
        return super().read(row)


class TextToSpeech(Head):
    name, aliases = "text-to-speech", ("text-to-audio",)
    reads = SpokenTextReader
    config_key = "speaking_rate"
    auto_model = "AutoModelForTextToWaveform"
    takes_fixed_shapes = False
    weight_names = ()
    outputs = ("waveform", "sequence_lengths")
    measure = Sounds()
    # Durations are rounded up to whole frames. Among many, two runtimes would round one differently.
    most_samples = 64
    predictor = Speaker
