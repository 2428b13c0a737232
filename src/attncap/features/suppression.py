"""Anderson et al.'s choice of a detector's best boxes."""

import numpy as np
import torch
from torch import Tensor

_SUPPRESSION = 0.3


def best_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Rank boxes [N, 4] by their best score [N, classes] in a class that did not suppress them.

    All classes suppress at once. In each round, every class keeps its best remaining box.
    """
    from torchvision.ops import box_iou

    compatible = ~(box_iou(boxes, boxes).double() > _SUPPRESSION).numpy()
    np.fill_diagonal(compatible, False)
    # [classes, N]; -1 once a box is kept or suppressed
    remaining = scores.nan_to_num().T.contiguous().numpy()
    confidence = np.full(len(boxes), -1, remaining.dtype)
    while len(remaining):
        kept, best = remaining.argmax(1), remaining.max(1)
        np.maximum.at(confidence, kept, best)
        # A class's later boxes score no higher, so most classes can soon change nothing.
        needed = max(0, np.sort(confidence)[-count:][0])
        matters = best >= needed
        remaining = np.where(compatible[kept[matters]], remaining[matters], -1)
    order = np.argsort(-confidence, kind="stable")
    return torch.from_numpy(order[confidence[order] >= 0][:count])
