#!/usr/bin/env python3
"""Fast R-CNN on a torchvision ResNet, from a frcnn_data config. Copy it and make it yours.

    python tools/train_fast_rcnn.py configs/bccd.yaml --out runs/bccd
    torchrun --nproc-per-node 2 tools/train_fast_rcnn.py configs/coco.yaml loader.device=cuda --out runs/coco

Run the same command again to resume. The result is that of an unbroken run. Then draw its detections on new photos:

    python tools/train_fast_rcnn.py --out runs/bccd --detect a.jpg b.jpg
"""

import argparse
import json
import math
import os
from collections.abc import Iterable
from pathlib import Path

import torch
import torch.distributed as dist
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import FrozenBatchNorm2d, batched_nms, roi_align
from tqdm import tqdm

import frcnn_data as fd


def pretrained(weights: str) -> dict[str, Tensor]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
    except ImportError:
        raise SystemExit("ImageNet weights need the `train` extra: pip install huggingface_hub safetensors") from None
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
def detect(model: FastRCNN, batches: Iterable[fd.ProposalBatch], stats: fd.BoxStats) -> dict[str, list]:
    """COCO results with box regression, and with the proposals as they are."""
    results: dict[str, list] = {"regressed": [], "unregressed": []}
    for batch in batches:
        logits, deltas = model(batch.images, batch.rois)
        scores = logits.softmax(2).mean(1).split(batch.roi_counts)
        both = stats.decode(deltas, batch.rois), batch.rois[:, 1:].repeat(1, model.labels)
        for name, boxes in zip(results, both, strict=True):
            by_image = boxes.unflatten(1, (-1, 4)).split(batch.roi_counts)
            results[name] += batch.coco_results(list(map(best_of, by_image, scores)))
    return results


def validate(model: FastRCNN, val: fd.Loader) -> dict[str, dict[str, float]]:
    """Every rank calls it, and gets the scores of all their results."""
    results = detect(model, val, val.sampler.box_stats)
    scores = {name: fd.evaluate(val.sampler.roidb, rows) for name, rows in results.items()}
    return {name: {"AP": own.ap, "AP50": own.ap50, "AP75": own.ap75} for name, own in scores.items()}


def model_for(description: dict, backbone: str, weights: str) -> FastRCNN:
    return FastRCNN(backbone, weights, len(description["class_names"]), len(description["head_thresholds"]))


def draw_detections(args: argparse.Namespace) -> None:
    saved = torch.load(args.out / "checkpoint.pt", map_location="cpu")
    like = saved["description"]
    model = model_for(like, saved.get("backbone", args.backbone), "none")
    model.load_state_dict(saved["model"])
    method = args.method or ("selective_search_tiled" if "tiles" in like else "selective_search")
    (folder := args.out / "detections").mkdir(exist_ok=True)
    for number, photo in enumerate(args.detect):
        results = detect(model, fd.make_batches(photo, like, method), fd.BoxStats.from_dict(like["box_stats"]))
        sure = [row for row in fd.merge_tiles(results["regressed"]) if row["score"] >= args.threshold]
        fd.draw_results(photo, sure, like).save(path := folder / f"{number}_{Path(photo).stem}.png")
        print(f"Saved {str(path)!r}, with {len(sure)} detections")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--out", type=Path, required=True, help="for the checkpoint and the metrics")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--weights", help="a Hugging Face name, a safetensors file or none (default: timm's ImageNet)")
    parser.add_argument("--save-every", type=int, default=500, metavar="STEPS")
    parser.add_argument("--evaluate-every", type=int, default=1, metavar="EPOCHS")
    parser.add_argument("--stop-after", type=int, metavar="STEPS", help="save and stop, as before a time limit")
    parser.add_argument("--detect", nargs="+", metavar="PHOTO", help="draw the trained model's detections")
    parser.add_argument("--method", help="of those photos' proposals (default: selective search)")
    parser.add_argument("--threshold", type=float, default=0.5, help="the least score that is drawn")
    args = parser.parse_intermixed_args()
    if not (args.config or args.detect):
        parser.error("give a config to train, or --detect")
    return args


def fit(args: argparse.Namespace) -> None:
    train, val = fd.create_loaders(args.config, *args.overrides)
    device = train.device
    if "LOCAL_RANK" in os.environ:
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    is_main = not dist.is_initialized() or dist.get_rank() == 0

    def say(line: str) -> None:
        if is_main:
            tqdm.write(line)

    torch.manual_seed(train.seed)
    description, path = train.sampler.describe(), args.out / "checkpoint.pt"
    model = model_for(description, args.backbone, args.weights or f"timm/{args.backbone}.a1_in1k").to(device)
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
        say(f"Resuming from {path}, at step {step} of {total}")
    network = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    def save() -> None:
        if is_main:
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": train.state_dict()}
            states |= {
                "scaler": scaler.state_dict(),
                "step": step,
                "description": description,
                "backbone": args.backbone,
            }
            torch.save(states, path.with_suffix(".part"))
            os.replace(path.with_suffix(".part"), path)

    def score() -> None:
        metrics = validate(model, val)
        say("; ".join(f"{name} AP {own['AP']:.3f}, AP50 {own['AP50']:.3f}" for name, own in metrics.items()))
        if is_main:
            (args.out / "metrics.json").write_text(json.dumps(metrics))

    args.out.mkdir(parents=True, exist_ok=True)
    if step >= total and val is not None:
        score()
    for epoch in range(train.epoch, args.epochs):
        losses = []
        bar = {"initial": step % len(train), "leave": False, "disable": None if is_main else True}
        for batch in tqdm(train, f"epoch {epoch}", **bar):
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
                return say(f"Stopped at step {step} of {total}. The same command resumes.")
        say(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}, waited {train.timings.waited:.1f} s")
        if val is not None and ((epoch + 1) % args.evaluate_every == 0 or step == total):
            score()


if __name__ == "__main__":
    arguments = parse_arguments()
    try:
        draw_detections(arguments) if arguments.detect else fit(arguments)
    except KeyboardInterrupt:
        raise SystemExit("Stopped. The same command resumes from the last checkpoint.") from None
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
