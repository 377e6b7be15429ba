"""`make_batch` and `make_batches`: the loader's batches, for pictures that are in no roidb."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from functools import lru_cache
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from ..annotations.table import ImageId
from ..core.description import Describes, description_of
from ..core.errors import require, require_choice, require_int
from ..core.files import stem
from ..core.nested import as_numpy
from ..geometry.instances import Proposals
from ..images.given import Given, decoding_like, image_of
from ..images.image import Decoded, Image, ImageFile
from ..proposals.generate import Method
from ..proposals.methods import METHODS, method_named
from ..proposals.table import convert, is_pair
from ..roidb.columns import TOP_N
from ..roidb.scoredb import Ranking, best_of
from ..samplers import assembly
from ..samplers.batches import ImageBatch
from ..samplers.preparation import Preparation
from ..sources.sources import Sources
from ..transforms.scene import Scene
from ..transforms.window import window_of
from .loader import Device, Dtype

if TYPE_CHECKING:
    import torch

    from .device import Delivery

GivenProposals = ArrayLike | tuple[ArrayLike, ArrayLike]  # boxes [N, 4] or [N, 5]; or boxes and scores


class _Item(NamedTuple):
    scene: Scene
    place: int  # of its image among those given
    image_id: ImageId
    original_size: tuple[int, int]


@lru_cache(4)
def _delivery(device: "torch.device", dtype: "torch.dtype") -> "Delivery":
    """Kept between calls for its recycled memory, as fresh pages would double the time."""
    from .device import delivery_to

    return delivery_to(device, dtype, channels_last=False, workers=0)


class _Maker:
    def __init__(self, like: Describes | Mapping[str, Any], proposals: object, device: Device, dtype: Dtype) -> None:
        from .device import checked_device, checked_dtype, numbered

        self._model = model = description_of(like)
        require({"scales", "normalize"} <= set(model), "like", like, "a detection sampler, or its describe()")
        self._preparation = Preparation.like(model)
        self._decoding = decoding_like(model)
        self._delivery = _delivery(numbered(checked_device(device)), checked_dtype(dtype))
        self._sources = Sources()
        self._paths: dict[str, str] = {}  # by id
        if isinstance(proposals, str):
            require_choice("proposals", proposals, METHODS)
            proposals = method_named(proposals)
        self._method: Method | None = proposals if callable(proposals) else None
        self._has_proposals = proposals is not None

    def _proposals(self, image: Image, given: object, key: str) -> Proposals:
        found = self._method(image.decode().pixels.copy()) if self._method else given
        try:
            entry = convert(*found) if is_pair(found) else convert(found, None)
        except ValueError as error:
            raise ValueError(f"The proposals for {key} are unusable: {error}.") from None
        top_n = self._model.get("top_n", TOP_N) if self._method else None
        best = best_of(entry, image.size, Ranking(top_n, float(self._model.get("min_proposal_area", 0))))
        return Proposals.of(best.boxes, *image.size, best.scores, np.arange(len(best.boxes)))

    def _own_id(self, given: Given, place: int) -> ImageId:
        """Results of one id would be merged, and ids are compared as text. So a second claim to one gets another."""
        if isinstance(given, str | os.PathLike):
            path = os.fspath(given)
            is_free = self._paths.setdefault(stem(path), path) == path
            return stem(path) if is_free else path
        return place if self._paths.setdefault(str(place), "") == "" else f"images[{place}]"

    def items(self, given: Given, place: int, image_id: ImageId | None, proposals: object) -> Iterator[_Item]:
        tiles, key = self._preparation.tiles, f"images[{place}]"
        image = image_of(given, key, self._decoding, self._sources)
        if tiles and not (isinstance(image, ImageFile) and image.tiled_tiff()):
            image = Decoded(image.decode().pixels)  # once for all its tiles
        scene, (width, height) = Scene.of(image), image.size
        if self._has_proposals:
            scene = scene.replace(proposals=self._proposals(image, proposals, key))
        image_id = self._own_id(given, place) if image_id is None else as_numpy(image_id).item()
        whole = window_of(scene, (0, 0, width, height)).replace(tile=None)
        for part in tiles.all_of(scene) if tiles else [whole]:
            yield _Item(self._preparation.resized(part), place, image_id, (height, width))

    def batch(self, items: Sequence[_Item]) -> ImageBatch:
        scenes, places, ids, sizes = map(list, zip(*items, strict=True))
        allocate = self._delivery.allocator()
        base = assembly.detection_batch(scenes, assembly.Origins(places, ids, sizes), self._preparation, allocate)
        batch = assembly.image_batch(base, scenes, list(ids), list(self._model.get("category_ids", [None])))
        batch = assembly.proposal_batch(batch, scenes) if self._has_proposals else batch
        return cast(ImageBatch, self._delivery.receive(self._delivery.send(batch, allocate)))


def _with_entries(images: Iterable[Given], values: object, key: str) -> Iterator[Any]:
    """The entry of `values` for each image in turn, or None for each. `images` is only measured, if it can be."""
    if values is None:
        yield from repeat(None)
    entries = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    count = len(images) if isinstance(images, Sized) else len(entries)
    require(len(entries) == count, key, values, f"a list with an entry for each of the {count} images")
    yield from entries
    raise ValueError(f"{key} has only {count} entries, and there are more images.")


def _is_one_image(images: object) -> bool:
    is_file = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    return is_file or not isinstance(images, Iterable) or getattr(images, "ndim", 0) in (2, 3)


def _dimensions(value: Any) -> int:
    return 1 + _dimensions(value[0]) if isinstance(value, list | tuple) and value else getattr(value, "ndim", 0)


def _as_list(value: object, dimensions: int) -> object:
    """What was given for a lone image, which has so many `dimensions` unless it is in a list already."""
    is_listed = isinstance(value, list | tuple | np.ndarray) and len(value) == 1
    if value is None or (is_listed and _dimensions(value[0]) >= dimensions):  # type: ignore[index]
        return value
    return [value]


def make_batches(
    images: Given | Iterable[Given],
    like: Describes | Mapping[str, Any],
    proposals: str | Method | GivenProposals | Sequence[GivenProposals] | None = None,
    *,
    images_per_batch: int | None = 2,
    image_ids: ImageId | Sequence[ImageId] | None = None,
    device: Device = "cpu",
    dtype: Dtype = "float32",
) -> Iterator[ImageBatch]:
    """As `make_batch`, which describes the rest, with so many images or tiles in each batch. None puts all in one.

    `images` are taken as they are needed, so they may be the frames of a video.
    """
    maker = _Maker(like, proposals, device, dtype)
    size = None if images_per_batch is None else require_int("images_per_batch", images_per_batch)
    own_boxes: object = None if isinstance(proposals, str) or callable(proposals) else proposals
    own_ids: object = image_ids
    if _is_one_image(images):
        images, own_ids, own_boxes = [cast(Given, images)], _as_list(own_ids, 0), _as_list(own_boxes, 2)
    images = cast(Iterable[Given], images)
    ids, boxes = _with_entries(images, own_ids, "image_ids"), _with_entries(images, own_boxes, "proposals")
    items = (item for place, image in enumerate(images) for item in maker.items(image, place, next(ids), next(boxes)))
    return map(maker.batch, iter(lambda: list(islice(items, size)), []))


def make_batch(
    images: Given | Iterable[Given],
    like: Describes | Mapping[str, Any],
    proposals: str | Method | GivenProposals | Sequence[GivenProposals] | None = None,
    *,
    image_ids: ImageId | Sequence[ImageId] | None = None,
    device: Device = "cpu",
    dtype: Dtype = "float32",
) -> ImageBatch:
    """The batch that a validation loader would give for these pictures: for a file, the same bytes.

    With `proposals` it is a `ProposalBatch`. If `like` has tiles, it holds all of them; `make_batches` gives a few
    at a time.

    Args:
        images: one, or a list. Each is a path or URL, an open file or its bytes, a Pillow image, or an RGB uint8
            array or tensor [H, W, 3] or [3, H, W].
        like: the training sampler, or its saved `describe()`.
        proposals: a method's name, such as "selective_search", or a function as `generate_proposals` takes, of whose
            boxes the training set's `top_n` are kept. Or, for each image, boxes [N, 4] in its own pixels, with
            any scores as a fifth column or as the second of a tuple. They are clipped and sorted as a store's are.
        image_ids: for `coco_results`. By default a file has its name without the suffix, or its path if that
            is taken; the others have their place.
        device: where the tensors are delivered.
        dtype: of normalised images.
    """
    batches = make_batches(
        images, like, proposals, images_per_batch=None, image_ids=image_ids, device=device, dtype=dtype
    )
    batch = next(batches, None)
    require(batch is not None, "images", images, "at least one image")
    return cast(ImageBatch, batch)
