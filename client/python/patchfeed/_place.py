"""Where a loader's next loop starts, given what the user and a training framework have asked for."""

import collections
import json
import weakref
from typing import Any, Literal

from patchfeed import _client, _frameworks
from patchfeed._errors import StateError, UsageError


class Place:
    """Under Lightning, a loader that is begun R times in each of the trainer's epochs, beside a longer one, serves its
    own epochs e * R and on in the trainer's epoch e. So no round repeats another, and a resumed run finds its place.
    """

    def __init__(self, stream: _client.Stream, steps: int, world: int) -> None:
        self._stream = stream
        self._steps = steps
        self._world = world
        # What has chosen the next loop's start.
        self._chosen_by: Literal["state", "call"] | None = None
        self._trainer: weakref.ref[Any] | None = None
        # The states before the batches that a wrapper has fetched and not yet passed on.
        self._before_unseen: collections.deque[str] = collections.deque(maxlen=0)

    def state(self) -> dict[str, Any]:
        # The wrapper allows for its own lead when it is the one that asks.
        behind = self._before_unseen and not _frameworks.accelerate_wrapper(self._world)
        return dict(json.loads(self._before_unseen[0] if behind else self._stream.state()))

    def load_state(self, state: str) -> None:
        self._stream.load_state(state)
        self._choose("state")

    def seek(self, epoch: int, step: int) -> None:
        self._stream.seek(epoch, step)
        self._choose("call")

    def set_epoch(self, epoch: int, by_lightning: bool) -> None:
        wrapper = _frameworks.accelerate_wrapper(self._world)
        # Accelerate counts its own loops from 0, also after a resume. What the user tells it comes through at once.
        if wrapper and wrapper.looping:
            return
        if by_lightning and (fit := _frameworks.lightning_fit()):
            self._start_epoch_of(fit)
        else:
            self._stream.set_epoch(epoch)
            self._choose("call")

    def begin_loop(self, loader: object) -> None:
        """Call it before a loop's first batch."""
        fit = _frameworks.lightning_fit()
        if fit and fit.iterables and not any(iterable is loader for iterable in fit.iterables):
            self._follow_from_within_a_wrapper(fit, loader)
        if fit and (saved := fit.skipped_state(loader)):
            self._require_same_subjects(saved)
        self._chosen_by = None
        wrapper = _frameworks.accelerate_wrapper(self._world)
        self._before_unseen = collections.deque(maxlen=wrapper.ahead if wrapper else 0)

    def before_batch(self) -> None:
        if self._before_unseen.maxlen:
            self._before_unseen.append(self._stream.state())

    def end_loop(self) -> None:
        self._before_unseen.clear()

    def _choose(self, chooser: Literal["state", "call"]) -> None:
        self._chosen_by = chooser
        self._before_unseen.clear()

    def _require_same_subjects(self, saved: dict[str, Any]) -> None:
        ours, theirs = self.state()["digests"], saved.get("digests", {})
        # As in load_state, state from before a corrected default may have the former digest.
        former = None if "former subjects" in theirs else ours.get("former subjects")
        if former != "any" and theirs.get("subjects", ours["subjects"]) not in (ours["subjects"], former):
            raise StateError(
                "the checkpoint was trained on other subjects, or on another fold, so validation may meet them; resume "
                "with the spec that it came from (folds from an earlier release: pin them with patchfeed split), or "
                "load only its weights and start a new fit"
            )

    def _start_epoch_of(self, fit: _frameworks.Fit) -> None:
        rounds = fit.rounds(self._steps)
        # With no length to go by, Lightning may have begun the loop already. Each loop is then simply the next epoch.
        if rounds is None or (self._chosen_by == "state" and self.state()["epoch"] // rounds == fit.epoch):
            return
        self._stream.set_epoch(fit.epoch * rounds)
        self._choose("call")

    def _follow_from_within_a_wrapper(self, fit: _frameworks.Fit, loader: object) -> None:
        """Lightning neither sets the epoch of a wrapped loader nor, unless the wrapper does, restores its state."""
        first = self._trainer is None or self._trainer() is not fit.trainer
        self._trainer = weakref.ref(fit.trainer)
        if not first or self._chosen_by == "call":
            return
        epoch, done, rounds = fit.epoch, fit.steps_done, fit.rounds(self._steps)
        if self._chosen_by == "state":
            # Lightning never asks past an epoch's last batch, so the state that it saves there is of a loop's end.
            if epoch and not done and rounds and (state := self.state())["consumed"]:
                self._stream.set_epoch(state["epoch"] + 1)
            return
        step_for_step = any(
            getattr(wrapper, "dataset", None) is loader and getattr(wrapper, "batch_size", 0) is None
            for wrapper in fit.iterables
        )
        if rounds and step_for_step and self._steps:
            self._stream.seek(epoch * rounds + done // self._steps, done % self._steps)
        elif epoch or done:
            raise UsageError(
                f"Lightning goes on at step {done} of epoch {epoch}, but the loader cannot tell its own place from "
                "inside this wrapper, and would replay epoch 0; give Lightning the bare patchfeed.torch.Loader, or "
                "give the wrapper a state_dict and a load_state_dict that call the loader's"
            )
