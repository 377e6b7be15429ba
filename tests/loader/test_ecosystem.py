"""DDP, Lightning and accelerate. Run as a script, this file is each rank's program."""

import json
import pickle
import sys
from pathlib import Path

import lightning
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint
from support import batches, by_image, run_python, torchrun

import frcnn_data as fd

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.trained, self.validated = torch.nn.Conv2d(3, 1, 1), [], []

    def training_step(self, batch, _index):
        self.trained.append(batch.rois[:, 1:].tolist())
        return self.layer(batch.images).mean()

    def validation_step(self, batch, _index):
        self.validated += batch.indices
        self.log("images", len(batch.images), batch_size=len(batch.images), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def loaders(roidb):
    return fd.Loader(fd.RoiSampler(roidb, scales=40)), fd.Loader(fd.ProposalSampler(roidb, scales=40))


def fit(roidb, checkpoint=None, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(max_epochs=3, enable_checkpointing="callbacks" in settings, **quiet | settings)
    trainer.fit(model := Recorder(), *loaders(roidb), ckpt_path=checkpoint)
    return model


def expected_rois(roidb, **settings):
    return [batch.rois[:, 1:].tolist() for batch in batches(fd.RoiSampler(roidb, scales=40), 3, **settings)]


@pytest.mark.parametrize("precision", ["32-true", "bf16-true"])
def test_lightning_trains_and_validates(roidb, precision):
    model = fit(roidb, precision=precision)
    assert model.trained == expected_rois(roidb)
    assert model.validated == [0, 1, 2, 3] + list(range(7)) * 3  # its sanity check comes first


@pytest.mark.parametrize("limit", [4, 3])
@pytest.mark.parametrize("every", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}])
def test_lightning_resumes_from_any_checkpoint(roidb, tmp_path, limit, every):
    expected = [rois for step, rois in enumerate(expected_rois(roidb)) if step % 4 < limit]
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, auto_insert_metric_name=False, **every)
    assert fit(roidb, limit_train_batches=limit, callbacks=[saver]).trained == expected
    assert len(paths := list(tmp_path.glob("*.ckpt"))) >= 3
    for path in paths:
        assert fit(roidb, path, limit_train_batches=limit).trained == expected[int(path.stem) :], path.stem


def test_accelerate_saves_and_restores_the_position(roidb, tmp_path):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(loaders(roidb)[0])
    accelerator.register_for_checkpointing(loader)
    next(iter(loader))
    accelerator.save_state(tmp_path)
    list(loader)
    accelerator.load_state(tmp_path)
    assert [batch.rois[:, 1:].tolist() for batch in loader] == expected_rois(roidb)[1:4]


def ddp_program(folder, *sources):
    train, val = loaders(fd.build_roidb(*sources, out=folder / "store")[:5])  # before the process group
    dist.init_process_group("gloo")
    model, seen = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 1, 1)), []
    for batch in train:
        model(batch.images).mean().backward()
        seen.append((by_image(batch), train.state_dict()))
    (folder / f"{dist.get_rank()}.pkl").write_bytes(pickle.dumps((seen, [i for batch in val for i in batch.indices])))
    dist.destroy_process_group()


def test_two_real_ranks_start_on_an_unbuilt_store(sources, tmp_path):
    torchrun(__file__, "ddp_program", tmp_path, *sources.values())
    (first, first_val), (second, second_val) = (
        pickle.loads((tmp_path / f"{rank}.pkl").read_bytes()) for rank in range(2)
    )
    whole = batches(fd.RoiSampler(fd.open_roidb(tmp_path / "store")[:5], scales=40))
    assert [a[0] + b[0] for a, b in zip(first, second, strict=True)] == list(map(by_image, whole))
    assert [state for _, state in first] == [state for _, state in second]
    assert (first_val, second_val) == ([0, 1, 4], [2, 3])


def lightning_program(folder, store, count):
    model = fit(fd.open_roidb(store)[: int(count)], devices=2, strategy="ddp", num_sanity_val_steps=0)
    (folder / f"{model.global_rank}.json").write_text(json.dumps([model.trained, model.validated]))


@pytest.mark.parametrize(("count", "validated"), [(5, ([0, 1, 4], [2, 3])), (2, ([0], [1]))])
def test_lightning_with_ddp_even_with_fewer_validation_batches_than_ranks(roidb, tmp_path, count, validated):
    run_python(__file__, "lightning_program", tmp_path, roidb.path, count, cwd=tmp_path)
    for rank, indices in enumerate(validated):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == [
            expected_rois(roidb[:count], rank=rank, world_size=2),
            indices * 3,
        ]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
