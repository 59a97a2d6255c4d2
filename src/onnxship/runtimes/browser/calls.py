"""For each class of predict.py: how transformers.js is asked the same, and how its answer is compared.

Its pipelines are used where they can give the right answer, and otherwise a script of `examples/`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.core.model_files import read_json
from onnxship.predict.base import SETTINGS_FILE
from onnxship.predict.labels import ACTIVATIONS, class_names, ranked
from onnxship.predict.zero_shot_pictures import CAPTION

PHOTO, SPEECH = "photo.jpg", "speech.wav"
"""Where the page has an input's file. A browser tells the format by the content."""
Options = dict[str, Any]


def _as_it_is(answer: Any) -> Any:
    return answer


@dataclass(frozen=True)
class Call:
    arguments: Callable[[Any, Options], list[Any] | None]
    """From a test vector's input, with `file` for a file, and its options. None if it takes no such input."""
    task: str | None = None
    script: str | None = None
    file: str | None = None
    read: Callable[[Any], Any] = _as_it_is
    """Turns its answer into one of predict.py's."""
    compared: Callable[[Any], Any] = _as_it_is
    """The part of such an answer that both give."""


def call_for(folder: Path, task: str) -> Call | None:
    """None where we have no example."""
    settings, config = read_json(folder / SETTINGS_FILE), read_json(folder / "config.json")
    match settings.get("predictor"):
        case "TextClassifier":
            return _classifying(folder, settings, config)
        case "TextEmbedder":
            return Call(_for_text_model(folder, settings, settings["output"]), script="text_model.js")
        case "ZeroShotClassifier":
            return Call(lambda text, it: [text, it["candidate_labels"]], task, read=_ranked_labels)
        case "Tagger":
            return Call(lambda text, _: [text], task, read=_grouped, compared=_only("entity_group", "score"))
        case "MaskFiller":
            mask = settings["tokenizer"]["mask_token"]
            return Call(lambda it, _: [it.replace("[MASK]", mask)], task, compared=_only("token", "score"))
        case "Answerer":
            return Call(lambda pair, _: list(pair.values()), task, compared=_span)
        case "Speaker":
            return Call(lambda text, _: [text], task)
        case "ImageClassifier":
            return Call(_with_options(), task, file=PHOTO)
        case "ZeroShotImageClassifier":
            return Call(_with_labels(hypothesis_template=CAPTION), task, file=PHOTO)
        case "Detector":
            size = read_json(folder / "preprocessor_config.json").get("size")
            is_limited = isinstance(size, dict) and size.get("shortest_edge") and size.get("longest_edge")
            script = "detection.js" if is_limited else None
            return Call(_with_options(threshold=0.5), task, script, PHOTO, read=_best_first)
        case "ZeroShotDetector":
            return Call(_with_labels(threshold=0.1), task, file=PHOTO, read=_best_first)
        case "DepthEstimator":
            return Call(_with_options(), task, file=PHOTO, compared=_only("predicted_depth"))
        case "Segmenter":
            return Call(_with_options(), task, file=PHOTO, read=_regions)
        case "Upscaler":
            return Call(_with_options(), task, file=PHOTO, compared=_shades)
        case "MaskMaker":
            return Call(_with_options(), script="masks.js", file=PHOTO, read=_best_masks)
        case "PictureModel":
            return Call(lambda url, _: [url], script="picture_model.js", file=PHOTO, read=_first_row)
        case "AudioClassifier":
            return Call(_with_options(), task, file=SPEECH)
        case "CtcTranscriber":
            return Call(lambda url, _: [url], task, file=SPEECH, compared=_words("text"))
        case "Transcriber" | "TextGenerator" | "Captioner" | "PictureChat":
            return _generating(folder, settings, task)
    return None


def _classifying(folder: Path, settings: Options, config: Options) -> Call:
    """The pipeline puts all scores through a softmax, unless the model is one of several labels."""
    labels, is_regression = class_names(config), config.get("problem_type") == "regression"
    if "activation" not in settings and len(labels) > 1 and not is_regression:
        return Call(lambda it, options: [it, options] if isinstance(it, str) else None, "text-classification")
    activation = ACTIVATIONS[settings.get("activation", "identity" if is_regression else "sigmoid")]
    return Call(
        _for_text_model(folder, settings, "logits"),
        script="text_model.js",
        read=lambda logits: ranked(settings.get("labels") or labels, activation(logits)),
    )


def _generating(folder: Path, settings: Options, task: str) -> Call:
    """As the test vectors were made: greedily, and with a text cut at its limit and not made to end."""
    rules, decoding = read_json(folder / "generation_config.json"), settings["decoding"]
    greedy = {"do_sample": False, "num_beams": 1, "forced_eos_token_id": None}
    own = {name: value for name, value in greedy.items() if rules.get(name, value) != value}
    text = _words("generated_text")
    match settings["predictor"]:
        case "Transcriber":
            # Without it, all after the first window is dropped.
            if window := read_json(folder / "preprocessor_config.json").get("chunk_length"):
                own["chunk_length_s"] = window
            script = "whisper.js" if (decoding["speech"] or {}).get("languages") else None
            return Call(_with_options(**own), task, script, SPEECH, compared=_words("text"))
        case "Captioner":
            return Call(_with_options(**own), task, file=PHOTO, read=_reply, compared=text)
        case "PictureChat":
            return Call(
                lambda given, options: [given["image"], given["messages"], options | own],
                script="picture_chat.js",
                file=PHOTO,
                compared=text,
            )
    if decoding["encoder"]:
        return Call(_with_options(**own), "text2text-generation", read=_reply, compared=text)
    # By default it leaves out the token with which many models' texts must start.
    prompting = {"add_special_tokens": True, "return_full_text": False}
    return Call(_with_options(**own, **prompting), task, read=_reply, compared=text)


# The arguments


def _with_options(**more: Any) -> Callable[[Any, Options], list[Any]]:
    return lambda given, options: [given, more | options] if options or more else [given]


def _with_labels(**more: Any) -> Callable[[Any, Options], list[Any]]:
    def arguments(given: Any, options: Options) -> list[Any]:
        settings = more | options
        return [given, settings.pop("candidate_labels"), settings]

    return arguments


def _for_text_model(folder: Path, settings: Options, output: str) -> Callable[[Any, Options], list[Any]]:
    own: Options = {"output": output}
    if prompting := settings.get("prompting"):
        prompts = read_json(folder / "config_sentence_transformers.json")
        if prompt := (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")):
            own["prompt"] = prompt
        if not prompting["add_special_tokens"]:
            own["add_special_tokens"] = False

    def arguments(given: Any, _: Options) -> list[Any]:
        if isinstance(given, str):
            return [given, own]
        first, second = given.values()
        return [first, {"text_pair": second} | own]

    return arguments


# Reading an answer


def _ranked_labels(answer: Any) -> Any:
    return ranked(answer["labels"], np.array(answer["scores"], float))


def _grouped(tokens: Any) -> Any:
    """It tags tokens, which are joined here as predict.py joins them."""
    groups: list[list[Any]] = []
    for token in tokens:
        token["kind"] = token["entity"].removeprefix("B-").removeprefix("I-")
        last = groups[-1][-1] if groups and not token["entity"].startswith("B-") else None
        if last and (last["kind"], last["index"] + 1) == (token["kind"], token["index"]):
            groups[-1].append(token)
        else:
            groups.append([token])
    return [
        {
            "entity_group": group[0]["entity"].split("-", 1)[-1],
            "score": np.mean([it["score"] for it in group]),
        }
        for group in groups
    ]


def _regions(regions: Any) -> Any:
    return [{"label": it["label"], "mask": it["mask"][..., 0] > 0} for it in regions]


def _best_first(found: Any) -> Any:
    return sorted(found, key=lambda it: -it["score"])


def _best_masks(masks: Any) -> Any:
    return [it | {"mask": it["mask"] > 0} for it in _best_first(masks)]


def _first_row(outputs: Any) -> Any:
    return {name: output[0] for name, output in outputs.items()}


def _reply(answers: Any) -> Any:
    text = answers[0]["generated_text"]
    return {"generated_text": text if isinstance(text, str) else text[-1]["content"]}


# What is compared


def _only(*names: str) -> Callable[[Any], Any]:
    def part(answer: Any) -> Any:
        return list(map(part, answer)) if isinstance(answer, list) else {name: answer[name] for name in names}

    return part


def _words(name: str) -> Callable[[Any], Any]:
    return lambda answer: answer[name].split()


def _span(answer: Any) -> str:
    """It decodes the span's tokens, and so has neither the context's case nor its spaces."""
    return "".join(answer["answer"].lower().split())


def _shades(pixels: Any) -> Any:
    """As floats, since the least noise rounds a pixel the other way."""
    return pixels | {"values": list(map(float, pixels["values"]))}
