"""The optimisers. They hold settings only: their state lives in the network's planned memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from timlpy._ir import Rule
from timlpy._model.schedules import SCHEDULES, missing_schedule
from timlpy._support.checks import Checker

LearningRate = float | Callable[[int], float]


class Optimizer:
    """The base of SGD, Adam and AdamW. Only `lr` can change: for other settings, make a new optimiser.

    With `clip_norm`, the gradients are scaled down together wherever their joint norm is larger.
    With `decay="weights"`, `weight_decay` spares tensors of one axis, such as biases.
    """

    __slots__ = ("_assignments", "_lr", "_settings")

    def __init__(
        self, lr: LearningRate, clip_norm: float | None = None, decay: str = "all", **settings: Any
    ) -> None:
        self._lr = self._checked_lr(lr)
        self._settings = settings
        if clip_norm is not None:
            settings["clip_norm"] = self._check.real("clip_norm", clip_norm)
            if settings["clip_norm"] <= 0:
                raise ValueError(self._check.message("clip_norm", "above 0, or None", clip_norm))
        if self._check.choice("decay", decay, ("all", "weights")) != "all":
            settings["decay"] = str(decay)

    @property
    def lr(self) -> LearningRate:
        """The learning rate: a number, or a function of the steps since it was assigned."""
        return self._lr

    @lr.setter
    def lr(self, lr: LearningRate) -> None:
        # A file can't hold a user's function, so one that is given again goes on where it was.
        is_given_again = self._lr is missing_schedule and type(lr) not in SCHEDULES.values()
        self._lr = self._checked_lr(lr)
        if not is_given_again:
            self._assignments = self._lr_version + 1

    @property
    def _lr_version(self) -> int:
        """Changes with each new `lr`, which tells the networks that use it to start its schedule."""
        return getattr(self, "_assignments", 0)

    def _checked_lr(self, lr: LearningRate) -> LearningRate:
        return lr if callable(lr) else self._check.real("lr", lr, 0)

    @property
    def weight_decay(self) -> float:
        """The strength of the pull of every weight toward zero."""
        return float(self._settings["weight_decay"])

    @property
    def clip_norm(self) -> float | None:
        """The largest norm that all gradients together may have, or None."""
        return self._settings.get("clip_norm")

    @property
    def decay(self) -> str:
        """What `weight_decay` acts on: "all", or only the "weights" of two or more axes."""
        return str(self._settings.get("decay", "all"))

    @property
    def _check(self) -> Checker:
        return Checker(type(self).__name__)

    @property
    def _slots(self) -> int:
        """How many state tensors each weight needs."""
        raise NotImplementedError

    def _rule(self, step: int) -> Rule:
        return self._rule_with(self._lr_at(step))

    def _rule_with(self, lr: float) -> Rule:
        raise NotImplementedError

    def _lr_at(self, step: int) -> float:
        lr = self._lr
        return self._check.real(f"lr({step})", lr(step), 0) if callable(lr) else lr

    def _arguments(self) -> dict[str, Any]:
        return {"lr": self._lr, **self._settings}

    def __repr__(self) -> str:
        settings = "".join(f", {key}={value!r}" for key, value in self._settings.items())
        return f"{type(self).__name__}({self._lr!r}{settings})"


class SGD(Optimizer):
    """Stochastic gradient descent, by PyTorch's rule.

    `lr` is a number or a function of the step. With `momentum` it keeps one more value for each weight.
    `weight_decay` adds that multiple of a weight to its gradient. `nesterov` needs momentum.
    """

    __slots__ = ()

    def __init__(
        self,
        lr: LearningRate,
        *,
        momentum: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        clip_norm: float | None = None,
        decay: str = "all",
    ) -> None:
        check = self._check
        momentum = check.real("momentum", momentum, 0)
        nesterov = check.flag("nesterov", nesterov)
        if nesterov and momentum == 0:
            raise ValueError(check.message("momentum", "above 0 with nesterov=True", momentum))
        weight_decay = check.real("weight_decay", weight_decay, 0)
        super().__init__(
            lr, clip_norm, decay, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov
        )

    @property
    def momentum(self) -> float:
        """The share of the last update that carries into the next."""
        return float(self._settings["momentum"])

    @property
    def nesterov(self) -> bool:
        """Whether the momentum is Nesterov's."""
        return bool(self._settings["nesterov"])

    @property
    def _slots(self) -> int:
        return 1 if self.momentum else 0

    def _rule_with(self, lr: float) -> Rule:
        kind = "nesterov" if self.nesterov else "sgd"
        return Rule(kind, lr, self.weight_decay, self.momentum)


class _Adaptive(Optimizer):
    """What Adam and AdamW share."""

    __slots__ = ()
    _RULE: str

    def __init__(
        self, lr: LearningRate, betas: tuple[float, float], eps: float, weight_decay: float, **shared: Any
    ) -> None:
        check = self._check
        if not isinstance(betas, (tuple, list)) or len(betas) != 2:
            raise TypeError(check.message("betas", "a pair of numbers", betas))
        pair = tuple(check.real("betas", beta, 0, 1) for beta in betas)
        if 1 in pair:
            raise ValueError(check.message("betas", "below 1", betas))
        eps = check.real("eps", eps, 0)
        super().__init__(
            lr, betas=pair, eps=eps, weight_decay=check.real("weight_decay", weight_decay, 0), **shared
        )

    @property
    def betas(self) -> tuple[float, float]:
        """The decay rates of the running means of the gradient and of its square."""
        first, second = self._settings["betas"]
        return first, second

    @property
    def eps(self) -> float:
        """What is added to the update's divisor."""
        return float(self._settings["eps"])

    @property
    def _slots(self) -> int:
        return 2

    def _rule_with(self, lr: float) -> Rule:
        return Rule(self._RULE, lr, self.weight_decay, *self.betas, self.eps)


class Adam(_Adaptive):
    """Adam, by PyTorch's rule and with its defaults. It keeps two more values for each weight.

    `lr` is a number or a function of the step. `weight_decay` adds that multiple of a weight to its gradient.
    """

    __slots__ = ()
    _RULE = "adam"

    def __init__(
        self,
        lr: LearningRate = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        clip_norm: float | None = None,
        decay: str = "all",
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay, clip_norm=clip_norm, decay=decay)


class AdamW(_Adaptive):
    """Adam with decoupled decay: each step first shrinks a weight by `lr * weight_decay` of itself."""

    __slots__ = ()
    _RULE = "adamw"

    def __init__(
        self,
        lr: LearningRate = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        clip_norm: float | None = None,
        decay: str = "all",
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay, clip_norm=clip_norm, decay=decay)
