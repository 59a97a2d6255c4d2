"""What transformers' own `generate()` writes for a raw input, greedily."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from onnxship.export.prediction.library import Library
from onnxship.predict.captions import Captioner
from onnxship.predict.picture_chat import PictureChat
from onnxship.predict.transcription import Transcriber

NOT_APPLIED = {
    "sequence_bias": None,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "stop_strings": None,
    "guidance_scale": None,
    "watermarking_config": None,
}
"""The rules of a generation config that predict.py lacks, each with the value that switches it off."""
GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "penalty_alpha": None}
# A text that reaches its limit is cut there, and is not made to end.
GREEDY |= {"forced_eos_token_id": None, "return_dict_in_generate": False, "use_cache": True}


def rules_not_applied(model: Any) -> Iterator[str]:
    config = model.generation_config
    return (name for name, off in NOT_APPLIED.items() if getattr(config, name, None) not in (None, off))


def generated(library: Library, given: Any, max_new_tokens: int) -> dict[str, str]:
    model, inputs = library.model.original, _inputs(library, given)
    start = len(library.settings["prompt"]) or inputs["input_ids"].shape[1]
    most = min(max_new_tokens, (library.settings["positions"] or start + max_new_tokens) - start)
    if most < 1 or not start:
        raise ValueError("the prompt is empty, or leaves no room")
    whisper = _for_whisper(model)
    # Any other model generates the token that is forced after its start, and counts it.
    most += 0 if whisper else len(library.settings["prompt"][1:])
    own = model.generation_config
    model.generation_config = deepcopy(own)  # What a call leaves at None is filled from the model's config.
    try:
        vars(model.generation_config).update(GREEDY | NOT_APPLIED)
        (tokens,) = model.generate(**inputs, **whisper, max_new_tokens=most).tolist()
    finally:
        model.generation_config = own
    timestamps = (library.settings["decoding"]["speech"] or {}).get("first_timestamp") or float("inf")
    text = library.tokenizer.decode(
        [it for it in tokens[start:] if it < timestamps], skip_special_tokens=True
    )
    return {"text" if library.kind is Transcriber else "generated_text": text}


def _inputs(library: Library, given: Any) -> dict[str, Any]:
    as_torch = {"return_tensors": "pt"}
    if library.kind is Transcriber:
        rate = library.extractor.sampling_rate
        return dict(library.extractor(library.samples(given), sampling_rate=rate, **as_torch))
    if library.kind is Captioner:
        return dict(library.image_processor(library.picture(given), **as_torch))
    as_chat = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, **as_torch}
    if library.kind is PictureChat:
        messages, pictures = deepcopy(given["messages"]), map(library.picture, given["image"])
        for part in (part for turn in messages for part in turn["content"] if part["type"] == "image"):
            part["image"] = next(pictures)
        tokens = library.processor.apply_chat_template(messages, **as_chat)
        return dict(tokens)
    if isinstance(given, list):
        tokens = library.tokenizer.apply_chat_template(given, **as_chat)
    else:
        cut = bool(library.settings["prompt"] and library.task.reader.max_length)
        tokens = library.tokenizer(given, truncation=cut, return_attention_mask=True, **as_torch)
    return {name: tokens[name] for name in ("input_ids", "attention_mask") if name in tokens}


def _for_whisper(model: Any) -> dict[str, Any]:
    """One window without timestamps. Where the config names no task, it is told to transcribe."""
    if not hasattr(model, "detect_language"):
        return {}
    config, options = (
        model.generation_config,
        {"force_unique_generate_call": True, "return_timestamps": False},
    )
    forced = getattr(config, "forced_decoder_ids", None) or getattr(model.config, "forced_decoder_ids", None)
    names_none = not (forced or getattr(config, "task", None))
    return options | (
        {"task": "transcribe"} if names_none and getattr(config, "is_multilingual", False) else {}
    )
