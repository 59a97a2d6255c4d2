"""What removing feed-forward neurons would gain over our int8 file, within the budget. It is no variant.

The method is that of Kwon et al., "A Fast Post-Training Pruning Framework for Transformers" (2022), without
the heads. It is given its best chance: it is fitted on all tuning rows, and each slice's share of neurons is
picked after the gate's verdicts are known. The files are kept, so a second run only times them.
"""

import copy
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir
import torch
import transformers
from measuring import kept, parse_arguments, print_row, thirds
from peers import MACHINE, OURS, SEARCH_SECONDS, File, Model, our_files, speeds_over_fp32
from peers import MODELS as ENCODERS
from turns import shapes

from onnxship.core.graph_editing import Writer
from onnxship.core.graph_files import save_graph
from onnxship.core.variants import VARIANTS
from onnxship.gate.budget import Budget
from onnxship.gate.cases import read_case
from onnxship.gate.judge import hold_to, measure_model
from onnxship.optimize.exact import graph_file
from onnxship.quantize.recipe_file import Choice
from onnxship.quantize.recipes.layers import find_blocks
from onnxship.quantize.recipes.quantizer import Quantizer
from support.steps import Steps

MODELS = {
    "distilbert": ENCODERS["distilbert"],
    "ner": Model("dslim/bert-base-NER", "token-classification", "ner/wikigold.jsonl", 166),
}
SHARES = 0.85, 0.7, 0.5, 0.35, 0.2
BUDGETS = {"the default budget": {}, "an agreement of 95%": {"agreement": 0.95}}
WIDTH_MULTIPLE = 32


def stack_of(model):
    return next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))


def feed_forward(layer):
    return [module for module in layer.modules() if isinstance(module, torch.nn.Linear)][-2:]


def watched(modules, call):
    """What `call()` gives, and each module's input and output during it."""
    seen = {}
    hooks = [
        it.register_forward_hook(lambda it, given, made: seen.update({it: (given[0], made)}))
        for it in modules
    ]
    result = call()
    for hook in hooks:
        hook.remove()
    return result, [seen[module] for module in modules]


class Pruner:
    """For models that add a feed-forward layer's output to its input, as BERT does."""

    def __init__(self, model, layers, rows):
        """A neuron's importance is the squared gradient of the answers' margins by a mask on it."""
        self.model, self.layers, self.starts = model, layers, []
        modules = [
            stack_of(model)[0],
            *(it for layer in stack_of(model)[:layers] for it in feed_forward(layer)),
        ]
        residuals, sums = [], []
        for row in rows:
            output, ((start, _), *seen) = watched(modules, partial(model, **row))
            best, second = output.logits.topk(2).values.unbind(-1)
            neurons = [given for given, _ in seen[1::2]]
            slopes = torch.autograd.grad(((best - second) * torch.randn_like(best).sign()).sum(), neurons)
            values, slopes = torch.cat(neurons).detach(), torch.cat(slopes)
            sums.append(torch.stack([values, slopes, values * slopes]).sum(2))
            self.starts.append(start.detach())
            residuals.append(
                torch.cat([a[0] + b[1] for a, b in zip(seen[::2], seen[1::2], strict=True)]).detach()
            )
        self.residuals = torch.cat(residuals, dim=1)
        values, slopes, products = torch.stack(sums, dim=1)
        self.means = values.sum(0) / self.residuals.shape[1]
        self.importance = (products - self.means * slopes).square().sum(0)

    @torch.no_grad()
    def pruned(self, share):
        """The weights that change, by their module's name. One threshold serves all layers."""
        model, least, hidden, changed = (
            copy.deepcopy(self.model),
            self.importance.quantile(1 - share),
            self.starts,
            {},
        )
        names = {module: name for name, module in model.named_modules()}
        for layer, importance, means, target in zip(
            stack_of(model), self.importance, self.means, self.residuals, strict=False
        ):
            first, second = feed_forward(layer)
            count = max(round(int((importance >= least).sum()) / WIDTH_MULTIPLE), 1) * WIDTH_MULTIPLE
            keep = importance.topk(count).indices.sort().values
            seen = [watched([first, second], partial(layer, states))[1] for states in hidden]
            given, neurons = (torch.cat([own[side][0][0] for own in seen]) for side in (0, 1))
            weight, bias = refitted(second, keep, means, neurons[:, keep], target - given)
            changed |= {names[first]: (first.weight[keep], first.bias[keep]), names[second]: (weight, bias)}
            for module in (first, second):
                module.weight.data, module.bias.data = changed[names[module]]
            hidden = [layer(states) for states in hidden]
        return changed


def refitted(linear, keep, means, neurons, wanted):
    """Ridge regression towards the old weights. A removed neuron leaves its mean in the bias."""
    weight = linear.weight[:, keep]
    bias = linear.bias + linear.weight @ means - weight @ means[keep]
    missing, centred = wanted - neurons @ weight.T - bias, neurons - neurons.mean(0)
    gram = centred.T @ centred
    change = torch.linalg.solve(gram + gram.diagonal().mean() * torch.eye(len(keep)), centred.T @ missing)
    return weight + change.T, bias + missing.mean(0) - neurons.mean(0) @ change


def write_weights(changed, source, target):
    model = ir.load(source)
    blocks = find_blocks(model.graph)
    for name, (weight, bias) in changed.items():
        (layer,) = blocks[name].layers
        old_width, values = layer.features[0], [layer.node.outputs[0]]
        layer.end.replace_input_with(
            layer.end.inputs.index(layer.bias), Writer(layer.end).constant(bias.numpy())
        )
        layer.weight.const_value = ir.tensor(weight.T.contiguous().numpy(), name=layer.name)
        layer.weight.shape = layer.weight.const_value.shape
        for value in values if len(bias) != old_width else ():  # The list grows up to the second product.
            value.shape = ir.Shape([*value.shape[:2], len(bias)])
            values += [node.outputs[0] for node in value.consumers() if node.op_type != "MatMul"]
    save_graph(model, target, sidecar=True)


def build(model, steps, folder):
    """Each share's file in the recipe of our int8 file, its agreement, and its miss in each budget."""
    cases, measure = steps.exported.cases("model"), steps.exported.pipeline.measures["model"]
    paths, plan = cases.paths("tuning", "calibration"), Choice.of(steps.verdict("int8").recipe).plan("int8")
    is_tagger = model.task == "token-classification"
    kind = (
        transformers.AutoModelForTokenClassification
        if is_tagger
        else transformers.AutoModelForSequenceClassification
    )
    loaded = kind.from_pretrained(steps.checkpoint.folder)
    rows = [{"input_ids": torch.tensor(read_case(path).inputs["input_ids"])} for path in paths]
    torch.manual_seed(0)
    # A classifier's last layer runs on one token, and has no time to give.
    pruner, built = Pruner(loaded, len(stack_of(loaded)) - (not is_tagger), rows), []
    for share in SHARES:
        changed, file = pruner.pruned(share), File(f"{share:.0%}", folder / f"pruned-{share}.onnx")
        with TemporaryDirectory(dir=folder) as scratch:
            for passes in {(), plan.passes}:
                working = graph_file(Path(scratch, "working"), passes)
                write_weights(changed, graph_file(steps.optimized.working("model"), passes), working)
            target = steps.settings.resolved_target
            quantizer = Quantizer(working.parent, Path(scratch, "quantizer"), paths, MACHINE.threads, target)
            quantizer.write(VARIANTS["int8"], plan, file.path, [])
        found = measure_model(file.open(), cases, measure, lossy=True)
        budgets = (Budget(measure.limits, chosen) for chosen in BUDGETS.values())
        misses = [hold_to(budget, lambda it=found: it, cases, measure).reason for budget in budgets]
        print(f"{folder}, {file.name}: {misses}", flush=True)
        built.append((file, found.fidelity[0].value, misses))
    return built


def report(model, slices, batches):
    speeds = np.array([speeds_over_fp32([int8, *(it[0] for it in own)], batches) for int8, own in slices])
    passing = np.array([[[not miss for miss in it[2]] for it in own] for _, own in slices])
    print(f"\n### {model.repo}, over its int8 file\n")
    print_row("Neurons kept", *batches, "Agreement", *(f"Slices within {name}" for name in BUDGETS))
    for number, share in enumerate(SHARES):
        agreement = f"{np.median([own[number][1] for _, own in slices]):.1%}"
        counts = map(str, passing[:, number].sum(axis=0))
        print_row(f"{share:.0%}", *np.median(speeds[:, number + 1], axis=0), agreement, *counts)
    for number, name in enumerate(BUDGETS):
        best = [own[[True, *passes[:, number]]][-1] for own, passes in zip(speeds, passing, strict=True)]
        print_row(f"The fewest within {name}", *np.median(best, axis=0))


def main():
    arguments = parse_arguments(__doc__, MODELS, keeps_files=True)
    os.environ["ONNXSHIP_HOME"] = str(arguments.work / "home")
    for name in arguments.models:
        model, slices = MODELS[name], []
        for data in thirds(arguments.data / model.data, model.rows, arguments.work / "peers" / name):
            steps, folder = Steps.of(model.repo, data=data, search_seconds=SEARCH_SECONDS), data.parent
            (int8,) = kept(folder / "server.pickle", partial(our_files, OURS, steps, folder))
            slices.append((int8, kept(folder / "pruned.pickle", partial(build, model, steps, folder))))
        if not arguments.build_only:
            report(model, slices, kept(folder / "shapes.pickle", partial(shapes, steps)))


if __name__ == "__main__":
    main()
