"""Writes a roidb as COCO, YOLO, Pascal VOC or CSV."""

from typing import Literal

ExportFormat = Literal["coco", "yolo", "voc", "csv"]
