"""COCO's JSON."""

from ...core.documents import to_json
from ...geometry.boxes import IGNORED
from ..as_coco import coco_dataset
from .part import Part


def contents(part: Part, files: list[str]) -> bytes:
    """The boxes are those of the original file, as `to_coco` has them. `files` is each image's `file_name`."""
    roidb = part.roidb
    image_ids = [roidb.coco_image_id(index) for index in range(len(roidb))]
    dataset = coco_dataset(roidb.columns, roidb.rows, image_ids, [None, *part.category_ids()], is_for_scoring=False)
    for image, file in zip(dataset["images"], files, strict=True):
        image["file_name"] = file
    part.losses.count("ignored objects for pycocotools, which does not heed their `ignore`", part.count_of(IGNORED))
    return to_json(dataset)
