#!/usr/bin/env python3
"""Fast R-CNN on a torchvision ResNet, from a frcnn_data config. Copy it and make it yours.

    python tools/train_fast_rcnn.py configs/bccd.yaml --out runs/bccd
    torchrun --nproc-per-node 2 tools/train_fast_rcnn.py configs/coco.yaml loader.device=cuda --out runs/coco

Run the same command again to resume. The result is that of an unbroken run.
"""

import argparse
import contextlib
import io
import json
import math
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torchvision
from pycocotools.cocoeval import COCOeval
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import FrozenBatchNorm2d, batched_nms, roi_align

import frcnn_data as fd


def pretrained(weights: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    return load_file(weights if os.path.isfile(weights) else hf_hub_download(weights, "model.safetensors"))


class FastRCNN(nn.Module):
    """ResNet to stride 16, RoIAlign, two hidden layers, and a classifier for each of the sampler's heads."""

    def __init__(self, backbone: str, weights: str, labels: int, heads: int, width: int = 512) -> None:
        super().__init__()
        net = torchvision.models.get_model(backbone, norm_layer=FrozenBatchNorm2d)
        self.body = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1, net.layer2, net.layer3)
        if weights != "none":
            net.load_state_dict(pretrained(weights))
            self.body[:5].requires_grad_(False)
        self.reduce = nn.Sequential(nn.Conv2d(net.layer4[0].conv1.in_channels, 64, 1), nn.GroupNorm(8, 64))
        self.hidden = nn.Sequential(
            nn.Flatten(), nn.Linear(64 * 49, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.classify, self.regress = nn.Linear(width, heads * labels), nn.Linear(width, labels * 4)
        self.labels = labels

    def forward(self, images: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [R, heads, K + 1] and deltas [R, 4(K + 1)]."""
        # The loader's `dtype` chooses the precision.
        with torch.autocast(images.device.type, images.dtype, enabled=images.dtype != torch.float32):
            features = self.reduce(self.body(images)).float()
            hidden = self.hidden(roi_align(features, rois, 7, 1 / 16, sampling_ratio=2, aligned=True))
            logits, deltas = self.classify(hidden), self.regress(hidden)
        return logits.unflatten(1, (-1, self.labels)).float(), deltas.float()


def loss_of(logits: Tensor, deltas: Tensor, batch: fd.RoiBatch) -> Tensor:
    targets, weights = batch.class_box_targets()
    box_loss = (functional.smooth_l1_loss(deltas, targets, reduction="none") * weights).sum() / len(batch.labels)
    return functional.cross_entropy(logits[:, batch.head], batch.labels) + box_loss


def best_of(boxes: Tensor, scores: Tensor) -> dict[str, Tensor]:
    """One image's detections, from boxes [R, K + 1, 4] and scores [R, K + 1]."""
    rows, classes = torch.nonzero(scores[:, 1:] > 0.01, as_tuple=True)
    found = {"boxes": boxes[rows, classes + 1], "scores": scores[rows, classes + 1], "labels": classes + 1}
    kept = batched_nms(found["boxes"], found["scores"], found["labels"], 0.3)[:100]
    return {key: value[kept] for key, value in found.items()}


@torch.no_grad()
def detect(model: FastRCNN, loader: fd.Loader, stats: fd.BoxStats) -> dict[str, list]:
    """COCO results with box regression, and with the proposals as they are."""
    results: dict[str, list] = {"regressed": [], "unregressed": []}
    for batch in loader:
        logits, deltas = model(batch.images, batch.rois)
        scores = logits.softmax(2).mean(1).split(batch.roi_counts)
        for name, boxes in zip(
            results, (stats.decode(deltas, batch.rois), batch.rois[:, 1:].repeat(1, model.labels)), strict=True
        ):
            by_image = boxes.unflatten(1, (-1, 4)).split(batch.roi_counts)
            results[name] += batch.coco_results(list(map(best_of, by_image, scores)))
    if dist.is_initialized():  # once, after the loop, since ranks evaluate different numbers of batches
        parts: list = [None] * dist.get_world_size()
        dist.all_gather_object(parts, results)
        results = {name: [row for part in parts for row in part[name]] for name in results}
    return results


def average_precision(roidb: fd.RoiDB, results: list) -> dict[str, float]:
    if not results:
        return {"AP": 0.0, "AP50": 0.0, "AP75": 0.0}
    with contextlib.redirect_stdout(io.StringIO()):
        truth = roidb.to_coco()
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return dict(zip(("AP", "AP50", "AP75"), scorer.stats.round(4).tolist(), strict=False))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--out", type=Path, required=True, help="for the checkpoint and the metrics")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--weights", help="a Hugging Face name, a safetensors file or none (default: timm's ImageNet)")
    parser.add_argument("--save-every", type=int, default=500, metavar="STEPS")
    parser.add_argument("--stop-after", type=int, metavar="STEPS", help="save and stop, as before a time limit")
    return parser.parse_intermixed_args()


def main() -> None:
    args = parse_arguments()
    train, val = fd.create_loaders(args.config, *args.overrides)
    device = train.device
    if "LOCAL_RANK" in os.environ:
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    is_main = not dist.is_initialized() or dist.get_rank() == 0

    torch.manual_seed(train.seed)
    description, path = train.sampler.describe(), args.out / "checkpoint.pt"
    sizes = len(description["class_names"]), len(description["head_thresholds"])
    model = FastRCNN(args.backbone, args.weights or f"timm/{args.backbone}.a1_in1k", *sizes).to(device)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], args.lr)
    scaler = torch.amp.GradScaler(device.type, enabled=train.dtype == torch.float16)  # its small gradients underflow
    step, total = 0, args.epochs * len(train)
    if path.exists():
        saved = torch.load(path, map_location="cpu")
        train.load_state_dict(saved["loader"])
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        scaler.load_state_dict(saved.get("scaler") or scaler.state_dict())
        step = saved["step"]
    network = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    def save() -> None:
        if is_main:
            args.out.mkdir(parents=True, exist_ok=True)
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": train.state_dict()}
            states |= {"scaler": scaler.state_dict(), "step": step, "description": description}
            torch.save(states, path.with_suffix(".part"))
            os.replace(path.with_suffix(".part"), path)

    for epoch in range(train.epoch, args.epochs):
        losses = []
        for batch in train:
            step += 1
            warm_up = min(step / min(100, total / 10), 1)
            optimizer.param_groups[0]["lr"] = args.lr * warm_up * (1 + math.cos(math.pi * step / total)) / 2
            loss = loss_of(*network(batch.images, batch.rois), batch)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.detach())
            if step % args.save_every == 0 or step in (total, args.stop_after):
                save()
            if step == args.stop_after:
                return
        if is_main:
            print(
                f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}, waited {train.timings.waited:.1f} s", flush=True
            )

    if val is not None:
        results = detect(model, val, train.sampler.box_stats)
        if is_main:
            metrics = {name: average_precision(val.sampler.roidb, rows) for name, rows in results.items()}
            (args.out / "metrics.json").write_text(json.dumps(metrics))
            print(json.dumps(metrics))


if __name__ == "__main__":
    try:
        main()
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
