"""Lookups that wait within a model's call: they share round trips, and give what immediate ones would."""

import copy
import inspect
import random
import threading
from collections import namedtuple

import emberps
import emberps.torch
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from torch_support import Tables, assert_same_training, round_trips, twins

pytestmark = pytest.mark.filterwarnings("error:Ember")

IDS = torch.tensor([[1, 2, 1], [0, 5, 2], [7, 7, 3], [2, 1, 0]])


def one_of_each(m, ids):
    return torch.cat(
        [m.a(ids[:, 0]).unsqueeze(1), m.b(ids).view(4, -1, 4), m.bag(ids)[:, None], m.a(ids).mean(1, True)], 1
    )


@pytest.mark.parametrize("training", [True, False])
def test_reshaped_lookups_share_a_round_trip(ps, training):
    model, plain = (each.train(training) for each in twins(ps, one_of_each))
    with round_trips(ps) as count, torch.set_grad_enabled(training):
        output = model(IDS)
    assert count() == 1
    assert type(output) is torch.Tensor
    assert_close(output, plain(IDS))


@pytest.mark.parametrize("training", [True, False])
def test_a_repeated_lookup_is_read_once_per_call(ps, training):
    model, plain = (each.train(training) for each in twins(ps, lambda m, ids: m.a(ids).mul_(2) + m.a(ids.clone())))
    with round_trips(ps) as count, torch.set_grad_enabled(training):
        assert_close([model(IDS), model(IDS)], [plain(IDS)] * 2)
    assert count() == 2


def test_a_repeated_lookup_counts_each_time(ps):
    model, plain = twins(ps, lambda m, ids: m.a(ids) * m.a(ids) * 2 * m.a(ids), keep_counts=True)
    assert_same_training(ps, model, plain, [IDS])
    shows = {id: count for batch in model.a.table.batches() for id, count in zip(batch.ids, batch.shows, strict=True)}
    assert [shows[id] for id in range(8)] == (3 * IDS.flatten().bincount()).tolist()


def test_describing_a_lookup_does_not_fetch_it(ps):
    def describe(m, ids):
        outputs = [m.a(ids), m.bag(ids.flatten(), torch.tensor([0, 5])), m.b(ids).flatten(1)]
        return [
            (e.shape, e.size(0), e.dim(), e.ndim, len(e), e.numel(), e.dtype, e.device, e.requires_grad)
            for e in outputs
        ]

    model, plain = (each.double() for each in twins(ps, describe))
    model.b.requires_grad_(False), plain.b.requires_grad_(False)
    with round_trips(ps) as count:
        assert model(IDS) == plain(IDS)
    assert count() == 1


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class PassThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        return y.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient, gradient


def scripted(x):
    return torch.jit.CompilationUnit("def f(x):\n  return x * x + 1\n").f(x)


def changes_its_arguments(m, ids):
    own, offsets, weights = ids.flatten().clone(), torch.tensor([0, 3, 7]), torch.linspace(1, 2, 12)
    rows, bags = m.a(own), m.bag(own, offsets, weights)
    # PyTorch's own modules keep their arguments for the backward pass.
    if isinstance(m.a, emberps.torch.Embedding):
        own.numpy()[:] = 4
        offsets[1], weights[0] = 1, 9
    return rows.sum(0) * bags


def writes_through_a_view(m, ids):
    rows = m.a(ids)
    view = rows.view(12, 4)
    rows += m.b(ids)
    view[0] = 3
    return rows * view.sum()


def switches_off_gradients(m, ids):
    first = m.a(ids)
    with torch.no_grad():
        second, view = m.b(ids), first.view(4, 3, 4)
        second += view
    return first * second


def resolves_in_inference_mode(m, ids):
    rows = m.a(ids)
    with torch.inference_mode():
        scale = rows.abs().max().item()
    return rows * scale


def repeats_a_lookup_in_each_mode(m, ids):
    with torch.inference_mode():
        scale = m.a(ids).abs().max().item()
    first = m.a(ids) * scale
    with torch.no_grad():
        second = m.a(ids) * 2
    return first * second * m.a(ids)


def hooks_the_output(m, ids):
    rows = m.a(ids)
    rows.register_hook(lambda gradient: 3 * gradient)
    return rows


def penalizes_a_gradient(m, ids):
    rows = m.a(ids)
    [gradient] = torch.autograd.grad(rows.pow(3).sum(), rows, create_graph=True)
    return gradient * m.b(ids)


def reverses_a_bag_that_is_used_again(m, ids):
    rows = m.bag(ids)
    return Reverse.apply(rows).sin() + rows.cos()


def asks_for_a_gradient_through_a_function(m, ids):
    rows = m.a(ids)
    [gradient] = torch.autograd.grad(Reverse.apply(rows).square().sum() + rows.sum(), rows, create_graph=True)
    return gradient * m.b(ids)


def uses_another_thread(m, ids):
    rows, results = m.a(ids), []
    thread = threading.Thread(target=lambda: results.append(rows * 2))
    thread.start()
    thread.join()
    return results[0] + m.b(ids)


def assigns_into(m, ids):
    joined = torch.zeros(2, 4, 3, 4)
    joined[0], joined[1] = m.a(ids), m.b(ids)
    return joined


USES = {
    "reshapes": one_of_each,
    "function": lambda m, ids: Reverse.apply(m.a(ids).flatten(1)) * m.b(ids).flatten(1),
    "function that ignores it": lambda m, ids: PassThrough.apply(m.a(ids), m.b(ids) * 2),
    "torchscript": lambda m, ids: scripted(m.a(ids)),
    "torchscript of a reshape": lambda m, ids: scripted(m.bag(ids).unsqueeze(1)),
    "reentrant checkpoint": lambda m, ids: checkpoint(torch.sin, m.a(ids), use_reentrant=True),
    "checkpoint of its use": lambda m, ids: checkpoint(torch.sin, m.bag(ids), use_reentrant=False),
    "checkpoint of the lookup": lambda m, ids: checkpoint(m.bag, ids, use_reentrant=False).sin(),
    "copied by torch.tensor": lambda m, ids: torch.as_tensor(m.a(ids), dtype=torch.float64).float(),
    "numpy": lambda m, ids: torch.from_numpy(np.array(m.a(ids).detach())) * m.b(ids),
    "indexed by a tensor": lambda m, ids: m.a(ids)[torch.tensor([2, 2])],
    "ids from rows": lambda m, ids: m.b(m.a(ids).argmax(2)),
    "weights from rows": lambda m, ids: m.bag(ids, None, m.a(ids).sum(2)),
    "unused": lambda m, ids: (m.b(ids), m.a(ids))[1],
    "named tuple": lambda m, ids: torch.cat(namedtuple("Pair", "a b")(m.a(ids), m.b(ids))),
    "keyword": lambda m, ids: torch.add(input=m.a(ids), other=m.b(ids)),
    **{
        each.__name__: each
        for each in (
            changes_its_arguments,
            writes_through_a_view,
            switches_off_gradients,
            resolves_in_inference_mode,
            repeats_a_lookup_in_each_mode,
            hooks_the_output,
            penalizes_a_gradient,
            reverses_a_bag_that_is_used_again,
            asks_for_a_gradient_through_a_function,
            uses_another_thread,
            assigns_into,
        )
    },
}


@pytest.mark.parametrize("use", USES)
def test_any_use_trains_as_in_pytorch(ps, use):
    assert_same_training(ps, *twins(ps, USES[use]), [IDS, IDS.flip(0) + 1])


def test_hooks_on_the_module_see_values_and_gradients(ps):
    seen = []
    model, plain = twins(ps, lambda m, ids: m.a(ids) * m.b(ids))
    for each in (model, plain):
        each.b.register_forward_hook(lambda module, inputs, output: output + 1)
        each.a.register_full_backward_hook(lambda module, _, gradients: seen.append(gradients[0].clone()))
    assert_same_training(ps, model, plain, [IDS])
    assert_close(*seen)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_train_as_in_pytorch(ps, seed):
    def forward(m, ids):
        rng, values = random.Random(seed), []
        lookups = [m.a, m.b, lambda ids: m.bag(ids).unsqueeze(1).expand(4, 3, 4).clone()]
        steps = [
            lambda x, y: x.transpose(0, 1).permute(1, 0, 2),
            lambda x, y: x.reshape(12, 4).view(4, 3, 4),
            lambda x, y: torch.squeeze(x[None], 0).float(),
            lambda x, y: x + y.sum(dim=1, keepdim=True),
            lambda x, y: x.add_(0.5),
            lambda x, y: Reverse.apply(x) + 0,
            lambda x, y: torch.stack([x, y]).mean(0),
        ]
        for _ in range(12):
            if not values or rng.random() < 0.4:
                values.append(rng.choice(lookups)(ids + rng.randrange(2)))
            else:
                values.append(rng.choice(steps)(rng.choice(values), rng.choice(values)))
        return torch.stack(rng.sample(values, 5))

    assert_same_training(ps, *twins(ps, forward), [IDS, IDS.flip(1)])


@pytest.mark.parametrize("change", ["assign", "remove", "step", "another client", "restore", "drop"])
def test_a_change_within_the_call_comes_after_the_lookup(change):
    with emberps.LocalCluster(cache_mb=16) as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
        other = emberps.connect(cluster.servers, job_id="other") if change == "another client" else ps

        def forward(m, ids):
            before = m.a(ids)
            table = m.a.table
            if change == "another client":
                table = elsewhere
            if change == "step":
                table.push([1], [[1, 1, 1, 1]])
            {
                "remove": lambda: table.remove([1]),
                "step": ps.step,
                "restore": lambda: ps.restore("zeros"),
                "drop": lambda: ps.drop("a"),
            }.get(change, lambda: table.assign([1], [[9, 9, 9, 9]]))()
            return before, None if change == "drop" else m.a(ids)

        model, plain = twins(ps, forward)
        elsewhere, ids = other.sparse_table("a"), torch.tensor([1])
        elsewhere.assign([1], [[0, 0, 0, 0]])
        if change == "restore":
            ps.save("zeros")
        elsewhere.assign([1], plain.a(ids).detach())
        before, after = model(ids)
        assert torch.equal(before, plain.a(ids))
        assert after is None or not torch.equal(after, before)
        other.close()


def test_a_lookup_that_escapes_the_call_has_been_read(ps):
    def forward(m, ids):
        m.kept = m.a(ids).flatten(1)

    model, plain = twins(ps, forward)
    with round_trips(ps) as count:
        model(IDS), plain(IDS)
    assert count() == 1
    assert_close(model.kept + 0, plain.kept)
    assert model.kept.tolist() == plain.kept.tolist()
    assert repr(copy.deepcopy(model.kept.detach())) == repr(plain.kept.detach())


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failed_call_leaves_nothing_waiting(ps, error):
    def forward(m, ids):
        m.kept = m.a(ids)
        raise error

    model, _ = twins(ps, forward)
    with pytest.raises(error):
        model(IDS)
    with pytest.raises(error):
        model.kept + 1
    assert type(model.a(IDS)) is torch.Tensor


def test_a_failed_lookup_fails_the_call_even_if_it_is_unused(ps):
    model, _ = twins(ps, lambda m, ids: (m.a(ids), 1)[1])
    ps.drop("a")
    with pytest.raises(emberps.NotFoundError, match="a"):
        model(IDS)


@pytest.mark.parametrize(
    "forward",
    [lambda m, ids: m.a(ids).view(5), lambda m, ids: m.bag(ids, torch.tensor([0])), lambda m, ids: m.a(ids)[9]],
)
def test_a_mistake_gets_pytorchs_error(ps, forward):
    model, plain = twins(ps, forward)
    with pytest.raises((RuntimeError, ValueError, IndexError)) as expected:
        plain(IDS)
    with pytest.raises(expected.type):
        model(IDS)


def test_forward_keeps_its_signature_and_follows_a_copy(ps):
    model, plain = twins(ps, lambda m, ids: m.head(m.a(ids)))
    assert inspect.signature(model.forward) == inspect.signature(plain.forward)
    twin = copy.deepcopy(model)
    nn.init.zeros_(twin.head.weight)
    assert_close(model(IDS), plain(IDS))
    assert_close(twin(IDS), plain.head.bias.expand(4, 3, 1))


@pytest.mark.parametrize("shallow_copy", [copy.copy, nn.Module._replicate_for_data_parallel])
def test_a_shallow_copy_runs_itself(ps, shallow_copy):
    model, plain = twins(ps, lambda m, ids: m.a(ids))
    twin = shallow_copy(model)
    twin.compute = lambda m, ids: m.b(ids)
    assert_close([model(IDS), twin(IDS)], [plain.a(IDS), plain.b(IDS)])


def test_an_optimizer_fuses_a_model_that_was_written_for_ember(ps):
    model = Tables(lambda m, ids: m.a(ids) * m.b(ids))
    model.a, model.b = (emberps.torch.Embedding(ps, name, 4) for name in "ab")
    emberps.torch.Optimizer(ps, model)
    with round_trips(ps) as count:
        model(IDS)
    assert count() == 1


def test_a_prefetch_serves_the_same_ids_in_any_order(ps):
    model, plain = twins(ps, lambda m, ids: m.a(ids))
    with round_trips(ps) as count:
        model.a.prefetch(IDS)
        assert_close(model(IDS.flip(0)), plain(IDS.flip(0)))
    assert count() == 1
    model.a.prefetch([1, 2])
    assert_close(model(torch.tensor([2, 3])), plain(torch.tensor([2, 3])))
