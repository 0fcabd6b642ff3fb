"""A model over a data set with Ray Data, and behind HTTP with Ray Serve.

The driver compiles a bundle once, and workers get it from Ray's object store. This needs the extra
`knok-run[ray]`.
"""

from knok_run.ray._data import Predictor, map_batches
from knok_run.ray._serve import application, serve
from knok_run.ray._shared import put

__all__ = ["Predictor", "application", "map_batches", "put", "serve"]
