"""torch.compile on a converted model."""

import emberps
import emberps.torch
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from torch_support import assert_same_training, assert_same_weights, optimizers, round_trips, train, twins

pytestmark = pytest.mark.filterwarnings("error:Ember")

IDS = torch.tensor([[1, 2, 1], [0, 5, 2], [7, 7, 3], [2, 1, 0]])
BATCHES = [IDS, IDS.flip(0) + 1, IDS[:3], IDS[:2] + 2]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def mixed(m, ids):
    first = torch.cat([m.a(ids[:, 0]).unsqueeze(1), m.b(ids), m.bag(ids)[:, None]], 1)
    return m.head(first.sum(1) * m.a(ids[:, 0]))


def whole(backend):
    return lambda model: torch.compile(model, fullgraph=True, backend=backend)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_whole_graph_trains_with_one_round_trip_per_step(ps, backend):
    model, plain = twins(ps, mixed)
    ours, theirs = optimizers(ps, model, plain)
    compiled = whole(backend)(model)
    with round_trips(ps) as count:
        outputs = train(compiled, ours, BATCHES)
    assert count() == len(BATCHES)
    assert_close(outputs, train(plain, theirs, BATCHES))
    assert_same_weights(model, plain)
    with torch.no_grad():
        assert_close(compiled.eval()(IDS), plain.eval()(IDS))


def changes_its_ids(m, ids):
    own = ids.clone()
    first = m.a(own)
    own.add_(1)
    # The plain module could not compute its gradient from ids that have changed.
    return first.detach() * m.a(own)


def writes_in_between(m, ids):
    first = m.a(ids)
    view = first.flatten(1)
    first.mul_(2)
    return view * m.b(ids).flatten(1)


def switches_off_gradients(m, ids):
    first = m.a(ids).flatten(1)
    with torch.no_grad():
        second = m.b(ids).flatten(1)
    return first * second * m.b(ids).flatten(1)


USES = {
    "ids from rows": lambda m, ids: m.b(m.a(ids).argmax(2)),
    "weighted bags": lambda m, ids: m.bag(ids.flatten(), torch.tensor([0, 2, 2]), m.a(ids).sum(2).flatten()),
    "unused": lambda m, ids: (m.b(ids), m.a(ids))[1],
    **{each.__name__: each for each in (changes_its_ids, writes_in_between, switches_off_gradients)},
}


@pytest.mark.parametrize("use", USES)
def test_fusing_the_graph_changes_no_result(ps, use):
    assert_same_training(ps, *twins(ps, USES[use]), BATCHES, whole("aot_eager"))


def test_a_graph_break_between_lookups_changes_no_result(ps):
    def forward(m, ids):
        first = m.a(ids)
        torch._dynamo.graph_break()
        return first * m.b(ids)

    assert_same_training(ps, *twins(ps, forward), BATCHES, lambda model: torch.compile(model, backend="aot_eager"))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_part_takes_the_output_of_a_lookup(ps, fullgraph):
    model, plain = twins(ps, lambda m, ids: m.head(m.a(ids)))
    model.head.compile(backend="aot_eager", fullgraph=fullgraph)
    assert_same_training(ps, model, plain, BATCHES)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_function_takes_the_output_of_a_lookup(ps, fullgraph):
    interact = torch.compile(lambda x, y: (x * y).sin(), backend="aot_eager", fullgraph=fullgraph)
    assert_same_training(ps, *twins(ps, lambda m, ids: interact(m.a(ids), m.b(ids))), BATCHES)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, breaks):
        if breaks:
            torch._dynamo.graph_break()
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient, None


@pytest.mark.parametrize("breaks", [False, True])
def test_a_custom_function_compiles(ps, breaks):
    model, plain = twins(ps, lambda m, ids: Reverse.apply(m.a(ids), breaks) * m.b(ids))
    assert_same_training(
        ps, model, plain, BATCHES, lambda m: torch.compile(m, backend="aot_eager", fullgraph=not breaks)
    )


def test_a_deferred_tensor_gives_no_pointer(ps):
    model, _ = twins(ps, lambda m, ids: torch.utils.dlpack.to_dlpack(m.a(ids)))
    with torch.no_grad(), pytest.raises(RuntimeError, match="data pointer"):
        model(IDS)


def test_freezing_clipping_and_accumulating(ps):
    model, plain = twins(ps, mixed)
    for each, optimizer in zip((whole("aot_eager")(model), plain), optimizers(ps, model, plain), strict=True):
        for flag in (True, False, True):
            each.a.requires_grad_(flag)
            optimizer.zero_grad()
            for ids in BATCHES[:2]:
                each(ids).sum().backward()
            nn.utils.clip_grad_norm_(each.parameters(), 0.5)
            optimizer.step()
    assert_same_weights(model, plain)


def test_asking_autograd_for_other_gradients_gives_the_rows_none(ps):
    model, plain = twins(ps, mixed)
    torch.autograd.grad(whole("aot_eager")(model)(IDS).sum(), model.head.weight)
    emberps.torch.Optimizer(ps, model).step()
    assert_same_weights(model, plain)


def test_another_model_of_the_class_is_not_compiled_again(ps):
    first, _ = twins(ps, mixed)
    whole("aot_eager")(first)(IDS)
    second, plain = twins(ps, mixed, prefix="second.")
    second.a.table.assign([1], [[0, 0, 0, 0]])
    plain.a.weight.data[1] = 0
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(whole("aot_eager")(second)(IDS), plain(IDS))


def test_counts_and_strings_are_looked_up_outside_the_graph(ps):
    users = emberps.torch.Embedding(ps, "users", 2, keep_counts=True)
    optimizer = emberps.torch.Optimizer(ps, users)
    step = torch.compile(lambda ids, clicks: users(ids, clicks=clicks).sum() + users(ids).sum(), backend="aot_eager")
    step(torch.tensor([4, 4]), torch.tensor([1, 0])).backward()
    optimizer.step()
    [rows] = users.table.batches()
    assert (rows.shows.tolist(), rows.clicks.tolist()) == ([4], [1])
    assert_close(torch.compile(users, backend="aot_eager")(["ann"]), users(["ann"]))


@pytest.mark.parametrize("strict", [False, True])
def test_export_names_the_remedy(ps, strict):
    model, _ = twins(ps, mixed)
    with pytest.raises(emberps.Error, match="to_plain"):
        torch.export.export(model, (IDS,), strict=strict)
