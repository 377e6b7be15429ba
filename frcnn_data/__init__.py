"""The data side of Fast R-CNN training for PyTorch.

`build_roidb` reads annotations and proposals into a store, a sampler such as `RoiSampler` says what a batch holds,
and `Loader` delivers the batches. Public names are listed in `__init__.pyi`, and imported on first use.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
