"""Files a second of the annotation readers. Ours also finds the images, cleans the boxes and writes the store."""

import os
import tempfile
import time

from harness import call, megabytes, race, run_chosen


def frcnn_data(root, count):
    from frcnn_data import build_roidb

    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        build_roidb(f"{root}/data.yaml" if "yolo" in root else root, split="train", out=out)
        return count / (time.perf_counter() - started)


def detectron2(root, count):
    import numpy as np
    from detectron2.data.datasets.pascal_voc import load_voc_instances

    np.str = str  # its reader still uses this alias
    started = time.perf_counter()
    load_voc_instances(root, "train", ["RBC", "WBC", "Platelets"])
    return count / (time.perf_counter() - started)


def supervision(root, count):
    from supervision import DetectionDataset

    started = time.perf_counter()
    DetectionDataset.from_yolo(f"{root}/images/train", f"{root}/labels/train", f"{root}/data.yaml")
    return count / (time.perf_counter() - started)


def cost(sources, settings):
    """Seconds, and peak memory over the imports'."""
    from frcnn_data import build_roidb

    with tempfile.TemporaryDirectory() as out:
        before, started = megabytes("VmRSS"), time.perf_counter()
        build_roidb(*sources, out=out, **settings)
        return f"{time.perf_counter() - started:.1f} s {megabytes('VmHWM') - before:,.0f} MB"


def our_table(path, images):
    from frcnn_data import build_roidb

    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        build_roidb(path, images, out=out)
        return time.perf_counter() - started, megabytes("VmHWM")


def pandas_table(path, images):
    import pandas as pd

    started = time.perf_counter()
    pd.read_csv(path)
    return time.perf_counter() - started, megabytes("VmHWM")


def tables():
    """Seconds, and the whole process's peak memory."""
    import grown

    for count, is_shuffled in ((100_000, False), (1_000_000, False), (1_000_000, True)):
        path, images = grown.table(count, is_shuffled)
        runs = {our_table: [], pandas_table: []}
        for function, found in [*runs.items()] * 3:
            path.read_bytes()
            os.listdir(images)  # both into the page cache
            found.append(call(function, path=path, images=images))
        figures = ("{} {:.1f} s {:,.0f} MB".format(own.__name__, *sorted(found)[1]) for own, found in runs.items())
        print(f"{10 * count:,} boxes{', shuffled' * is_shuffled}: {'; '.join(figures)}", flush=True)


def peers():
    import grown

    race("100,000 VOC files", frcnn_data, [detectron2], root=grown.voc(100_000), count=100_000)
    race("100,000 YOLO files", frcnn_data, [supervision], root=grown.yolo(100_000), count=100_000)


def growth():
    """Each reader at a usual size, and at ten times that."""
    import grown

    for name, count, sources, settings in (
        ("VOC", 20_000, lambda n: [grown.voc(n)], {}),
        ("YOLO", 20_000, lambda n: [grown.yolo(n) / "data.yaml"], {"split": "train"}),
        ("image folder", 20_000, lambda n: [None, grown.yolo(n)], {}),
        ("COCO and pickle, 100 proposals", 100_000, lambda n: grown.coco(n, 100, polygons=False), {}),
        *(
            (f"{kind}, 1,000 proposals", 1000, lambda n, k=kind: grown.converted(n, k), {})
            for kind in ("json", "mat", "t7")
        ),
    ):
        costs = (f"{n:,} images {call(cost, sources=sources(n), settings=settings)}" for n in (count, 10 * count))
        print(f"{name}: {'; '.join(costs)}", flush=True)


if __name__ == "__main__":
    run_chosen({"peers": peers, "growth": growth, "tables": tables})
