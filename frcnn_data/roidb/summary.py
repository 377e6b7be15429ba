"""What a roidb holds, as numbers, as text and in a notebook."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import Flags, Floats, Indices
from ..core.errors import DataError, printable
from ..geometry.boxes import CROWD, IGNORED, OBJECT

if TYPE_CHECKING:
    from .db import RoiDB

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's, by mask area
_CLASSES_SHOWN = 20
_PICTURES_SHOWN, _PICTURE_SIDE = 6, 280


def size_classes(areas: Floats) -> dict[str, Flags]:
    return {name: (areas >= low) & (areas < high) for name, (low, high) in SIZES.items()}


def _spread(counts: Indices) -> dict[str, float]:
    if not counts.any():
        return {}
    return {"least": int(counts.min()), "median": float(np.median(counts)), "most": int(counts.max())}


def _listed(counts: dict[str, float] | dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,.10g}" for name, count in counts.items())


@dataclass(frozen=True, repr=False)
class Summary:
    """What `roidb.summary()` counts. It prints as a short table, and `dataclasses.asdict` gives plain JSON.

    Attributes:
        images: how many there are.
        objects: likewise, without `crowds` and `ignored` objects.
        crowds: annotations that are marked so.
        ignored: likewise.
        empty_images: those without an object.
        objects_by_class: by name, in label order.
        images_by_class: how many show each, with or without a box.
        objects_by_size: "small", "medium" and "large", as COCO divides them.
        objects_per_image: "least", "median" and "most"; empty if there are none.
        proposals_per_image: likewise.
        widths: of the images, likewise.
        heights: likewise.
        extras: those that it has of "masks", "keypoints" and "rotated boxes".
        findings: how often the build of its whole store repaired or dropped something.
    """

    images: int
    objects: int
    crowds: int
    ignored: int
    empty_images: int
    objects_by_class: dict[str, int]
    images_by_class: dict[str, int]
    objects_by_size: dict[str, int]
    objects_per_image: dict[str, float]
    proposals_per_image: dict[str, float]
    widths: dict[str, float]
    heights: dict[str, float]
    extras: list[str]
    findings: dict[str, int]

    def _headline(self) -> str:
        extras = f", with {' and '.join(self.extras)}" if self.extras else ""
        return f"{self.images:,} images, {self.objects:,} objects of {len(self.objects_by_class):,} classes{extras}"

    def _facts(self) -> dict[str, str]:
        others = {"crowds": self.crowds, "ignored": self.ignored, "images without objects": self.empty_images}
        facts = {
            "widths": _listed(self.widths),
            "heights": _listed(self.heights),
            "objects an image": _listed(self.objects_per_image),
            "objects by size": _listed(self.objects_by_size) if self.objects else "",
            "proposals an image": _listed(self.proposals_per_image),
            "also": _listed({name: count for name, count in others.items() if count}),
        }
        return {name: text for name, text in facts.items() if text} | {k: f"{n:,}" for k, n in self.findings.items()}

    def _class_rows(self) -> list[tuple[str, str, str]]:
        """The commonest first. Of a long list, only both ends."""
        names = sorted(
            self.objects_by_class, key=lambda name: (-self.objects_by_class[name], -self.images_by_class[name])
        )
        rows = [(printable(n), f"{self.objects_by_class[n]:,}", f"{self.images_by_class[n]:,}") for n in names]
        if len(rows) > _CLASSES_SHOWN + 1:
            half = _CLASSES_SHOWN // 2
            rows[half:-half] = [(f"({len(rows) - 2 * half:,} more)", "", "")]
        return [("class", "objects", "images"), *rows] if rows else []

    def __repr__(self) -> str:
        rows = self._class_rows()
        width = max((len(name) for name, _, _ in rows), default=0)
        lines = [self._headline(), *(f"  {name}: {text}" for name, text in self._facts().items())]
        return "\n".join(
            lines + [f"  {name:{width}}  {objects:>10}  {images:>9}".rstrip() for name, objects, images in rows]
        )

    def _repr_html_(self) -> str:
        facts = "".join(f"<li>{escape(name)}: {escape(text)}</li>" for name, text in self._facts().items())
        rows = "".join(
            f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"
            for tag, row in zip(["th"] + ["td"] * _CLASSES_SHOWN * 2, self._class_rows(), strict=False)
        )
        # The classes keep a notebook from typesetting a name with dollar signs.
        body = f"<b>{self._headline()}</b><ul>{facts}</ul><table>{rows}</table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def summary_of(roidb: "RoiDB") -> Summary:
    table, names = roidb.annotations(), roidb.class_names
    kinds = np.bincount(table.kinds, minlength=3).tolist()
    is_object = table.kinds == OBJECT
    extras = {"masks": roidb.has_masks, "keypoints": roidb.keypoint_count, "rotated boxes": roidb.has_rotated_boxes}

    def by_class(labels: Indices) -> dict[str, int]:
        return dict(zip(names[1:], np.bincount(labels, minlength=len(names))[1:].tolist(), strict=True))

    return Summary(
        images=len(roidb),
        objects=kinds[OBJECT],
        crowds=kinds[CROWD],
        ignored=kinds[IGNORED],
        empty_images=int((roidb.object_counts == 0).sum()),
        objects_by_class=by_class(table.labels[is_object]),
        images_by_class=by_class(roidb.classes_shown()[1]),
        objects_by_size={name: int(where.sum()) for name, where in size_classes(table.areas[is_object]).items()},
        objects_per_image=_spread(roidb.object_counts),
        proposals_per_image=_spread(roidb.proposal_counts),
        widths=_spread(roidb.sizes[:, 0].astype(np.int64)),
        heights=_spread(roidb.sizes[:, 1].astype(np.int64)),
        extras=[name for name, has in extras.items() if has],
        findings={what: finding.count for what, finding in roidb.findings.items()},
    )


def notebook_html(roidb: "RoiDB") -> str:
    """Its summary, under a few of its images with their objects."""
    from .pictures import data_url, drawn, fitted

    labelled = np.flatnonzero(roidb.object_counts) if roidb.object_counts.any() else np.arange(len(roidb))
    figures = []
    for index in labelled[:: max(len(labelled) // _PICTURES_SHOWN, 1)][:_PICTURES_SHOWN].tolist():
        title = escape(printable(f"[{index}] image {roidb.image_id(index)!r}"))
        try:
            picture = drawn(fitted(roidb.scene(index), _PICTURE_SIDE), roidb)
            figures.append(f'<img src="{data_url(picture)}" title="{title}" alt="{title}">')
        except DataError as error:
            figures.append(f"<small>{escape(str(error))}</small>")
    pictures = f'<div style="display:flex;flex-wrap:wrap;gap:4px;align-items:start">{"".join(figures)}</div>'
    return pictures + summary_of(roidb)._repr_html_()
