"""Random sequences of what people do to models, on a plain model and its converted twin.

After each operation the two match, or Ember has warned or refused. Sequences of supported operations never warn.
"""

import copy
import random
import warnings

import emberps
import emberps.torch
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

ROWS = 8
LENGTH = 30
# These rules leave a row alone if its gradient is zero, as the servers do with rows that have none.
RULES = {"sgd": (emberps.SGD, torch.optim.SGD), "adagrad": (emberps.Adagrad, torch.optim.Adagrad)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.ModuleDict({"users": nn.Embedding(ROWS, 3, padding_idx=0), "tags": nn.EmbeddingBag(ROWS, 3)})
        self.head = nn.Linear(3, 2)
        self.scale = nn.Parameter(torch.tensor(0.7))
        self.in_place = False

    def forward(self, ids):
        items, tags = self.features["users"](ids[:, :2]), self.features["tags"](ids)
        if self.in_place:
            items.mul_(0.5)
            tags += 0.25
            items[:, 0, 0] = 0
        return (self.scale * self.head(items.view(len(ids), 2, 3).sum(1) * tags)).tanh()


class Twin:
    """One of the two models, with what trains it. Both twins draw the same random numbers."""

    def __init__(self, seed, ps=None):
        self.random = random.Random(seed)
        self.ps = ps
        self.rule = self.random.choice(list(RULES))
        self.local = self.random.random() < 0.5
        torch.manual_seed(seed)
        self.model = Model()
        if ps:
            emberps.torch.convert(self.model, ps, self.spec(0.1))
        self.saved = None
        self.copied = None
        self.make_optimizer(0.1)

    def spec(self, rate):
        # Adagrad's first step would otherwise magnify the rounding of a tiny gradient.
        return RULES[self.rule][0](rate, **({"initial_accumulator_value": 0.1} if self.rule == "adagrad" else {}))

    def plain_optimizer(self, parameters, rate):
        options = {"initial_accumulator_value": 0.1} if self.rule == "adagrad" else {}
        return RULES[self.rule][1](parameters, lr=rate, **options)

    def make_optimizer(self, dense_rate):
        model = self.model
        if self.ps:
            dense = self.plain_optimizer(model.parameters(), dense_rate) if self.local else self.spec(dense_rate)
            self.optimizer = emberps.torch.Optimizer(self.ps, model, dense=dense)
        else:
            groups = [{"params": each.parameters(), "lr": 0.1} for each in model.features.values()]
            groups.append({"params": [model.scale, *model.head.parameters()]})
            self.optimizer = self.plain_optimizer(groups, dense_rate)
        self.scheduler = None

    def ids(self):
        return torch.tensor([[self.random.randrange(ROWS) for _ in range(3)] for _ in range(4)])

    def embedding(self):
        return self.random.choice(list(self.model.features.values()))

    def backward(self):
        loss = (self.model(self.ids()) - 0.5).square().mean()
        if loss.requires_grad:
            loss.backward()
        return loss

    def drop_gradients(self):
        owner = self.random.choice([self.optimizer, self.model])
        owner.zero_grad(set_to_none=self.random.random() < 0.5)

    def step(self):
        self.optimizer.step()
        if self.scheduler:
            self.scheduler.step()

    def observe(self):
        models = [self.model, self.copied] if self.copied else [self.model]
        with torch.no_grad():
            outputs = [model(torch.arange(ROWS * 3).view(-1, 3) % ROWS) for model in models]
        rows = [
            torch.from_numpy(each.table.lookup(range(ROWS))) if self.ps else each.weight.detach().float()
            for each in self.model.features.values()
        ]
        rates = [group["lr"] for group in self.optimizer.param_groups]
        return outputs, rows, self.model.head.state_dict(), self.model.scale.detach(), rates


# Supported operations.


def train(twin):
    twin.drop_gradients()
    twin.backward()
    twin.step()


def accumulate(twin):
    twin.drop_gradients()
    for _ in range(3):
        twin.backward()
    twin.step()


def abandon_a_batch(twin):
    twin.backward()
    train(twin)


def step_with_a_closure(twin):
    twin.optimizer.step(lambda: twin.drop_gradients() or twin.backward())


def clip(twin):
    twin.drop_gradients()
    listed_before = [each for group in twin.optimizer.param_groups for each in group["params"]]
    twin.backward()
    parameters = twin.random.choice([list(twin.model.parameters()), listed_before])
    if any(each.grad is not None for each in parameters):
        twin.random.choice([nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])(parameters, 0.02)
    twin.step()


def evaluate(twin):
    twin.model.eval()
    with twin.random.choice([torch.no_grad, torch.inference_mode])():
        twin.model(twin.ids())
    twin.model.train()


def freeze_or_thaw(twin):
    model, wanted = twin.model, twin.random.random() < 0.5
    module = twin.random.choice([model, model.features, model.head, twin.embedding()])
    how = twin.random.randrange(4)
    if how == 0:
        module.requires_grad_(wanted)
    elif how == 1:
        for parameter in module.parameters():
            parameter.requires_grad = wanted
    elif how == 2:
        twin.embedding().weight.requires_grad = wanted
    else:
        for name, parameter in model.named_parameters():
            if "tags" in name:
                parameter.requires_grad_(wanted)


def set_a_rate(twin):
    twin.random.choice(twin.optimizer.param_groups)["lr"] = twin.random.choice([0, 0.02, 0.3])


def schedule(twin):
    twin.scheduler = twin.random.choice(
        [
            lambda: lr_scheduler.StepLR(twin.optimizer, 2, 0.5),
            lambda: lr_scheduler.LambdaLR(twin.optimizer, lambda step: min(1, step / 3)),
            lambda: lr_scheduler.OneCycleLR(twin.optimizer, 0.3, 4 * LENGTH, cycle_momentum=False),
        ]
    )()


def renew_a_stateless_optimizer(twin):
    if twin.rule == "sgd":
        twin.model.requires_grad_(True)
        twin.make_optimizer(twin.random.choice([0.1, 0.03]))


def hand_over_to_a_new_optimizer(twin):
    state = copy.deepcopy(twin.optimizer.state_dict())
    twin.model.requires_grad_(True)
    twin.make_optimizer(0.1)
    twin.optimizer.load_state_dict(state)


def reload_at_once(twin):
    twin.model.load_state_dict(copy.deepcopy(twin.model.state_dict()))


def use_a_copy_at_once(twin):
    with torch.no_grad():
        ids = twin.ids()
        assert_close(copy.deepcopy(twin.model)(ids), twin.model(ids))


def change_the_type(twin):
    twin.drop_gradients()
    twin.model.to(twin.random.choice([torch.float32, torch.float64]))
    # This casts the optimizer's state.
    twin.optimizer.load_state_dict(twin.optimizer.state_dict())


def hook_an_output(twin):
    handle = twin.embedding().register_forward_hook(lambda module, inputs, output: output * 1.5)
    train(twin)
    handle.remove()


def hook_a_gradient(twin):
    def on_output(module, inputs, output):
        if output.requires_grad:
            output.register_hook(lambda gradient: -gradient)

    handle = twin.embedding().register_forward_hook(on_output)
    train(twin)
    handle.remove()


def toggle_in_place_operations(twin):
    twin.model.in_place = not twin.model.in_place


def flush(twin):
    if twin.ps:
        twin.ps.flush()


# Operations for which Ember may warn or refuse.


def train_in_eval(twin):
    twin.random.choice([twin.model, twin.embedding()]).eval()
    train(twin)
    twin.model.train()


def renew_the_optimizer(twin):
    twin.local = twin.random.random() < 0.5
    twin.make_optimizer(twin.random.choice([0.1, 0.03]))


def edit_a_dense_parameter(twin):
    head = twin.model.head
    twin.random.choice([lambda: head.weight.data.clamp_(-0.2, 0.2), lambda: nn.init.constant_(head.bias, 0.3)])()


def edit_rows(twin):
    weight = twin.embedding().weight
    twin.random.choice([lambda: weight.data.mul_(0.5), lambda: nn.init.zeros_(weight)])()


def shrink_every_parameter(twin):
    with torch.no_grad():
        for parameter in twin.model.parameters():
            parameter.mul_(0.9)


def save_or_load(twin):
    if twin.saved is None:
        twin.saved = copy.deepcopy(twin.model.state_dict())
    else:
        twin.model.load_state_dict(twin.saved)


def keep_a_copy(twin):
    twin.copied = copy.deepcopy(twin.model)


def set_weight_decay(twin):
    twin.random.choice(twin.optimizer.param_groups)["weight_decay"] = 0.1


def replace_the_head(twin):
    twin.model.head = copy.deepcopy(twin.model.head)


def step_another_optimizer(twin):
    other = torch.optim.SGD(twin.model.head.parameters(), lr=0.1)
    train(twin)
    other.step()


def step_twice(twin):
    train(twin)
    twin.step()


def keep_gradients_across_steps(twin):
    twin.backward()
    twin.step()


def freeze_between_backward_and_step(twin):
    twin.drop_gradients()
    twin.backward()
    freeze_or_thaw(twin)
    twin.step()


SUPPORTED = [
    *[train] * 4,
    accumulate,
    abandon_a_batch,
    step_with_a_closure,
    clip,
    evaluate,
    *[freeze_or_thaw] * 2,
    set_a_rate,
    schedule,
    renew_a_stateless_optimizer,
    hand_over_to_a_new_optimizer,
    reload_at_once,
    use_a_copy_at_once,
    change_the_type,
    hook_an_output,
    hook_a_gradient,
    toggle_in_place_operations,
    flush,
    freeze_between_backward_and_step,
]
DOUBTFUL = [
    train_in_eval,
    renew_the_optimizer,
    edit_a_dense_parameter,
    edit_rows,
    shrink_every_parameter,
    save_or_load,
    keep_a_copy,
    set_weight_decay,
    replace_the_head,
    step_another_optimizer,
    step_twice,
    keep_gradients_across_steps,
]


def run_twins(ps, seed, operations):
    """Returns Ember's first warning or refusal, if there was one. Until then the twins must match."""
    for table in ps.tables():
        ps.drop(table.name)
    done = []
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        plain, converted = Twin(seed), Twin(seed, ps)
        for operation in random.Random(seed).choices(operations, k=LENGTH):
            done.append(operation.__name__)
            story = f"seed {seed}, {plain.rule}, {'local' if plain.local else 'servers'}: {', '.join(done)}"
            operation(plain)
            try:
                operation(converted)
                observed = converted.observe()
            except emberps.Error as error:
                return f"{error}, after {story}"
            if loud := [each.message for each in seen if str(each.message).startswith("Ember")]:
                return f"{loud[0]}, after {story}"
            assert_close(
                observed, plain.observe(), rtol=1e-4, atol=1e-5, msg=lambda text, story=story: f"{text}\n{story}"
            )
    return None


@pytest.mark.parametrize("first_seed", range(0, 24, 6))
def test_supported_operations_match_in_silence(ps, first_seed):
    for seed in range(first_seed, first_seed + 6):
        assert run_twins(ps, seed, SUPPORTED) is None


@pytest.mark.parametrize("doubtful", DOUBTFUL, ids=lambda operation: operation.__name__)
def test_other_operations_match_or_are_loud(ps, doubtful):
    first_seed = 100 * DOUBTFUL.index(doubtful)
    outcomes = [run_twins(ps, seed, SUPPORTED + [doubtful] * 6) for seed in range(first_seed, first_seed + 3)]
    assert any(outcomes), "no sequence reached the difference"
