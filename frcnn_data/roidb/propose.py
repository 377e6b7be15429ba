"""`generate_proposals`: runs a proposal method over a roidb's images."""

import os

from ..core.errors import require, require_choice, require_int
from ..core.files import PathLike, local
from ..proposals.generate import Method, generate
from ..proposals.methods import METHODS, method_named
from .db import RoiDB


def generate_proposals(
    roidb: RoiDB,
    method: str | Method = "selective_search",
    *,
    out: PathLike,
    name: str | None = None,
    shard: int | None = None,
    shards: int | None = None,
    threads: int | None = None,
) -> int:
    """Write proposals for each image that `out` lacks, and return how many those were.

    A killed run goes on where it was, and machines with a shared disk can divide the work.

    Args:
        roidb: the images.
        method: "selective_search", "selective_search_quality", "selective_search_tiled", or a function from RGB
            uint8 [H, W, 3] to boxes [n, 4] and scores [n].
        out: a folder, which `build_roidb` then takes as `proposals`.
        name: needed with a function. Results are cached by it, so change it whenever they would change.
        shard: which share of the images to do, from 0. Under `torchrun` it defaults to the rank.
        shards: how many shares there are. Under `torchrun` it defaults to the world size.
        threads: how many call `method` at once; by default one a core.
    """
    if isinstance(method, str):
        require_choice("method", method, METHODS)
        name = method
        method = method_named(name)
    require(callable(method), "method", method, "a function")
    require(name, "name", name, "given with a function, such as 'rpn-epoch12'")
    require((shard is None) == (shards is None), "shard and shards", (shard, shards), "given together")
    shards = require_int("shards", int(os.environ.get("WORLD_SIZE", 1)) if shards is None else shards)
    shard = require_int("shard", int(os.environ.get("RANK", 0)) if shard is None else shard, 0)
    require(shard < shards, "shard", shard, f"below shards={shards}")
    threads = None if threads is None else require_int("threads", threads)
    images = [roidb.image_file(index) for index in range(shard, len(roidb), shards)]
    return generate(local(out, "out"), method, str(name), images, threads)
