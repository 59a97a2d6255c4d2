"""Which runtimes a run proves its files in: those of the target, and those that the user names."""

import re
from collections.abc import Collection, Iterable

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.libraries import MissingExtra
from onnxship.core.manifest import Machine, Runtime
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.other_cpus import Arm64, Avx2
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target
from onnxship.runtimes.targets import TARGETS

OLD_RUNTIME = re.compile(r"onnxruntime-(1\.(1[7-9]|[2-9]\d))(\.\d+)?")


def runners_named(names: Iterable[str], machine: Machine) -> list[Runner]:
    """A runner's key, or the start of some: `wasm` stands for both versions of transformers.js.

    The name of a target that has no such runner stands for all its runners, but for an emulated CPU.
    """
    known = {name: kind().runners(machine) for name, kind in TARGETS.items()}
    every = [runner for own in known.values() for runner in own if not isinstance(runner, OldRuntime)]
    known = {name: [runner for runner in own if not runner.emulates_cpu] for name, own in known.items()}
    every += [Avx2(machine.threads), Arm64(machine.threads)]
    known |= {runner.key: [runner] for runner in every}
    for start in (runner.key.partition("-")[0] for runner in every):
        known[start] = [runner for runner in every if runner.key.partition("-")[0] == start]
    found: list[Runner] = []
    for name in map(str.lower, names):
        if old := OLD_RUNTIME.fullmatch(name):
            found.append(OldRuntime(old[1], machine.threads))
        elif name in known:
            found += known[name]
        else:
            raise BadInput(f"There is no runner '{name}'. {did_you_mean(name, [*known, 'onnxruntime-1.17'])}")
    return list(dict.fromkeys(found))


def lineup(target: Target, machine: Machine, named: Collection[str]) -> dict[str, Runner]:
    return {runner.key: runner for runner in (*target.runners(machine), *runners_named(named, machine))}


def survey(target: Target, machine: Machine, named: Collection[str], *, fetch: bool = False) -> list[Runtime]:
    """What can run here. Raises `BadInput` for a runtime that cannot, and that the run cannot do without."""
    demanded, runtimes = {runner.key for runner in runners_named(named, machine)}, []
    for key, runner in lineup(target, machine, named).items():
        try:
            if fetch:
                runner.fetch()
            runner.prepare()
            runtime = runner.describe()
        except BadInput as error:
            if key in demanded or not runner.optional or isinstance(error, MissingExtra):
                raise
            runtime = Runtime(runner=key, name=runner.name, missing=str(error))
        is_advisory = key in target.advisory_runners or (runner.emulates_cpu and runtime.missing)
        runtime.required = key in demanded or not is_advisory
        runtime.spot_check &= key not in demanded or runner.emulates_cpu
        runtimes.append(runtime)
    return runtimes
