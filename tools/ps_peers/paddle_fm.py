"""One server or trainer of paddle_job.py, which passes its flags as JSON. Trainer 0 leaves result.json."""

import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import paddle  # type: ignore[import-not-found]
from click_log import SLOTS
from numpy.typing import NDArray
from paddle.distributed import fleet  # type: ignore[import-not-found]
from paddle_cluster import require_only_loopback

# Paddle's CTR table returns an id's shows and clicks before its weights; `continuous_value_model` strips them.
COUNTERS = 2


def build_model(dim: int) -> SimpleNamespace:
    """One lookup for all slots: a row is a weight and `dim` factors, as in ps_train."""
    label = paddle.static.data("label", [-1, 1], "int64")
    ids = paddle.static.data("ids", [-1, 1], "int64", lod_level=1)
    click = label.astype("float32")
    width = 1 + dim
    rows = paddle.static.nn.sparse_embedding(ids, [1024, COUNTERS + width], param_attr=paddle.ParamAttr(name="rows"))
    counters = paddle.concat([paddle.ones_like(click), click], axis=1)
    counters.stop_gradient = True
    rows = paddle.static.nn.continuous_value_model(rows, counters, use_cvm=False).reshape([-1, SLOTS * width])
    # The sums over slots and factors are matrix products, so that MKL does them.
    is_weight = np.eye(width, 1, dtype=np.float32)
    half_if_factor = (1 - is_weight) / 2
    sums = paddle.matmul(rows, paddle.assign(np.tile(np.eye(width, dtype=np.float32), (SLOTS, 1))))
    logit = (
        paddle.matmul(sums, paddle.assign(is_weight))
        + paddle.matmul(paddle.square(sums), paddle.assign(half_if_factor))
        - paddle.matmul(paddle.square(rows), paddle.assign(np.tile(half_if_factor, (SLOTS, 1))))
        + paddle.static.create_parameter([1], "float32", name="bias", is_bias=True)
    )
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, click)
    return SimpleNamespace(inputs=[label, ids], logit=logit, loss=loss)


def async_strategy(flags: SimpleNamespace) -> Any:
    table = {
        # This accessor sums an id's gradients, as ps_train does; the default one averages them.
        "sparse_accessor_class": "DownpourUnitAccessor",
        "sparse_embedx_dim": flags.dim,
        "sparse_embedx_threshold": 0,
        "sparse_shard_num": 2,
        # Row-wise Adagrad. The per-element rule steps before it accumulates, and diverges on such sums.
        "embed_sparse_optimizer": "adagrad_v2",
        "embedx_sparse_optimizer": "adagrad_v2",
        "embed_sparse_learning_rate": flags.lr,
        "embedx_sparse_learning_rate": flags.factor_lr,
        "embedx_sparse_initial_range": 0.015,
    }
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    strategy.fleet_desc_configs = {"rows": table}
    return strategy


def train(executor: Any, model: SimpleNamespace, files: list[Path], flags: SimpleNamespace) -> float:
    """The seconds until the servers have applied every trainer's last gradient."""
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=flags.batch_size, thread_num=flags.threads, use_var=model.inputs, pipe_command="cat")
    dataset.set_filelist([str(file) for file in files[fleet.worker_index() :: fleet.worker_num()]])
    fleet.barrier_worker()
    start = time.perf_counter()
    executor.train_from_dataset(paddle.static.default_main_program(), dataset)
    fleet.fleet._runtime_handle._worker.client_flush()
    fleet.barrier_worker()
    return time.perf_counter() - start


def auc(labels: NDArray[np.int64], logits: NDArray[np.float64]) -> float:
    clicks, others = logits[labels == 1], np.sort(logits[labels == 0])
    beaten = (np.searchsorted(others, clicks, "left") + np.searchsorted(others, clicks, "right")) / 2
    return float(beaten.mean() / len(others))


def score(executor: Any, model: SimpleNamespace, file: Path) -> dict[str, float]:
    samples = np.loadtxt(file, dtype=np.int64)
    labels, ids = samples[:, 1], samples[:, -SLOTS:]
    forward = paddle.static.default_main_program().clone(for_test=True)._prune([model.logit])
    outputs = []
    for batch in np.array_split(ids, len(ids) // 4096 + 1):
        lists = paddle.base.create_lod_tensor(batch.reshape(-1, 1), [[SLOTS] * len(batch)], paddle.CPUPlace())
        feed = {"ids": lists, "label": np.zeros((len(batch), 1), np.int64)}  # Only the counters take the label.
        outputs += executor.run(forward, feed=feed, fetch_list=[model.logit.name])
    logits = np.concatenate(outputs).ravel().astype(np.float64)
    return {"auc": auc(labels, logits), "logloss": float(np.mean(np.logaddexp(0, logits) - labels * logits))}


def count_lines(file: Path) -> int:
    with file.open("rb") as lines:
        return sum(1 for _ in lines)


def main() -> None:
    require_only_loopback()
    flags = SimpleNamespace(**json.loads(sys.argv[1]))
    os.environ["CPU_NUM"] = str(flags.threads)
    paddle.enable_static()
    fleet.init()
    model = build_model(flags.dim)
    # This optimizer trains only the bias.
    fleet.distributed_optimizer(paddle.optimizer.Adam(0.001), async_strategy(flags)).minimize(model.loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    folder = Path(flags.data, "paddle")
    files = sorted(folder.glob("train-*"))
    seconds = train(executor, model, files, flags)
    if fleet.is_first_worker():
        result = {"samples_per_s": round(sum(map(count_lines, files)) / seconds)}
        Path("result.json").write_text(json.dumps(result | score(executor, model, folder / "test")))
    fleet.barrier_worker()
    # Paddle's sending thread can crash while Python exits. The servers end with the namespace.
    os._exit(0)


if __name__ == "__main__":
    main()
