"""The names of weights, without what DDP, FSDP, torch.compile or a Lightning module put into them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

WRAPPERS = frozenset({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"})
"""No model has a child of these names. DDP's `module` is not among them, because some do."""
HEADS = frozenset({"classifier", "score", "lm_head", "qa_outputs", "cls"})


@dataclass(frozen=True)
class Unwrapped:
    names: dict[str, str]
    """The model's name for each stored weight that belongs to it."""
    prefix: str
    rival: str | None
    """Another prefix that fits as well, as with a teacher beside its student."""


def looks_wrapped(names: Collection[str], model_type: str) -> bool:
    """A reason to ask the model itself, which takes seconds. Llama's own names all start with `model.`."""
    parts = [name.split(".") for name in names]
    if any(part in WRAPPERS or part == "module" for name in parts for part in name):
        return True
    depth = 0
    while len({name[depth] if len(name) > depth + 1 else None for name in parts} - {None}) == 1:
        depth += 1
        if {name[depth] for name in parts if len(name) > depth + 1} & {*HEADS, model_type}:
            return True
    return False


def unwrap(stored: Collection[str], expected: Collection[str]) -> Unwrapped:
    """Drop the prefix behind which the most of the `expected` names lie.

    Names that match nothing are kept if they lie behind it too: transformers knows their older spellings.
    """
    known = frozenset(expected)
    by_bare_name = {_without(name, {"module"}): name for name in sorted(known, key=len, reverse=True)}

    def own(name: str) -> str | None:
        return name if name in known else by_bare_name.get(_without(name, {"module"}))

    plain = {name: _without(name, WRAPPERS) for name in stored}
    hits = Counter(
        name[:cut] for name in plain.values() for cut in _cuts(name) if own(name[cut:]) is not None
    )
    most = max(hits.values(), default=0)
    best = sorted((prefix for prefix, count in hits.items() if count == most), key=lambda p: (len(p), p))
    # `module.` before names that are the model's own as they stand is DDP's, whatever else could match.
    exact = Counter(name[:cut] for name in plain.values() for cut in _cuts(name) if name[cut:] in known)
    prefix = max(best, key=lambda prefix: exact[prefix], default="")
    inside = {name: rest.removeprefix(prefix) for name, rest in plain.items() if rest.startswith(prefix)}
    names = {name: own(rest) or rest for name, rest in inside.items()}
    rival = next(
        (other for other in best if not (other.startswith(prefix) or prefix.startswith(other))), None
    )
    return Unwrapped(names, prefix, rival)


def _cuts(name: str) -> list[int]:
    return [0, *(index + 1 for index, letter in enumerate(name) if letter == ".")]


def _without(name: str, parts: Collection[str]) -> str:
    return ".".join(part for part in name.split(".") if part not in parts)
