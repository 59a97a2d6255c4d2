"""What the model's own library answers to a few raw rows, and to awkward inputs.

Where it gives no final answer, or cannot run here, the outputs of its processor and model stand in.
"""

import logging
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from onnxship.core import progress
from onnxship.core.manifest import PREDICTOR
from onnxship.data import builtin
from onnxship.export.network import as_torch
from onnxship.export.prediction.generating import generated, rules_not_applied
from onnxship.export.prediction.library import Library
from onnxship.gate.answers import TIED_SCORES, RawVector, as_json
from onnxship.gate.measures.transcripts import Transcripts
from onnxship.pipelines.readers.sentence_folder import SENTENCE
from onnxship.pipelines.selection import Selection, raw_texts
from onnxship.predict.alphabet import SILENT_TOKEN
from onnxship.predict.audio_classification import AudioClassifier
from onnxship.predict.base import Predictor
from onnxship.predict.boxes import Detector
from onnxship.predict.ctc import CtcTranscriber
from onnxship.predict.embeddings import TextEmbedder
from onnxship.predict.entities import Tagger
from onnxship.predict.fill_mask import MaskFiller
from onnxship.predict.generation import Generator
from onnxship.predict.image_classification import ImageClassifier
from onnxship.predict.labels import Classifier, WithLabels, ranked
from onnxship.predict.maps import DepthEstimator, Segmenter
from onnxship.predict.text import TextModel
from onnxship.predict.text_classification import TextClassifier
from onnxship.predict.zero_shot_pictures import ZeroShotDetector, ZeroShotImageClassifier
from onnxship.predict.zero_shot_text import ZeroShotClassifier

TEXTS, OTHER_INPUTS = 4, 1
"""How many built-in samples are asked, and as many of the user's rows."""
LONGEST_ROW, ROWS_SEARCHED = 1000, 16
FEWEST_BOXES, MOST_BOXES = 3, 10
CHUNKED_SECONDS, CHUNK_SECONDS = 5, 3
"""Short chunks show that they are joined rightly, at a tenth of the cost."""
BY_OUTPUTS = "the processor and the model"
Options = dict[str, Any]
CHECKED_WITH: dict[type[Predictor], Options] = {
    Classifier: {"top_k": None},
    Generator: {"max_new_tokens": 12},
    Detector: {"threshold": 0.0},
    ZeroShotDetector: {"threshold": 0.0},
}


class RawInput(NamedTuple):
    what: str
    given: Any
    public: bool = True
    options: Options = {}  # noqa: RUF012
    awkward: bool = False


def raw_answers(library: Library, selection: Selection) -> tuple[list[RawVector], list[str]]:
    """The vectors, and what is not tested for want of one."""
    if library.kind is Predictor or library.settings.get("own_code") or library.is_replaced:
        return [], [f"{PREDICTOR} from raw input"]
    vectors, unanswered = [], []
    for raw in progress.track(list(_raw_inputs(library, selection)), "asking the model's own library"):
        if vector := attempt(final_answer, library, raw) or attempt(_outputs, library, raw):
            vectors.append(vector)
        elif raw.public:
            unanswered.append(raw.what)
    untested = [f"{PREDICTOR} on {what}, which the library fails on" for what in dict.fromkeys(unanswered)]
    if vectors and _asking(library) and all(vector.call == "outputs" for vector in vectors):
        untested.append(
            f"{PREDICTOR}'s last step, from the outputs to the answer: the library's does not run here"
        )
    if issubclass(library.kind, Generator) and (rules := list(rules_not_applied(library.model.original))):
        untested.append(f"{' and '.join(rules)}, which {PREDICTOR} does not apply")
    return vectors, untested if vectors else [f"{PREDICTOR} from raw input: the library does not run here"]


def _raw_inputs(library: Library, selection: Selection) -> Iterator[RawInput]:
    task, reader = library.task, library.task.reader
    count = TEXTS if reader.modality == "text" else OTHER_INPUTS
    if not selection.evidence.builtin:
        short = (it for it in selection.held_out[:ROWS_SEARCHED] if len(str(raw_texts(it))) <= LONGEST_ROW)
        for given in islice(filter(None, map(reader.as_given, short)), count):
            yield RawInput("a row of the data", given, public=False)
    for row in islice(reader.builtin_rows(), count):
        if sample := attempt(task.read, row):
            yield RawInput("a built-in sample", reader.as_given(sample))
    yield from (RawInput(what, given, awkward=True) for what, given in reader.awkward_inputs().items())
    if library.pipeline_has_times and not task.settings.fixed_shapes:
        recording = builtin.speech(CHUNKED_SECONDS, library.extractor.sampling_rate)
        yield RawInput(
            "a recording in chunks", recording, options={"chunk_length_s": CHUNK_SECONDS}, awkward=True
        )


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """None if it fails. That is the library's limit, and no fault of the model."""
    try:
        return function(*arguments)
    except MemoryError:
        raise
    except Exception:
        logging.getLogger("onnxship").info("The library gave no answer", exc_info=True)
        return None


def final_answer(library: Library, raw: RawInput) -> RawVector | None:
    """In the form of the predictor's. None if the library gives none."""
    if (asking := _asking(library)) is None:
        return None
    (name, ask), kind = asking, library.kind
    options = kind.example_options | raw.options
    options |= next((own for base, own in CHECKED_WITH.items() if issubclass(kind, base)), {})
    if issubclass(kind, TextModel):
        library.tensors(raw.given)  # It fails where a text gives no token, which padding would hide.
    with torch.no_grad(), progress.running_samples():
        answer = ask(library, raw.given, **options)
    if "threshold" in options:
        options["threshold"] = _clear_threshold([it["score"] for it in answer])
        answer = [it for it in answer if it["score"] > options["threshold"]]
    return _vector(raw, options=options | _without_n_grams(library), library=name, expected=as_json(answer))


def _clear_threshold(scores: list[float]) -> float:
    """One that keeps a few boxes, even of a drawn picture, and that no score is close to."""
    best = sorted(scores, reverse=True)[FEWEST_BOXES - 1 : MOST_BOXES + 1]
    gap, lower = max(((high - low, low) for high, low in pairwise(best)), default=(0, 0))
    return lower + gap / 2 if gap > TIED_SCORES * lower else 0.0


def _outputs(library: Library, raw: RawInput) -> RawVector | None:
    if issubclass(library.kind, Generator):
        return None
    vector = _vector(raw, call="outputs", library=BY_OUTPUTS, expected=as_json(library.outputs(raw.given)))
    vector.options = library.kind.example_options | _without_n_grams(library)
    if isinstance(measure := library.task.measure, Transcripts):
        vector.labels = measure.pieces
    elif issubclass(library.kind, WithLabels):
        vector.labels = library.settings.get("labels") or list(library.task.head.labels)
    return vector


def _without_n_grams(library: Library) -> Options:
    """Their decoder needs NumPy 1, and so cannot be installed beside onnxship."""
    return {"language_model": False} if library.settings.get("has_language_model") else {}


def _vector(raw: RawInput, **fields: Any) -> RawVector:
    return RawVector(
        what=raw.what, input=as_json(raw.given), public=raw.public, awkward=raw.awkward, **fields
    )


def _asking(library: Library) -> tuple[str, Callable[..., Any]] | None:
    if library.model.original is None:
        return None
    if issubclass(library.kind, Generator):
        return "generate()", generated
    if library.kind is CtcTranscriber and library.model.original.can_generate():
        return "generate()", _generated_transcript
    if library.sentence_reader and library.kind in (TextEmbedder, TextClassifier):
        head = library.task.head
        # It also has kinds of model, and activations, whose answers predict.py does not repeat.
        is_plain = library.settings.get("output", SENTENCE) == SENTENCE and "MaskedLM" not in head.auto_model
        has_it = is_plain and not head.untested and find_spec("sentence_transformers")
        return ("sentence-transformers", _by_sentence_transformers) if has_it else None
    return ("transformers.pipeline", PIPELINES[library.kind]) if library.kind in PIPELINES else None


def _by_sentence_transformers(library: Library, given: Any, **_: Any) -> Any:
    if library.kind is TextEmbedder:
        return library.sentence_model.encode(given, show_progress_bar=False)
    scores = library.sentence_model.predict([list(given.values())], show_progress_bar=False)
    return ranked(library.task.head.labels, np.ravel(scores))


def _text_classes(library: Library, given: Any, **options: Any) -> Any:
    if length := library.task.reader.max_length:
        options |= {"truncation": True, "max_length": length}
    if library.task.settings.fixed_shapes:
        options["padding"] = "max_length"
    return library.pipeline([given], **options)[0]


def _text_labels(library: Library, given: str, **options: Any) -> Any:
    config = library.model.original.config  # The pipeline goes by label2id, which is often out of date.
    config.label2id = {label: index for index, label in config.id2label.items()}
    answer = library.pipeline(given, **options)
    return ranked(answer["labels"], np.array(answer["scores"]))


def _entities(library: Library, given: str) -> Any:
    return library.pipeline(given, aggregation_strategy="simple")


def _masked_tokens(library: Library, given: str) -> Any:
    def without_sequence(found: Any) -> Any:
        if isinstance(found, list):
            return list(map(without_sequence, found))
        return {name: value for name, value in found.items() if name != "sequence"}

    cut = {"truncation": bool(library.task.reader.max_length)}
    return without_sequence(library.pipeline(library.texts(given)[0], tokenizer_kwargs=cut))


def _of_picture(library: Library, given: bytes, **options: Any) -> Any:
    if "top_k" in options:
        options["top_k"] = len(library.task.head.labels)
    return library.pipeline(library.picture(given), **options)


def _depths(library: Library, given: bytes) -> Any:
    return {"predicted_depth": _of_picture(library, given)["predicted_depth"].numpy()}


def _regions(library: Library, given: bytes) -> Any:
    regions = _of_picture(library, given, subtask="semantic")
    return [{"label": it["label"], "mask": np.asarray(it["mask"]) > 0} for it in regions]


def _sound_classes(library: Library, given: bytes, **_: Any) -> Any:
    """The pipeline would take a single score through a softmax, which always gives 1."""
    count, is_plain = len(library.task.head.labels), not library.task.head.config.get("problem_type")
    function = {"function_to_apply": "sigmoid"} if count == 1 and is_plain else {}
    return library.pipeline(library.samples(given), top_k=count, **function)


def _transcript(library: Library, given: bytes, **options: Any) -> Any:
    has_times = library.pipeline_has_times and getattr(library.task.measure, "has_words", False)
    library.tokenizer.clean_up_tokenization_spaces = False
    answer = library.pipeline(
        library.samples(given), return_timestamps="word" if has_times else None, **options
    )
    text = _spoken(answer["text"])
    if not has_times or [it["text"] for it in answer["chunks"]] != text.split():
        return {"text": text}
    return {"text": text, "chunks": answer["chunks"]}


def _generated_transcript(library: Library, given: bytes, **_: Any) -> Any:
    """Unlike the pipeline, a CTC model's `generate()` leaves out a last frame that its mask hides."""
    (tokens,) = library.model.original.generate(**as_torch(library.tensors(given)))
    return {"text": _spoken(library.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))}


def _spoken(text: str) -> str:
    """Without the marks of a sentence's start and end, which are no words."""
    return " ".join(SILENT_TOKEN.sub("", text).split())


PIPELINES: dict[type[Predictor], Callable[..., Any]] = {
    TextClassifier: _text_classes,
    ZeroShotClassifier: _text_labels,
    Tagger: _entities,
    MaskFiller: _masked_tokens,
    ImageClassifier: _of_picture,
    ZeroShotImageClassifier: _of_picture,
    Detector: _of_picture,
    ZeroShotDetector: _of_picture,
    DepthEstimator: _depths,
    Segmenter: _regions,
    AudioClassifier: _sound_classes,
    CtcTranscriber: _transcript,
}
