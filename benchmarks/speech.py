"""Speech models from several seeds: whether int8 ships by default, and its speed beside the peers'.

Each seed draws other tuning rows from the same clips. The files may be built on a busy machine. They are
kept, so a second run on a quiet machine only times them.
"""

import os
import pickle
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import generation
import generation_peers
import numpy as np
from measuring import ROOT, download, measure, parse_arguments, print_row
from peer_files import nncf_file
from peers import (
    FP32,
    MACHINE,
    OURS,
    SEARCH_SECONDS,
    File,
    Model,
    float_files,
    judged,
    speeds_over_fp32,
    uncalibrated_files,
)
from turns import operator_shares, shapes

from onnxship.core.variants import VARIANTS
from onnxship.gate import wording
from onnxship.gate.cases import read_case
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.release.tables import describe_recipe
from onnxship.runtimes.targets.openvino import OpenVino
from support.steps import Steps

CLIPS, SPEECH = "speech/librispeech.jsonl", "automatic-speech-recognition"
MODELS = {
    "wav2vec2": Model("facebook/wav2vec2-base-960h", SPEECH, CLIPS, 104, is_text=False),
    "speakers": Model("examples/audio_classifier", "audio-classification", CLIPS, 104, is_text=False),
    "whisper": Model("openai/whisper-tiny", SPEECH, CLIPS, 104, is_text=False),
}
SEEDS = 5
TIMED_CLIPS = 36


@dataclass
class Built:
    folder: Path
    verdicts: list
    """Of the int8 files."""

    @property
    def ships(self):
        return all(verdict.released for verdict in self.verdicts)


def source_and_data(name, data, work):
    """The classifier of examples/audio_classifier is fitted here."""
    if name != "speakers":
        return download(MODELS[name].repo), data / CLIPS
    if not (work / "dev.jsonl").exists():
        measure(sys.executable, ROOT / MODELS[name].repo / "fit_head.py", data / CLIPS, work)
    return work / "speakers", work / "dev.jsonl"


def build(name, steps, folder, work):
    """Keep one seed's files. The first seed also gives the peers' files, and the inputs to time."""
    shutil.copytree(steps.verified.folder / "onnx", folder / "onnx", dirs_exist_ok=True)
    if not (peers := folder.with_name("peers.pickle")).exists():
        peers.write_bytes(
            pickle.dumps(rows_to_time(steps) if name == "whisper" else encoders(name, steps, folder, work))
        )
    verdicts = [verdict for verdict in steps.verified.verdicts if verdict.variant == "int8"]
    (folder / "verdicts.pickle").write_bytes(pickle.dumps(verdicts))


def rows_to_time(steps):
    cases = steps.exported.cases(steps.exported.graphs[0].name).paths("held-out")[:TIMED_CLIPS]
    return steps.exported.pipeline.decoding, [ForcedTokens.of(read_case(path).inputs) for path in cases]


def encoders(name, steps, folder, work):
    files = [*float_files(steps, folder), *uncalibrated_files(MODELS[name], steps, folder, work)]
    files.append(judged(File("OpenVINO NNCF int8", nncf_file(steps, folder, work), OpenVino), steps))
    exact = Steps(steps.settings.model_copy(update={"variants": ("optimized",)}))
    optimized = shutil.copy(exact.verified.folder / exact.verdict("optimized").file, folder)
    return [*files, File("onnxship optimized", Path(optimized))], shapes(steps)


def report_seeds(seeds):
    print_row("Seed", "File", "Ships", "Recipe", "Seconds of search", "Nearest to its limit")
    for built in seeds:
        for verdict in built.verdicts:
            checks = (it for it in verdict.figures if it.at_most and it.value is not None)
            nearest, search = max(checks, key=lambda it: it.value / it.at_most), verdict.recipe.search
            seconds = f"{search.seconds:.0f}{', out of time' if search.timed_out else ''}"
            ships = verdict.reason or ("the second choice" if verdict.first_choice else "yes")
            cells = verdict.file, ships, describe_recipe(verdict.recipe), seconds, wording.describe(nearest)
            print_row(built.folder.name, *cells)
    print(f"\nint8 ships on {sum(built.ships for built in seeds)} of {len(seeds)} seeds.\n")


def report_encoders(seeds, peers, batches):
    """Where a seed gets no int8 file, its user has the fp32 one."""
    ours = [File(OURS, it.folder / VARIANTS["int8" if it.ships else "fp32"].file("model")) for it in seeds]
    speeds = speeds_over_fp32([*peers, *ours], batches)[:, 0]
    own = speeds[len(peers) :]
    print_row("File", f"Speed over {FP32}", "Against PyTorch")
    for file, speed in zip(peers, speeds, strict=False):
        print_row(file.name, speed, file.miss or file.fidelity)
    print_row(OURS, np.median(own), f"{own.min():.2f} to {own.max():.2f} over the seeds")
    sound = [
        it for file, it in zip(peers, speeds, strict=False) if not file.miss and "onnxship" not in file.name
    ]
    print_row("Over the fastest peer within the budget", np.median(own) / max(sound), "")
    ((inputs,),) = batches.values()
    shares = operator_shares(ours[0].path, inputs, MACHINE.threads)
    print(", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share > 0.01))


def main():
    arguments = parse_arguments(__doc__, MODELS, keeps_files=True, seeds=SEEDS)
    for name in arguments.models:
        work, seeds = arguments.work / "speech" / name, []
        os.environ["ONNXSHIP_HOME"] = str(work / "home")
        source, data = source_and_data(name, arguments.data, work)
        for seed in arguments.seeds:
            if not (verdicts := work / str(seed) / "verdicts.pickle").exists():
                steps = Steps.of(source, data=data, seed=seed, search_seconds=SEARCH_SECONDS)
                build(name, steps, verdicts.parent, arguments.work)
            seeds.append(Built(verdicts.parent, pickle.loads(verdicts.read_bytes())))
        print(f"\n### {MODELS[name].repo}, on {MACHINE.cpu} ({', '.join(MACHINE.features)})\n")
        report_seeds(seeds)
        if arguments.build_only:
            continue
        kept = pickle.loads((work / "peers.pickle").read_bytes())
        if name == "whisper":
            generation_peers.add_libraries(arguments.work / "peer-libraries")
            releases = {f"seed {built.folder.name}": built.folder for built in seeds if built.ships}
            if releases:
                generation.compare_pairs(source, work, releases, *kept)
        else:
            report_encoders(seeds, *kept)


if __name__ == "__main__":
    main()
