"""Stand-in GPUs under PyTorch's real CUDA build.

The library in `source/` replaces CUDA's runtime, driver and maths libraries, and NCCL. Everything above it is
real: the caching allocator, streams and events, autograd's device threads, ProcessGroupNCCL and graphs.
Kernels compute nothing, but work keeps its order and takes time. Those times are no estimate of a real GPU's.
"""

from stepwatch.standin.build import build_library
from stepwatch.standin.cards import Card, card_of
from stepwatch.standin.errors import BuildError, MissingHeaders
from stepwatch.standin.variables import environment

__all__ = ["BuildError", "Card", "MissingHeaders", "build_library", "card_of", "environment"]
