"""Which of a table's columns is what: by its usual names, or by the `columns` setting."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...core.errors import DataError, brief, require, several, suggestion
from ..reading import BoxFormat, ColumnNames, names_in


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Each role's usual headings, likeliest first, as `key_of` spells them.
_ROLES = {
    "image": _words(
        "filename file imagepath imgpath filepath path imagefile imagefilename imagename imgname fname image img images"
    ),
    "image_id": _words("imageid imgid"),
    "label": _words("class classname label labelname category categoryname classes labels objectname species cls name"),
    "label_id": _words("classid categoryid labelid classindex"),
    "width": _words("imagewidth imgwidth imgw width"),
    "height": _words("imageheight imgheight imgh height"),
    "crowd": _words("iscrowd crowd isgroupof"),
    "ignore": _words("difficult ignore"),
    "area": _words("objectarea maskarea"),
    "split": _words("split subset set"),
    "keypoints": _words("keypoints"),
    "rotated_box": _words("rotatedbox"),
    "clockwise": (),
    "anticlockwise": (),
}
_BOX_CELL = _words("bbox box boundingbox bboxes boxes")
_LEFT, _TOP = _words("xmin minx left xtl x0 x1"), _words("ymin miny top ytl y0 y1")
_RIGHT, _BOTTOM = _words("xmax maxx right xbr x2 x1"), _words("ymax maxy bottom ybr y2 y1")
_CENTRE_X, _CENTRE_Y = (_words(f"c{a} {a}c {a}center center{a} {a}centre centre{a}") for a in "xy")
_WIDTH, _HEIGHT = _words("bboxwidth boxwidth bboxw boxw w width"), _words("bboxheight boxheight bboxh boxh h height")
_ANGLE = _words("angle rotation theta")
_BOX_LAYOUTS: list[tuple[BoxFormat | None, tuple[tuple[str, ...], ...]]] = [
    ("xyxy", (_LEFT, _TOP, _RIGHT, _BOTTOM)),
    ("cxcywh", (_CENTRE_X, _CENTRE_Y, _WIDTH, _HEIGHT)),
    ("xywh", (_LEFT, _TOP, _WIDTH, _HEIGHT)),
    (None, (("x",), ("y",), _WIDTH, _HEIGHT)),  # a corner, or a centre
]
_BOX_PARTS = {key for _, sides in _BOX_LAYOUTS for keys in sides for key in keys}
_USUAL = {key for keys in _ROLES.values() for key in keys} | _BOX_PARTS | set(_BOX_CELL)
_EXAMPLES = {"image": '"photo"', "label": '"animal"', "box": '["a", "b", "c", "d"]'}
RETINANET = ("image", "x1", "y1", "x2", "y2", "class")  # keras-retinanet's, which has no header


def key_of(heading: str) -> str:
    """A heading without its case, spaces, punctuation and unit: `X min (px)` is `xmin`, and so is `bbox_xmin`."""
    key = re.sub(r"\((px|pixels?)\)|[\W_]", "", heading.casefold()) or heading
    bare = re.sub(r"^(bbox|box|bndbox)", "", key)
    return bare if bare in _BOX_PARTS and bare not in _WIDTH + _HEIGHT else key


_ROLE_OF_KEY = {key: role for role, keys in (_ROLES | {"box": _BOX_CELL}).items() for key in (key_of(role), *keys)}


def known_keys(setting: ColumnNames | None) -> set[str]:
    """Those of the headings by which a header is recognised."""
    if not isinstance(setting, Mapping):
        return _USUAL
    return _USUAL | set(map(key_of, names_in(setting)))


@dataclass(frozen=True)
class Layout:
    """Columns are given by their place."""

    roles: dict[str, int]
    box: list[int]  # four columns, one that holds all four numbers, or none
    box_formats: tuple[BoxFormat, ...]  # what the headings allow
    spare: list[int]  # those that could be the label, if it was neither found nor declined
    angle: int | None  # one that may turn the boxes, if it was neither explained nor declined

    @property
    def used(self) -> list[int]:
        return sorted({*self.roles.values(), *self.box, *self.spare, *several(self.angle)})


class _Chooser:
    """Gives each column at most one role."""

    def __init__(self, headings: Sequence[str], source: str) -> None:
        self._headings, self._source = headings, source
        self.keys = list(map(key_of, headings))
        self.free = dict.fromkeys(range(len(headings)))
        self.given: dict[str, list[int]] = {}

    def _place(self, name: str) -> int:
        places = [at for at, heading in enumerate(self._headings) if heading == name]
        places = places or [at for at, key in enumerate(self.keys) if key == key_of(name)]
        if not places:
            raise ValueError(f"columns has {name!r}, which {self._source} does not. {suggestion(name, self._headings)}")
        return places[0]

    def heed(self, role: str, names: Sequence[str]) -> None:
        """One entry of the setting. It may also be the other way round, as in pandas' `rename`."""
        known = _ROLE_OF_KEY.keys() | _BOX_PARTS
        is_as_documented = key_of(role) in known and all(key_of(name) in self.keys for name in names)
        if not is_as_documented and len(names) == 1 and key_of(role) in self.keys and key_of(names[0]) in known:
            role, names = names[0], [role]
        key, places = key_of(role), list(map(self._place, names))
        if key in _BOX_PARTS and key not in _ROLE_OF_KEY and len(places) == 1:
            self.keys = ["" if own == key else own for own in self.keys]
            self.keys[places[0]] = key
            return
        if key not in _ROLE_OF_KEY:
            raise ValueError(f"columns cannot have {role!r}. {suggestion(role, ['box', *_ROLES])}")
        counts = (0, 1, 4) if _ROLE_OF_KEY[key] == "box" else (0, 1)
        require(len(places) in counts, f"columns[{role!r}]", names, "one column; or four, for the box")
        self.given[_ROLE_OF_KEY[key]] = places
        self.take(places)

    def take(self, places: Sequence[int]) -> None:
        for place in places:
            self.free.pop(place, None)

    def find(self, keys: Sequence[str], besides: Sequence[int] = ()) -> int | None:
        for key in keys:
            places = [place for place in self.free if self.keys[place] == key and place not in besides]
            if len(places) > 1:
                names = " and ".join(repr(self._headings[place]) for place in places[:2])
                raise DataError(f"{self._source} has two columns of one name, {names}. Rename or remove one.")
            if places:
                return places[0]
        return None

    def box(self) -> tuple[list[int], tuple[BoxFormat, ...]]:
        every: tuple[BoxFormat, ...] = ("xywh", "xyxy", "cxcywh")
        given = self.given.get("box")
        for box_format, sides in _BOX_LAYOUTS:
            formats: tuple[BoxFormat, ...] = (box_format,) if box_format else ("xywh", "cxcywh")
            if given is not None:
                if len(given) == 4 and all(self.keys[place] in keys for place, keys in zip(given, sides, strict=True)):
                    return given, formats
                continue
            places: list[int] = []
            for keys in sides:
                places += several(self.find(keys, places))
            if len(places) == 4:
                return places, formats
        return (list(several(self.find(_BOX_CELL))) if given is None else given), every


def missing_column(role: str, headings: Sequence[str], source: str) -> DataError:
    advice = f'Name it, as in columns={{"{role}": {_EXAMPLES[role]}}}'
    advice += ', or set columns={"label": None} if all objects are of one class' * (role == "label")
    return DataError(
        f"{source}: no column of this table is known as the {role}: {brief(', '.join(headings), 300)}. {advice}."
    )


def layout_of(headings: Sequence[str], setting: ColumnNames | None, source: str) -> Layout:
    chooser = _Chooser(headings, source)
    for role, names in setting.items() if isinstance(setting, Mapping) else ():
        chooser.heed(role, several(names))
    box, box_formats = chooser.box()
    chooser.take(box)
    roles = {}
    for role, keys in _ROLES.items():
        places = chooser.given[role] if role in chooser.given else list(several(chooser.find(keys)))
        if places:
            roles[role] = places[0]
        chooser.take(places)
    if not {"image", "image_id"} & roles.keys():
        raise missing_column("image", headings, source)
    has_label = bool({"label", "label_id"} & roles.keys())
    if not box and "box" not in chooser.given and (chooser.free or not has_label):
        raise missing_column("box", headings, source)
    is_angle_settled = "xyxy" in box_formats[:1] or {"clockwise", "anticlockwise"} & chooser.given.keys()
    angle = None if is_angle_settled else chooser.find(_ANGLE)
    spare = [] if has_label or "label" in chooser.given else [place for place in chooser.free if chooser.keys[place]]
    return Layout(roles, box, box_formats, spare, angle)
