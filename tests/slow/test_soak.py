"""Thirty nights under `onnxship serve`, with crashes, a faulty Hub and rollbacks. Nobody steps in."""

import json
import os
import random
import shutil
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from onnxship.core.hashing import fingerprint
from onnxship.publish.recheck import recheck
from onnxship.publish.rollback import choose_release, restore_release
from support.nights import command, retrain, write_catalog
from support.prefect_server import Server, free_port, wait_for

pytestmark = pytest.mark.slow
SEED, STORE_LIMIT = 0, 1_500_000
MODELS = ("classifier", "tagger", "multi_label")
KILLS = ("kill_a_step", "kill_the_worker", "kill_the_server", "kill_serve", "cut_the_power")
HUB_FAULTS = ("limit_the_rate", "fail_with_5xx", "lose_a_reply")
# Each night: whether a model was retrained before it, and what else happens.
NIGHTS = [
    *((True, event) for event in (*KILLS, *HUB_FAULTS)),
    *((False, event) for event in (*KILLS, *HUB_FAULTS, *HUB_FAULTS)),
    *[(False, "roll_back"), (False, "roll_back_and_reformat")] * 3,
    *[(True, "nothing"), (False, "nothing")] * 2,
]
UNDER_WAY = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}


def kill(*processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def has(process, word):
    with suppress(psutil.Error):
        return word in process.cmdline()


class Site:
    """One machine with its models and its `onnxship serve`. Each event is a method."""

    def __init__(self, folder, hub):
        self.folder, self.hub, self.random, self.port = folder, hub, random.Random(SEED), free_port()
        self.server = Server(f"http://127.0.0.1:{self.port}/api")
        self.started, self.held, self.reformatted = set(), set(), False
        self.published = {model: [] for model in MODELS}

    def start_serving(self):
        environment = {
            "PREFECT_HOME": str(self.folder / "prefect"),
            "ONNXSHIP_HOME": str(self.folder / "home"),
            "ONNXSHIP_STORE_LIMIT": str(STORE_LIMIT),
        }
        log = self.folder / f"serve-{len(list(self.folder.glob('serve-*')))}.log"
        with log.open("w") as output:
            options = {
                "cwd": self.folder,
                "env": os.environ | environment,
                "stdout": output,
                "stderr": output,
            }
            self.serve = psutil.Popen(command("serve", "--port", self.port), **options)
        self.started.add(self.serve)
        wait_for(lambda: self.serve.poll() is not None or "Stop with Ctrl-C" in log.read_text(), 400)
        assert self.serve.poll() is None, log.read_text()

    def processes(self):
        """All that this site has started, also where its parent is gone."""
        for process in list(self.started):
            with suppress(psutil.Error):
                self.started.update(process.children(recursive=True))
        self.started = set(filter(psutil.Process.is_running, self.started))
        return self.started

    def step_under_way(self):
        """The process of a step, some seconds into the night. Its parent is the night's."""

        def step():
            steps = (it for it in self.processes() if has(it, "onnxship.core.child"))
            with suppress(psutil.Error):
                return next((it for it in steps if it.ppid() != self.serve.pid), None)

        wait_for(step, 300)
        time.sleep(self.random.uniform(0, 30 if self.is_building else 3))
        return step()

    def weights(self, model):
        return fingerprint(self.folder / model, ["model.safetensors"])

    def live_weights(self, model):
        return json.loads(self.hub.repos[f"acme/{model}"].files()["onnxship.json"])["fingerprints"]["weights"]

    def night(self, retrained, event):
        self.is_building = retrained
        if retrained:
            retrain(self.folder / self.random.choice(MODELS), factor=self.random.uniform(1.05, 1.3))
        if event not in KILLS:
            getattr(self, event)()
        run = self.server.start("nightly/nightly")
        if event in KILLS:
            getattr(self, event)()
        state = self.server.ended(run, 900)
        self.hub.heal()
        may_be_lost = event in ("kill_the_worker", "cut_the_power")
        assert state["type"] == "COMPLETED" or (may_be_lost and state["type"] == "CRASHED"), state
        self.check(is_complete=state["type"] == "COMPLETED")
        return state["message"]

    def check(self, is_complete):
        for model, published in self.published.items():
            assert "is sound" in recheck(f"acme/{model}", None)
            live = self.live_weights(model)
            assert live not in self.held
            assert live == self.weights(model) or self.weights(model) in self.held or not is_complete
            published += [live] * (live not in published)
        wait_for(lambda: not any(self.under_way(kind) for kind in ("flow_runs", "task_runs")))
        wait_for(lambda: self.store_size() <= STORE_LIMIT)

    def under_way(self, kind):
        return self.server.post(f"{kind}/filter", **{kind: UNDER_WAY})

    def store_size(self):
        with suppress(FileNotFoundError):
            return sum(it.stat().st_size for it in (self.folder / "home/store").rglob("*") if it.is_file())
        return float("inf")

    def nothing(self):
        pass

    def roll_back(self):
        if able := [model for model in MODELS if len(self.published[model]) > 1]:
            repo = f"acme/{(model := self.random.choice(able))}"
            self.held.add(self.published[model].pop())
            restore_release(repo, choose_release(repo, None))

    def roll_back_and_reformat(self):
        self.roll_back()
        for model in (model for model in MODELS if self.weights(model) in self.held):
            config = self.folder / model / "config.json"
            config.write_text(json.dumps(json.loads(config.read_text()), indent=self.random.randint(3, 99)))
            (self.folder / model / "LICENSE").write_text("MIT")
            self.reformatted = True

    def limit_the_rate(self):
        self.hub.rate_limit("commit" if self.is_building else "info", seconds=25)

    def fail_with_5xx(self):
        for route in self.random.sample(
            ["lfs_put", "commit", "tag"] if self.is_building else ["info", "tree", "refs"], 2
        ):
            self.hub.fail(route, self.random.choice([500, 502, 503]))

    def lose_a_reply(self):
        self.hub.lose_reply("commit" if self.is_building else self.random.choice(["info", "tree", "refs"]))

    def kill_a_step(self):
        kill(*filter(None, [self.step_under_way()]))

    def kill_the_worker(self):
        """The process that runs the night. Its step is left to notice."""
        if step := self.step_under_way():
            kill(step.parent())

    def kill_the_server(self):
        self.step_under_way()
        kill(*(process for process in self.processes() if has(process, "onnxship.deployments.webserver")))
        wait_for(self.server.answers, 300)

    def kill_serve(self):
        """The server goes with it, and the night's own process lives on."""
        self.step_under_way()
        kill(self.serve)
        wait_for(lambda: not self.server.answers())
        self.start_serving()

    def cut_the_power(self):
        self.step_under_way()
        kill(self.serve, *self.processes())
        wait_for(lambda: not self.server.answers())
        self.start_serving()


def test_thirty_nights_need_nobody(hub, tiny, tmp_path):
    for model in MODELS:
        shutil.copytree(tiny(model), tmp_path / model)
    write_catalog(tmp_path, {model: model for model in MODELS}, push="acme/{model}")
    subprocess.run(command("init"), cwd=tmp_path, check=True)
    schedule = tmp_path / "prefect.yaml"  # The test starts each night itself.
    schedule.write_text(schedule.read_text().replace("0 2 * * *", "0 0 29 2 *"))
    site = Site(tmp_path, hub)
    nights = [(False, "nothing"), *site.random.sample(NIGHTS, len(NIGHTS))]
    assert len(nights) == 30

    try:
        site.start_serving()
        for number, night in enumerate(nights, start=1):
            print(time.strftime("%X"), number, *night, site.night(*night), flush=True)
    finally:
        kill(*site.processes())

    assert site.held and site.reformatted
    assert {"TypeError" in log.read_text() for log in site.folder.glob("serve-*.log")} == {False}
