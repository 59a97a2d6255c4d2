"""A waveform for a text."""

from typing import Any

from onnxship.predict.text import TextModel


class Speaker(TextModel):
    """Takes a text, and gives its samples with their rate."""

    def predict(self, inputs: list[Any]) -> list[dict[str, Any]]:
        rate = self.config["sampling_rate"]
        return [{"audio": self.outputs(given)["waveform"][0], "sampling_rate": rate} for given in inputs]
