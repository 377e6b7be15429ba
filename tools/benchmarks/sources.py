"""Images a second from archives, from slow servers and from the pixel cache; and what those cost in memory."""

import glob
import json
import os
import shutil
import tarfile
import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path

import detection
import recipes
import slow_servers
from harness import WORKERS, call, distinct_photos, endless, megabytes, race, rate, read_through, run_chosen, scratch
from harness import with_proposals as proposed

WORK = {"side": 600, "longest": 1000, "size": 2}
SHARDS = 10


def loader_of(photos, images=None, cache=None, side=600, longest=1000, size=2):
    import frcnn_data as fd

    roidb = fd.build_roidb(photos[0], images or photos[1], photos[2], out=tempfile.mkdtemp(dir=scratch("stores")))
    sampler = fd.RoiSampler(roidb, images_per_batch=size, scales=side, max_size=longest)
    return fd.Loader(sampler, workers=WORKERS, cache=cache and fd.PixelCache(cache, 20))


def folder(photos, **_):
    return rate(endless(loader_of(photos)), 2, warm_up=100)


def elsewhere(photos, images, **_):
    for archive in glob.glob(images):
        Path(archive).read_bytes()  # into the page cache, as the folder is
    return rate(endless(loader_of(photos, images)), 2, warm_up=100)


def shards_in_place(photos, shards, **_):
    return elsewhere(photos, shards)


def _archives(photos):
    top, files = Path(photos[0]).parent, sorted(Path(photos[1]).iterdir())
    if not (top / "shards").exists():
        for name, method in (("stored.zip", zipfile.ZIP_STORED), ("deflated.zip", zipfile.ZIP_DEFLATED)):
            with zipfile.ZipFile(top / name, "w", method) as archive:
                for file in files:
                    archive.write(file, file.name)
        (top / "shards").mkdir()
        for number in range(SHARDS):
            with tarfile.open(top / f"shards/{number}.tar", "w") as archive:
                for file in files[number::SHARDS]:
                    archive.add(file, file.name)
    return top


def archives():
    top = _archives(photos := proposed(distinct_photos()))
    for name in ("stored.zip", "deflated.zip", "shards/*.tar"):
        race(name, elsewhere, [folder], rounds=3, photos=photos, images=top / name)


def _streamed_work(photos, with_rois):
    """For the streaming peers: torchvision's way of doing our work, or the image work alone."""
    import torch
    from torchvision import io
    from torchvision.transforms.v2 import functional

    records, load = detection.torchvision_work(WORK["side"], WORK["longest"], photos)

    def work(sample):
        data = torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8)
        if with_rois:
            return load(data, *records[int(sample["__key__"])][1:])
        image = functional.resize(io.decode_image(data, "RGB"), [WORK["side"]], max_size=WORK["longest"])
        return functional.horizontal_flip(image) if torch.rand(1) < 0.5 else image, None

    return work


def _streamed_rate(batches):
    return rate((detection.padded_floats([image for image, _ in batch]) for batch in batches), 2, warm_up=100)


def webdataset(photos, shards, with_rois=True, **_):
    import torch
    import webdataset

    data = webdataset.WebDataset(shards, resampled=True, shardshuffle=False).shuffle(200)
    data = data.map(_streamed_work(photos, with_rois))
    return _streamed_rate(torch.utils.data.DataLoader(data, 2, num_workers=WORKERS, collate_fn=list))


def webdataset_without_rois(**settings):
    return webdataset(with_rois=False, **settings)


def litdata_write(photos, out):
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    from litdata.streaming import Cache

    chunks = Cache(out, chunk_bytes="32MB")
    for number, file in enumerate(sorted(Path(photos[1]).iterdir())):
        chunks[number] = {"jpg": file.read_bytes(), "__key__": file.stem}
    chunks.done()
    chunks.merge()


def litdata(photos, chunks, with_rois=True, **_):
    """It keeps the chunks that it has fetched on the local disk, so after one epoch it needs no server."""
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import litdata

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for that
    options = {key.lower(): os.environ[key] for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    options["endpoint_url"] = os.environ["AWS_ENDPOINT_URL"]
    kept = tempfile.mkdtemp(dir=scratch("stores"))
    work = _streamed_work(photos, with_rois)
    data = litdata.StreamingDataset(chunks, kept, shuffle=True, storage_options=options, transform=work)
    return _streamed_rate(
        endless(litdata.StreamingDataLoader(data, batch_size=2, num_workers=WORKERS, collate_fn=list))
    )


def litdata_without_rois(**settings):
    return litdata(with_rois=False, **settings)


def http():
    top = _archives(photos := proposed(distinct_photos()))
    with slow_servers.slow("files", top) as url:
        shards = f"{url}/shards/{{0..{SHARDS - 1}}}.tar"
        peers = [webdataset, webdataset_without_rois, shards_in_place]
        race("HTTP", elsewhere, [folder], peers, photos=photos, images=f"{url}/images", shards=shards)


def _upload(top, photos, port):
    from obstore.store import S3Store

    bucket = S3Store("data", endpoint=f"http://127.0.0.1:{port}", client_options={"allow_http": True})
    if not any(bucket.list("chunks")):
        call(litdata_write, photos=photos, out=top / "chunks")
        for file in [*Path(photos[1]).iterdir(), *(top / "chunks").iterdir()]:
            bucket.put(f"{file.parent.name}/{file.name}", file.read_bytes())


def s3():
    top = _archives(photos := proposed(distinct_photos()))
    with slow_servers.minio(scratch("minio")) as port, slow_servers.slow("relay", port) as url:
        os.environ |= slow_servers.KEYS | {"AWS_ENDPOINT_URL": url}
        _upload(top, photos, port)
        places = {"images": "s3://data/images", "chunks": "s3://data/chunks"}
        race("S3", elsewhere, [folder], [litdata, litdata_without_rois], photos=photos, **places)


def filling(photos, **work):
    """The rate of the first epoch, from its tenth batch."""
    shutil.rmtree(scratch("pixels"), ignore_errors=True)
    return _epoch_rate(loader_of(photos, cache=scratch("pixels"), **work))


def uncached(photos, **work):
    return _epoch_rate(loader_of(photos, **work))


def _epoch_rate(loader):
    times = [time.perf_counter() for _ in loader]
    return loader.sampler.batch_size * (len(times) - 10) / (times[-1] - times[9])


def cached(photos, **work):
    """In a run of its own, from its start, so that verifying each picture is timed too."""
    read_through(scratch("pixels"))
    return rate(endless(loader_of(photos, cache=scratch("pixels"), **work)), work["size"])


def cached_yolo(photos, **_):
    import frcnn_data as fd

    read_through(scratch("pixels"))
    cache = fd.PixelCache(scratch("pixels"), 20)
    return rate(endless(recipes.loader_of(photos, "YoloRecipe", cache=cache)), recipes.BATCH)


def ultralytics_ram(photos):
    return recipes.ultralytics(photos, cache="ram")


def _warm(title, photos, rounds):
    race(f"{title}, the epoch that fills the cache", filling, [uncached], rounds=rounds, photos=photos, **WORK)
    peers = [detection.torchvision, detection.dali, detection.spdl]
    race(f"{title}, warm", cached, peers, rounds=3, photos=photos, **WORK)


def cache():
    _warm("600 px x 2", proposed(distinct_photos()), rounds=3)
    race("YoloRecipe, warm", cached_yolo, [recipes.ultralytics, ultralytics_ram], photos=distinct_photos())


def large():
    _warm("10 megapixels", proposed(distinct_photos(longer=3648)), rounds=1)
    _warm("1280 px PNGs", proposed(distinct_photos(longer=1280, suffix="png")), rounds=1)


def peak(photos, steps, **settings):
    """The most private memory in a run, after its store is built."""
    batches = endless(loader_of(photos, **settings))
    return round(max(megabytes() for _ in zip(range(steps), batches, strict=False)))


def memory():
    photos = proposed(distinct_photos(longer=1280, suffix="png"))
    measure = partial(call, peak, photos=photos)
    print(f"Private MB: {measure(steps=200)} without a cache, {measure(steps=3000, cache=scratch('pixels'))} with one")


def bucket_memory(annotations, lists):
    """Private megabytes while it trains, and the process's peak of any kind; and seconds to start."""
    import torch  # noqa: F401

    import frcnn_data as fd

    started, out = time.perf_counter(), scratch("stores") / "million"
    roidb = fd.build_roidb(annotations, "s3://data/images", out=out) if lists else fd.open_roidb(out)
    seconds = round(time.perf_counter() - started, 1)
    batches = endless(fd.Loader(fd.ImageSampler(roidb, train=True), workers=WORKERS))
    private = max(megabytes() for _ in zip(range(2000), batches, strict=False))
    return {"private": round(private), "peak": round(megabytes("VmHWM")), "seconds": seconds}


def million():
    annotations, images = distinct_photos()
    first = json.loads(Path(annotations).read_bytes())["images"][0]
    listed = [first | {"id": id, "file_name": f"{id:012d}.jpg"} for id in range(slow_servers.OBJECTS)]
    (path := scratch("stores") / "million.json").write_text(json.dumps({"images": listed}))
    with slow_servers.slow("bucket", Path(images, first["file_name"])) as url:
        os.environ |= slow_servers.KEYS | {"AWS_ENDPOINT_URL": url}
        for title, lists in (("First build", True), ("A later start", True), ("Without listing", False)):
            print(f"{title}: {call(bucket_memory, annotations=path, lists=lists)}", flush=True)


if __name__ == "__main__":
    scratch("stores").mkdir(parents=True, exist_ok=True)
    try:
        run_chosen({part.__name__: part for part in (archives, http, s3, cache, large, memory, million)})
    finally:
        shutil.rmtree(scratch("stores"))
