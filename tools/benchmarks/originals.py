"""The recipes as their own libraries run them, on a COCO file. Benchmarks and comparisons share these."""

import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path


def labelled_images(annotations):
    """Each image that has objects, with those; and the class of each category id, from 0."""
    coco = json.loads(Path(annotations).read_bytes())
    objects = defaultdict(list)
    for row in coco["annotations"]:
        if not row.get("iscrowd"):
            objects[row["image_id"]].append(row)
    classes = {id: number for number, id in enumerate(sorted(category["id"] for category in coco["categories"]))}
    return [(image, objects[image["id"]]) for image in coco["images"] if objects[image["id"]]], classes


def go_offline(folder):
    """Call it before Ultralytics is imported."""
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(folder), "YOLO_VERBOSE": "false"}


def _yolo_row(row, image, classes, masks):
    width, height = image["width"], image["height"]
    x, y, w, h = row["bbox"]
    numbers = max(row["segmentation"], key=len) if masks else [x + w / 2, y + h / 2, w, h]
    fractions = [min(number / (height if place % 2 else width), 1) for place, number in enumerate(numbers)]
    return " ".join(map(str, [classes[row["category_id"]], *fractions]))


def ultralytics_data(annotations, images, batch, masks=False, **settings):
    """Its training dataset. `settings` are its own, such as `imgsz`, `mixup` and `cache`.

    With albumentations installed it would add a few rare steps, which its recipe does not need, so they are off.
    """
    folder = tempfile.TemporaryDirectory()
    go_offline(folder.name)
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    labelled, classes = labelled_images(annotations)
    for name in ("images", "labels"):
        Path(folder.name, name).mkdir()
    for image, objects in labelled:
        link = Path(folder.name, "images", Path(image["file_name"]).name)
        link.symlink_to(Path(images, image["file_name"]).resolve())
        rows = [_yolo_row(row, image, classes, masks) for row in objects]
        Path(folder.name, "labels", link.stem + ".txt").write_text("\n".join(rows))
    config = get_cfg(overrides={"task": "segment" if masks else "detect"} | settings)
    config.augmentations = []
    about = {"names": {number: str(number) for number in classes.values()}, "nc": len(classes), "channels": 3}
    data = build_yolo_dataset(config, f"{folder.name}/images", batch, about)
    data.folder = folder  # it lasts as long as the dataset
    return data


class RtDetrSamples:
    """RT-DETR's torchvision steps. Each item is uint8 [3, S, S], boxes [N, 4] and classes [N]."""

    def __init__(self, annotations, images, size):
        from torchvision.transforms import v2

        self.labelled, self.classes = labelled_images(annotations)
        self.images = images
        self.steps = v2.Compose(
            [
                v2.RandomPhotometricDistort(),
                v2.RandomZoomOut(),
                v2.RandomApply([v2.RandomIoUCrop()], 0.8),
                v2.SanitizeBoundingBoxes(),
                v2.RandomHorizontalFlip(),
                v2.Resize((size, size)),
                v2.SanitizeBoundingBoxes(),
                v2.ToImage(),
            ]
        )

    def __len__(self):
        return len(self.labelled)

    def __getitem__(self, index):
        import torch
        from PIL import Image
        from torchvision import tv_tensors

        image, objects = self.labelled[index]
        photo = Image.open(Path(self.images, image["file_name"])).convert("RGB")
        corners = torch.tensor([row["bbox"] for row in objects], dtype=torch.float32)
        corners[:, 2:] += corners[:, :2]
        target = {
            "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=photo.size[::-1]),
            "labels": torch.tensor([self.classes[row["category_id"]] for row in objects]),
        }
        pixels, target = self.steps(photo, target)
        return pixels.as_subclass(torch.Tensor), target["boxes"].numpy(), target["labels"].numpy()

    @staticmethod
    def collate_fn(samples):
        import torch

        pixels, boxes, classes = zip(*samples, strict=True)
        return torch.stack(pixels), boxes, classes


def endless_batches(data, batch, workers, seed=0):
    """Shuffled passes over one of the two, through a `DataLoader` whose workers never restart."""
    import torch

    order = torch.utils.data.RandomSampler(data, num_samples=10**8, generator=torch.Generator().manual_seed(seed))
    return iter(
        torch.utils.data.DataLoader(data, batch, sampler=order, num_workers=workers, collate_fn=data.collate_fn)
    )
