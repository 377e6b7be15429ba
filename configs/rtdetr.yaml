# RT-DETR's recipe on COCO 2017: pixels from 0 to 1, a size for each batch, and a plain last epoch of 72.
train:
  annotations: ../data/coco/annotations/instances_train2017.json
  images: ../data/coco/train2017
  out: ../cache/rtdetr/train
val:
  annotations: ../data/coco/annotations/instances_val2017.json
  images: ../data/coco/val2017
  out: ../cache/rtdetr/val
sampler:
  type: ImageSampler
  images_per_batch: 16
  augment:
    type: RtDetrRecipe
    size: 640
    epochs: 72
    sizes: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
  normalize: unit
  order: {type: Shuffled, group_by_orientation: false}
val_sampler:
  images_per_batch: 32
