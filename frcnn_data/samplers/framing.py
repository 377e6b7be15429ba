"""What the detection samplers share: images are augmented, resized, flipped and painted into one canvas."""

from collections.abc import Sequence
from dataclasses import asdict
from types import EllipsisType

from ..core import seeds, stages
from ..core.arrays import Floats
from ..core.errors import require, require_int, require_number, several
from ..core.naming import Json, described_settings
from ..geometry.keypoints import UNKNOWN_PAIRS
from ..images.canvas import Allocate, Canvas
from ..images.decode import Decoding
from ..images.masks import whole_masks
from ..images.normalize import Normalization, normalization
from ..images.recent import PARTNER_STEPS
from ..images.render import paint_layers
from ..images.supply import Wanted
from ..roidb.db import RoiDB
from ..roidb.record import Extras
from ..transforms.chain import Step, as_transforms, evaluation_resizing, every_step, reason_against_threads
from ..transforms.protocol import Context, Resizing, Transform
from ..transforms.scene import Scene, rounded_size
from .batch import Tensor, delivered
from .batches import DetectionBatch, Provenance
from .partners import Partners
from .protocol import Draw
from .targets import InstanceMasks, Keypoints, RotatedBoxes, Targets, check_targets, needs_keypoints, needs_masks

IMAGES_PER_BATCH = 2
SCALES = (600,)
MAX_SIZE = 1000
FLIP = 0.5
PAD_MULTIPLE = 1
NORMALIZE: Normalization = "imagenet"
PICK = 1  # a stream of an item's seed; the steps take 0


def round_up(side: int, multiple: int) -> int:
    return -(-side // multiple) * multiple


def _of_truths(columns: list[Floats | None], scenes: list[Scene]) -> list[Tensor]:
    rows = zip(columns, scenes, strict=True)
    return [delivered(column[: scene.objects.truth_count]) for column, scene in rows if column is not None]


class Framing:
    """The settings of `ImageSampler` that say how an image comes into a batch, checked."""

    def __init__(
        self,
        roidb: RoiDB,
        *,
        scales: int | Sequence[int] | None,
        max_size: int | EllipsisType | None,
        flip: float,
        pad_multiple: int,
        normalize: Normalization,
        augment: Step | Sequence[Step] | None,
        targets: Targets | Sequence[Targets] | None,
        square: Transform | None = None,
        decoding: Decoding | None = None,
    ) -> None:
        require(isinstance(roidb, RoiDB), "roidb", roidb, "a RoiDB, from build_roidb or open_roidb")
        self.roidb = roidb
        self.decoding = decoding or roidb.decoding
        self.scales = tuple(require_int("scales", scale) for scale in several(scales))
        require(self.scales or scales is None, "scales", scales, "at least one size, or None")
        if max_size is ...:
            max_size = MAX_SIZE if self.scales else None
        self.max_size = None if max_size is None else require_int("max_size", max_size)
        self.flip = require_number("flip", flip, 0, 1)
        self.pad_multiple = require_int("pad_multiple", pad_multiple)
        self.normalize = normalization(normalize)
        self.augment: tuple[Step, ...] = several(augment)
        self.targets: tuple[Targets, ...] = several(targets)
        check_targets(self.targets, roidb)
        self._square = square
        self._transforms = as_transforms(augment, "augment")
        plain = square.evaluation_resizing(None) if square else None
        self._resizing = evaluation_resizing(self._transforms) or plain or Resizing(self.scales, self.max_size)
        steps = list(every_step(self._transforms))
        self._may_fix_size = any(step.evaluation_resizing(None) for step in steps)
        for step in steps:
            require(
                roidb.has_masks or not step.needs_masks, "augment", step, "left out, or the roidb built with masks=True"
            )
        self._with_masks = needs_masks(self.targets) or any(step.needs_masks for step in steps)
        self._with_keypoints = Keypoints() in self.targets
        self._with_rotated = RotatedBoxes() in self.targets
        # Under a crop or a turn, a rotated box says where its object's upright box is.
        self._extras = Extras(needs_keypoints(self.targets), self._with_rotated or bool(steps))
        self._skeletons = roidb.skeletons if roidb.keypoint_count else None
        if self.flip and self._extras.keypoints and any(own and own.flips is None for own in roidb.skeletons):
            raise ValueError(UNKNOWN_PAIRS)
        self.has_partners = any(step.needs_partners for step in steps)
        self._partners = (
            Partners(roidb, self.decoding, self._resizing, steps, self._extras) if self.has_partners else None
        )
        self.images_an_item = 1 + PARTNER_STEPS * self.has_partners
        self._class_count = len(roidb.class_names) - 1
        self._with_whole_masks = InstanceMasks() in self.targets
        self.not_on_threads = reason_against_threads(self._transforms)

    def settings(self) -> dict[str, object]:
        """For a fingerprint."""
        asked = self.roidb.extras_fingerprint(Extras(self._extras.keypoints, self._with_rotated))
        optional = {"square": self._square, "keypoints_and_rotations": asked}
        return {
            "data": self.roidb.fingerprint,
            "images": len(self.roidb),
            "levels": self.decoding.levels,
            "bands": self.decoding.bands,
            "scales": self.scales,
            "max_size": self.max_size,
            "flip": self.flip,
            "pad_multiple": self.pad_multiple,
            "normalize": self.normalize,
            "augment": self.augment,
            "targets": self.targets,
        } | {key: value for key, value in optional.items() if value}

    def describe(self) -> dict[str, Json]:
        """What inference must repeat."""
        scales, max_size, square = self._resizing
        return described_settings(
            {
                "class_names": self.roidb.class_names,
                "category_ids": self.roidb.category_ids,
                "scales": scales or None,
                "max_size": max_size,
                **({"square": square} if square else {}),
                "pad_multiple": self.pad_multiple,
                "normalize": self.normalize and asdict(self.normalize),
                "levels": self.decoding.levels,
                "bands": self.decoding.bands,
            }
        )

    def _resized(self, scene: Scene, draw: float, batch_seed: int) -> Scene:
        if scene.is_sized:
            if not self._may_fix_size:
                steps = " or ".join(map(repr, self._transforms))
                raise ValueError(
                    f"{steps} fixes the size, so it must say how to evaluate: define `evaluation_resizing`."
                )
            return scene.zoomed()
        if self._square:
            return self._square(scene, Context(0, batch_seed=batch_seed))
        width, height = scene.stretched_size
        factor = scene.zoom
        if self.scales:
            factor *= self.scales[int(draw * len(self.scales))] / min(width, height)
        if self.max_size:
            factor = min(factor, self.max_size / max(width, height))
        return scene.resize(*rounded_size(width * factor, height * factor))

    def wanted(self, items: Sequence[Draw]) -> list[Wanted]:
        """Their files, and those of the images that they may take as partners."""
        rows = [(row, age > 0) for item in items for age, row in enumerate((item.row, *item.earlier))]
        return [self.roidb.image_file(row, self.decoding).wanted(is_partner) for row, is_partner in rows]

    def _augmented(self, item: Draw) -> Scene:
        if self._partners:
            scene, partners = self._partners.own_scene(item), self._partners.of(item)
        else:
            scene, partners = self.roidb.scene(item.row, self.decoding, None, self._extras), None
        context = Context(
            item.seed,
            item.epoch,
            batch_seed=item.batch_seed,
            partners=partners,
            class_count=self._class_count,
            with_masks=self._with_masks,
            with_rotated_boxes=self._with_rotated,
        )
        result = context.run(self._transforms, scene)
        if self._extras.keypoints or self._with_rotated:  # a step may have made objects of its own
            return result.replace(objects=result.objects.with_columns_of(scene.objects))
        return result

    def scene(self, item: Draw, with_proposals: bool = True) -> Scene:
        """An item's image as it will be in the batch."""
        scene = (
            self._augmented(item) if self._transforms else self.roidb.scene(item.row, self.decoding, None, self._extras)
        )
        if self._transforms and not with_proposals and len(scene.proposals):  # tidying would work out their boxes
            scene = scene.replace(proposals=scene.proposals.select(()))
        scale_draw, flip_draw = seeds.uniforms(item.seed, 2).tolist()
        scene = self._resized(scene, scale_draw, item.batch_seed)
        if flip_draw < self.flip:
            scene = scene.flip()
        return scene.tidied() if self._transforms else scene

    def batch(self, items: Sequence[Draw], scenes: list[Scene], allocate: Allocate) -> DetectionBatch:
        """The fields that every detection batch has. This is where the images are decoded and painted."""
        least = max([scene.least_canvas for scene in scenes])
        height = round_up(max(least, *[scene.height for scene in scenes]), self.pad_multiple)
        width = round_up(max(least, *[scene.width for scene in scenes]), self.pad_multiple)
        canvas = Canvas(allocate, (len(scenes), 3, height, width), self.normalize)
        tables = [(scene.objects, scene.objects.truth_count) for scene in scenes]
        batch = DetectionBatch(
            images=delivered(canvas),
            indices=[item.row for item in items],
            image_ids=[self.roidb.image_id(item.row) for item in items],
            image_sizes=[(scene.height, scene.width) for scene in scenes],
            original_sizes=[self.roidb.size(item.row)[::-1] for item in items],
            flipped=[bool(scene.is_flipped) for scene in scenes],
            gt_boxes=delivered([objects.boxes[:truths] for objects, truths in tables]),
            gt_labels=delivered([objects.labels[:truths].copy() for objects, truths in tables]),
            gt_masks=delivered([whole_masks(scene.objects) for scene in scenes]) if self._with_whole_masks else None,
            provenance=Provenance([scene.origin for scene in scenes], self.normalize, self._skeletons),
        )
        if self._with_keypoints:
            batch.gt_keypoints = _of_truths([scene.objects.keypoints for scene in scenes], scenes)
        if self._with_rotated:
            batch.gt_rotated_boxes = _of_truths([scene.objects.rotated_boxes for scene in scenes], scenes)
        stages.charge("sample")
        for slot, scene in enumerate(scenes):
            paint_layers(canvas, slot, scene.layers, scene.width, scene.height)
        return batch
