"""Ways in which a caller's tensors differ from contiguous ones of the usual rank."""

from typing import Literal, NamedTuple

import numpy as np

from ulpwatch.subjects.memory import HostArray

ViewKind = Literal["strided", "chunk", "transposed", "batched", "batch_transposed"]
ViewOutcome = Literal["right", "left to torch", "refused", "wrong shape", "wrong values"]
"""What a wrapper does with a view, from the best to the worst."""
_IN_TORCH: dict[ViewKind, str] = {
    "strided": "[..., ::2]",
    "chunk": ".chunk(2, -1)[0]",
    "transposed": ".mT",
    "batched": ".view(2, -1, cols)",
    "batch_transposed": ".view(-1, 2, cols).transpose(0, 1)",
}


class TensorView(NamedTuple):
    kind: ViewKind
    only: str | None = None  # the one input that is such a view, if the others are contiguous

    @property
    def label(self) -> str:
        return f"{self.only or 'x'}{_IN_TORCH[self.kind]}{' alone' if self.only else ''}"

    @property
    def is_batched(self) -> bool:
        return self.kind in ("batched", "batch_transposed")

    def of(self, name: str, x: HostArray) -> HostArray:
        """That input's values, with the strides of this view. Other values lie in the gaps."""
        match self.kind if self.only in (None, name) else None:
            case "strided":
                return np.stack([x, np.flip(x)], axis=-1)[..., 0]
            case "chunk":
                return np.concatenate([x, np.flip(x)], axis=-1)[..., : x.shape[-1]]
            case "transposed" if x.ndim > 1:
                return x.mT.copy().mT
            case "batch_transposed" if x.ndim > 2:
                return x.swapaxes(0, 1).copy().swapaxes(0, 1)
        return x
