"""One image on its way into a batch: its boxes, and a window onto pixels that are not yet decoded."""

from collections.abc import Callable

import numpy as np

from ..boxes import OBJECT
from ..core.kernels import Array
from ..images import masks
from ..images.decode import Decoding, Picture, read_annotated
from ..images.window import Window
from ..roidb.db import RoiDB

_LEAST_SIDE = 1.0  # of what a crop leaves of a box


class Scene:
    """Boxes are in the source's coordinates until `settle` moves them through `window`."""

    def __init__(self, roidb: RoiDB, index: int, decoding: Decoding) -> None:
        self.decoding = decoding
        columns, row = roidb.columns, roidb.rows[index]
        annotated, proposed = columns.annotated(row), columns.proposed(row)
        self.columns, self.index, self.row = columns, index, row
        self.size: tuple[int, int] = tuple(columns.sizes[row].tolist())
        self.window = Window.whole(*self.size)
        self.annotated, self.kinds = columns.boxes[annotated], columns.kinds[annotated]
        self.labels, self.truths = columns.labels[annotated], int(columns.truth_counts[row])
        self.proposals, self.scores = columns.proposals[proposed], columns.scores[proposed]
        self.stored_rows = np.arange(len(self.proposals))
        # Each object's mask, as its row in the store or as a transposed bitmap of the source.
        self.masks: range | list[int | Array] = range(annotated.start, annotated.stop)
        self.picture: Picture | None = None  # once a user's function has replaced the file's pixels
        self.recolour: list[Callable[[Array], Array]] = []
        self.is_cropped = self.is_flipped = False
        self.zoom = self.stretch = 1.0
        self.square = 0  # if not 0, a step has set the final size, and the batch is padded to this

    def crop(self, left: int, top: int, width: int, height: int) -> None:
        self.window, self.is_cropped = self.window.cropped(left, top, width, height), True

    def settle(self) -> None:
        self.annotated, self.proposals = self.window.move(self.annotated), self.window.move(self.proposals)
        if self.is_cropped:
            self.drop_slivers(_LEAST_SIDE)

    def drop_slivers(self, least: float) -> None:
        objects, proposals = (
            np.flatnonzero((boxes[:, 2] - boxes[:, 0] >= least) & (boxes[:, 3] - boxes[:, 1] >= least))
            for boxes in (self.annotated, self.proposals)
        )
        self.annotated, self.labels, self.kinds = self.annotated[objects], self.labels[objects], self.kinds[objects]
        self.truths = int(np.count_nonzero(self.kinds == OBJECT))
        self.masks = [self.masks[row] for row in objects.tolist() if row < len(self.masks)]
        self.proposals, self.scores = self.proposals.take(proposals, axis=0), self.scores[proposals]
        self.stored_rows = self.stored_rows[proposals]

    def read(self) -> Picture:
        columns = self.columns
        picture = self.picture or read_annotated(columns.path(self.row), self.size, self.decoding, self.window.shrink)
        for change in self.recolour:
            picture = picture._replace(pixels=change(picture.pixels))
        return picture

    def bitmap(self, truth: int) -> Array:
        """One object's mask over the whole source, transposed."""
        mask = self.masks[truth]
        return masks.expand(self.columns.mask(mask), *self.size) if isinstance(mask, int) else mask

    def has_mask(self, truth: int) -> bool:
        mask = self.masks[truth]
        return bool(len(self.columns.mask(mask)) if isinstance(mask, int) else mask.any())

    def whole_masks(self) -> Array:
        """bool [objects, height, width], as the window shows them."""
        result = np.zeros((self.truths, self.window.height, self.window.width), bool)
        for truth in range(self.truths):
            masks.show(self.bitmap(truth), self.window, result[truth])
        return result
