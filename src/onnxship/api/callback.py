"""Ship at the end of a `transformers.Trainer` run."""

import logging
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from onnxship.api.ship import fill_form, ship
from onnxship.api.snapshot import Saveable, check_forward, snapshot
from onnxship.checkpoint.forms.trainer import is_finished
from onnxship.core.errors import BadInput
from onnxship.core.home import OF_A_TRAINER
from onnxship.release.result import HandedOff, Release
from onnxship.settings import Settings
from onnxship.settings.source import label_of

logger = logging.getLogger(__name__)


class ShipCallback(TrainerCallback):  # type: ignore[misc]
    """Ships the best checkpoint, or the final model if the Trainer chose none. Takes `ship()`'s options.

    A failure is logged and kept in `error`, never raised: `train()` must still return. Otherwise `result`
    is what `ship()` gave. Both stay None on every rank but the first.
    """

    def __init__(
        self, tokenizer: Saveable | None = None, *, deployment: str | None = None, **options: Any
    ) -> None:
        # A mistyped option should cost a second now, and not the hours of a training run.
        self._allows_unfinished = "unfinished" in Settings.parse({**options, "source": Path()}).allow
        if deployment is not None:
            fill_form(Path(), options)
        self._tokenizer, self._deployment, self._options = tokenizer, deployment, options
        self.result: Release | HandedOff | None = None
        self.error: Exception | None = None

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if not state.is_world_process_zero:
            return
        self.result = self.error = None
        try:
            self.result = self._ship(args, state, parts)
        except Exception as error:
            self.error = error
            logger.error("\n".join([f"Not shipped: {error}", *getattr(error, "__notes__", [])]))

    def _ship(self, args: Any, state: Any, parts: dict[str, Any]) -> Release | HandedOff:
        if state.is_hyper_param_search:
            raise BadInput("This is one trial of a hyperparameter search. Train again with the best values.")
        may_be_preempted = getattr(args, "enable_jit_checkpoint", False) and not self._allows_unfinished
        if may_be_preempted and not is_finished(vars(state), stops_on_sigterm=True):
            raise BadInput(
                f"The training was interrupted at step {state.global_step} of {state.max_steps}. "
                'Resume it, or pass allow="unfinished".'
            )
        best = state.best_model_checkpoint
        if best is None and (args.fsdp or args.deepspeed):
            raise BadInput(
                "One rank alone cannot save a sharded model. Set metric_for_best_model, or call "
                "onnxship.ship() on the folder that trainer.save_model() writes."
            )
        # A copy even of a checkpoint: it may lack the tokenizer, and a resumed run may rotate it away.
        model = Path(best) if best else parts["model"]
        output = Path(args.output_dir).resolve()
        tokenizer = parts.get("processing_class") if self._tokenizer is None else self._tokenizer
        name, keep = label_of(str(output)), self._deployment is not None
        with snapshot(model, tokenizer, output, name, keep=keep, prefix=OF_A_TRAINER) as folder:
            if not (args.fsdp or args.deepspeed):  # One rank alone cannot run a sharded model.
                check_forward(parts["model"], self._options)
            return ship(folder, deployment=self._deployment, **self._options)
