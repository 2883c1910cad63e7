"""The optimizer: local dense parameters, learning rates, resets, names, and what it warns of."""

import copy
import io
import threading

import emberps
import emberps.torch
import pytest
import torch
from emberps.torch import Optimizer
from emberps.torch._names import set_prefix, table_names
from emberps.torch._replica import Replica
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

from support import PATIENCE_S, run_workers

pytestmark = pytest.mark.filterwarnings("error:Ember")

IDS = torch.arange(12) % 6
SGD = emberps.SGD(lr=0.1)


class Model(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        self.items, self.head = nn.Embedding(6, 3), nn.Linear(3, 2)
        random = torch.Generator().manual_seed(seed)
        for parameter in self.parameters():
            parameter.data.normal_(generator=random)

    def forward(self, ids=IDS):
        """The loss."""
        return (self.head(self.items(ids).to(self.head.weight.dtype)).float() - 1).square().mean()


class Wrapper(nn.DataParallel):
    def __init__(self, module):
        # DataParallel itself would move the module to a GPU.
        nn.Module.__init__(self)
        self.module = module

    def forward(self):
        return self.module()


def build(ps, rule=SGD, seed=0):
    model = emberps.torch.convert(Model(seed), ps, rule, if_exists="resume")
    return model, Optimizer(ps, model, dense=rule)


def train(model, optimizer, steps=3, scheduler=None):
    for _ in range(steps):
        optimizer.zero_grad()
        model().backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def weights(model):
    items = model.items
    rows = items.weight.detach() if isinstance(items, nn.Embedding) else torch.from_numpy(items.table.lookup(range(6)))
    return [rows.clone(), *(each.detach().clone() for each in model.head.parameters())]


def assert_same(model, plain):
    assert_close(weights(model), weights(plain), rtol=1e-4, atol=1e-5)


def rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


def dense_names(ps):
    return [table.name for table in ps.tables() if table.kind == "dense"]


def test_a_local_optimizer_takes_only_the_dense_parameters(ps):
    plain, model = Model(), emberps.torch.convert(Model(), ps, emberps.Adam(lr=0.1))
    local = torch.optim.Adam(model.parameters(), lr=0.1)
    optimizer = Optimizer(ps, model, dense=local)
    train(model, optimizer)
    train(plain, torch.optim.Adam(plain.parameters(), lr=0.1))
    assert_same(model, plain)
    assert [len(group["params"]) for group in optimizer.param_groups] == [1, 2]
    assert optimizer.state[model.head.bias]["step"] == 3
    assert dense_names(ps) == []


def test_one_cycle_reaches_the_local_momentum(ps):
    plain, model = Model(), emberps.torch.convert(Model(), ps, emberps.Adagrad())
    ours = Optimizer(ps, model, dense=torch.optim.AdamW(model.parameters()))
    train(model, ours, 6, lr_scheduler.OneCycleLR(ours, 0.1, 10))
    rows, dense = torch.optim.Adagrad(plain.items.parameters()), torch.optim.AdamW(plain.head.parameters())
    schedulers = [lr_scheduler.OneCycleLR(each, 0.1, 10, cycle_momentum=each is dense) for each in (rows, dense)]
    for _ in range(6):
        plain.zero_grad()
        plain().backward()
        for each in (rows, dense, *schedulers):
            each.step()
    assert_same(model, plain)


@pytest.mark.parametrize("through", ["outer", "local"])
def test_a_state_dict_carries_the_local_state(ps, through):
    model = emberps.torch.convert(Model(), ps, SGD)
    local = torch.optim.Adam(model.parameters(), lr=0.1)
    optimizer = Optimizer(ps, model, dense=local)
    holder = optimizer if through == "outer" else local
    train(model, optimizer, 2)
    saved = copy.deepcopy(holder.state_dict())
    optimizer.param_groups[1]["lr"] = 0.5
    train(model, optimizer)
    holder.load_state_dict(saved)
    assert rates(optimizer) == [0.1, 0.1]
    assert optimizer.param_groups[1] is local.param_groups[0]
    assert optimizer.state[model.head.bias]["step"] == 2


def test_a_closure_may_be_evaluated_many_times(ps):
    plain, model = Model(), emberps.torch.convert(Model(), ps, SGD)
    ours = Optimizer(ps, model, dense=torch.optim.LBFGS(model.parameters(), max_iter=4))
    theirs = torch.optim.LBFGS(plain.head.parameters(), max_iter=4)
    (row_gradients,) = torch.autograd.grad(plain(), plain.items.weight)
    losses = []
    for each, optimizer in [(model, ours), (plain, theirs)]:

        def closure(each=each, optimizer=optimizer):
            optimizer.zero_grad()
            (loss := each()).backward()
            return loss

        losses.append(optimizer.step(closure))
    plain.items.weight.data -= 0.1 * row_gradients
    assert_close(*losses)
    assert_same(model, plain)
    assert ps.stats().batches == 1


def test_a_group_may_be_added_to_a_local_optimizer(ps):
    plain, model = Model(), emberps.torch.convert(Model(), ps, SGD)
    ours = Optimizer(ps, model, dense=torch.optim.SGD([model.head.weight], lr=0.1))
    theirs = torch.optim.SGD([plain.items.weight, plain.head.weight], lr=0.1)
    for each, optimizer in [(model, ours), (plain, theirs)]:
        train(each, optimizer)
        optimizer.add_param_group({"params": each.head.bias, "lr": 0.3})
        train(each, optimizer)
    assert_same(model, plain)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("fault", ["rows", "dense", "raises"])
def test_a_step_is_never_applied_in_part(ps, fault, dtype):
    model = emberps.torch.convert(Model(), ps, SGD).to(dtype)
    local = torch.optim.Adam(model.parameters())
    optimizer = Optimizer(ps, model, dense=local)
    before = weights(model)
    model().backward()
    if fault == "raises":
        model.head.weight.grad = model.head.weight.grad.to_sparse()
    else:
        optimizer.param_groups[fault == "dense"]["params"][0].grad[0, 0] = torch.nan
    with pytest.raises(
        (RuntimeError, ValueError), match={"rows": "items", "dense": "local", "raises": "sparse"}[fault]
    ):
        optimizer.step()
    ps.step()
    assert_close(weights(model), before, rtol=0, atol=0)


@pytest.mark.parametrize("kind", [lr_scheduler.ConstantLR, lr_scheduler.ReduceLROnPlateau])
def test_a_scheduler_that_misses_the_rows_is_warned_of(ps, kind):
    model = emberps.torch.convert(Model(), ps, SGD)
    dense, whole = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (model.head, model))
    _schedulers = kind(dense), kind(whole)
    train(model, Optimizer(ps, model, dense=dense))
    with pytest.warns(UserWarning, match="a scheduler of the local optimizer"):
        train(model, Optimizer(ps, model, dense=whole))


def test_an_embedding_that_the_local_optimizer_omits_is_warned_of(ps):
    model = emberps.torch.convert(nn.ModuleDict({"kept": Model(), "omitted": Model()}), ps, SGD)
    with pytest.warns(UserWarning, match="the servers train 'omitted.items', although"):
        Optimizer(ps, model, dense=torch.optim.Adam(model.kept.parameters()))
    model.omitted.requires_grad_(False)
    Optimizer(ps, model, dense=torch.optim.Adam(model.kept.parameters()))


def test_local_replicas_that_would_drift_are_warned_of(servers):
    def work(ps):
        model = emberps.torch.convert(Model(), ps, SGD)
        train(model, Optimizer(ps, model, dense=torch.optim.SGD(model.parameters(), lr=0.1)))

    with pytest.warns(UserWarning, match="drift apart"):
        run_workers(servers, work)


@pytest.mark.parametrize("dense", [torch.optim.Adam, emberps.Adam, "adam", 0.1, emberps.Zeros()])
def test_a_dense_argument_of_the_wrong_type_is_refused(ps, dense):
    with pytest.raises(emberps.InvalidArgumentError, match=r"emberps\.Adam\(\)"):
        Optimizer(ps, Model(), dense=dense)


@pytest.mark.parametrize("change", ["double", "bfloat16", "transposed"])
@pytest.mark.parametrize("steps_before", [0, 2])
def test_parameters_that_need_staging_train_alike(ps, change, steps_before):
    plain = Model()
    model, optimizer = build(ps)
    for each, its in [(model, optimizer), (plain, torch.optim.SGD(plain.parameters(), lr=0.1))]:
        train(each, its, steps_before)
        its.zero_grad(set_to_none=True)
        if change == "transposed":
            each.head.weight.data = each.head.weight.data.t().contiguous().t()
        else:
            each.head.to(getattr(torch, change))
        train(each, its)
    tolerance = 0.05 if change == "bfloat16" else 1e-5
    assert_close(weights(model), weights(plain), rtol=tolerance, atol=tolerance)


def test_a_new_optimizer_trains_at_its_own_rate(ps):
    model, first = build(ps)
    train(model, first, 2, lr_scheduler.ExponentialLR(first, 0.5))
    for rate in (0.1, 1e-6, 0.1):
        optimizer = Optimizer(ps, model, dense=emberps.SGD(lr=rate))
        train(model, optimizer, 1)
        assert rates(optimizer) == [model.items.table.lr, ps.dense_table("head.bias").lr] == [0.1, rate]


def test_optimizers_that_take_turns_keep_their_own_rates(ps):
    model, first = build(ps)
    second = Optimizer(ps, model.items)
    second.param_groups[0]["lr"] = 0.5
    for optimizer in (first, second, first, second):
        optimizer.step()
        assert model.items.table.lr == rates(optimizer)[0]


@pytest.fixture
def resumed(servers):
    """A client of servers on which an earlier job has lowered the rates from 0.1 to 0.05."""
    with emberps.connect(servers, mode="sync") as ps:
        model, optimizer = build(ps)
        train(model, optimizer, 2, lr_scheduler.ExponentialLR(optimizer, 0.5))
    with emberps.connect(servers, mode="sync") as ps:
        yield ps


def test_a_resumed_rate_is_kept_and_shown(resumed):
    model, optimizer = build(resumed)
    with pytest.warns(UserWarning, match="learning rate of 'items', 'dense'"):
        train(model, optimizer)
    assert rates(optimizer) == [model.items.table.lr, resumed.dense_table("head.bias").lr] == [0.05, 0.05]


@pytest.mark.parametrize("how", ["another rate", "set", "scheduler"])
def test_a_resumed_rate_gives_way_to_a_choice(resumed, how):
    rate = 0.2 if how == "another rate" else 0.1
    model, optimizer = build(resumed, emberps.SGD(lr=rate))
    for group in optimizer.param_groups if how == "set" else ():
        group["lr"] = rate
    train(model, optimizer, 1, lr_scheduler.StepLR(optimizer, 10) if how == "scheduler" else None)
    assert rates(optimizer) == [model.items.table.lr, resumed.dense_table("head.bias").lr] == [rate, rate]


def test_a_restored_rate_is_kept_in_silence():
    with emberps.LocalCluster() as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        model, optimizer = build(ps, emberps.Adagrad(lr=0.1))
        train(model, optimizer, 2, lr_scheduler.ExponentialLR(optimizer, 0.5))
        ps.save("lowered")
        ps.restore("lowered")
        optimizer = Optimizer(ps, model, dense=emberps.Adagrad(lr=0.1))
        train(model, optimizer)
        assert rates(optimizer) == [0.05, 0.05]


def test_a_second_optimizer_warns_of_the_first_ones_state(ps):
    model, first = build(ps, emberps.Adam())
    train(model, first)
    with pytest.warns(UserWarning, match="state that an earlier one left"):
        train(model, Optimizer(ps, model, dense=emberps.Adam()))
    continued = Optimizer(ps, model, dense=emberps.Adam())
    continued.load_state_dict(first.state_dict())
    train(model, continued)


@pytest.mark.parametrize("world_size", [1, 2])
def test_a_reset_starts_each_trial_afresh(servers, world_size):
    def trial(model, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(3)).square().sum().backward()
            optimizer.step()
        return model.state_dict()

    def work(ps):
        for rule, kind in [(emberps.Adam, torch.optim.Adam)] * 2 + [(emberps.Adagrad, torch.optim.Adagrad)]:
            model, plain = Model().head, Model().head
            ours = trial(model, Optimizer(ps, model, dense=rule(lr=0.1), if_exists="reset"))
            assert_close(ours, trial(plain, kind(plain.parameters(), lr=0.1)))

    run_workers(servers, work, world_size)


@pytest.mark.parametrize("mode", ["sync", "async", "half_async", "geo"])
def test_a_reset_does_not_drop_a_table_that_a_slower_worker_still_refreshes(servers, mode):
    dropped = {name: threading.Event() for name in ("0", "1.weight", "1.bias")}

    def work(ps):
        def drop(name, drop=ps.drop):
            if ps.rank == 1:
                assert dropped[name].wait(PATIENCE_S)
                ps.flush()
            drop(name)
            dropped[name].set()

        ps.drop = drop
        for _ in range(2):
            model = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 1))
            emberps.torch.convert(model, ps, emberps.SGD(), if_exists="reset")
            optimizer = Optimizer(ps, model, dense=emberps.SGD(), if_exists="reset")
            model(torch.arange(4)).sum().backward()
            optimizer.step()

    run_workers(servers, work, mode=mode)
    assert all(each.is_set() for each in dropped.values())


def test_starting_afresh_drops_only_what_this_client_has_filled(ps):
    trained, idle, unknown = (emberps.torch.Embedding(ps, name, 2) for name in ("trained", "idle", "unknown"))
    Optimizer(ps, trained).step()
    Optimizer(ps, idle)
    Replica.of(ps).start_afresh(each.table.name for each in (trained, idle, unknown))
    assert [table.name for table in ps.tables()] == ["idle", "unknown"]


@pytest.mark.parametrize("warm", [False, True])
def test_a_second_model_with_the_same_names_is_warned_of(ps, warm):
    teacher, student = Model(1).head, Model(2).head
    Optimizer(ps, teacher, dense=SGD)
    if warm:
        emberps.torch.warm_start(student, Model(3).head.state_dict(), ps=ps)
    with pytest.warns(UserWarning, match="overwritten" if warm else "took the values"):
        Optimizer(ps, student, dense=SGD)


EDITS = {
    "init": lambda model: nn.init.zeros_(model.head.bias),
    "one value": lambda model: model.head.weight.data[1, 1].add_(1e-3),
    "new data": lambda model: setattr(model.head.bias, "data", model.head.bias.data + 1),
    "optimizer": lambda model: torch.optim.SGD(model.head.parameters(), lr=1).step(),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("then", ["step", "flush", "optimizer"])
def test_a_lost_edit_is_warned_of_once(ps, edit, dtype, then):
    model, optimizer = build(ps)
    train(model.to(dtype), optimizer)
    refresh = {
        "step": lambda: train(model, optimizer, 1),
        "flush": ps.flush,
        "optimizer": lambda: Optimizer(ps, model, dense=SGD),
    }[then]
    EDITS[edit](model)
    with pytest.warns(UserWarning, match="was lost.*warm_start"):
        refresh()
    EDITS[edit](model)
    refresh()


def test_a_local_optimizer_takes_parameters_over_from_the_servers(ps):
    plain = Model()
    model, optimizer = build(ps)
    train(model, optimizer)
    train(model, Optimizer(ps, model, dense=torch.optim.SGD(model.parameters(), lr=0.1)))
    ps.flush()
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1), 6)
    assert_same(model, plain)


@pytest.mark.parametrize(("key", "value"), [("weight_decay", 0.1), ("betas", (0.5, 0.9)), ("maximize", True)])
def test_an_option_that_the_servers_cannot_change_is_warned_of(ps, key, value):
    model, optimizer = build(ps, emberps.Adam())
    optimizer.param_groups[-1]["note"] = "a user's own key"
    train(model, optimizer)
    optimizer.param_groups[-1][key] = value
    with pytest.warns(UserWarning, match=f"the {key} of its parameter group is ignored"):
        train(model, optimizer)


@pytest.mark.parametrize(
    "change", [list.reverse, lambda groups: groups.pop(0), lambda groups: groups[1]["params"].pop()]
)
def test_rearranged_groups_are_warned_of(ps, change):
    model, optimizer = build(ps)
    change(optimizer.param_groups)
    with pytest.warns(UserWarning, match="removed, moved or given other parameters"):
        train(model, optimizer, 1)


def test_setting_the_state_is_warned_of(ps):
    _, optimizer = build(ps, emberps.Adam())
    with pytest.warns(UserWarning, match="leaves that of the tables"):
        optimizer.state = {}


def test_cycled_momentum_is_warned_of(ps):
    model, optimizer = build(ps, emberps.Adam())
    with pytest.warns(UserWarning, match="cycle_momentum=False"):
        train(model, optimizer, 2, lr_scheduler.OneCycleLR(optimizer, 0.1, 10))


def test_a_replaced_layer_is_warned_of_but_a_wrapped_one_is_not(ps):
    model, optimizer = build(ps)
    model.head = nn.Sequential(model.head)
    optimizer.step()
    model.head[0] = nn.Linear(3, 2)
    with pytest.warns(UserWarning, match="'head.weight', 'head.bias' left the model"):
        optimizer.step()
    optimizer.step()


@pytest.mark.parametrize("local", [False, True])
def test_a_copy_holds_the_state_dict_but_cannot_step(ps, local):
    model = emberps.torch.convert(Model(), ps, SGD)
    optimizer = Optimizer(ps, model, dense=torch.optim.Adam(model.parameters()) if local else SGD)
    train(model, optimizer)
    torch.save(optimizer, file := io.BytesIO())
    for each in (copy.deepcopy(optimizer), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert repr(each) == repr(optimizer)
        optimizer.load_state_dict(each.state_dict())
        each.zero_grad()
        with pytest.raises(emberps.FailedPreconditionError, match="state_dict"):
            each.step()


@pytest.mark.skipif(not hasattr(Optimizer, "register_state_dict_pre_hook"), reason="this PyTorch has no such hooks")
@pytest.mark.parametrize("local", [False, True])
def test_hooks_run_once_each(ps, local):
    model = emberps.torch.convert(Model(), ps, SGD)
    optimizer = Optimizer(ps, model, dense=torch.optim.Adam(model.parameters()) if local else SGD)
    kinds = [f"{call}_{when}" for call in ("step", "state_dict", "load_state_dict") for when in ("pre", "post")]
    calls = []
    for kind in kinds:
        getattr(optimizer, f"register_{kind}_hook")(lambda *_, kind=kind: calls.append(kind))
    train(model, optimizer, 1)
    optimizer.load_state_dict(optimizer.state_dict())
    assert calls == kinds


def test_names_leave_out_wrappers_and_restart_at_a_prefix():
    student = Model()
    set_prefix(Wrapper(student), "student.")
    model = Wrapper(nn.ModuleDict({"module": Wrapper(nn.Linear(1, 1, bias=False)), "part": student}))
    names = table_names(model)
    assert [names[path].name for path, _ in model.named_parameters()] == [
        "module.weight",
        "student.items.weight",
        "student.head.weight",
        "student.head.bias",
    ]


def test_a_wrapped_model_is_served_bare(ps):
    model = emberps.torch.convert(Model(), ps, SGD)
    train(model, Optimizer(ps, Wrapper(model), dense=SGD))
    served = Model(1)
    served.items = model.items
    emberps.torch.load_parameters(served)
    assert_same(served, model)


@pytest.mark.parametrize("how", ["resume", "restore", "load"])
def test_tables_under_a_wrappers_names_are_found(how):
    with emberps.LocalCluster() as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        stored, model = Wrapper(Model(1).head), Wrapper(Model(2).head)
        for name, parameter in stored.named_parameters():
            ps.dense_table(name, parameter.detach(), SGD)
        if how == "restore":
            ps.save("wrapped")
            for name in dense_names(ps):
                ps.drop(name)
        if how == "load":
            emberps.torch.load_parameters(model, ps=ps)
        else:
            optimizer = Optimizer(ps, model, dense=SGD)
            if how == "restore":
                ps.restore("wrapped")
            optimizer.step()
        assert_close(model.state_dict(), stored.state_dict())
        assert dense_names(ps) == ["module.bias", "module.weight"]


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize("wrap", [False, True])
def test_a_warm_start_sees_through_wrappers(ps, prefix, wrap):
    model, source = emberps.torch.convert(Model(), ps, SGD), Model(1)
    state = {prefix + key: value for key, value in source.state_dict().items()}
    assert emberps.torch.warm_start(Wrapper(model) if wrap else model, state) == []
    assert_same(model, source)
