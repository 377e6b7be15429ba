"""`generate_proposals`: runs a proposal method over a roidb's images."""

import os
from pathlib import Path

from ..core.errors import require, require_choice, require_int
from ..core.files import PathLike, absolute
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

    `method` is a built-in's name, or a function from RGB uint8 [H, W, 3] to boxes [n, 4] and scores [n]. A
    function needs a `name` that changes whenever its results would: results are cached by it.
    It is called from `threads` threads. Under `torchrun`, `shard` and `shards` default to rank and world size.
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
    columns, folder = roidb.columns, Path(absolute(out))
    rows = roidb.rows[shard::shards]
    paths = [columns.path(row) for row in rows]
    return generate(folder, method, str(name), paths, columns.sizes[rows], columns.decoding, threads)
