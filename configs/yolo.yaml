# Ultralytics' recipe on COCO 2017: uint8 at 640 px, with no mosaic in the last 10 of 100 epochs.
train:
  annotations: ../data/coco/annotations/instances_train2017.json
  images: ../data/coco/train2017
  out: ../cache/yolo/train
val:
  annotations: ../data/coco/annotations/instances_val2017.json
  images: ../data/coco/val2017
  out: ../cache/yolo/val
sampler:
  type: ImageSampler
  images_per_batch: 16
  augment: {type: YoloRecipe, size: 640, epochs: 100}
  normalize: null
  keep_empty: true
  order: {type: Shuffled, group_by_orientation: false}
val_sampler:
  images_per_batch: 32
