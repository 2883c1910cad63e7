"""Training through Ember against the same model in plain PyTorch."""

import copy

import emberps
import emberps.torch
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from support import MODES, run_workers

ROWS = 12
PAIRS = {
    "sgd": (emberps.SGD(lr=0.1), lambda parameters: torch.optim.SGD(parameters, lr=0.1)),
    "adagrad": (emberps.Adagrad(), torch.optim.Adagrad),
    "adam": (emberps.Adam(), torch.optim.Adam),
}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(ROWS, 4, padding_idx=0)
        self.tags = nn.EmbeddingBag(ROWS, 4, mode="mean")
        self.head = nn.Linear(4, 1)
        self.scale = nn.Parameter(torch.tensor(1.5))

    def forward(self, ids):
        """The loss."""
        mixed = self.items(ids[:, 0]) * self.tags(ids) + self.items(ids[:, 1])
        return (self.scale * self.head(mixed) - 1).square().mean()


def batches(count, every_row=False):
    random = torch.Generator().manual_seed(1)
    result = torch.randint(ROWS, (count, ROWS if every_row else 4, 3), generator=random)
    if every_row:
        result[:, :, 0] = torch.arange(ROWS)
    return result


@pytest.fixture
def plain():
    torch.manual_seed(0)
    return Model()


def convert(ps, plain, spec):
    model = emberps.torch.convert(copy.deepcopy(plain), ps, spec)
    return model, emberps.torch.Optimizer(ps, model, dense=spec)


def train(model, optimizer, data, before_step=lambda model: None):
    for ids in data:
        optimizer.zero_grad()
        model(ids).backward()
        before_step(model)
        optimizer.step()


def assert_same(model, plain):
    state = {
        f"{name}.weight": torch.from_numpy(getattr(model, name).table.lookup(range(ROWS))) for name in ("items", "tags")
    }
    assert_close({**state, **model.state_dict()}, dict(plain.state_dict()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", PAIRS)
def test_two_sync_workers_match_one_process_on_the_joined_batch(servers, plain, name):
    spec, make_optimizer = PAIRS[name]
    data = batches(15, every_row=name == "adam")
    start = copy.deepcopy(plain)
    train(plain, make_optimizer(plain.parameters()), data)

    def work(ps):
        own = copy.deepcopy(start)
        # Only rank 0's initial values may count.
        for parameter in own.parameters():
            parameter.data *= 1 + ps.rank
        model, optimizer = convert(ps, own, spec)
        train(model, optimizer, data[:, ps.rank :: 2])
        assert_same(model, plain)

    run_workers(servers, work)


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_trains_the_dense_parameters(servers, plain, mode):
    with emberps.connect(servers, mode=mode) as ps:
        model, optimizer = convert(ps, plain, emberps.SGD(lr=0.1))
        for ids in batches(5):
            train(model, optimizer, [ids])
            ps.flush()
        train(plain, torch.optim.SGD(plain.parameters(), lr=0.1), batches(5))
        assert_same(model, plain)


@pytest.mark.parametrize(
    "clip",
    [
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1),
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1, norm_type="inf"),
        lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.02),
    ],
    ids=["norm", "largest", "value"],
)
def test_clipping_reaches_the_embeddings(ps, plain, clip):
    model, optimizer = convert(ps, plain, emberps.SGD(lr=0.1))
    train(model, optimizer, batches(5), clip)
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1), batches(5), clip)
    assert_same(model, plain)


@pytest.mark.parametrize("drop", [lambda m, o: o.zero_grad(), lambda m, o: m.zero_grad(set_to_none=False)])
def test_gradients_accumulate_until_they_are_dropped(ps, plain, drop):
    model, optimizer = convert(ps, plain, emberps.Adagrad())
    for each, its_optimizer in [(model, optimizer), (plain, torch.optim.Adagrad(plain.parameters()))]:
        for dropped, *kept in batches(9).split(3):
            each(dropped).backward()
            drop(each, its_optimizer)
            for ids in kept:
                each(ids).backward()
            its_optimizer.step()
    assert_same(model, plain)


@pytest.mark.parametrize("drop", [lambda m, o: o.zero_grad(), lambda m, o: m.zero_grad(set_to_none=False)])
def test_dropped_gradients_store_no_row(ps, drop):
    users = emberps.torch.Embedding(ps, "users", 2)
    optimizer = emberps.torch.Optimizer(ps, users)
    users(torch.tensor([1, 2])).sum().backward()
    drop(users, optimizer)
    optimizer.step()
    assert len(users.table) == 0


def test_a_scheduler_sets_the_servers_rates(ps, plain):
    model, optimizer = convert(ps, plain, emberps.SGD(lr=0.1))
    for each, its_optimizer in [(model, optimizer), (plain, torch.optim.SGD(plain.parameters(), lr=0.1))]:
        scheduler = torch.optim.lr_scheduler.LambdaLR(its_optimizer, lambda step: 1 / (2 + step))
        for ids in batches(4):
            train(each, its_optimizer, [ids])
            scheduler.step()
    assert_same(model, plain)
    assert model.items.table.lr == pytest.approx(0.1 / 5)


def test_another_optimizer_may_keep_the_dense_parameters(ps, plain):
    model = emberps.torch.convert(copy.deepcopy(plain), ps, emberps.Adagrad())
    ours, theirs = emberps.torch.Optimizer(ps, model), torch.optim.Adagrad(model.parameters())
    for ids in batches(5):
        train(model, theirs, [ids])
        ours.step()
    train(plain, torch.optim.Adagrad(plain.parameters()), batches(5))
    assert_same(model, plain)


def test_unscaling_by_hand_reaches_the_embeddings(ps, plain):
    model, optimizer = convert(ps, plain, emberps.SGD(lr=0.1))
    (1024 * model(batches(1)[0])).backward()
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad /= 1024
    optimizer.step()
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1), batches(1))
    assert_same(model, plain)


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="this PyTorch scales losses only on CUDA")
@pytest.mark.parametrize("unscale_first", [False, True])
def test_a_grad_scaler_unscales_and_skips(ps, plain, unscale_first):
    model, optimizer = convert(ps, plain, emberps.SGD(lr=0.1))
    for each, its_optimizer in [(model, optimizer), (plain, torch.optim.SGD(plain.parameters(), lr=0.1))]:
        scaler = torch.amp.GradScaler("cpu")
        for factor, ids in zip([1, 1e38, 1], batches(3), strict=True):
            its_optimizer.zero_grad()
            scaler.scale(factor * each(ids)).backward()
            if unscale_first:
                scaler.unscale_(its_optimizer)
            scaler.step(its_optimizer)
            scaler.update()
        assert scaler.get_scale() == 2**15
    assert_same(model, plain)


@pytest.mark.parametrize("how", ["zero_grad", "not finite"])
def test_a_skipped_step_keeps_sync_workers_in_line(servers, how):
    def work(ps):
        users = emberps.torch.Embedding(ps, "users", 1, emberps.SGD(lr=1), emberps.Zeros())
        optimizer = emberps.torch.Optimizer(ps, users)
        for step in range(2):
            skip = (ps.rank, step) == (1, 0)
            optimizer.zero_grad()
            (users([step]).sum() * (torch.inf if skip else 1)).backward()
            if not skip:
                optimizer.step()
            elif how == "not finite":
                with pytest.raises(ValueError, match="users"):
                    optimizer.step()
        return users.table.lookup([0, 1]).ravel().tolist()

    assert run_workers(servers, work) == [[-0.5, -1], [-0.5, -1]]


def test_a_restore_returns_the_model_and_its_rates(plain):
    with emberps.LocalCluster() as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        model, optimizer = convert(ps, plain, emberps.Adagrad())
        first, second = batches(6).split(3)
        train(model, optimizer, first)
        ps.save("first")
        optimizer.param_groups[0]["lr"] = 5.0
        train(model, optimizer, first)
        ps.restore("first")
        assert optimizer.param_groups[0]["lr"] == 0.01
        train(model, optimizer, second)
        train(plain, torch.optim.Adagrad(plain.parameters()), batches(6))
        assert_same(model, plain)


def test_a_data_loader_may_fork_beside_the_client(ps, plain):
    model, optimizer = convert(ps, plain, emberps.SGD(lr=0.1))
    loader = torch.utils.data.DataLoader(batches(4), batch_size=None, num_workers=2, multiprocessing_context="fork")
    for _ in range(2):
        train(model, optimizer, loader)
        train(plain, torch.optim.SGD(plain.parameters(), lr=0.1), batches(4))
    assert_same(model, plain)


def test_a_parameter_that_thaws_is_not_ignored(ps, plain):
    plain.scale.requires_grad_(False)
    model, optimizer = convert(ps, plain, emberps.SGD())
    train(model, optimizer, batches(1))
    model.scale.requires_grad_(True)
    with pytest.raises(emberps.FailedPreconditionError, match="scale"):
        train(model, optimizer, batches(1))
