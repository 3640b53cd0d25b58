"""Schedules for an optimiser's rate. Call `scheduler.step()` after each epoch, or each step."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mpgraph.csr.ids import as_count
from mpgraph.optim.base import Optimizer, check_keys, check_setting

__all__ = ["CosineAnnealingLR", "LRScheduler", "LambdaLR", "MultiStepLR", "ReduceLROnPlateau"]


class LRScheduler:
    """A schedule of your own subclasses this, and defines `get_lr`.

    Attributes:
        last_epoch: How often `step` has been called.
        base_lrs: Each group's rate before any schedule changed it.
    """

    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__} takes an optimiser of mp.optim first, not {optimizer!r}."
            )
        self.optimizer, self.last_epoch = optimizer, 0
        self.base_lrs = [g.setdefault("initial_lr", g["lr"]) for g in optimizer.param_groups]
        self._set_rates(self.get_lr())

    def get_lr(self) -> list[float]:
        """Each group's rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method.")

    def get_last_lr(self) -> list[float]:
        """Each group's present rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Set the rates of the next epoch."""
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """The settings, the progress and the present rates. Functions are not saved."""
        state = {key: value for key, value in vars(self).items() if key not in self._unsaved}
        return copy.deepcopy(state) | {"rates": self.get_last_lr()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`. This sets the optimiser's rates too."""
        check_keys(state, self.state_dict(), self)
        saved = copy.deepcopy(dict(state))
        self._set_rates(self._for_each_group(saved.pop("rates"), "The state's rates"))
        vars(self).update(saved)

    def _set_rates(self, rates: Sequence[float]) -> None:
        rates = [float(rate) for rate in rates]
        check_setting("lr", rates)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def _for_each_group(self, given: Any, name: str) -> list[Any]:
        count = len(self.optimizer.param_groups)
        if not isinstance(given, list | tuple):
            return [given] * count
        if len(given) != count:
            raise ValueError(f"{name}: got {len(given)}, but the optimiser has {count} group(s).")
        return list(given)


class MultiStepLR(LRScheduler):
    """Multiply the rate by `gamma` at each epoch in `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        if not isinstance(milestones, Iterable):
            raise TypeError(f"milestones is a list of epochs, such as [{milestones}].")
        check_setting("gamma", gamma)
        self.milestones = [as_count(epoch, "A milestone") for epoch in milestones]
        self.gamma = float(gamma)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        factor = self.gamma ** self.milestones.count(self.last_epoch)
        return [rate * factor for rate in self.get_last_lr()]


class CosineAnnealingLR(LRScheduler):
    """Lower the rate to `eta_min` along half a cosine of `T_max` epochs, after which it rises.

    Each rate follows from the one before, so another schedule may act on the same optimiser.
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        check_setting("eta_min", eta_min)
        self.T_max, self.eta_min = as_count(T_max, "T_max", least=1), float(eta_min)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self.get_last_lr()
        before, now = self._height(self.last_epoch - 1), self._height(self.last_epoch)
        rates, factor = (self.get_last_lr(), now / before) if before else (self.base_lrs, now)
        return [self.eta_min + (rate - self.eta_min) * factor for rate in rates]

    def _height(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(epoch)`. It may be a list, with a function for each group."""

    _unsaved = ("optimizer", "lr_lambda")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        functions = self._for_each_group(self.lr_lambda, "lr_lambda")
        if not all(map(callable, functions)):
            raise TypeError(f"lr_lambda must be a function of the epoch, not {self.lr_lambda!r}.")
        return [rate * float(f(self.last_epoch)) for rate, f in zip(self.base_lrs, functions)]


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by `factor` once a score has not improved for more than `patience` epochs.

    Args:
        mode: "min" if a lower score is better, else "max".
        threshold: The least improvement that counts.
        threshold_mode: "rel" if that is a share of the best score, "abs" if it is an amount.
        cooldown: Epochs after a reduction that do not count.
        min_lr: The lowest rate, or a list with one for each group.
        eps: A smaller reduction is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max"):
            raise ValueError(f"mode is 'min' or 'max', not {mode!r}.")
        if threshold_mode not in ("rel", "abs"):
            raise ValueError(f"threshold_mode is 'rel' or 'abs', not {threshold_mode!r}.")
        if not 0 <= factor < 1:
            raise ValueError(f"factor is {factor}, but must be at least 0 and below 1.")
        for name, value in {"threshold": threshold, "min_lr": min_lr, "eps": eps}.items():
            check_setting(name, value)
        self.mode, self.threshold_mode = mode, threshold_mode
        self.factor, self.threshold, self.eps = float(factor), float(threshold), float(eps)
        self.patience = as_count(patience, "patience")
        self.cooldown = as_count(cooldown, "cooldown")
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0
        super().__init__(optimizer)
        self.min_lrs = self._for_each_group(min_lr, "min_lr")

    def get_lr(self) -> list[float]:
        rates = self.get_last_lr()
        if self.num_bad_epochs <= self.patience:
            return rates
        lowered = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs)]
        return [new if old - new > self.eps else old for old, new in zip(rates, lowered)]

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """`metrics` is this epoch's score, such as the validation loss."""
        if math.prod(np.shape(metrics)) != 1:
            raise ValueError(f"The score must be one number, but has shape {np.shape(metrics)}.")
        score = float(metrics)
        if self._improves(score):
            self.best, self.num_bad_epochs = score, 0
        elif not self.cooldown_counter:
            self.num_bad_epochs += 1
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        super().step()
        if self.num_bad_epochs > self.patience:
            self.num_bad_epochs, self.cooldown_counter = 0, self.cooldown

    def _improves(self, score: float) -> bool:
        is_relative = self.threshold_mode == "rel" and math.isfinite(self.best)
        gain = self.best - score if self.mode == "min" else score - self.best
        return gain > self.threshold * (abs(self.best) if is_relative else 1)
