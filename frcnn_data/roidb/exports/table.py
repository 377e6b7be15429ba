"""CSV, in TensorFlow's layout, with further columns where they are needed."""

import csv
import io
from collections.abc import Iterator

from ...annotations.formulas import guarded
from ...geometry.boxes import CROWD, IGNORED
from .part import Labelled, Part, number

_HEADINGS = ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "image_id", "class_id"]
_HEADINGS += ["object_area", "iscrowd", "difficult"]

Cell = str | float


def _listed(values: list[float]) -> str:
    return f"[{', '.join(map(number, values))}]"


def _cell(value: int | str | None) -> Cell:
    return value if isinstance(value, int) and value >= 0 else guarded(str(value))


def _rows(image: Labelled, file: Cell, id: Cell, classes: list[tuple[Cell, Cell, int]]) -> Iterator[list[Cell]]:
    numbers = zip(image.labels.tolist(), image.boxes.tolist(), image.areas.tolist(), image.kinds.tolist(), strict=True)
    for row, (label, box, area, kind) in enumerate(numbers):
        name, class_id, points = classes[label]
        cells = [file, image.width, image.height, name, *box, id, class_id, area]
        cells += [int(kind == CROWD), int(kind == IGNORED)]
        if image.keypoints is not None:
            cells.append(_listed(image.keypoints[row, :points].ravel().tolist()))
        if image.rotated is not None:
            cells.append(_listed(image.rotated[row].tolist()) if image.rotated[row, 2] else "")
        yield cells


def contents(part: Part, files: list[str]) -> bytes:
    """An image without objects has a row without a box. Text is quoted, so that no other delimiter divides it."""
    roidb = part.roidb
    part.note_unused_classes()
    part.note_masks()
    part.losses.mention("the names and pairs of keypoints", roidb.keypoint_count)
    counts = [len(skeleton.names) if skeleton else 0 for skeleton in roidb.skeletons]
    classes = list(zip(map(_cell, roidb.class_names), map(_cell, [0, *part.category_ids()]), counts, strict=True))
    headings = _HEADINGS + ["keypoints"] * bool(roidb.keypoint_count) + ["rotated_box"] * roidb.has_rotated_boxes
    text = io.StringIO(",".join(headings) + "\r\n", newline="")
    text.seek(0, io.SEEK_END)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for image in part.images():
        file, id = _cell(files[image.place]), _cell(roidb.image_id(image.place))
        if len(image.labels):
            writer.writerows(_rows(image, file, id, classes))
        else:
            writer.writerow([file, image.width, image.height, *[""] * 5, id, *[""] * (len(headings) - 9)])
    return text.getvalue().encode()
