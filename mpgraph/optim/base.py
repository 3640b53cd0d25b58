"""What all optimisers share: groups of parameters, their settings, and saving their state."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mpgraph.tensor import Tensor


def check_setting(name: str, value: Any) -> None:
    if not np.min(value) >= 0 or (name == "betas" and max(value) >= 1):
        raise ValueError(f"{name}={value} is out of range.")


def check_keys(state: Any, expected: Iterable[str], owner: Any) -> None:
    """Raise unless `state` is a mapping with just these keys."""
    what = f"The state does not fit this {type(owner).__name__}"
    if not isinstance(state, Mapping):
        raise TypeError(f"{what}: it is a {type(state).__name__}, not what state_dict() returns.")
    missing, unknown = set(expected) - set(state), set(state) - set(expected)
    if missing or unknown:
        raise KeyError(f"{what}: missing {sorted(missing)}, unknown {sorted(unknown)}.")


class Setting:
    """An attribute of an optimiser that reads and sets the entry of that name in every group."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: "Optimizer | None", owner: type) -> Any:
        if optimizer is None:
            return self
        values = [group[self.name] for group in optimizer.param_groups]
        if not all(np.array_equal(value, values[0]) for value in values):
            raise ValueError(
                f"The groups differ in {self.name}: {values}. "
                f"Read optimizer.param_groups[i][{self.name!r}]."
            )
        return values[0]

    def __set__(self, optimizer: "Optimizer", value: Any) -> None:
        check_setting(self.name, value)
        for group in optimizer.param_groups:
            group[self.name] = value


class Optimizer:
    """`params` is an iterable of Tensors, or of dicts with "params" and settings of their own.

    Each setting is an attribute: `optimizer.lr = 0.1` sets the rate of every group.

    Attributes:
        param_groups: One dict per group, with its "params" and its settings.
        defaults: The settings of a group that has none of its own.
        state: For each parameter, a dict of what is remembered between steps.
    """

    lr, weight_decay = Setting(), Setting()
    param_groups: list[dict[str, Any]]

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        given = listed(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups = [defaults | g | {"params": listed(g["params"])} for g in groups]
        self.defaults = defaults
        self.state: dict[Tensor, dict[str, Any]] = {}
        for group in self.param_groups:
            if unknown := group.keys() - defaults.keys() - {"params", "name", "initial_lr"}:
                raise ValueError(f"Unknown settings {sorted(unknown)}; there are {list(defaults)}.")
            for name in defaults:
                check_setting(name, group[name])
        everything = self._parameters()
        if not everything or not all(isinstance(p, Tensor) for p in everything):
            raise ValueError(
                "Expected one or more Tensors to optimise, such as model.parameters()."
            )
        if any(not p.is_leaf or p.dispatch_priority for p in everything):
            raise ValueError(
                "One of these Tensors was computed from others, so it never gets a .grad. "
                "Optimise those, or make it a parameter with mp.nn.Parameter(x)."
            )
        if len(set(map(id, everything))) < len(everything):
            raise ValueError("A parameter is listed twice, and would be updated twice.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "learning_rate":  # Paddle's word, which would be accepted and have no effect.
            raise AttributeError("The rate is called lr: write optimizer.lr = ... instead.")
        super().__setattr__(name, value)

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for parameter in self._parameters():
            parameter.grad = None

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                grad = np.asarray(parameter.grad, parameter.dtype, order="C")
                if grad.shape != parameter.shape:
                    raise ValueError(
                        f"A parameter has shape {parameter.shape}, but its gradient {grad.shape}."
                    )
                updated = np.asarray(self._updated(parameter, grad, group))
                updated.setflags(write=False)  # So that it needs no copy.
                parameter.assign(updated)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and the state, laid out as PyTorch's: parameters are numbered."""
        number = {parameter: i for i, parameter in enumerate(self._parameters())}
        groups = [g | {"params": [number[p] for p in g["params"]]} for g in self.param_groups]
        state = {i: self.state[p] for p, i in number.items() if p in self.state}
        return copy.deepcopy({"state": state, "param_groups": groups})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the settings and the state, or nothing if they were saved for other parameters."""
        check_keys(state, ("state", "param_groups"), self)
        groups, entries = copy.deepcopy((state["param_groups"], state["state"]))
        saved, own = ([len(g["params"]) for g in side] for side in (groups, self.param_groups))
        if saved != own:
            raise ValueError(
                f"The state has groups of {saved} parameters, this optimiser of {own}."
            )
        for group in groups:
            check_keys({key: 0 for key in group if key in self.defaults}, self.defaults, self)
            for name in self.defaults:
                check_setting(name, group[name])
        numbers = [number for group in groups for number in group["params"]]
        self.state = {
            parameter: self._checked(entries[number], parameter, number)
            for number, parameter in zip(numbers, self._parameters())
            if number in entries
        }
        for group, loaded in zip(self.param_groups, groups):
            group.update(loaded, params=group["params"])

    def _checked(self, entry: dict[str, Any], parameter: Tensor, number: int) -> dict[str, Any]:
        for name, value in entry.items():
            if name != "step" and np.shape(value) != parameter.shape:
                raise ValueError(
                    f"Parameter {number} has shape {parameter.shape}, but its {name} in the state "
                    f"has shape {np.shape(value)}."
                )
        return entry

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _updated(self, parameter: Tensor, grad: np.ndarray, group: dict[str, Any]) -> np.ndarray:
        raise NotImplementedError


def listed(params: Any) -> list[Any]:
    if hasattr(params, "parameters"):
        raise TypeError(f"Got a {type(params).__name__}; pass its .parameters().")
    if callable(params):
        raise TypeError("Got a function in place of the parameters; call it: model.parameters().")
    return [params] if isinstance(params, Tensor) else list(params)
