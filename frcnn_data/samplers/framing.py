"""What the detection samplers share: images are augmented, resized, flipped and painted into one canvas."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from types import EllipsisType
from typing import Any, TypeVar, get_args

from ..core import seeds, stages
from ..core.errors import require, require_int, require_number
from ..core.naming import described
from ..images.canvas import Allocate, Canvas
from ..images.normalize import Normalization, normalization
from ..roidb.db import RoiDB
from . import custom
from .augment import Builtin, LargeScaleJitter, rounded_size
from .protocol import Draw
from .scene import Scene
from .targets import InstanceMasks, Targets

Setting = TypeVar("Setting")
Augment = Builtin | custom.Function

IMAGES_PER_BATCH, SCALES, MAX_SIZE, FLIP, PAD_MULTIPLE = 2, (600,), 1000, 0.5, 1
NORMALIZE: Normalization = "imagenet"
AUGMENT, PICK = range(2)  # streams of an item's seed

_NOT_ON_THREADS = (
    "a torchvision.transforms.v2 pipeline draws from torch's global generator, which threads share, "
    "so its batches could not be reproduced"
)


def several(setting: Setting | Sequence[Setting] | None) -> tuple[Setting, ...]:
    return () if setting is None else tuple(setting) if isinstance(setting, Sequence) else (setting,)


class Framing:
    def __init__(
        self,
        roidb: RoiDB,
        scales: int | Sequence[int] | None,
        max_size: int | EllipsisType | None,
        flip: float,
        pad_multiple: int,
        normalize: Normalization,
        augment: Augment | Sequence[Augment] | None,
        targets: Targets | Sequence[Targets] | None,
    ) -> None:
        require(isinstance(roidb, RoiDB), "roidb", roidb, "a RoiDB, from build_roidb or open_roidb")
        self.roidb = roidb
        self.decoding = roidb.columns.decoding
        self.scales = tuple(require_int("scales", scale) for scale in several(scales))
        require(self.scales or scales is None, "scales", scales, "at least one size, or None")
        if max_size is ...:
            max_size = MAX_SIZE if self.scales else None
        self.max_size = None if max_size is None else require_int("max_size", max_size)
        self.flip, self.pad_multiple = require_number("flip", flip, 0, 1), require_int("pad_multiple", pad_multiple)
        self.normalize = normalization(normalize)
        self.augment: tuple[Any, ...] = several(augment)
        self.targets: tuple[Any, ...] = several(targets)
        names = ", ".join(kind.__name__ for kind in get_args(Builtin))
        for step in self.augment:
            is_step = isinstance(step, Builtin) or (callable(step) and not isinstance(step, type))
            require(is_step, "augment", step, f"{names}, a function of (sample, rng), or a v2 transform")
        for target in self.targets:
            require(isinstance(target, Targets), "targets", target, "MaskTargets() or InstanceMasks()")
            require(roidb.columns.meta.has_masks, "targets", target, "left out, or the roidb built with masks=True")
        self.not_on_threads = _NOT_ON_THREADS if any(map(custom.is_torchvision, self.augment)) else None

    def describe(self) -> dict[str, Any]:
        square = next((step.size for step in self.augment if isinstance(step, LargeScaleJitter)), None)
        return {
            "class_names": self.roidb.class_names,
            "category_ids": self.roidb.category_ids,
            "scales": [square] if square else list(self.scales) or None,
            "max_size": square or self.max_size,
            "pad_multiple": self.pad_multiple,
            "normalize": self.normalize and described(asdict(self.normalize)),
            "levels": described(self.decoding.levels),
            "bands": described(self.decoding.bands),
        }

    def fingerprint(self) -> dict[str, Any]:
        names = "scales", "max_size", "flip", "pad_multiple", "normalize", "augment", "targets"
        settings = {name: described(getattr(self, name)) for name in names}
        settings |= {"levels": described(self.decoding.levels), "bands": described(self.decoding.bands)}
        return {"data": self.roidb.fingerprint, "images": len(self.roidb), **settings}

    def scene(self, draw: Draw) -> Scene:
        """With its boxes where they will be in the batch."""
        scene = Scene(self.roidb, draw.row, self.decoding)
        for number, step in enumerate(self.augment):
            seed = seeds.derive(draw.seed, AUGMENT, number)
            if isinstance(step, Builtin):
                step.apply(scene, seed)
            else:
                function = partial(custom.through_torchvision, step) if custom.is_torchvision(step) else step
                custom.apply_function(function, scene, seed, bool(self.targets))
                stages.charge("augment")
        scale_draw, flip_draw = seeds.uniforms(draw.seed, 2).tolist()
        if not scene.square:
            width, height = scene.window.width * scene.stretch**0.5, scene.window.height / scene.stretch**0.5
            factor = scene.zoom
            if self.scales:
                factor *= self.scales[int(scale_draw * len(self.scales))] / min(width, height)
            if self.max_size:
                factor = min(factor, self.max_size / max(width, height))
            scene.window = scene.window.resized(*rounded_size(width * factor, height * factor))
        if flip_draw < self.flip:
            scene.window, scene.is_flipped = scene.window.flipped(), True
        scene.settle()
        return scene

    def fields(self, scenes: list[Scene], allocate: Allocate) -> dict[str, Any]:
        """The pixels and per-image lists of a batch."""
        columns, multiple = self.roidb.columns, self.pad_multiple
        windows = [scene.window for scene in scenes]
        sizes, square = [(window.height, window.width) for window in windows], scenes[0].square
        height, width = (-(-max(square, *sides) // multiple) * multiple for sides in zip(*sizes, strict=True))
        fields = {
            "images": (canvas := Canvas(allocate, (len(scenes), 3, height, width), self.normalize)),
            "indices": [scene.index for scene in scenes],
            "image_ids": [columns.image_id(scene.row) for scene in scenes],
            "image_sizes": sizes,
            "flipped": [scene.is_flipped for scene in scenes],
            "gt_boxes": [scene.annotated[: scene.truths] for scene in scenes],
            "gt_labels": [scene.labels[: scene.truths].copy() for scene in scenes],
            "original_sizes": [scene.size[::-1] for scene in scenes],
            "windows": [None if scene.picture else scene.window for scene in scenes],
            "normalize": self.normalize,
        }
        if InstanceMasks() in self.targets:
            fields["gt_masks"] = [scene.whole_masks() for scene in scenes]
        placements = [window.placement() for window in windows]
        stages.charge("sample")
        for slot, scene in enumerate(scenes):
            picture = scene.read()
            stages.charge("decode")
            canvas.paint(slot, picture, placements[slot])
            stages.charge("resize")
        return fields
