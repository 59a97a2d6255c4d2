import json
from dataclasses import asdict
from itertools import islice

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import transformers

from onnxship.benchmark.step import benchmark
from onnxship.data import builtin
from onnxship.gate.cases import read_case
from onnxship.gate.judge import judge
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.predict.decoding import Decoding, Rules, Stream, context_of
from onnxship.runtimes.fit import misfit
from onnxship.runtimes.onnx_runtime import OnnxRuntime, Session
from onnxship.verify.vectors import check_vectors
from support import checkpoints
from support.steps import Steps, assert_card_generates_as, run_card_example

TEXTS = [" ".join(builtin.sentences()[:3]), "dull", "the train from lisbon"]
PAIR = ["encoder_model", "decoder_model_merged"]


@pytest.fixture
def steps_of(tiny, tmp_path):
    return lambda kind, **options: Steps.of(
        tiny(kind), out=tmp_path / "out", max_samples=24, threads=1, **options
    )


def sessions(steps):
    return {graph.name: Session(steps.optimized.plain(graph.name), 1) for graph in steps.exported.graphs}


def generated(steps, inputs, count):
    decoding, graphs = steps.exported.pipeline.decoding, sessions(steps)
    context, prompt, mask = {}, inputs["input_ids"], inputs["attention_mask"]
    if decoding.encoder:
        context = context_of(inputs, graphs[decoding.encoder](inputs)["last_hidden_state"])
        prompt, mask = np.zeros_like(prompt[:, :1]), np.ones_like(prompt[:, :1])
    stream = Stream(graphs[decoding.decoder], decoding, context)
    return np.stack(list(islice(decoding.greedy(stream, prompt, mask), count)), axis=1)


@pytest.mark.parametrize(
    ("kind", "task", "graphs", "main_figure"),
    [
        ("windowed_writer", "text-generation", ["model"], "perplexity_rise"),
        ("translator", "text2text-generation", PAIR, "perplexity_rise"),
        ("listener", "automatic-speech-recognition", PAIR, "word_error"),
    ],
)
def test_a_checkpoint_becomes_a_release_that_generates(kind, task, graphs, main_figure, steps_of):
    release = steps_of(kind).release()

    manifest = release.manifest
    assert (manifest.task, [graph.name for graph in manifest.graphs]) == (task, graphs)
    decoder, side = manifest.graphs[-1], "decoder." * (len(graphs) - 1)
    assert f"past_key_values.0.{side}key" in [tensor.name for tensor in decoder.inputs]
    assert [tensor.name for tensor in decoder.outputs][:2] == ["logits", f"present.0.{side}key"]
    fp32, int8 = decoder.variants
    greedy = next(figure for figure in fp32.figures if figure.output == "greedy_tokens")
    assert fp32.released and (greedy.value, greedy.at_least) == (1, 1) and greedy.count > 80
    assert int8.figures[0].name == main_figure
    assert "generation_config.json" in manifest.files and check_vectors(release.folder, OnnxRuntime(1)) == []
    weights = onnx.load(release.folder / fp32.file).graph.initializer
    assert sum(sorted(tensor.dims) == [32, len(checkpoints.VOCABULARY)] for tensor in weights) == 1
    card = (release.folder / "README.md").read_text()
    assert [f"**`{file}`**" in card for file in manifest.recommended_files] == [True] * len(graphs)


@pytest.mark.parametrize(
    ("kind", "auto"),
    [
        ("windowed_writer", "AutoModelForCausalLM"),
        ("translator", "AutoModelForSeq2SeqLM"),
        ("listener", "AutoModelForSpeechSeq2Seq"),
    ],
)
def test_the_cards_loop_generates_what_transformers_does(kind, auto, steps_of, tiny):
    assert_card_generates_as(getattr(transformers, auto).from_pretrained(tiny(kind)), steps_of(kind))


@pytest.mark.parametrize(
    ("kind", "auto", "side"),
    [("windowed_writer", "AutoModelForCausalLM", "left"), ("translator", "AutoModelForSeq2SeqLM", "right")],
)
def test_a_padded_batch_generates_what_transformers_does(kind, auto, side, steps_of, tiny):
    batch = checkpoints.tokenizer(padding_side=side)(
        TEXTS, padding=True, return_token_type_ids=False, return_tensors="pt"
    )
    model = getattr(transformers, auto).from_pretrained(tiny(kind))
    model.generation_config.eos_token_id = None
    expected = model.generate(**batch, max_new_tokens=12, do_sample=False)

    given = generated(steps_of(kind), {name: tensor.numpy() for name, tensor in batch.items()}, 12)

    assert given.tolist() == expected[:, -12:].tolist() and len(np.unique(given)) > 2


@pytest.mark.parametrize(
    "rules",
    [
        {"repetition_penalty": 3.0, "min_length": 12},
        {"no_repeat_ngram_size": 2, "min_new_tokens": 9, "min_length": 30},
        {"no_repeat_ngram_size": 1},
    ],
    ids=["penalty", "pairs", "tokens"],
)
def test_the_gate_and_the_release_follow_the_generation_config(rules, steps_of, tiny):
    """The end token and the bad words are ones that the model would otherwise write early."""
    steps, model = (
        steps_of("translator"),
        transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny("translator")),
    )
    batch = checkpoints.tokenizer()(TEXTS, padding=True, return_token_type_ids=False, return_tensors="pt")
    free = model.generate(**batch, max_new_tokens=12, do_sample=False)
    model.generation_config.update(
        eos_token_id=int(free[0, 3]), bad_words_ids=[free[1, :2].tolist()], **rules
    )
    expected = model.generate(**batch, max_new_tokens=12, do_sample=False)
    own = Rules.of(model.generation_config)
    steps.exported.pipeline.decoding.rules = own

    given = generated(steps, {name: tensor.numpy() for name, tensor in batch.items()}, expected.shape[1] - 1)

    real = expected[:, 1:].numpy() != model.config.pad_token_id
    assert given[real].tolist() == expected[:, 1:][real].tolist() and expected.tolist() != free.tolist()
    release = run_card_example(steps.release(fp32=1).folder)["model"]
    release.decoding.rules = Decoding.of(
        json.loads(json.dumps(asdict(steps.exported.pipeline.decoding)))
    ).rules
    for text, tokens, own_real in zip(TEXTS, expected[:, 1:].numpy(), real, strict=True):
        assert [it for it in release.generate(text, 12)[1] if it] == tokens[own_real].tolist()


def test_the_gate_goes_past_the_window_and_keeps_no_whole_logits(steps_of):
    steps = steps_of("windowed_writer")
    cases = steps.exported.cases("model")
    longest, ragged = (read_case(cases.paths(group)[0]) for group in ("longest", "ragged"))
    assert ForcedTokens.of(longest.inputs).prompt > 20 and not ForcedTokens.of(ragged.inputs).mask[:, 0].all()
    assert longest.expected["log_probs"].shape[-1] == 10
    assert "chat_template.jinja" in steps.verified.files


def test_a_decoder_that_is_right_only_on_the_prompt_fails(steps_of):
    steps = steps_of("windowed_writer")
    pipeline, session = steps.exported.pipeline, sessions(steps)["model"]

    def forgetful(inputs):
        return {name: output if name == "logits" else output * 0 for name, output in session(inputs).items()}

    def always_at_the_start(inputs):
        return session(inputs | {"position_ids": inputs["position_ids"] - inputs["position_ids"][:, :1]})

    def verdict(model):
        return judge(
            pipeline.answering("model", model, None),
            steps.exported.cases("model"),
            pipeline.measures["model"],
            None,
        )

    assert verdict(session).reason is None
    assert verdict(forgetful).reason and verdict(always_at_the_start).reason


def test_later_steps_neither_project_nor_copy_the_encoders_states(steps_of):
    steps = steps_of("listener")
    decoding, session = steps.exported.pipeline.decoding, sessions(steps)["decoder_model_merged"]
    lengths = []

    def watched(inputs):
        outputs = session(inputs)
        lengths.append(outputs["present.0.encoder.key"].shape[2])
        return outputs

    stream = Stream(watched, decoding, {"encoder_hidden_states": np.ones((1, 50, 32), np.float32)})
    list(islice(decoding.greedy(stream, np.array([[2]]), np.array([[1]])), 3))
    assert lengths == [50, 0, 0]
    nodes = onnx.load(steps.optimized.plain("decoder_model_merged")).graph.node
    assert not any(
        node.op_type == "Concat" and "past_key_values.0.encoder.key" in node.input for node in nodes
    )
    # No spare state is projected and then cut off.
    assert [node.op_type for node in nodes if "present.0.encoder.key" in node.output] == ["Transpose"]


@pytest.mark.slow
def test_the_benchmark_of_speech_gives_rates(steps_of):
    steps = steps_of("listener")
    graphs = benchmark(steps.checkpoint, steps.exported, steps.verified, steps.settings).graphs
    timed = graphs["decoder_model_merged"].timings
    for timing in (timed.pytorch, timed.variants["fp32"]):
        assert 0 < timing.first_token_ms < timing.p50_ms and timing.tokens_per_second > 0
        assert timing.real_time_factor == pytest.approx(timing.p50_ms / 5000, abs=1e-4)


def test_a_pair_fits_the_oldest_runtime(steps_of):
    path = steps_of("translator").optimized.plain("decoder_model_merged")
    assert misfit(path, steps_of("translator", oldest_runtime="1.17").settings.resolved_target) is None


@pytest.mark.parametrize("kind", ["windowed_writer", "translator", "listener"])
def test_the_vectors_tell_a_decoder_that_loses_its_cache(kind, steps_of):
    release = steps_of(kind).release()
    path = release.folder / release.manifest.graphs[-1].variants[0].file
    model = ir.load(path)
    for place, present in enumerate(model.graph.outputs):
        if present.name.endswith("value"):
            model.graph.append(spoilt := ir.node("Neg", [present]))
            spoilt.outputs[0].type, spoilt.outputs[0].name, present.name = (
                present.type,
                present.name,
                f"right_{place}",
            )
            model.graph.outputs[place] = spoilt.outputs[0]
    ir.save(model, path)

    (problem,) = check_vectors(release.folder, OnnxRuntime(1))

    assert problem.startswith(f"onnx/{path.name} is ") and "from PyTorch in logits" in problem


def test_a_decoder_in_q4f16_passes_the_gate_with_its_cache_in_fp32(tiny, counted_time):
    steps = Steps.of(tiny("windowed_writer"), variants="q4f16", max_samples=24, threads=1)
    verdict = steps.verdict("q4f16")
    graph = ir.load(steps.verified.folder / verdict.file).graph

    assert verdict.released and verdict.figures[0].name == "perplexity_rise"
    assert {node.outputs[0].dtype for node in graph if node.op_type == "MatMulNBits"} == {ir.DataType.FLOAT16}
    assert {value.dtype for value in graph.outputs} == {ir.DataType.FLOAT}
