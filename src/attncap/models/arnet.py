"""Chen et al.'s Auto-Reconstructor Network, which regularises an LSTM's transitions."""

from torch import Tensor, nn

from attncap.models.decoder import State
from attncap.models.layers import zero_state
from attncap.models.ops import Groups, Linear, Tensors, Tokens, lstm, scan


class ARNet(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.gates_input = Linear(size, 4 * size)
        self.gates_state = Linear(size, 4 * size, bias=False)
        self.reconstruct = Linear(size, size)

    def forward(self, h: Tensor, tokens: Tokens) -> Tensor:
        """For each caption, the squared error of predicting h_(t-1) after reading h_t."""
        gates_state = self.gates_state.in_loop()

        def step(now: Tensors, state: State, _: Groups) -> tuple[Tensors, State]:
            h_ar, c = lstm(now["gates"], gates_state(state["h_ar"]), state["c"])
            return {"h_ar": h_ar}, {"h_ar": h_ar, "c": c}

        start = zero_state(h, tokens.by_caption.count, h.shape[1], "h_ar", "c")
        steps, _ = scan(step, tokens, {"gates": self.gates_input(h)}, start)
        h_before, has_previous = tokens.with_previous(h)
        error = (self.reconstruct(steps["h_ar"]) - h_before).square().sum(1)
        return tokens.by_caption.total(has_previous * error)
