"""Anderson et al.'s choice of a detector's best boxes."""

import numpy as np
import torch
from torch import Tensor

_SUPPRESSION = 0.3


def best_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Rank boxes [N, 4] by their best score [N, classes] in a class that did not suppress them.

    All classes suppress at once. Each round, each keeps its best box that is left.
    """
    from torchvision.ops import box_iou

    apart = ~(box_iou(boxes, boxes).double() > _SUPPRESSION).numpy()
    np.fill_diagonal(apart, False)
    left = scores.nan_to_num().T.contiguous().numpy()  # [classes, N]; -1 once kept or suppressed
    confidence = np.full(len(boxes), -1, left.dtype)
    while len(left):
        kept, best = left.argmax(1), left.max(1)
        np.maximum.at(confidence, kept, best)
        # A class's later boxes score no higher, so most classes can soon change nothing.
        needed = max(0, np.sort(confidence)[-count:][0])
        matters = best >= needed
        left = np.where(apart[kept[matters]], left[matters], -1)
    order = np.argsort(-confidence, kind="stable")
    return torch.from_numpy(order[confidence[order] >= 0][:count])
