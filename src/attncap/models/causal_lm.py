"""A causal language model of transformers, on attncap's tokens and with a cache in its state.

The network reads all of a batch's tokens as one row, with no padding. Only its self-attention must
know the captions apart, and that is replaced through transformers' `AttentionInterface`.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from attncap.data.vocabulary import END, FIRST_WORD
from attncap.errors import ConfigError, InputError
from attncap.features.backbones import UNREADABLE, brief, load_pretrained
from attncap.features.hub import network_folder
from attncap.models.decoder import State
from attncap.models.ops import Groups, Tokens
from attncap.models.pretrained import Frozen

# The logit of PAD, START and UNKNOWN. Minus infinity would make label smoothing's loss infinite.
NEVER = -1e4

BeforeLayer = Callable[[int, Tensor], Tensor]


class PretrainedTokeniser:
    """Its pieces are the network's tokens in their order, less the one that ends a text."""

    def __init__(self, network: str) -> None:
        from transformers import AutoTokenizer

        try:
            self._own: Any = AutoTokenizer.from_pretrained(
                network_folder(network), local_files_only=True, trust_remote_code=False
            )
        except (*UNREADABLE, TypeError) as error:
            raise InputError(f"'{network}' has no usable tokeniser ({brief(error)})") from error
        self.end, start = self._own.eos_token_id, self._own.bos_token_id
        if self.end is None:
            raise ConfigError(f"'{network}' has no token that ends a text: is it a causal model?")
        self.start = self.end if start is None else start
        self.ids = [index for index in range(len(self._own)) if index != self.end]
        self.pieces = [piece or "" for piece in self._own.convert_ids_to_tokens(self.ids)]
        # SentencePiece adds a space at the start of a text, so each text follows a line break.
        self._lead = self._own_ids("\n")

    def _own_ids(self, text: str) -> list[int]:
        return self._own.encode(text, add_special_tokens=False, split_special_tokens=True)

    def encode(self, text: str) -> list[int]:
        ids = self._own_ids(f"\n{text}")[len(self._lead) :]
        return [index - (index > self.end) for index in ids]

    def decode(self, ids: Sequence[int]) -> str:
        own = [*self._lead, *(self.ids[index] for index in ids)]
        return self._own.decode(own, clean_up_tokenization_spaces=False).partition("\n")[2]


@dataclass(frozen=True)
class _Pass:
    captions: Groups
    visible: Tensor  # [T, past + T]: the positions that each new token attends to
    state: State
    cache: State
    before_layer: BeforeLayer


_pass: ContextVar[_Pass] = ContextVar("pass")


def _attend_by_caption(
    layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, *_: Any, **options: Any
) -> tuple[Tensor, None]:
    """From [1, heads, P, d] each, to [1, P, heads, d]."""
    now = _pass.get()
    q, k, v = (now.captions.pad(x[0].transpose(0, 1)).transpose(1, 2) for x in (q, k, v))
    keys, values = f"k{len(now.cache) // 2}", f"v{len(now.cache) // 2}"
    if keys in now.state:
        k, v = torch.cat([now.state[keys], k], 2), torch.cat([now.state[values], v], 2)
    now.cache.update({keys: k, values: v})
    # Written out, since PyTorch's fused kernel is slow for captions on a CPU. Several heads of
    # queries may share one of keys and values.
    shared = q.unflatten(1, (k.shape[1], -1)) * (options.get("scaling") or q.shape[3] ** -0.5)
    scores = (shared.flatten(2, 3) @ k.transpose(2, 3)).view(*q.shape[:3], -1)
    alpha = scores.masked_fill(~now.visible, -torch.inf).softmax(3)
    attended = (alpha.view(*k.shape[:2], -1, k.shape[2]) @ v).view(*q.shape[:3], -1)
    return now.captions.unpad(attended.transpose(1, 2))[None], None


def _before_layer(number: int, layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return _pass.get().before_layer(number, inputs[0][0])[None], *inputs[1:]


class CausalLM(Frozen):
    own_ids: Tensor

    def __init__(self, network: str) -> None:
        from transformers import AttentionInterface

        tokeniser = PretrainedTokeniser(network)
        super().__init__(load_pretrained(network, network_folder(network), "AutoModelForCausalLM"))
        own_ids = [tokeniser.start] * END + [tokeniser.end, *tokeniser.ids]
        self.register_buffer("own_ids", torch.tensor(own_ids), persistent=False)
        self.end, config = tokeniser.end, self.network.config
        # Two captions, whose tokens would be mixed up by anything but attention.
        probe = FIRST_WORD + torch.arange(6).view(2, 3)
        try:
            self.depth, self.width = config.num_hidden_layers, config.hidden_size
            expected = self._as_ours(self.network(self.own_ids[probe]).logits.flatten(0, 1))
            AttentionInterface.register("attncap", _attend_by_caption)
            self.network.set_attn_implementation("attncap")
            lists = (m for m in self.network.modules() if isinstance(m, nn.ModuleList))
            for number, layer in enumerate(next(m for m in lists if len(m) == self.depth)):
                layer.register_forward_pre_hook(partial(_before_layer, number))
            tokens = Tokens.pack(probe, 1)
            found = self(tokens, self.start(2), lambda _, x: x)[0]
            found = tokens.by_caption.pad(found).flatten(0, 1)
            torch.testing.assert_close(found.softmax(1), expected.softmax(1), rtol=1e-2, atol=1e-6)
        except Exception as error:  # each architecture has its own way to fail
            raise ConfigError(
                f"'{network}' cannot be the language model: it must be a stack of causal "
                f"self-attention layers, with transformers' AttentionInterface ({brief(error)})"
            ) from error

    def start(self, captions: int) -> State:
        return {"read": self.own_ids.new_zeros(captions, 0)}

    def forward(
        self, tokens: Tokens, state: State, before_layer: BeforeLayer
    ) -> tuple[Tensor, State]:
        """Logits and the new state. `before_layer(n, x)` may change layer n's input [P, width]."""
        captions, past = tokens.by_caption, state["read"].shape[1]
        times = torch.arange(past + captions.width, device=tokens.ids.device)
        positions = captions.unpad(times[past:].expand(captions.count, -1))
        now = _Pass(captions, times <= times[past:, None], state, {}, before_layer)
        earlier = _pass.set(now)
        try:
            ids = self.own_ids[tokens.ids]
            logits = self.network(ids[None], position_ids=positions[None], use_cache=False).logits
        finally:
            _pass.reset(earlier)
        read = torch.cat([state["read"], captions.pad(tokens.ids)], 1)
        return self._as_ours(logits[0]), now.cache | {"read": read}

    def _as_ours(self, logits: Tensor) -> Tensor:
        after = len(self.own_ids) - FIRST_WORD - self.end
        sizes = [self.end, 1, after, logits.shape[1] - self.end - 1 - after]
        before_end, end, after_end, _padding = logits.split(sizes, 1)
        return torch.cat(
            [logits.new_full((len(logits), END), NEVER), end, before_end, after_end], 1
        )
