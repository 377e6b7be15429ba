"""Batches for transformers and Ultralytics, against their own processors and losses."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from support import batches
from torchvision.models.detection import keypointrcnn_resnet50_fpn
from torchvision.ops import box_convert

import frcnn_data as fd

BACKBONE = {"embedding_size": 8, "hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1], "layer_type": "basic"}
SMALL = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
SMALL |= {"num_queries": 20, "num_labels": 3}


def rt_detr():
    backbone = transformers.RTDetrResNetConfig(**BACKBONE, out_indices=[2, 3, 4])
    sizes = {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
    return transformers.RTDetrV2ForObjectDetection(
        transformers.RTDetrV2Config(backbone_config=backbone, **SMALL, **sizes)
    )


def detr(kind=transformers.DetrForObjectDetection, **settings):
    backbone = transformers.ResNetConfig(**BACKBONE, out_indices=[1, 2, 3, 4])
    return kind(transformers.DetrConfig(backbone_config=backbone, **SMALL | settings))


def uneven(shapes, **settings):
    """Three images of different sizes, so that the batch is padded."""
    return batches(fd.ImageSampler(shapes, **{"images_per_batch": 3, "scales": None} | settings))[0]


def test_targets_are_those_of_detrs_own_processor(shapes):
    coco = shapes.to_coco()
    images = [shapes.scene(index).render() for index in range(3)]
    annotations = [{"image_id": id, "annotations": coco.imgToAnns[id]} for id in range(3)]
    expected = transformers.DetrImageProcessor(do_resize=False)(images, annotations=annotations, return_tensors="pt")
    found = fd.to_transformers(uneven(shapes), shapes.category_ids)
    torch.testing.assert_close(found["pixel_values"], expected["pixel_values"])
    torch.testing.assert_close(found["pixel_mask"], expected["pixel_mask"])
    for own, other in zip(found["labels"], expected["labels"], strict=True):
        torch.testing.assert_close(own, {key: other[key] for key in ("class_labels", "boxes")})
    assert fd.to_transformers(uneven(shapes))["labels"][0]["class_labels"].tolist() == [0, 1, 2]
    assert fd.to_transformers(uneven(shapes, normalize=None))["pixel_values"].max() == 1


def perfect_outputs(targets, classes):
    logits = torch.full((len(targets), 5, classes), -20.0)
    boxes = torch.full((len(targets), 5, 4), 0.5)
    for slot, target in enumerate(targets):
        logits[slot, range(3), target["class_labels"]] = 20
        boxes[slot, :3] = target["boxes"]
    return SimpleNamespace(logits=logits, pred_boxes=boxes)


def assert_truths(results, roidb):
    truths = roidb.to_coco().loadAnns(range(1, 10))
    results = sorted(results, key=lambda row: (row["image_id"], row["category_id"]))
    assert [(row["image_id"], row["category_id"]) for row in results] == [
        (t["image_id"], t["category_id"]) for t in truths
    ]
    np.testing.assert_allclose([row["bbox"] for row in results], [truth["bbox"] for truth in truths], atol=1e-3)


@pytest.mark.parametrize("processor", [transformers.DetrImageProcessor, transformers.RTDetrImageProcessor])
@pytest.mark.parametrize("classes", [None, [None, 7, 2, 5]])
@pytest.mark.parametrize("augment", [None, fd.Letterbox(96), fd.Stretch(96)])
def test_perfect_outputs_come_back_as_the_annotations(shapes, processor, classes, augment):
    batch = uneven(shapes, augment=augment)
    outputs = perfect_outputs(fd.to_transformers(batch, classes)["labels"], 9)
    assert_truths(batch.coco_results(fd.from_transformers(outputs, batch, processor(), classes, 0.5)), shapes)


def test_detrs_loss_is_nothing_for_our_targets_and_it_takes_masks(shapes):
    batch = uneven(shapes, targets=fd.InstanceMasks())
    inputs = fd.to_transformers(batch)
    outputs, model = perfect_outputs(inputs["labels"], 4), detr()
    outputs.logits[:, 3:, -1] = 20  # no object
    assert model.loss_function(outputs.logits, inputs["labels"], "cpu", outputs.pred_boxes, model.config)[0] < 1e-4
    for target, image in zip(inputs["labels"], uneven(shapes, normalize=None).images, strict=True):
        assert torch.equal(target["masks"], image > 0)
    assert detr(transformers.DetrForSegmentation, d_model=128)(**inputs).loss_dict["loss_dice"] > 0


def test_rt_detr_learns_from_its_recipe_also_with_an_empty_image(shapes):
    torch.manual_seed(0)
    batch = batches(fd.ImageSampler(shapes, train=True, augment=fd.RtDetrRecipe(96), normalize="unit"))[0]
    batch.gt_boxes[1], batch.gt_labels[1] = batch.gt_boxes[1][:0], batch.gt_labels[1][:0]
    model, losses = rt_detr(), []
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(25):
        losses.append(model(**fd.to_transformers(batch)).loss)
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]


def test_the_trainer_gets_the_loaders_stream_and_resumes_within_an_epoch(shapes, tmp_path):
    sampler = fd.ImageSampler(shapes, train=True, images_per_batch=4, augment=fd.YoloRecipe(64), normalize="unit")
    seen = []

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return fd.TransformersLoader(fd.Loader(sampler))

        def get_resumed_dataloader(self, dataloader, num_batches):
            return dataloader.skipping(num_batches)

        def compute_loss(self, model, inputs, *rest, **options):
            seen.append(inputs["pixel_values"].sum().item())
            return super().compute_loss(model, inputs, *rest, **options)

    settings = transformers.TrainingArguments(
        tmp_path, num_train_epochs=3, save_steps=4, report_to="none", use_cpu=True
    )
    Trainer(rt_detr(), settings).train()
    expected = [batch.images.sum().item() for batch in batches(sampler, 3)]
    assert seen == expected
    Trainer(rt_detr(), settings).train(str(tmp_path / "checkpoint-4"))
    assert seen[9:] == expected[4:]


@pytest.mark.parametrize("normalize", [None, "unit", "caffe"])
def test_ultralytics_gets_flat_rows_and_rgb(shapes, normalize):
    found = fd.to_ultralytics(batch := uneven(shapes, normalize=normalize, augment=fd.Letterbox(96, center=False)))
    levels = uneven(shapes, normalize=None, augment=fd.Letterbox(96, center=False)).images
    torch.testing.assert_close(found["img"], levels / 255 if normalize else levels)
    assert found["batch_idx"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert found["cls"].tolist() == [[0], [1], [2]] * 3
    assert {found[key].dtype for key in ("batch_idx", "cls", "bboxes")} == {torch.float32}
    x1, y1, x2, y2 = shapes[0].gt_boxes[0] / max(shapes.size(0))
    np.testing.assert_allclose(found["bboxes"][0], [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], atol=0.005)
    rows = [torch.column_stack([boxes, torch.ones(3), torch.arange(3)]) for boxes in batch.gt_boxes]
    assert_truths(batch.coco_results(fd.from_ultralytics(rows)), shapes)


def test_ultralytics_masks_number_each_pixels_smallest_object(shapes):
    batch = uneven(shapes, augment=fd.Stretch(64), targets=fd.InstanceMasks(), normalize=None)
    batch.gt_masks[0][0] = True  # under the other two
    found = fd.to_ultralytics(batch)
    colours = batch.images[:, :, 2::4, 2::4] > 127
    expected = (colours * torch.tensor([1, 2, 3])[:, None, None]).amax(dim=1)
    expected[0].clamp_(min=1)
    assert (found["masks"] == expected).float().mean() > 0.995
    assert torch.equal(found["sem_masks"], (found["masks"] - 1).clamp(min=0).float())


@pytest.mark.parametrize("name", ["yolo11n.yaml", "yolo11n-seg.yaml", "yolo26n-seg.yaml"])
def test_ultralytics_loss_is_that_of_its_own_dataset(shapes, name, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    pytest.importorskip("ultralytics")
    from ultralytics.cfg import get_cfg
    from ultralytics.data import YOLODataset
    from ultralytics.data.augment import Format
    from ultralytics.nn.tasks import DetectionModel, SegmentationModel
    from ultralytics.utils.instance import Instances

    with_masks = "seg" in name
    batch = uneven(
        shapes, augment=fd.Letterbox(256), normalize=None, targets=fd.InstanceMasks() if with_masks else None
    )
    samples = []
    for image, boxes, labels in zip(batch.images, batch.gt_boxes, batch.gt_labels):
        instances = Instances(boxes.numpy().copy(), np.zeros((0, 1000, 2)), bbox_format="xyxy", normalized=False)
        sample = {"img": image.flip(0).permute(1, 2, 0).numpy(), "cls": labels.float().numpy()[:, None] - 1}
        samples.append(Format()(sample | {"instances": instances}))
    expected, found = YOLODataset.collate_fn(samples), fd.to_ultralytics(batch)
    torch.testing.assert_close({key: found[key] for key in expected}, expected)
    model = (SegmentationModel if with_masks else DetectionModel)(name, nc=3, verbose=False)
    model.args = get_cfg()
    loss, _ = model.loss(found | {"img": found["img"] / 255})
    assert loss.isfinite().all()
    assert (loss[: 3 + with_masks] > 0).all()


@pytest.mark.parametrize("name", ["yolo11n-pose.yaml", "yolo11n-obb.yaml"])
def test_ultralytics_takes_keypoints_and_rotated_boxes(faces, name, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    pytest.importorskip("ultralytics")
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import OBBModel, PoseModel
    from ultralytics.utils.ops import xyxyxyxy2xywhr

    is_pose = "pose" in name
    target = fd.Keypoints() if is_pose else fd.RotatedBoxes()
    found = fd.to_ultralytics(batch := uneven(faces, augment=fd.Letterbox(256), normalize="unit", targets=target))
    if not is_pose:
        expected = xyxyxyxy2xywhr(box_convert(torch.cat(batch.gt_rotated_boxes), "cxcywhr", "xyxyxyxy"))
        torch.testing.assert_close(found["bboxes"] * torch.tensor([256] * 4 + [1]), expected, atol=1e-3, rtol=0)
    model = (
        PoseModel(name, nc=1, data_kpt_shape=(3, 3), verbose=False) if is_pose else OBBModel(name, nc=1, verbose=False)
    )
    model.args = get_cfg()
    loss, _ = model.loss(found)
    assert (loss[:3] > 0).all()


def test_keypoints_and_rotated_boxes_become_fractions(faces):
    batch = uneven(faces, targets=[fd.Keypoints(), fd.RotatedBoxes()])
    height, record = batch.images.shape[2], faces[0]
    flat, (by_image, *_) = fd.to_ultralytics(batch), fd.to_transformers(batch)["labels"]
    for points in (flat["keypoints"][:2], by_image["keypoints"]):
        np.testing.assert_allclose(points, record.gt_keypoints / (240, height, 1), atol=1e-6)
    np.testing.assert_allclose(
        by_image["rotated_boxes"], record.gt_rotated_boxes / (240, height, 240, height, 1), atol=1e-4
    )
    np.testing.assert_allclose(
        np.tan(flat["bboxes"][:2, 4].numpy()), -np.tan(np.radians(record.gt_rotated_boxes[:, 4])), 1e-3
    )
    rows = [torch.column_stack([torch.ones(2, 5), torch.zeros(2), points.flatten(1)]) for points in batch.gt_keypoints]
    results = batch.coco_results(fd.from_ultralytics(rows, keypoints=True), kind="keypoints")
    np.testing.assert_allclose(results[0]["keypoints"], record.gt_keypoints[0].ravel(), atol=1e-4)


def test_keypoint_rcnn_trains_on_a_batch(faces):
    sizes = {"min_size": 64, "max_size": 96, "box_batch_size_per_image": 8}
    model = keypointrcnn_resnet50_fpn(weights_backbone=None, num_keypoints=3, **sizes)
    losses = model(*fd.to_torchvision(uneven(faces, images_per_batch=1, targets=fd.Keypoints())))
    assert losses["loss_keypoint"] > 0
