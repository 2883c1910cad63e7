import emberps
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from support import MODES

SETTINGS = {"defaults": {}, "tuned": {"lr": 0.05, "betas": (0.7, 0.8), "eps": 1e-3, "weight_decay": 0.5}}


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("mode", MODES)
def test_each_row_and_a_dense_table_follow_pytorch(servers, mode, settings):
    random = np.random.default_rng(0)
    rows = torch.from_numpy(random.normal(size=(8, 5)).astype(np.float32))
    values = torch.from_numpy(random.normal(size=(3, 500)).astype(np.float32))
    # PyTorch skips a parameter that has no gradient, as the servers skip a row that is not pushed.
    parameters = [torch.nn.Parameter(each.clone()) for each in (*rows, values)]
    plain = torch.optim.AdamW(parameters, **settings)
    with emberps.connect(servers, mode=mode) as ps:
        sparse = ps.sparse_table("rows", 5, emberps.AdamW(**settings))
        dense = ps.dense_table("values", values.numpy(), emberps.AdamW(**settings))
        sparse.assign(range(8), rows.numpy())
        for step in range(20):
            if step == 10:
                sparse.lr = dense.lr = plain.param_groups[0]["lr"] = sparse.lr * 3
            ids = random.choice(8, 3, replace=False)
            plain.zero_grad(set_to_none=True)
            for index in (*ids, -1):
                parameters[index].grad = torch.from_numpy(random.normal(size=parameters[index].shape)).float()
            plain.step()
            sparse.push(ids, [parameters[index].grad.numpy() for index in ids])
            dense.push(parameters[-1].grad.numpy())
            ps.step()
            ps.flush()
        assert_allclose(sparse.lookup(range(8)), torch.stack(parameters[:-1]).detach(), atol=5e-6)
        assert_allclose(dense.lookup(), parameters[-1].detach(), atol=5e-6)


def test_a_checkpoint_keeps_the_state_and_an_export_the_definition(ps, tmp_path):
    optimizer = emberps.AdamW(0.1, weight_decay=0.3)
    table = ps.sparse_table("t", 2, optimizer)

    def train(gradient):
        table.push([1], [gradient])
        ps.step()
        return table.lookup([1])

    train([-1, 2])
    ps.save("adamw", overwrite=True)
    expected = train([3, 1])
    ps.restore("adamw")
    assert_array_equal(train([3, 1]), expected)
    table.export(tmp_path / "t.txt")
    ps.import_table("copy", tmp_path / "t.txt")
    assert [info.optimizer for info in ps.tables()] == [optimizer, optimizer]


def test_what_the_servers_cannot_do_is_refused(ps):
    assert emberps.AdamW(amsgrad=False, maximize=False) == emberps.AdamW()
    for argument in ("amsgrad", "maximize"):
        with pytest.raises(emberps.InvalidArgumentError, match=argument):
            emberps.AdamW(**{argument: True})
    with pytest.raises(emberps.InvalidArgumentError, match="below 1"):
        ps.sparse_table("t", 2, emberps.AdamW(betas=(0.9, 1)))
    ps.sparse_table("t", 2, emberps.Adam(weight_decay=0.01))
    with pytest.raises(emberps.InvalidArgumentError, match="optimizer adam, but was asked for with optimizer adamw"):
        ps.sparse_table("t", 2, emberps.AdamW())
