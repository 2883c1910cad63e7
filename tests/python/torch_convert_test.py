import copy
import warnings

import emberps
import emberps.torch
import pytest
import torch
from emberps.torch import convert
from torch import nn
from torch.testing import assert_close

from support import run_workers

pytestmark = pytest.mark.filterwarnings("error:Ember")

SGD = emberps.SGD(lr=0.1)
IDS = torch.tensor([[1, 2], [2, 5]])


class Model(nn.Module):
    def __init__(self, seed=0, device=None):
        super().__init__()
        self.users = nn.ModuleDict({name: nn.Embedding(8, 3, device=device) for name in ("id", "age")})
        self.tags = nn.EmbeddingBag(8, 3, device=device)
        self.head = nn.Linear(3, 1)
        generator = torch.Generator().manual_seed(seed)
        for parameter in self.parameters():
            if not parameter.is_meta:
                parameter.data = torch.randn(parameter.shape, generator=generator)

    def forward(self, ids):
        return self.head(self.users["id"](ids[:, 0]) * self.users["age"](ids[:, 1]) + self.tags(ids))


def train(model, optimizer, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        model(IDS).tanh().sum().backward()
        optimizer.step()


def tables(ps):
    return {info.name: info for info in ps.tables()}


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_declared_table_reads_alike_in_training_evaluation_and_serving(ps, servers, kind):
    def declared():
        return nn.Sequential(kind(10**10, 64, padding_idx=0, device="meta"))

    model = convert(declared(), ps, SGD)
    assert (tables(ps)["0"].rows, tables(ps)["0"].initializer) == (0, emberps.Normal(1))
    ids = torch.tensor([[0], [7], [10**10 - 1]])
    optimizer = emberps.torch.Optimizer(ps, model)
    model(ids[1:2]).sum().backward()
    optimizer.step()
    expected = model(ids).detach()
    assert expected.device.type == "cpu"
    assert not expected[0].any()
    assert 0.5 < expected[2].std() < 1.5
    assert_close(model.eval()(ids), expected)
    with emberps.connect(servers, read_only=True) as reader:
        assert_close(convert(declared(), reader)(ids), expected)


def test_a_model_made_on_the_meta_device_trains_after_to_empty(ps):
    model = convert(Model().to("meta", torch.float64), ps, SGD, emberps.Uniform(0.5))
    for use in (
        lambda: emberps.torch.Optimizer(ps, model, dense=SGD),
        lambda: emberps.torch.load_parameters(model),
        lambda: emberps.torch.warm_start(model, Model().state_dict()),
    ):
        with pytest.raises(emberps.Error, match=r"head\.weight.*meta.*to_empty"):
            use()
    model.to_empty(device="cpu").head.reset_parameters()
    before = model(IDS).detach()
    train(model, emberps.torch.Optimizer(ps, model, dense=SGD))
    assert before.dtype == torch.float64
    assert (model(IDS) < before).all()
    assert tables(ps)["tags"].initializer == emberps.Uniform(0.5)


@pytest.mark.skipif(not hasattr(torch.device, "__enter__"), reason="this PyTorch has no default device")
def test_convert_may_be_called_where_the_default_device_is_meta(ps):
    with torch.device("meta"):
        model = convert(nn.Sequential(nn.Embedding(10**10, 3)), ps, SGD)
    before = model(IDS).detach()
    train(model, emberps.torch.Optimizer(ps, model))
    assert (model(IDS) < before).all()


def test_a_table_resumes_whether_or_not_its_module_has_weights(ps):
    first = convert(Model(), ps, SGD)
    second = convert(Model(device="meta"), ps, SGD, if_exists="resume")
    assert_close(second.tags(IDS), first.tags(IDS))


def test_a_reader_with_weights_is_told_of_a_declared_table(ps, servers):
    convert(Model(device="meta"), ps)
    with emberps.connect(servers, read_only=True) as reader, pytest.warns(UserWarning, match="meta device"):
        convert(Model(), reader)


@pytest.mark.parametrize("users", ["users", "users.*", "users.*.weight", "u*s"])
def test_each_table_gets_the_optimizer_of_its_first_match(ps, users):
    chosen = {"users.age": emberps.Ftrl(), users: emberps.Adam(), "*": SGD}
    convert(Model(), ps, chosen)
    got = {name: info.optimizer for name, info in tables(ps).items()}
    assert got == {"users.age": emberps.Ftrl(), "users.id": emberps.Adam(), "tags": SGD}


def test_a_pattern_that_never_wins_warns(ps):
    with pytest.warns(UserWarning, match="'tags'.*first match"):
        convert(Model(), ps, {"*": SGD, "tags": emberps.Adam()})


@pytest.mark.parametrize("skip", ["users", ["users.*"], ("users.id", "*.age"), iter(["users"])])
def test_skipped_tables_stay_local_and_train_as_dense_parameters(ps, skip):
    plain, model = Model(), convert(Model(), ps, SGD, skip=skip)
    assert list(tables(ps)) == ["tags"]
    assert type(model.users["id"]) is nn.Embedding
    train(model, emberps.torch.Optimizer(ps, model, dense=SGD))
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1))
    assert_close(model(IDS), plain(IDS))


def test_a_shared_module_matches_by_any_of_its_paths(ps):
    shared = nn.Embedding(3, 2)
    model = convert(nn.ModuleDict({"a": shared, "b[0]": shared}), ps, skip=["b[0]"])
    assert model["a"] is shared


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"skip": ["user"]}, "'user', which matches none.*'users.id'"),
        ({"skip": ["head"]}, "matches none"),
        ({"skip": [3]}, "paths or globs"),
        ({"skip": 3}, "paths or globs"),
        ({"optimizer": {"users": SGD}}, "tags: no pattern"),
        ({"optimizer": {"tag": SGD, "*": SGD}}, "matches none"),
        ({"optimizer": {"tags": SGD, "*": SGD}, "skip": "tags"}, "matches none"),
        ({"optimizer": {"tags": emberps.SGD(lr=-1), "*": SGD}}, "lr"),
        ({"optimizer": {"tags": torch.optim.SGD, "*": SGD}}, "optimizer"),
        ({"value_type": "fp16"}, "range"),
        ({"prefix": 3}, "prefix"),
        ({"if_exists": "again"}, "if_exists"),
    ],
)
def test_a_refusal_changes_nothing(ps, arguments, cause):
    model = Model()
    model.tags.weight.data[0] = 1e6
    before = (list(model.modules()), [set(vars(module)) for module in model.modules()])
    with pytest.raises(emberps.Error, match=cause):
        convert(model, ps, **{"prefix": "a.", **arguments})
    assert before == (list(model.modules()), [set(vars(module)) for module in model.modules()])
    assert not tables(ps)


def test_a_refusal_keeps_the_tables_that_were_there(ps):
    ps.sparse_table("tags", 5).assign([1], torch.ones(1, 5))
    with pytest.raises(emberps.InvalidArgumentError, match="dim"):
        convert(Model(), ps)
    assert {name: info.rows for name, info in tables(ps).items()} == {"tags": 1}


def test_prefixes_keep_two_models_apart(ps, servers):
    plain, teacher = Model(1), convert(Model(2), ps, SGD)
    student = convert(Model(1), ps, SGD, prefix="student.")
    emberps.torch.Optimizer(ps, teacher, dense=SGD)
    train(student, emberps.torch.Optimizer(ps, student, dense=SGD))
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1))
    assert_close(teacher(IDS), Model(2)(IDS))
    assert {"student.tags", "student.head.weight", "tags", "head.weight"} < set(tables(ps))
    with emberps.connect(servers, read_only=True) as reader:
        assert_close(emberps.torch.Predictor(convert(Model(3), reader, prefix="student."))(IDS), plain(IDS))


@pytest.mark.parametrize(("device", "if_exists"), [(None, None), ("meta", None), (None, "error")])
def test_a_second_model_in_the_same_tables_warns_at_once(ps, device, if_exists):
    convert(Model(1, device), ps)
    with pytest.warns(UserWarning, match="prefix=.*if_exists=") as seen:
        convert(Model(2, device), ps, if_exists=if_exists)
    assert [each.filename for each in seen] == [__file__]
    convert(Model(2, device), ps, if_exists="resume")(IDS)
    for name in tables(ps):
        ps.drop(name)
    convert(Model(2, device), ps)(IDS)


def test_an_earlier_jobs_rows_warn_unless_they_were_asked_for(servers):
    def in_a_new_job(work):
        run_workers(servers, work, world_size=1)

    def restore(ps):
        model = convert(Model(), ps)
        ps.restore("converted")
        model(IDS)

    in_a_new_job(lambda ps: (convert(Model(), ps), ps.save("converted", overwrite=True)))
    with pytest.warns(UserWarning, match="already had rows"):
        in_a_new_job(lambda ps: convert(Model(), ps)(IDS))
    in_a_new_job(restore)
    in_a_new_job(lambda ps: convert(Model(), ps, if_exists="resume")(IDS))
    in_a_new_job(lambda ps: convert(Model(device="meta"), ps)(IDS))
    in_a_new_job(lambda ps: assert_close(convert(Model(1), ps, if_exists="reset")(IDS), Model(1)(IDS)))


@pytest.mark.parametrize("world_size", [1, 2])
def test_reset_starts_each_trial_of_a_sweep_afresh(servers, world_size):
    def sweep(ps):
        for seed, lr in enumerate([0.1, 0.01, 0.05]):
            spec, plain = emberps.SGD(lr=lr), Model(seed)
            model = convert(Model(seed), ps, spec, if_exists="reset")
            train(model, emberps.torch.Optimizer(ps, model, dense=spec, if_exists="reset"))
            train(plain, torch.optim.SGD(plain.parameters(), lr=lr))
            assert_close(model(IDS), plain(IDS))

    run_workers(servers, sweep, world_size)


def test_a_rank_that_comes_after_the_upload_is_silent(servers):
    def work(ps):
        model = convert(Model(), ps) if ps.rank == 0 else None
        ps.barrier()
        assert_close((model or convert(Model(1), ps)).tags(IDS), Model().tags(IDS))

    run_workers(servers, work)


def test_converting_a_converted_model_warns_of_what_it_ignores(ps):
    model = convert(Model(), ps, SGD)
    assert convert(model, ps) is model
    with pytest.warns(UserWarning, match="converted already"):
        convert(model, ps, if_exists="reset")


def test_rows_train_in_eval_if_asked(ps):
    plain, model = Model().eval(), convert(Model().eval(), ps, SGD, train_in_eval=True)
    train(model, emberps.torch.Optimizer(ps, model, dense=SGD))
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1))
    assert_close(model(IDS), plain(IDS))


def test_hooks_on_calls_and_attributes_move_to_the_new_module(ps):
    results = []
    for change in (lambda model: model, lambda model: convert(model, ps, SGD)):
        model, gradients = Model(), []
        model.tags.scale = 3
        model.tags.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
        handle = model.tags.register_forward_hook(lambda module, _, output: output * module.scale)
        model.tags.register_full_backward_hook(lambda _, __, given, kept=gradients: kept.append(given[0]))
        hooked = change(model)(IDS)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook")
            hooked.sum().backward()
        handle.remove()
        results.append((hooked, gradients, model(IDS)))
    assert_close(*results)


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward(ids)


@pytest.mark.parametrize(
    ("habit", "message"),
    [
        (lambda model: model.tags.weight.register_hook(torch.zeros_like), "hooks on its weight"),
        (lambda model: model.tags._register_state_dict_hook(lambda *_: None), "state-dict hooks"),
        (lambda model: model.tags.register_buffer("counts", torch.zeros(8)), "its 'counts'"),
        (lambda model: setattr(model.tags, "forward", model.tags.forward), "forward"),
        (lambda model: setattr(model, "towers", [model.tags]), "'towers' will still refer"),
        (lambda model: setattr(model, "decayed", {"l2": [("w", model.tags.weight)]}), "'decayed' will still refer"),
        (lambda model: setattr(model, "tags", Scaled(8, 3)), "leaves 'tags'"),
        (lambda model: nn.utils.parametrize.register_parametrization(model.tags, "weight", nn.Tanh()), "leaves 'tags'"),
    ],
)
def test_what_cannot_move_to_the_servers_warns_unless_skipped(ps, habit, message):
    model, skipped = Model(), Model()
    habit(model)
    habit(skipped)
    with pytest.warns(UserWarning, match=message):
        convert(model, ps)
    convert(skipped, ps, skip="tags", prefix="skipped.")


def test_an_optimizer_from_before_convert_warns_that_the_rows_are_not_trained(ps):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    convert(model, ps)
    with pytest.warns(UserWarning, match="no step"):
        train(model, optimizer, steps=5)


def test_a_model_in_ddp_is_refused_unless_ddp_does_without_the_weights(ps, tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with pytest.raises(emberps.InvalidArgumentError, match="before you wrap"):
            convert(nn.parallel.DistributedDataParallel(Model()), ps)
        plain = Model()
        model = convert(nn.parallel.DistributedDataParallel(copy.deepcopy(plain), find_unused_parameters=True), ps, SGD)
        assert set(tables(ps)) == {"users.id", "users.age", "tags"}
        train(model, emberps.torch.Optimizer(ps, model, dense=SGD))
        train(plain, torch.optim.SGD(plain.parameters(), lr=0.1))
        assert_close(model(IDS), plain(IDS))
    finally:
        torch.distributed.destroy_process_group()
