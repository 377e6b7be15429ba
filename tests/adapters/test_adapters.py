import pickle

import pytest
import torch
from pycocotools.cocoeval import COCOeval
from support import batches
from torchvision.models import detection
from torchvision.ops import MultiScaleRoIAlign, roi_align

import frcnn_data as fd


def test_roi_lists_suit_the_pooler_and_the_loss(roidb):
    batch = batches(fd.RoiSampler(roidb, scales=100, pad_multiple=64))[0]
    lists, features = fd.to_roi_lists(batch), torch.nn.functional.avg_pool2d(batch.images, 4)
    pooled = MultiScaleRoIAlign(["0"], 7, 2)({"0": features}, lists.boxes, lists.image_shapes)
    torch.testing.assert_close(pooled, roi_align(features, batch.rois, 7, 1 / 4, 2))
    perfect = 99 * torch.nn.functional.one_hot(batch.labels, 4).float(), batch.class_box_targets()[0]
    assert [float(loss) for loss in detection.roi_heads.fastrcnn_loss(*perfect, lists.labels, lists.box_targets)] == [
        0,
        0,
    ]


def test_a_whole_mask_rcnn_trains_and_predicts(roidb):
    raw, batch = (
        batches(fd.ProposalSampler(roidb, scales=64, normalize=n, targets=fd.InstanceMasks()))[0]
        for n in (None, "caffe")
    )
    images, targets = fd.to_torchvision(batch)
    for image, source, (height, width) in zip(images, raw.images, raw.image_sizes):
        assert torch.equal(image, source[:, :height, :width] / 255)
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    few = {"rpn_post_nms_top_n_train": 8, "rpn_post_nms_top_n_test": 4, "box_score_thresh": 0}
    model = detection.MaskRCNN(backbone, 4, min_size=64, max_size=128, **few)
    assert all(
        loss.isfinite() and loss > 0
        for name, loss in model(images, targets).items()
        if name in ("loss_mask", "loss_classifier")
    )
    with torch.no_grad():
        results = batch.coco_results(model.eval()(images))
    assert len(roidb.to_coco().loadRes(results).anns) == len(results) > 0


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_perfect_predictions_score_one(roidb, kind):
    results = []
    for batch in batches(fd.ProposalSampler(roidb, scales=300, flip=0.5, targets=fd.InstanceMasks())):
        results += batch.coco_results([target | {"scores": torch.ones(3)} for target in fd.to_torchvision(batch)[1]])
    scorer = COCOeval(truth := roidb.to_coco(), truth.loadRes(results), kind)
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


def test_results_from_a_row_for_each_roi(roidb):
    batch = batches(fd.ProposalSampler(roidb))[0]
    labels = torch.zeros(len(batch.rois), dtype=torch.int64)
    labels[batch.roi_counts[0]] = 3
    (result,) = batch.coco_results(batch.rois[:, 1:], batch.scores, labels)
    x1, y1, x2, y2 = roidb[1].proposals[0]
    assert result == {
        "image_id": 2,
        "category_id": 3,
        "bbox": pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=1e-3),
        "score": roidb[1].scores[0],
    }


def test_detectron2(roidb, tmp_path):
    pytest.importorskip("detectron2")
    from detectron2.config import get_cfg
    from detectron2.data import load_proposals_into_dataset
    from detectron2.modeling import build_model
    from detectron2.utils.events import EventStorage

    batch = batches(fd.ProposalSampler(roidb, scales=None, targets=fd.InstanceMasks()))[0]
    inputs = fd.to_detectron2(batch)
    x, y = batch.gt_boxes[0][0, :2].int()
    assert (inputs[0]["image"][:, y, x].tolist(), inputs[0]["instances"].gt_classes.tolist()) == (
        [0, 0, 255],
        [0, 1, 2],
    )
    config = get_cfg()
    settings = {
        "DEVICE": "cpu",
        "PROPOSAL_GENERATOR.NAME": "PrecomputedProposals",
        "MASK_ON": True,
        "ROI_HEADS.NUM_CLASSES": 3,
    }
    settings |= {"ROI_HEADS.BATCH_SIZE_PER_IMAGE": 8, "RESNETS.NORM": "BN", "ROI_BOX_HEAD.POOLER_RESOLUTION": 4}
    config.merge_from_list([part for key, value in settings.items() for part in (f"MODEL.{key}", value)])
    torch.manual_seed(0)  # some random weights detect nothing
    model = build_model(config)
    with EventStorage():
        assert all(loss.isfinite() for loss in model(inputs).values())
    with torch.no_grad():
        results = batch.coco_results(fd.from_detectron2(model.eval()(inputs)))
    assert {result["category_id"] for result in results} <= {1, 2, 3} and results
    roidb.save_proposals(tmp_path / "saved.pkl")
    (loaded,) = load_proposals_into_dataset([{"image_id": 2}], str(tmp_path / "saved.pkl"))
    assert loaded["proposal_boxes"].tolist() == roidb[1].proposals.tolist()


def test_saved_proposals_have_detectron2s_layout(roidb, tmp_path):
    roidb[1:2].save_proposals(tmp_path / "saved.pkl")
    saved = pickle.loads((tmp_path / "saved.pkl").read_bytes())
    assert (saved["ids"], saved["bbox_mode"], saved["objectness_logits"][0].tolist()) == (
        [2],
        0,
        roidb[1].scores.tolist(),
    )


def test_detectron2_gets_keypoints_and_its_own_rotated_boxes(faces):
    structures = pytest.importorskip("detectron2.structures")
    batch = batches(fd.ImageSampler(faces, scales=None, targets=[fd.Keypoints(), fd.RotatedBoxes()]))[0]
    objects = fd.to_detectron2(batch)[0]["instances"]
    eyes = objects.gt_keypoints.tensor[:, 1, :2]
    specks = structures.RotatedBoxes(torch.column_stack([eyes, torch.full((2, 2), 16), torch.zeros(2)]))
    overlaps = structures.pairwise_iou_rotated(objects.gt_boxes, specks)
    torch.testing.assert_close(overlaps, torch.eye(2) * 16**2 / (90 * 50), atol=1e-4, rtol=0)
    found = {"pred_boxes": objects.gt_boxes, "scores": torch.ones(2), "pred_classes": objects.gt_classes}
    (back,) = fd.from_detectron2([{"instances": structures.Instances((1, 1), **found)}])
    torch.testing.assert_close(back["boxes"], batch.gt_boxes[0], atol=1.5, rtol=0)
