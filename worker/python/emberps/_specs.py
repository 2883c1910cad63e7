"""Optimizers, initializers and admissions: the structs of emberps/table_spec.h. Opening a table checks their values.

Optimizers run on the servers, and only on the rows that a push names. `lr` is the rate that a new table starts with.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, InitVar, dataclass, field
from datetime import timedelta
from typing import Literal, TypedDict

from emberps._errors import InvalidArgumentError


@dataclass(frozen=True)
class SGD:
    """No state, or one float per weight with momentum."""

    lr: float = 1e-3
    _: KW_ONLY
    momentum: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adagrad:
    """One float of state per weight."""

    lr: float = 0.01
    _: KW_ONLY
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10
    weight_decay: float = 0.0


@dataclass(frozen=True)
class RowwiseAdagrad:
    """One float of state per row, which adds the mean of the squared gradient. Sparse tables only."""

    lr: float = 0.01
    _: KW_ONLY
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adam:
    """Two floats of state per weight, and a step count per row."""

    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True)
class AdamW:
    """Adam with decoupled weight decay: an update first multiplies the row by `1 - lr * weight_decay`.

    PyTorch's `amsgrad` and `maximize` may be given, but only as False.
    """

    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    amsgrad: InitVar[bool] = False
    maximize: InitVar[bool] = False

    def __post_init__(self, amsgrad: bool, maximize: bool) -> None:
        if amsgrad:
            raise InvalidArgumentError("the servers' AdamW has no amsgrad: for dense parameters, use torch.optim.AdamW")
        if maximize:
            raise InvalidArgumentError("the servers' AdamW cannot maximize: negate the loss instead")


@dataclass(frozen=True)
class Ftrl:
    """FTRL-Proximal. Two floats of state per weight."""

    lr: float = 0.05
    _: KW_ONLY
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0


@dataclass(frozen=True)
class Zeros:
    """New rows are zero."""


@dataclass(frozen=True)
class Uniform:
    """Uniform on [-scale, scale]. A new row depends only on the table's name, the seed and the id."""

    scale: float = 0.01
    seed: int = 0


@dataclass(frozen=True)
class Normal:
    """Normal with mean 0. A new row depends only on the table's name, the seed and the id."""

    stddev: float = 0.01
    seed: int = 0


@dataclass(frozen=True)
class AdmitByCount:
    """An id reads as zeros, and its gradients are dropped, until its `count`-th occurrence in a push."""

    count: int


@dataclass(frozen=True)
class AdmitByProbability:
    """Each occurrence admits an id with this probability. Ids that are not yet admitted take no storage."""

    probability: float


@dataclass(frozen=True)
class AdmitByScore:
    """An id is admitted once 0.1 * (shows - clicks) + clicks has reached `score`."""

    score: float


OptimizerSpec = SGD | Adagrad | RowwiseAdagrad | Adam | AdamW | Ftrl
InitializerSpec = Zeros | Uniform | Normal
IfExists = Literal["resume", "reset", "error"]
Sharing = Literal["all", "consecutive", "orthogonal"]
ServingType = Literal["fp32", "fp16", "bf16", "int8"]
Pooling = Literal["sum", "mean"]
FileFormat = Literal["text", "safetensors"]
IdKind = Literal["numbers", "strings", "rows"]
Seconds = float | timedelta
# A progress callback takes the stage's name, the rows done in that stage, and an estimate of its total rows.
Progress = Callable[[str, int, int], object]


class TableOptions(TypedDict, total=False):
    """The further keywords of a sparse table's definition. None is the default."""

    value_type: Literal["fp32", "fp16", "bf16"] | None
    average_occurrences: bool | None
    min_weight: float | None
    max_weight: float | None
    keep_counts: bool | None
    admission: AdmitByCount | AdmitByProbability | AdmitByScore | None
    expire_after: Seconds | None


@dataclass(frozen=True)
class TableInfo:
    """A table that the servers hold.

    `ps.sparse_table(info.name, info.dim, info.optimizer, info.initializer, **info.options)` opens a sparse one. A dense
    one has a `shape` in place of `dim`, and no initializer, options or rows. `optimizer` has the learning rate that the
    table began with, and `lr` is the one in force. `options` holds those that differ from their defaults.
    """

    name: str
    kind: Literal["sparse", "dense"]
    dim: int | None
    shape: tuple[int, ...] | None
    optimizer: OptimizerSpec
    initializer: InitializerSpec | None
    options: TableOptions = field(hash=False)
    lr: float
    rows: int


def any_option(options: TableOptions) -> bool:
    return any(value is not None for value in options.values())
