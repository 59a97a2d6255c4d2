"""A model as its own library runs it: on the user's checkpoint, and with none of the release's files."""

from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import transformers
from PIL import Image
from transformers.image_utils import load_image

from onnxship.core.manifest import PREDICTOR
from onnxship.core.tensors import MASK, Array, Tensors
from onnxship.data.row import Row
from onnxship.export.network import Exportable
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample, in_model_types, is_timm
from onnxship.pipelines.readers.sentence_text import SentenceReader
from onnxship.predict.base import Predictor
from onnxship.predict.choices import Chooser
from onnxship.predict.fill_mask import MaskFiller
from onnxship.predict.maps import MaskMaker
from onnxship.predict.pages import PageTagger
from onnxship.predict.picture import PersonModel, PictureModel
from onnxship.predict.picture_chat import PictureChat
from onnxship.predict.prompts import POOLING_MASK, without_prompt
from onnxship.predict.sound import SoundModel
from onnxship.predict.text import TextModel
from onnxship.predict.zero_shot_pictures import LabelledPictureModel

MEASURED_HOPS = 96
"""Of 10 ms, as a rule. Every usual subsampling divides this."""


@dataclass
class Library:
    task: HubTask
    model: Exportable
    kind: type[Predictor]
    """The release's predictor, which says what the inputs and the answers are."""
    settings: dict[str, Any]
    """That predictor's."""

    def load(self, auto_class: str, folder: Path | None = None, **options: Any) -> Any:
        options |= {"trust_remote_code": self.task.settings.trust_remote_code, "local_files_only": True}
        return getattr(transformers, auto_class).from_pretrained(folder or self.task.files.folder, **options)

    @property
    def is_replaced(self) -> bool:
        """Whether `--include` puts a file of the user's in the predictor's place."""
        return any(path.name == PREDICTOR for path in self.task.files.include)

    @cached_property
    def tokenizer(self) -> Any:
        """It cuts where the release says that it does."""
        length = self.task.reader.max_length
        return self.load("AutoTokenizer", None, **{"model_max_length": length} if length else {})

    @cached_property
    def image_processor(self) -> Any:
        return self.load("AutoImageProcessor", backend="pil")

    @cached_property
    def extractor(self) -> Any:
        return self.load("AutoFeatureExtractor")

    @cached_property
    def processor(self) -> Any:
        processor = self.load("AutoProcessor")
        processor.image_processor = self.image_processor
        return processor

    @property
    def processors(self) -> list[Any]:
        """What the predictor loads by transformers, other than a tokenizer."""
        if self.kind is PictureChat:
            return [self.processor, self.image_processor]
        if issubclass(self.kind, PictureModel):
            return [self.image_processor]
        return [self.extractor] if issubclass(self.kind, SoundModel) else []

    @cached_property
    def pipeline(self) -> Any:
        parts = {}
        if issubclass(self.kind, PictureModel):
            parts["image_processor"] = self.image_processor
        if issubclass(self.kind, SoundModel):
            parts["feature_extractor"] = self.extractor
        if "tokenizer" in self.settings or "frame_samples" in self.settings:
            parts["tokenizer"] = self.tokenizer
        return transformers.pipeline(self.task.name, model=self.model.original, device="cpu", **parts)

    @property
    def pipeline_has_times(self) -> bool:
        """Whether a CTC model's config states its true step, by which the pipeline times and chunks."""
        stated = getattr(getattr(self.model.original, "config", None), "inputs_to_logits_ratio", 0)
        return stated == self.settings.get("frame_samples")

    @property
    def sentence_reader(self) -> SentenceReader | None:
        """If the checkpoint is one of sentence-transformers'."""
        reader = self.task.reader
        return reader if isinstance(reader, SentenceReader) and reader.sentence.modules else None

    @cached_property
    def sentence_model(self) -> Any:
        import sentence_transformers

        assert self.sentence_reader
        kind = "CrossEncoder" if self.sentence_reader.is_cross_encoder else "SentenceTransformer"
        options = {"trust_remote_code": self.task.settings.trust_remote_code, "local_files_only": True}
        model = getattr(sentence_transformers, kind)(str(self.task.files.folder), device="cpu", **options)
        if length := self.task.reader.max_length:
            model.max_seq_length = length
        return model.float()

    # Raw input

    def picture(self, file: bytes) -> Image.Image:
        picture = load_image(Image.open(BytesIO(file)))
        return picture.convert("L") if self.task.head.config.get("num_channels") == 1 else picture

    def samples(self, file: bytes) -> Array:
        """As librosa and `datasets` load a clip. transformers itself would need ffmpeg or torchaudio."""
        samples, rate = soundfile.read(BytesIO(file), dtype="float32", always_2d=True)
        mono, wanted = samples.mean(axis=1), self.extractor.sampling_rate
        return mono if rate == wanted else soxr.resample(mono, rate, wanted)

    def texts(self, given: Any) -> tuple[str, str | None]:
        first, second = (given, None) if isinstance(given, str) else given.values()
        return first.replace(
            "[MASK]", self.tokenizer.mask_token
        ) if self.kind is MaskFiller else first, second

    # The processor and the model

    def outputs(self, given: Any) -> Tensors:
        return self.model.networks[0](self.tensors(given))

    def frame_samples(self) -> int | None:
        """How many samples a frame of the logits stands for. None if the model has no even step.

        Two lengths are compared, since a clip's edges gain or lose a few frames.
        """
        rate = self.extractor.sampling_rate
        more = MEASURED_HOPS * getattr(self.extractor, "hop_length", rate // 100)
        clips = (np.sin(np.arange(length, dtype=np.float32)) for length in (rate, rate + more))
        short, long = (self.model.networks[0](self.features(it))["logits"].shape[1] for it in clips)
        return None if more % (long - short) else more // (long - short)

    def features(self, samples: Array) -> Tensors:
        rate = self.extractor.sampling_rate
        return in_model_types(self.extractor(samples, sampling_rate=rate, return_tensors="np"))

    def tensors(self, given: Any) -> Tensors:
        kind, options = self.kind, self.kind.example_options
        made: Any
        if issubclass(kind, SoundModel):
            made = self.features(self.samples(given))
        elif kind is MaskMaker:
            made = self.processor(
                self.picture(given), input_points=[[options["points"]]], return_tensors="pt"
            )
        elif issubclass(kind, PictureModel):
            made = self._of_picture(self.picture(given))
        elif issubclass(kind, TextModel) and kind not in (Chooser, PageTagger):
            made = self._of_texts(*self.texts(given))
        else:  # No library says how these rows become tensors.
            reader = self.task.reader
            row = Row(given if isinstance(given, dict) else {reader.columns[0]: given}, "A raw input")
            made = reader.encode([Sample(reader.read(row), row.where)]).tensors
        return in_model_types({name: np.asarray(array) for name, array in made.items()})

    def _of_picture(self, picture: Image.Image) -> Any:
        boxes = {"boxes": [[[0, 0, *picture.size]]]} if self.kind is PersonModel else {}
        as_kind = "pt" if is_timm(self.task.head.config) else "np"
        made = dict(self.image_processor([picture], return_tensors=as_kind, **boxes))
        if issubclass(self.kind, LabelledPictureModel):
            texts = list(map(self.kind.template.format, self.kind.example_options["candidate_labels"]))
            padding = "longest" if MASK in self.tokenizer.model_input_names else "max_length"
            made |= self.tokenizer(texts, padding=padding, truncation=True, return_tensors="np")
        return made

    def _of_texts(self, first: str, second: str | None) -> Any:
        length, mask = self.task.reader.max_length, {"return_attention_mask": True}
        if reader := self.sentence_reader:  # Without that library, only our reader knows its settings.
            prompt, prompting, tokenizer = reader.sentence.prompt, reader.prompting, reader.processor
            tokens = prompting.tokenize(tokenizer, prompt, first, second, length, **mask)
            skipped = prompting.prompt_length(tokenizer, prompt, tokenizer.all_special_ids)
            tokens[POOLING_MASK] = without_prompt(np.array([tokens[MASK]]), skipped)[0]
        else:
            tokens = self.tokenizer(first, second, truncation=bool(length), **mask)
        if not tokens["input_ids"]:
            raise ValueError("the text gives no token")
        return {name: [values] for name, values in tokens.items()}
