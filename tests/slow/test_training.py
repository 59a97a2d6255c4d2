"""After training: a real Trainer run, a live model, and a flow of the user's own."""

import json
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

from support.steps import Steps

pytestmark = pytest.mark.slow

# Neither script has a main guard, and each notes that it ran.
TRAIN = """
import json, logging, os, random, signal, sys
import numpy as np, torch, transformers
import onnxship
from onnxship.data import builtin

open("started", "a").write("once")
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForSequenceClassification.from_pretrained(sys.argv[1])
rows = [{**tokenizer(text), "label": index % 2} for index, text in enumerate(builtin.sentences()[:16])]

def state():
    return (
        random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)],
        logging.root.level, list(logging.root.handlers), transformers.logging.get_verbosity(),
        model.training, model.device, model.config.to_dict(), [p.tolist() for p in model.parameters()],
        torch.get_num_threads(), dict(os.environ), "prefect" in sys.modules,
    )

states = []
class Watch(transformers.TrainerCallback):
    def on_train_end(self, *_, **__):
        states.append(state())
class WatchAgain(Watch):
    pass

scores = iter([0.5, 0.9, 0.1])
options = dict(variants="fp32", threads=1)
callback = onnxship.ShipCallback(out="best", **options)
trainer = transformers.Trainer(
    model,
    transformers.TrainingArguments(
        "mood", num_train_epochs=3, learning_rate=1e-2, eval_strategy="epoch", save_strategy="epoch",
        metric_for_best_model="score", use_cpu=True, report_to=[], disable_tqdm=True,
    ),
    train_dataset=rows, eval_dataset=rows, processing_class=tokenizer,
    compute_metrics=lambda _: {"score": next(scores)}, callbacks=[Watch(), callback, WatchAgain()],
)
trainer.train()
assert callback.error is None, callback.error

model.train()
states.append(state())
final = onnxship.ship(model, tokenizer, out="final", **options)
assert states[0] == states[1] and states[2] == state()
print(json.dumps([release.manifest.fingerprints["weights"] for release in (callback.result, final)]))
"""

OWN_FLOW = """
import sys
import onnxship
from prefect import flow, task

@task
def export():
    return onnxship.ship(sys.argv[1], out="out", variants="fp32", threads=1).status

@flow(flow_run_name="our-training")
def train():
    return export()

print(train())
"""


def run_script(code, folder, *arguments):
    (folder / "script.py").write_text(code)
    command = [sys.executable, "script.py", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[-1]


def test_a_trainer_run_ends_in_a_release_of_its_best_checkpoint(server, tiny, tmp_path):
    shipped = json.loads(run_script(TRAIN, tmp_path, tiny("classifier")))

    best, last = (tmp_path / f"mood/checkpoint-{step}" for step in (4, 6))
    assert shipped == [Steps.of(folder).checkpoint.fingerprints["weights"] for folder in (best, last)]
    heads = [load_file(folder / "model.safetensors")["classifier.weight"] for folder in (best, last)]
    assert (heads[0] != heads[1]).any()
    assert (tmp_path / "best/onnx/model.onnx").exists() and (tmp_path / "final/onnx/model.onnx").exists()
    assert (tmp_path / "started").read_text() == "once" and not list(tmp_path.rglob("onnxship-checkpoints"))


def test_inside_a_users_flow_the_export_is_a_subflow(server, tiny, tmp_path):
    assert run_script(OWN_FLOW, tmp_path, tiny("classifier")) == "released"
    (parent,) = server.flow_runs("our-training")
    (subflow,) = server.subflows(parent)
    assert (subflow["name"], subflow["state_type"]) == ("classifier", "COMPLETED")
    assert len(server.task_runs(subflow, 6)) == 6
