"""TorchRec's own modules and models, converted."""

import copy
import pickle

import emberps
import emberps.torch
import pytest
import torch
from emberps.torch import convert, to_plain
from torch import nn
from torch.testing import assert_close
from torchmetrics.functional.classification import binary_auroc

from support import run_script
from torchrec import (
    DataType,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
    KeyedTensor,
    PoolingType,
)
from torchrec.distributed import DistributedModelParallel
from torchrec.models.dlrm import DLRM
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.fused_embedding_modules import fuse_embedding_optimizer

pytestmark = pytest.mark.filterwarnings("error:Ember")

ROWS = 30
SGD = emberps.SGD(lr=0.1)
# One table serves two features, and one feature reads two tables.
FEATURES = {"goods": ["seen", "bought"], "brands": ["seen"], "users": ["user"]}


def configs(kind, **options):
    return [kind(ROWS, 4, name, feature_names=features, **options) for name, features in FEATURES.items()]


def jagged(samples=6):
    lengths = torch.randint(4, [3 * samples])
    count = int(lengths.sum())
    return KeyedJaggedTensor(["user", "seen", "bought"], torch.randint(ROWS, [count]), torch.rand(count), lengths)


def tensors(output):
    if isinstance(output, KeyedTensor):
        return {key: {"values": values} for key, values in output.to_dict().items()}
    return {
        key: {"values": each.values(), "lengths": each.lengths(), "ids": each.weights_or_none()}
        for key, each in output.items()
    }


COLLECTIONS = {
    "sum": lambda: EmbeddingBagCollection(configs(EmbeddingBagConfig)),
    "mean": lambda: EmbeddingBagCollection(configs(EmbeddingBagConfig, pooling=PoolingType.MEAN)),
    "weighted": lambda: EmbeddingBagCollection(configs(EmbeddingBagConfig), is_weighted=True),
    "half": lambda: EmbeddingBagCollection(configs(EmbeddingBagConfig, data_type=DataType.FP16)),
    "sequence": lambda: EmbeddingCollection(configs(EmbeddingConfig)),
    "indices": lambda: EmbeddingCollection(configs(EmbeddingConfig), need_indices=True),
    "half sequence": lambda: EmbeddingCollection(configs(EmbeddingConfig, data_type=DataType.FP16)),
}


@pytest.mark.parametrize("name", COLLECTIONS)
def test_a_collection_matches_in_outputs_and_gradients_with_one_round_trip(ps, name):
    torch.manual_seed(0)
    plain = COLLECTIONS[name]()
    ours = convert(copy.deepcopy(plain), ps, SGD)
    tolerance = {"atol": 5e-3, "rtol": 5e-3} if "half" in name else {}
    optimizers = [emberps.torch.Optimizer(ps, ours), torch.optim.SGD(plain.parameters(), lr=0.1)]
    for training in (True, True, False):
        features, before = jagged(), ps.stats().pull_round_trips
        outputs = [tensors(model.train(training)(features)) for model in (ours, plain)]
        assert ps.stats().pull_round_trips == before + 1
        assert list(outputs[0]) == list(outputs[1])
        assert_close(*outputs, **tolerance)
        for output, optimizer in zip(outputs, optimizers if training else [], strict=False):
            optimizer.zero_grad()
            sum(each["values"].sin().sum() for each in output.values()).backward()
            optimizer.step()
    assert_close(to_plain(ours).state_dict(), plain.state_dict(), **tolerance)
    assert b"emberps" not in pickle.dumps(ours)


def test_position_weights_are_trained_through_the_bags(ps):
    torch.manual_seed(0)
    weights = PositionWeightedModuleCollection({"user": 4, "seen": 4, "bought": 4})
    plain = FeatureProcessedEmbeddingBagCollection(COLLECTIONS["weighted"](), weights)
    ours = convert(copy.deepcopy(plain), ps, SGD)
    features = jagged()
    for model, optimizer in [
        (ours, emberps.torch.Optimizer(ps, ours, dense=SGD)),
        (plain, torch.optim.SGD(plain.parameters(), lr=0.1)),
    ]:
        before = ps.stats().pull_round_trips
        loss = model(features).values().sin().sum()
        assert ps.stats().pull_round_trips <= before + 1
        loss.backward()
        optimizer.step()
    assert_close(to_plain(ours).state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    ("kind", "config"), [(EmbeddingBagCollection, EmbeddingBagConfig), (EmbeddingCollection, EmbeddingConfig)]
)
def test_a_declared_collection_starts_from_its_configs_and_takes_a_warm_start(ps, kind, config):
    def make(device):
        tables = configs(config)
        tables[0] = config(ROWS, 4, "goods", DataType.FP32, FEATURES["goods"], 0.5, -0.5)
        return kind(tables, device=torch.device(device))

    ours, plain, features = convert(make("meta"), ps), make("cpu"), jagged()
    scales = {info.name.split(".")[-1]: info.initializer.scale for info in ps.tables()}
    assert scales == pytest.approx({"goods": 0.5, "brands": ROWS**-0.5, "users": ROWS**-0.5})
    assert_close(tensors(ours.train()(features)), tensors(ours.eval()(features)))
    assert emberps.torch.warm_start(ours, plain.state_dict()) == []
    assert_close(tensors(ours(features)), tensors(plain(features)))


@pytest.mark.parametrize("options", [{"init_fn": nn.init.normal_}, {"weight_init_min": 0.0}])
def test_a_declared_table_whose_start_the_servers_lack_needs_an_initializer(ps, options):
    model = EmbeddingBagCollection(configs(EmbeddingBagConfig, **options), device=torch.device("meta"))
    with pytest.raises(emberps.InvalidArgumentError, match="initializer="):
        convert(model, ps)
    assert not ps.tables()
    assert convert(model, ps, initializer=emberps.Normal())(jagged()).values().any()


def test_fused_and_sharded_collections_are_refused_unless_skipped(ps, tmp_path):
    def model():
        return nn.ModuleDict({"sparse": COLLECTIONS["sum"](), "position": nn.Embedding(3, 2)})

    cpu = torch.device("cpu")
    fused = fuse_embedding_optimizer(model(), torch.optim.SGD, {"lr": 0.1}, cpu)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for each in (fused, DistributedModelParallel(model(), device=cpu, init_data_parallel=False)):
            with pytest.raises(emberps.InvalidArgumentError, match="sparse: it is sharded, fused or quantized"):
                convert(each, ps)
    finally:
        torch.distributed.destroy_process_group()
    assert not ps.tables()
    convert(fused, ps, skip="sparse")
    assert [info.name for info in ps.tables()] == ["position"]


def test_ember_does_not_import_torchrec(servers):
    script = """
        import sys, torch, emberps.torch
        emberps.torch.to_plain(emberps.torch.convert(torch.nn.Embedding(3, 2), emberps.connect()))
        print("torchrec" in sys.modules)
    """
    assert run_script(script, servers).strip() == "False"


def test_dlrm_trains_to_the_same_score(ps):
    torch.manual_seed(0)
    names, rows, samples = [f"f{index}" for index in range(8)], 200, 256
    effects = torch.randn(len(names), rows)

    def batch(samples):
        dense, lengths = torch.randn(samples, 5), torch.randint(3, [len(names) * samples])
        bags = torch.repeat_interleave(lengths)
        ids = torch.randint(rows, [len(bags)])
        logits = dense[:, 0].index_add(0, bags % samples, effects[bags // samples, ids])
        return dense, KeyedJaggedTensor(names, ids, lengths=lengths), torch.bernoulli(logits.sigmoid())

    def score(model, optimizer):
        for dense, sparse, labels in training:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(dense, sparse).squeeze(1), labels).backward()
            optimizer.step()
        with torch.no_grad():
            return float(binary_auroc(model.eval()(*held_out[:2]).squeeze(1), held_out[2].long()))

    training, held_out = [batch(samples) for _ in range(200)], batch(8192)
    collection = EmbeddingBagCollection([EmbeddingBagConfig(rows, 8, name) for name in names])
    plain = DLRM(collection, 5, [16, 8], [32, 1])
    # A larger epsilon keeps Adagrad from magnifying the rounding of gradients that are nearly zero.
    spec = emberps.Adagrad(lr=0.05, eps=1e-4)
    ours = convert(copy.deepcopy(plain), ps, spec)
    converted = score(ours, emberps.torch.Optimizer(ps, ours, dense=spec))
    assert ps.stats().pull_round_trips == len(training) + 1
    expected = score(plain, torch.optim.Adagrad(plain.parameters(), lr=0.05, eps=1e-4))
    print(f"AUC {converted:.6f} converted, {expected:.6f} plain")
    assert expected > 0.85
    assert converted == pytest.approx(expected, abs=1e-3)
