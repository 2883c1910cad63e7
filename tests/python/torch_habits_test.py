"""The methods of nn.Module and nn.Embedding on a converted embedding: each does what PyTorch does, or says why not."""

import contextlib
import copy
import io
import pickle

import emberps
import emberps.torch
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from torch_support import LR, ROWS, assert_same_training, assert_same_weights, optimizers, train, twins

pytestmark = pytest.mark.filterwarnings("error:Ember")

IDS = torch.tensor([[1, 2, 1], [0, 5, 2]])


def forward(m, ids):
    return m.head(m.a(ids) * m.b(ids) + m.bag(ids)[:, None])


def by_name(model, flag):
    for name, parameter in model.named_parameters():
        if name in ("a.weight", "bag.weight"):
            parameter.requires_grad = flag


def all_but_the_head(model, flag):
    model.requires_grad_(flag)
    model.head.requires_grad_(True)


FREEZES = {
    "module": lambda m, flag: m.a.requires_grad_(flag),
    "parent": all_but_the_head,
    "weight": lambda m, flag: setattr(m.a.weight, "requires_grad", flag),
    "weight's method": lambda m, flag: m.bag.weight.requires_grad_(flag),
    "detach": lambda m, flag: m.a.weight.requires_grad_() if flag else m.a.weight.detach_(),
    "not by its data": lambda m, flag: m.a.weight.data.requires_grad_(flag),
    "parameters": lambda m, flag: [each.requires_grad_(flag) for each in m.b.parameters()],
    "own parameters": lambda m, flag: [each.requires_grad_(flag) for each in m.b.parameters(recurse=False)],
    "names": by_name,
}


@pytest.mark.parametrize("moment", ["between steps", "before backward", "before the step"])
@pytest.mark.parametrize("how", FREEZES)
def test_freezing_and_unfreezing(ps, how, moment):
    model, plain = twins(ps, forward)
    for each, optimizer in zip((model, plain), optimizers(ps, model, plain), strict=True):
        for flag in (True, False, False, True, True):
            stages = {"before backward": None, "before the step": None, "between steps": None}
            optimizer.zero_grad(set_to_none=True)
            loss = each(IDS).square().mean()
            for stage, go_on in zip(stages, (loss.backward, optimizer.step, lambda: None), strict=True):
                if stage == moment:
                    FREEZES[how](each, flag)
                go_on()
    assert_same_weights(model, plain)


def test_a_pretrained_embedding_thaws(ps):
    model = emberps.torch.convert(nn.Embedding.from_pretrained(torch.ones(3, 1)), ps, emberps.SGD(lr=1))
    optimizer = emberps.torch.Optimizer(ps, model)
    assert (model.freeze, model.weight.requires_grad) == (True, False)
    model.freeze = False
    model(torch.tensor([1])).sum().backward()
    optimizer.step()
    assert model.table.lookup([0, 1]).tolist() == [[1], [0]]


def test_every_parameter_has_a_gradient_from_backward_to_zero_grad(ps):
    model, plain = twins(ps, forward)
    norms = []
    for each, optimizer in zip((model, plain), optimizers(ps, model, plain), strict=True):
        each(IDS).sum().backward()
        norms.append({name: parameter.grad.norm() for name, parameter in each.named_parameters()})
        optimizer.step()
        assert all(parameter.grad is not None for parameter in each.parameters())
        optimizer.zero_grad(set_to_none=True)
        assert all(parameter.grad is None for parameter in each.parameters())
    assert_close(*norms)


def test_asking_autograd_for_other_gradients_gives_the_rows_none(ps):
    model, plain = twins(ps, forward)
    torch.autograd.grad(model(IDS).sum(), model.head.weight)
    emberps.torch.Optimizer(ps, model).step()
    assert_same_weights(model, plain)


def test_training_in_eval_warns(ps):
    model, plain = twins(ps, lambda m, ids: m.head(m.a(ids)))
    optimizer, _ = optimizers(ps, model, plain)
    with pytest.warns(UserWarning, match="Ember: 'a' was called in eval.*train_in_eval"):
        train(model.eval(), optimizer, [IDS])
    train(model.requires_grad_(True).train(), optimizer, [IDS])
    # Evaluation between steps is no mistake, with or without gradients.
    model.eval()(IDS)
    train(model.train(), optimizer, [IDS])
    model.a.requires_grad_(False)
    train(model.eval(), optimizer, [IDS])


def test_train_in_eval_trains_as_pytorch_does(ps):
    model, plain = twins(ps, forward, train_in_eval=True)
    assert_same_training(ps, model.eval(), plain.eval(), [IDS, IDS + 1])


@pytest.mark.parametrize(("made", "passes"), [(False, 3), (True, 257)])
def test_rows_that_nothing_steps_warn(ps, made, passes):
    model, _ = twins(ps, lambda m, ids: m.head(m.a(ids) + m.a(ids + 1)))
    ours = emberps.torch.Optimizer(ps, model) if made else None
    theirs = torch.optim.SGD(model.parameters(), lr=0.001)
    train(model, theirs, [IDS] * (passes - 1))
    with pytest.warns(UserWarning, match="Ember: the rows of 'a'.*emberps.torch.Optimizer"):
        train(model, theirs, [IDS])
    del ours


def test_rows_warn_if_their_optimizer_is_only_zeroed(ps):
    model, _ = twins(ps, lambda m, ids: m.a(ids))
    optimizer = emberps.torch.Optimizer(ps, model)
    with pytest.warns(UserWarning, match="Ember: the rows of 'a'.*call its step"):
        for _ in range(257):
            optimizer.zero_grad()
            model(IDS).sum().backward()


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
@pytest.mark.parametrize("rows_too", ["never", "first", "last"])
def test_clipping_an_earlier_list_warns_unless_the_rows_are_clipped_too(ps, clip, rows_too):
    model, plain = twins(ps, forward)
    optimizer, _ = optimizers(ps, model, plain)
    earlier, rows = list(model.parameters()), [group["params"][0] for group in optimizer.param_groups[:3]]
    model(IDS).sum().backward()
    for parameters in {"never": [earlier], "first": [rows, earlier], "last": [earlier, rows]}[rows_too]:
        clip(parameters, 0.1)
    expected = pytest.warns(UserWarning, match="Ember: the gradients of 'a', 'b', 'bag' were not clipped")
    with expected if rows_too == "never" else contextlib.nullcontext():
        optimizer.step()
    assert type(model.a._gradients.empty).__bases__ == (nn.Parameter,)


def test_a_penalty_over_the_parameters_warns(ps):
    model, plain = twins(ps, forward)
    model.b.requires_grad_(False)
    optimizer, _ = optimizers(ps, model, plain)
    (model(IDS).sum() + sum(each.norm() for each in model.parameters())).backward()
    with pytest.warns(
        UserWarning, match="Ember: the loss has a term over parameters.*rows of 'a', 'bag'.*weight_decay"
    ):
        optimizer.step()


def test_hooks_on_the_parameters_warn(ps):
    model, plain = twins(ps, forward)
    for each in model.parameters():
        each.register_hook(torch.neg)
    with pytest.warns(UserWarning, match="Ember: the hooks on parameters.*'a', 'b', 'bag'"):
        train(model, optimizers(ps, model, plain)[0], [IDS])


def test_a_copy_computes_the_same_and_warns_once_the_rows_have_moved(ps):
    model, plain = twins(ps, forward)
    model.b.requires_grad_(False)
    optimizer, _ = optimizers(ps, model, plain)
    model(IDS).sum().backward()
    twin = copy.deepcopy(model)
    assert torch.equal(twin(IDS), model(IDS))
    assert [each.requires_grad for each in twin.parameters()] == [each.requires_grad for each in model.parameters()]
    twin.requires_grad_(False)
    optimizer.step()
    model(IDS)
    with pytest.warns(UserWarning, match="Ember: .*deep copies share the rows"):
        twin(IDS)


def test_training_a_copy_warns_at_the_next_copy(ps):
    base, _ = twins(ps, lambda m, ids: m.a(ids))
    fold = copy.deepcopy(base)
    train(fold, emberps.torch.Optimizer(ps, fold), [IDS, IDS])
    with pytest.warns(UserWarning, match="deep copies share the rows of 'a'"):
        copy.deepcopy(base)(IDS)


def test_a_state_dict_warns_only_if_the_rows_are_no_longer_its_own(ps):
    model, plain = twins(ps, forward)
    optimizer, _ = optimizers(ps, model, plain)
    train(model, optimizer, [IDS])
    torch.save(model.state_dict(), saved := io.BytesIO())
    assert list(model.state_dict()) == ["head.weight", "head.bias"]
    model.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    train(model, optimizer, [IDS])
    with pytest.warns(UserWarning, match="Ember: a state dict holds no rows.*emberps.torch.save"):
        model.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    with pytest.warns(UserWarning, match="Ember: load_state_dict leaves the rows.*warm_start"):
        assert "a.weight" in model.load_state_dict(plain.state_dict(), strict=False).unexpected_keys


def initialize(module):
    if isinstance(module, nn.Embedding):
        nn.init.zeros_(module.weight)


def each_matrix(model):
    for parameter in model.parameters():
        if parameter.dim() > 1:
            nn.init.xavier_uniform_(parameter)
    model(IDS)


@pytest.mark.parametrize(
    "write",
    [
        lambda m: nn.init.normal_(m.a.weight),
        lambda m: nn.init.xavier_uniform_(m.a.weight.data),
        lambda m: nn.init.zeros_(m.a.weight),
        lambda m: m.a.weight.data.copy_(torch.ones(ROWS, 4)),
        lambda m: m.a.weight.data[0].zero_(),
        lambda m: m.a.weight.__setitem__(0, 1),
        lambda m: setattr(m.a.weight, "data", torch.ones(ROWS, 4)),
        lambda m: m.a.reset_parameters(),
        lambda m: m.apply(initialize),
        each_matrix,
    ],
)
def test_writing_to_the_weight_warns(ps, write):
    model, _ = twins(ps, forward)
    with pytest.warns(UserWarning, match="Ember: .*before convert") as seen:
        write(model)
    assert seen[0].filename == __file__


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.a.weight.norm(),
        lambda m: m.a.weight.grad,
        lambda m: setattr(m.a.weight, "grad", None),
        lambda m: m.a.weight.detach(),
        lambda m: torch.ones(4) @ m.a.weight.T,
        lambda m: m.a.weight[IDS] * 2,
        lambda m: torch.ones(ROWS, 4) + m.a.weight,
        lambda m: torch.cat([m.a.weight, m.b.weight]),
        lambda m: torch.ones(ROWS, 4).copy_(m.a.weight),
        lambda m: nn.functional.embedding(IDS, m.a.weight),
        lambda m: setattr(m.a, "weight", nn.Parameter(torch.ones(ROWS, 4))),
        lambda m: setattr(m.a, "max_norm", 1.0),
        *([lambda m: torch.jit.trace(m, IDS)] if hasattr(torch.jit, "trace") else []),
        lambda m: pickle.dumps(m.a),
    ],
)
def test_what_needs_the_whole_weight_is_refused_with_a_remedy(ps, use):
    model, _ = twins(ps, forward)
    with pytest.raises(emberps.Error, match=r"Ember.*(to_plain|convert)"):
        use(model)


def test_the_weight_describes_itself(ps):
    for each in twins(ps, forward):
        weight = each.double().a.weight
        assert (weight.shape, weight.size(1), weight.dim(), weight.numel()) == ((ROWS, 4), 4, 2, 40)
        assert (weight.dtype, weight.device.type, next(each.parameters()).dtype) == (
            torch.float64,
            "cpu",
            torch.float64,
        )
        assert len(weight) == ROWS
        assert (each.a.max_norm, each.a.scale_grad_by_freq, each.a.num_embeddings) == (None, False, ROWS)
        each.apply(lambda module: module.train())


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("id", [ROWS, -1])
def test_an_id_beyond_a_converted_module_warns_once(ps, id, training):
    model, _ = twins(ps, forward)
    model.train(training)
    model.a(torch.tensor([ROWS - 1]))
    with pytest.warns(UserWarning, match=f"Ember: 'a' was called with an id outside its {ROWS} rows"):
        model.a(torch.tensor([0, id]))
    model.a(torch.tensor([id]))
    model.b.num_embeddings = None
    model.b(torch.tensor([id]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_train(ps, dtype):
    model, plain = twins(ps, lambda m, ids: m.a(ids))
    train(model.to(dtype), emberps.torch.Optimizer(ps, model), [IDS])
    train(plain.to(dtype), torch.optim.SGD(plain.parameters(), lr=LR), [IDS])
    assert_close(model(IDS), plain(IDS))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
def test_an_optimizer_loads_a_state_that_release_0_1_saved(ps, kind):
    model, _ = twins(ps, lambda m, ids: m.head(m.a(ids)))
    rows = emberps.torch.Optimizer(ps, model)

    def step(optimizer):
        optimizer.zero_grad()
        model(IDS).square().sum().backward()
        rows.step()
        optimizer.step()

    # These were all that parameters() listed.
    earlier, later = kind(model.head.parameters(), lr=0.3), kind(model.parameters())
    step(earlier)
    later.load_state_dict(earlier.state_dict())
    assert later.param_groups[0]["lr"] == 0.3
    assert_close([later.state[each] for each in model.head.parameters()], list(earlier.state.values()))
    step(later)
    with pytest.raises(ValueError, match="size"):
        later.load_state_dict(kind([model.head.bias]).state_dict())


@pytest.mark.parametrize(
    "write",
    [
        lambda model: [each.data.fill_(1) for each in model.parameters()],
        lambda model: [each.detach().fill_(1) for each in model.parameters()],
        lambda model: nn.utils.vector_to_parameters(torch.ones(5), model.parameters()),
    ],
)
def test_swapping_in_other_weights_after_a_step_warns(ps, write):
    model, _ = twins(ps, forward)
    train(model, emberps.torch.Optimizer(ps, model, dense=torch.optim.SGD(model.parameters(), lr=LR)), [IDS] * 2)
    write(model)
    with pytest.warns(UserWarning, match="each of parameters"):
        model(IDS)


def test_a_backward_pass_that_leaves_the_rows_out_warns(ps):
    model, plain = twins(ps, forward)
    optimizer, _ = optimizers(ps, model, plain)
    model(IDS).sum().backward(inputs=list(model.parameters()))
    with pytest.warns(UserWarning, match="only dense parameters got gradients"):
        optimizer.step()


def test_making_an_outdated_copy_plain_warns(ps):
    model, plain = twins(ps, forward)
    best = copy.deepcopy(model)
    train(model, optimizers(ps, model, plain)[0], [IDS])
    with pytest.warns(UserWarning, match="share the rows"):
        emberps.torch.to_plain(best)
