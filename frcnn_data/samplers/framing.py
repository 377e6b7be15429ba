"""What the detection samplers share: images are augmented, resized, flipped and painted into one canvas."""

import time
from collections.abc import Sequence
from contextlib import suppress

from ..core import seeds, stages
from ..core.arrays import Floats, Indices
from ..core.errors import DataError, require, require_number, several
from ..core.naming import Json, described_settings
from ..geometry.keypoints import UNKNOWN_PAIRS
from ..images.canvas import Allocate
from ..images.decode import Decoding
from ..images.masks import whole_masks
from ..images.recent import PARTNER_STEPS, Reuse
from ..images.supply import Wanted
from ..roidb.db import RoiDB
from ..roidb.record import Extras
from ..transforms.chain import Step, as_transforms, evaluation_resizing, every_step, reason_against_threads
from ..transforms.protocol import Context
from ..transforms.scene import Scene
from .assembly import Origins, detection_batch
from .batch import Tensor, delivered
from .batches import DetectionBatch
from .order import Order, Passes
from .partners import Partners
from .preparation import Preparation
from .protocol import Draw
from .targets import InstanceMasks, Keypoints, RotatedBoxes, Targets, check_targets, needs_keypoints, needs_masks
from .tile_order import TilePasses

IMAGES_PER_BATCH = 2
FLIP = 0.5
PICK, _WINDOW = 1, 3  # streams of an item's seed; the steps take 0, and partners 2


def _of_truths(columns: list[Floats | None], scenes: list[Scene]) -> list[Tensor]:
    rows = zip(columns, scenes, strict=True)
    return [delivered(column[: scene.objects.truth_count]) for column, scene in rows if column is not None]


class Framing:
    """The settings of `ImageSampler` that say how an image comes into a batch, checked."""

    def __init__(
        self,
        roidb: RoiDB,
        preparation: Preparation,
        *,
        flip: float,
        augment: Step | Sequence[Step] | None,
        targets: Targets | Sequence[Targets] | None,
        decoding: Decoding | None = None,
        for_rois: bool = False,
        with_proposals: bool = True,
    ) -> None:
        require(isinstance(roidb, RoiDB), "roidb", roidb, "a RoiDB, from build_roidb or open_roidb")
        self.roidb = roidb
        self.decoding = decoding or roidb.decoding
        self.preparation = preparation
        self._tiles, self._for_rois = preparation.tiles, for_rois
        self.flip = require_number("flip", flip, 0, 1)
        self.augment: tuple[Step, ...] = several(augment)
        self.targets: tuple[Targets, ...] = several(targets)
        check_targets(self.targets, roidb)
        self._transforms = as_transforms(augment, "augment")
        self._resizing = evaluation_resizing(self._transforms) or preparation.resizing
        steps = list(every_step(self._transforms))
        self._may_fix_size = any(step.evaluation_resizing(None) for step in steps)
        for step in steps:
            require(
                roidb.has_masks or not step.needs_masks, "augment", step, "left out, or the roidb built with masks=True"
            )
        self._with_masks = needs_masks(self.targets) or any(step.needs_masks for step in steps)
        self._with_keypoints = Keypoints() in self.targets
        self._with_rotated = RotatedBoxes() in self.targets
        # Under a crop, a tile or a turn, a rotated box says where its object's upright box is.
        self._extras = Extras(
            needs_keypoints(self.targets), self._with_rotated or bool(steps or self._tiles), with_proposals
        )
        self._skeletons = roidb.skeletons if roidb.keypoint_count else None
        if self.flip and self._extras.keypoints and any(own and own.flips is None for own in roidb.skeletons):
            raise ValueError(UNKNOWN_PAIRS)
        self.has_partners = any(step.needs_partners for step in steps)
        self._partners = Partners(self._resizing, steps) if self.has_partners else None
        self.images_an_item = 1 + PARTNER_STEPS * self.has_partners
        self._class_count = len(roidb.class_names) - 1
        self._with_whole_masks = InstanceMasks() in self.targets
        self.not_on_threads = reason_against_threads(self._transforms)

    def settings(self) -> dict[str, object]:
        """For a fingerprint."""
        asked = self.roidb.extras_fingerprint(Extras(self._extras.keypoints, self._with_rotated))
        own = self.preparation
        optional = {"square": own.square, "tiles": own.tiles, "keypoints_and_rotations": asked}
        return {
            "data": self.roidb.fingerprint,
            "images": len(self.roidb),
            "levels": self.decoding.levels,
            "bands": self.decoding.bands,
            "scales": own.scales,
            "max_size": own.max_size,
            "flip": self.flip,
            "pad_multiple": own.pad_multiple,
            "normalize": own.normalize,
            "augment": self.augment,
            "targets": self.targets,
        } | {key: value for key, value in optional.items() if value}

    def describe(self) -> dict[str, Json]:
        """What inference must repeat."""
        return described_settings(
            {
                "class_names": self.roidb.class_names,
                "category_ids": self.roidb.category_ids,
                **self.preparation.described(self._resizing),
                "levels": self.decoding.levels,
                "bands": self.decoding.bands,
                **self.roidb.unusual_settings(),
            }
        )

    def passes(self, pool: Indices, size: int, order: Order, steps_per_epoch: int | None) -> Passes:
        """Training's order, over the images `pool`."""
        arguments = self.roidb, pool, size, order, steps_per_epoch, self.has_partners
        return TilePasses(*arguments, self._tiles.counts(self.roidb.sizes)) if self._tiles else Passes(*arguments)

    def _resized(self, scene: Scene, draw: float, batch_seed: int) -> Scene:
        if not scene.is_sized:
            return self.preparation.resized(scene, draw, batch_seed)
        if not self._may_fix_size:
            steps = " or ".join(map(repr, self._transforms))
            raise ValueError(f"{steps} fixes the size, so it must say how to evaluate: define `evaluation_resizing`.")
        return scene.zoomed()

    def wanted(self, items: Sequence[Draw]) -> list[Wanted]:
        """Their files, and those of the images that they may take as partners."""
        is_tiled = self._tiles is not None
        rows = [(row, is_tiled or age > 0) for item in items for age, row in enumerate((item.row, *item.earlier))]
        return [self.roidb.image_file(row, self.decoding).wanted(may_be_kept, is_tiled) for row, may_be_kept in rows]

    def _unchanged(self, item: Draw, age: int = 0) -> Scene:
        """Its own image or tile as the first step gets it; or the one that its slot held so many steps ago."""
        row = item.earlier[age - 1] if age else item.row
        if self._tiles is None:
            reuse = self._partners.reuse(self.roidb.size(row), age) if self._partners else None
            return self.roidb.scene(row, self.decoding, reuse, self._extras)
        steps = PARTNER_STEPS - age if age else item.stay + PARTNER_STEPS * self.has_partners
        scene = self.roidb.scene(row, self.decoding, Reuse(steps, 1, None), self._extras)
        if item.tile is None:
            return self._tiles.drawn(scene, seeds.derive(item.seed, _WINDOW, age), self._for_rois)
        return self._tiles.numbered(scene, item.tile)

    def _decode_ahead(self, item: Draw) -> None:
        """Rather than wait while another worker decodes the image whose tiles both want, decode the next ones."""
        own = self.roidb.image_file(item.row, self.decoding)
        for row, stay in item.coming:
            if not own.is_being_decoded():
                return
            file = self.roidb.image_file(row, self.decoding, Reuse(stay, 1, None))
            if not (file.may_have_regions or file.is_being_decoded()):
                with suppress(DataError):  # it is raised at its own step
                    file.decode()

    def _augmented(self, item: Draw) -> Scene:
        if self._partners:
            time.sleep(0)  # a batch of mosaics would keep the GIL from the loop and the other workers for milliseconds
        scene = self._unchanged(item)
        partners = self._partners.of(item, self._unchanged) if self._partners else None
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

    def scene(self, item: Draw) -> Scene:
        """An item's image as it will be in the batch."""
        scene = self._augmented(item) if self._transforms else self._unchanged(item)
        scale_draw, flip_draw = seeds.uniforms(item.seed, 2).tolist()
        scene = self._resized(scene, scale_draw, item.batch_seed)
        if flip_draw < self.flip:
            scene = scene.flip()
        return scene.tidied() if self._transforms else scene

    def batch(self, items: Sequence[Draw], scenes: list[Scene], allocate: Allocate) -> DetectionBatch:
        """The fields that every detection batch has. This is where the images are decoded and painted."""
        rows, roidb = [item.row for item in items], self.roidb
        origins = Origins(rows, [roidb.image_id(row) for row in rows], [roidb.size(row)[::-1] for row in rows])
        if items[0].coming:
            stages.charge("sample")
            self._decode_ahead(items[0])
            stages.charge("decode")
        batch = detection_batch(scenes, origins, self.preparation, allocate, self._skeletons)
        if self._with_whole_masks:
            batch.gt_masks = delivered([whole_masks(scene.objects) for scene in scenes])
        if self._with_keypoints:
            batch.gt_keypoints = _of_truths([scene.objects.keypoints for scene in scenes], scenes)
        if self._with_rotated:
            batch.gt_rotated_boxes = _of_truths([scene.objects.rotated_boxes for scene in scenes], scenes)
        return batch
