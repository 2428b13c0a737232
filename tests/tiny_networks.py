"""Language models and captioners of transformers, of a few kilobytes."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

TEXT = ["a red wall", "a green wall", " a blue ball lies on grass", "two dogs run"]
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
CHAT = "{% for part in messages[0].content %}{{ part.get('text', '<image>') }}{% endfor %} Answer:"


def tokeniser(end_first=True):
    """So few merges that most words take several pieces."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    first = ["<end>"] if end_first else []
    bpe.train_from_iterator(
        TEXT, trainers.BpeTrainer(vocab_size=272, special_tokens=first, **options)
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<end>", bos_token="<end>")


def _saved(folder, build, *parts, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        for part in (build(), *parts):
            part.save_pretrained(folder)
    return str(folder)


def _text_config(kind, tokens):
    ids = {"vocab_size": len(tokens), "initializer_range": 0.2}
    ids |= dict.fromkeys(["bos_token_id", "eos_token_id"], tokens.eos_token_id)
    if kind == "gpt2":
        return hf.GPT2Config(n_embd=32, n_layer=3, n_head=4, **ids)
    ids |= SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2}
    if kind == "lfm2":  # its convolutions mix neighbouring tokens
        return hf.Lfm2Config(layer_types=["conv", "full_attention", "conv"], **ids)
    return hf.LlamaConfig(**ids)


def language_model(folder, kind="llama", seed=0, texts=()):
    """As in the real ones, the token that ends a text is GPT-2's last, and the others' first."""
    tokens = tokeniser(end_first=kind != "gpt2")
    config = _text_config(kind, tokens)

    def pretrained():
        network = hf.AutoModelForCausalLM.from_config(config)
        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        for text in texts * 15:
            ids = torch.tensor([tokens.encode(f"<end> {text}<end>")])
            optimiser.zero_grad()
            network(ids, labels=ids).loss.backward()
            optimiser.step()
        return network

    return _saved(folder, pretrained, tokens, seed=seed)


def captioner(folder, kind="chat"):
    tokens = tokeniser()
    vision = SIZES | {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
    if kind == "encoder-decoder":
        config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
            hf.ViTConfig(**vision), _text_config("gpt2", tokens), decoder_start_token_id=0
        )
        pixels = hf.ViTImageProcessor(size={"height": 8, "width": 8})
        return _saved(folder, lambda: hf.VisionEncoderDecoderModel(config), tokens, pixels)
    tokens.add_tokens(["<image>"], special_tokens=True)
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**vision),
        text_config=_text_config("llama", tokens),
        image_token_index=len(tokens) - 1,
        initializer_range=0.2,
    )
    pixels = hf.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    processor = hf.LlavaProcessor(pixels, tokens, patch_size=4, chat_template=CHAT)
    return _saved(folder, lambda: hf.LlavaForConditionalGeneration(config), processor)
