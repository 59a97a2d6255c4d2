"""From a recording's samples: the normalised waveform, Whisper's log-mel, or Kaldi's filter banks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxship.core.tensors import MASK, Array
from onnxship.data import builtin, media
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.readers.sound import LONGEST_SECONDS
from onnxship.wrap.front import Front, Trial
from onnxship.wrap.graph import FLOAT, Nodes, Values

SAMPLES = "samples"
KALDI_FRAME, KALDI_HOP, KALDI_FFT, PRE_EMPHASIS = 400, 160, 512, 0.97


class SoundFront(Front):
    input = SAMPLES

    def __init__(self, task: HubTask) -> None:
        super().__init__(task, task.reader.processor)
        self._rate, self._fewest = self.processor.sampling_rate, task.reader.lengths.shortest
        ways = {
            ("n_fft", "hop_length", "n_samples", "mel_filters"): self._log_mel,
            ("num_mel_bins", "max_length", "do_normalize", "mean", "std"): self._filter_banks,
        }
        known = [way for names, way in ways.items() if all(hasattr(self.processor, it) for it in names)]
        if not (known or self.processor.feature_size == 1):
            raise self.unfit("its settings are neither those of a waveform, Whisper's log-mel nor AST's")
        self._features = known[0] if known else self._waveform

    def write(self, nodes: Nodes) -> Values:
        samples = nodes.input(SAMPLES, FLOAT, ["samples"])
        lacking = nodes.Max(nodes.Sub(self._fewest, nodes.length(samples)), 0)
        return self._features(nodes, nodes.Pad(samples, nodes.listed(0, lacking)))

    def trials(self) -> Iterator[Trial]:
        (speech,) = self.calls(Sample(builtin.speech(2.3, self._rate), builtin.WHERE))
        clips = {
            "a clip of speech": speech,
            "a quiet clip with an offset": speech / 100 + 0.01,
            "a very short clip": speech[self._rate : self._rate + 100],
            "a long clip": np.resize(speech, (LONGEST_SECONDS + 1) * self._rate),
            "silence": np.zeros_like(speech),
        }
        for what, clip in clips.items():
            padded = np.pad(clip, (0, max(self._fewest - len(clip), 0)))
            yield Trial(what, clip, self.task.reader.encode([Sample(padded, what)]).tensors)

    def calls(self, sample: Sample[Any]) -> list[Array]:
        return [
            media.read_audio(sample.input, sample.where, rate=self._rate, most_seconds=LONGEST_SECONDS)[0]
        ]

    def _waveform(self, nodes: Nodes, samples: ir.Value) -> Values:
        if getattr(self.processor, "do_normalize", False):
            exact, count = nodes.to_double(samples), nodes.to_double(nodes.length(samples))
            centred = nodes.Sub(exact, nodes.Div(nodes.ReduceSum(exact), count))
            variance = nodes.Div(nodes.ReduceSum(nodes.Mul(centred, centred)), count)
            samples = nodes.to_float(nodes.Div(centred, nodes.Sqrt(nodes.Add(variance, 1e-7))))
        row = nodes.Unsqueeze(samples, [0])
        return {"input_values": row, MASK: nodes.ones(nodes.Shape(row))}

    def _log_mel(self, nodes: Nodes, samples: ir.Value) -> Values:
        """Of one window, which is cut or filled with silence."""
        own, heard = self.processor, nodes.length(samples)
        window = nodes.Pad(nodes.Slice(samples, [0], [own.n_samples]), [0, own.n_samples])
        centred = nodes.Pad(nodes.Slice(window, [0], [own.n_samples]), [own.n_fft // 2] * 2, mode="reflect")
        hann = np.diag(np.hanning(own.n_fft + 1)[:-1])
        mels = _mel_powers(nodes, centred, hann, own.n_fft, own.hop_length, own.mel_filters)
        logs = nodes.Log(nodes.Max(nodes.Slice(mels, [0], [-1], [2]), np.float32(1e-10)))
        logs = nodes.Div(logs, np.float32(np.log(10)))
        floored = nodes.Max(logs, nodes.Sub(nodes.ReduceMax(logs), np.float32(8)))
        features = nodes.Div(nodes.Add(floored, np.float32(4)), np.float32(4))
        is_heard = nodes.Less(nodes.Range(0, own.n_samples, 1), heard)
        return {"input_features": features, MASK: nodes.Unsqueeze(is_heard, [0])}

    def _filter_banks(self, nodes: Nodes, samples: ir.Value) -> Values:
        """Each frame loses its mean, and is pre-emphasised. Missing frames are zeros."""
        from transformers.audio_utils import mel_filter_bank

        own, same = self.processor, np.eye(KALDI_FRAME)
        emphasis = same - PRE_EMPHASIS * same[np.maximum(np.arange(KALDI_FRAME) - 1, 0)]
        framing = np.hanning(KALDI_FRAME)[:, None] * emphasis @ (same - 1 / KALDI_FRAME)
        band, kaldi = (20, self._rate // 2), {"mel_scale": "kaldi", "triangularize_in_mel_space": True}
        filters = mel_filter_bank(KALDI_FFT // 2 + 1, own.num_mel_bins, *band, self._rate, **kaldi)
        heard = nodes.Slice(samples, [0], [KALDI_FRAME + (own.max_length - 1) * KALDI_HOP])
        mels = _mel_powers(nodes, heard, framing, KALDI_FFT, KALDI_HOP, filters)
        logs = nodes.Transpose(nodes.Log(nodes.Max(mels, np.finfo(np.float32).eps)), perm=[0, 2, 1])
        logs = nodes.Pad(logs, nodes.listed(0, 0, 0, 0, nodes.Sub(own.max_length, nodes.length(logs, 1)), 0))
        if own.do_normalize:
            logs = nodes.Div(nodes.Sub(logs, np.float32(own.mean)), np.float32(2 * own.std))
        return {"input_values": logs}


def _mel_powers(
    nodes: Nodes, samples: ir.Value, framing: Array, size: int, hop: int, filters: Array
) -> ir.Value:
    """As [1, mel, frame]. `framing` is what is done to a frame before its Fourier transform, as a matrix.

    Both are linear, and so make one convolution. ONNX's own STFT needs opset 17, and takes only a window.
    """
    spectra = np.fft.rfft(framing, size, axis=0)
    kernels = np.concatenate([spectra.real, spectra.imag])[:, None].astype(np.float32)
    parts = nodes.Conv(nodes.Unsqueeze(samples, [0, 1]), kernels, strides=[hop])
    return nodes.MatMul(np.tile(filters.T, 2).astype(np.float32), nodes.Mul(parts, parts))
