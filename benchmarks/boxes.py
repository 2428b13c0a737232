"""Times the choice of 36 boxes among 300 at 1,600 classes, against suppressing class by class."""

import torch
from timing import alternate
from torch import Tensor
from torchvision.ops import nms

from attncap.features.sources.detectron2 import best_boxes


def class_by_class(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    confidence = torch.full((len(boxes),), -1.0)
    for column in scores.T.contiguous():
        kept = nms(boxes, column, 0.3)
        confidence[kept] = torch.maximum(confidence[kept], column[kept])
    order = confidence.argsort(descending=True, stable=True)
    return order[confidence[order] >= 0][:count]


def compare(name: str, boxes: Tensor, logits: Tensor) -> None:
    scores = logits.softmax(1)[:, :-1]
    assert best_boxes(boxes, scores, 36).equal(class_by_class(boxes, scores, 36))
    sides = {
        "ours": lambda: best_boxes(boxes, scores, 36),
        "plain": lambda: class_by_class(boxes, scores, 36),
    }
    times = alternate(sides, torch.device("cpu"), rounds=7)
    ours, plain = (1000 * times[side]["median_s"] for side in sides)
    print(f"{name}: {ours:.1f} ms against {plain:.0f} ms, {plain / ours:.0f} times as fast")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    boxes = (torch.rand(300, 2, 2).sort(1).values * torch.tensor([800, 600])).flatten(1)
    compare("peaked scores", boxes, 4 * torch.randn(300, 1601))
    compare("flat scores", boxes, 0.01 * torch.randn(300, 1601))
    compare("a few common classes", boxes, torch.randn(300, 1601) + 3 * torch.randn(1601))
