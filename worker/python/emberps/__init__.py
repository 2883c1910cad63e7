"""Ember's Python client: NumPy arrays in and out of a parameter server."""

try:
    from emberps import _native
except ImportError as error:
    from emberps._programs import explain_missing_library

    raise ImportError(explain_missing_library(str(error)), name=error.name) from error

from emberps._arrays import hash_strings
from emberps._client import Checkpoint, Client, Stats, connect
from emberps._cluster import LocalCluster
from emberps._errors import (
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnavailableError,
)
from emberps._lookup import Slot
from emberps._scan import RowBatch
from emberps._specs import (
    SGD,
    Adagrad,
    Adam,
    AdmitByCount,
    AdmitByProbability,
    AdmitByScore,
    Ftrl,
    Normal,
    RowwiseAdagrad,
    TableInfo,
    Uniform,
    Zeros,
)
from emberps._tables import DenseTable, SparseTable
from emberps._trainer import Trainer

__version__: str = _native.version

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdmitByCount",
    "AdmitByProbability",
    "AdmitByScore",
    "AlreadyExistsError",
    "Checkpoint",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "DenseTable",
    "Error",
    "FailedPreconditionError",
    "Ftrl",
    "InvalidArgumentError",
    "LocalCluster",
    "Normal",
    "NotFoundError",
    "RowBatch",
    "RowwiseAdagrad",
    "Slot",
    "SparseTable",
    "Stats",
    "TableInfo",
    "Trainer",
    "UnavailableError",
    "Uniform",
    "Zeros",
    "connect",
    "hash_strings",
]
