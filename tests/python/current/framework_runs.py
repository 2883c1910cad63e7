"""Training runs that can be resumed, through torch.distributed.checkpoint and through Lightning."""

import emberps
import emberps.lightning
import emberps.torch
import lightning.pytorch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from whole_model import Model, build, train


class AppState:
    """The wrapper that PyTorch's recipe for checkpoints uses."""

    def __init__(self, model, optimizers):
        self.model, self.optimizers = model, optimizers

    def state_dict(self):
        model, optimizers = get_state_dict(self.model, self.optimizers)
        return {"model": model, "optimizers": optimizers}

    def load_state_dict(self, state):
        saved = {"model_state_dict": state["model"], "optim_state_dict": state["optimizers"]}
        set_state_dict(self.model, self.optimizers, **saved)


def run_dcp(ps, folder, dense, *, resume, key="ember", save=dcp.save):
    """Trains for three steps and saves, or else loads. Then it trains for three more."""
    model, optimizers, schedulers = build(ps, dense, seed=int(resume))
    wrapped = nn.parallel.DistributedDataParallel(model) if torch.distributed.is_initialized() else model
    torch.manual_seed(ps.rank)
    state = {"app": AppState(wrapped, optimizers), key: emberps.torch.Checkpoints(ps)}
    state |= {f"scheduler{index}": each for index, each in enumerate(schedulers)}
    pending = None
    if resume:
        dcp.load(state, checkpoint_id=folder)
    else:
        train(wrapped, optimizers, schedulers)
        pending = save(state, checkpoint_id=folder)
    train(wrapped, optimizers, schedulers)
    if hasattr(pending, "result"):
        pending.result()
    return model


def loader():
    ids = torch.randint(20, (32, 2), generator=torch.Generator().manual_seed(0))
    return torch.utils.data.DataLoader(ids, batch_size=4, shuffle=True)


def make_module(package, ps, dense, seed=0):
    class Module(package.LightningModule):
        fail_at = None
        losses = (3, 1, 2, 4, 5, 6, 7, 8)

        def __init__(self):
            super().__init__()
            self.model = Model(seed)
            emberps.torch.convert(self, ps, emberps.Adam(lr=0.05), if_exists="resume")

        def training_step(self, ids, _):
            if self.global_step == self.fail_at:
                raise KeyError("planted")
            return (self.model(ids) - ids[:, 0] % 2).square().mean()

        def validation_step(self, ids, _):
            self.log("loss", float(self.losses[self.current_epoch]), batch_size=1)

        def test_step(self, ids, _):
            self.model(ids)

        def configure_optimizers(self):
            local = torch.optim.AdamW(self.model.layers.parameters(), lr=0.05)
            optimizer = emberps.torch.Optimizer(ps, self, dense=emberps.Adam(lr=0.05) if dense == "servers" else local)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.8)]

    return Module()


def make_trainer(package, ps, folder, saving, incremental=False, **options):
    saver = package.callbacks.ModelCheckpoint(folder, **{"filename": "{epoch}", **saving})
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    ember = emberps.lightning.Checkpoints(ps, incremental=incremental)
    return package.Trainer(callbacks=[saver, ember], **{"max_epochs": 3, **quiet, **options})


def fit(ps, folder, dense, *, resume=None, package=lightning.pytorch, saving=None, **options):
    module = make_module(package, ps, dense, seed=int(bool(resume)))
    torch.manual_seed(ps.rank)
    if ps.world_size == 1:
        options = {"gradient_clip_val": 0.5, **options}
    trainer = make_trainer(package, ps, folder, saving or {"save_top_k": -1}, accumulate_grad_batches=2, **options)
    trainer.fit(module, loader(), loader(), ckpt_path=resume)
    return trainer, module
