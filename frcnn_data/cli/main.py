"""Arguments, and errors without a traceback."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..core.errors import DataError, printable

_COMMANDS = {
    "demo": "draw a small dataset and run everything on it",
    "precompute": "build the roidb, the scoredb and the statistics",
    "check": "audit a dataset and its proposals",
    "propose": "generate proposals for a dataset or a folder of images",
    "recall": "measure how many objects the proposals cover",
    "show": "save pictures of batches as the network gets them",
    "report": "describe a dataset in one HTML page",
    "export": "write a dataset as COCO, YOLO, Pascal VOC or CSV",
    "evaluate": "score a file of results against a dataset",
    "bench": "measure images a second, and where the time goes",
}


def _add_data_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    out = "the folder for the proposals" if command == "propose" else "the folder for the store"
    parser.add_argument("settings", nargs="*", metavar="CONFIG key=value", help="a YAML config, and overrides")
    own_steps = "a module with steps of your own that the config names"
    parser.add_argument("--import", dest="imports", action="append", default=[], metavar="MODULE", help=own_steps)
    group = parser.add_argument_group("data, with or without a config")
    group.add_argument(
        "--annotations", action="append", help="a COCO JSON, a CSV, or a VOC, YOLO, labelme or DOTA folder"
    )
    group.add_argument("--images", action="append", help="the image folder")
    group.add_argument("--proposals", action="append", help="a proposal file or folder, or selective_search")
    group.add_argument("--split", help="such as trainval, or a slice such as 5000:")
    group.add_argument("--out", help=out)


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="frcnn-data", description="The data side of Fast R-CNN training.")
    parser.add_argument("--version", action="version", version=__version__)
    chooser = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    own = {name: chooser.add_parser(name, help=about, description=about) for name, about in _COMMANDS.items()}
    for name in list(_COMMANDS)[1:]:
        _add_data_arguments(own[name], name)
    own["demo"].add_argument("--out", default="demo", help="the folder for its files (default: %(default)s)")
    own["precompute"].add_argument("--save-proposals", metavar="FILE", help="also write train's as a detectron2 pickle")
    for name in ("check", "recall", "evaluate", "bench"):
        own[name].add_argument("--json", action="store_true", help="print JSON")
    for name in ("recall", "show", "bench"):
        own[name].add_argument("--val", action="store_true", help="use the config's validation data")
    own["propose"].add_argument(
        "--method", default="selective_search", help="or that with _quality or _tiled after it, or module:function"
    )
    own["propose"].add_argument("--name", help="needed with a function, whose results are cached by it")
    own["propose"].add_argument("--shard", type=int, help="which share of the images to do, from 0")
    own["propose"].add_argument("--shards", type=int, help="how many shares there are")
    own["propose"].add_argument("--threads", type=int, help="default: one a core")
    own["recall"].add_argument("--counts", type=int, nargs="+", metavar="N", help="numbers of proposals an image")
    own["recall"].add_argument("--plot", metavar="FILE", help="save a plot, such as recall.png")
    own["show"].add_argument("--to", default="batches", help="the folder for the pictures (default: %(default)s)")
    own["show"].add_argument("--batches", type=int, default=4, help="how many (default: %(default)s)")
    own["show"].add_argument("--ids", nargs="+", metavar="ID", help="only these images")
    own["show"].add_argument("--classes", nargs="+", metavar="NAME", help="only images that show any of these")
    own["show"].add_argument("--no-rois", action="store_true", help="leave ROIs and proposals out")
    own["report"].add_argument("--to", default="report.html", metavar="FILE", help="default: %(default)s")
    own["export"].add_argument("--format", required=True, choices=("coco", "yolo", "voc", "csv"))
    own["export"].add_argument("--to", required=True, help="a folder; or a .json or .csv file, without the pictures")
    own["export"].add_argument("--only", choices=("train", "val"), help="write one split of the config")
    own["export"].add_argument("--masks", action="store_true", help="keep segmentations, as masks=true does")
    own["export"].add_argument("--link", action="store_true", help="link to the pictures, rather than copy them")
    own["evaluate"].add_argument("--results", required=True, metavar="FILE", help="in COCO's JSON")
    own["evaluate"].add_argument("--kind", default="bbox", choices=("bbox", "segm", "keypoints"))
    own["evaluate"].add_argument("--rules", choices=("coco", "lvis", "voc07", "voc12"), help="default: coco, or lvis")
    own["evaluate"].add_argument("--max-detections", type=int, metavar="N", help="the most that count, by the rules")
    own["evaluate"].add_argument("--sigmas", type=float, nargs="+", help="the keypoints' tolerances")
    own["evaluate"].add_argument("--train", action="store_true", help="use the training data, and not validation's")
    own["bench"].add_argument("--seconds", type=float, default=5, help="how long (default: %(default)s)")
    own["bench"].add_argument("--step-ms", type=float, default=100, help="your training step (default: %(default)s)")
    return parser, own


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser, own = _parsers()
    if not words or words[0] not in own:
        parser.parse_args(words)  # prints help, the version or an error, and exits
    arguments = own[words[0]].parse_intermixed_args(words[1:])
    try:
        return int(import_module(f".{words[0]}", __package__).run(arguments) or 0)
    except (DataError, ValueError, OSError) as error:
        print(f"frcnn-data: {printable(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
