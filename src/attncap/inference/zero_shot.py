"""A pretrained image-to-text model of transformers, as it is."""

from typing import Any

import torch
from PIL import Image

from attncap.config.variants import ZeroShotSettings
from attncap.errors import ConfigError, InputError
from attncap.features.backbones import UNREADABLE, brief, load_pretrained
from attncap.features.hub import network_folder


class ZeroShotCaptioner:
    def __init__(self, settings: ZeroShotSettings, device: torch.device) -> None:
        import transformers

        self.settings, name = settings, settings.pretrained
        folder = network_folder(name)
        safely: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
        dtype = "auto" if device.type == "cuda" else torch.float32
        self.model = load_pretrained(name, folder, "AutoModelForImageTextToText", dtype).to(device)
        try:
            self.processor: Any = transformers.AutoProcessor.from_pretrained(folder, **safely)
            self.tokeniser: Any = transformers.AutoTokenizer.from_pretrained(folder, **safely)
            if not isinstance(self.processor, transformers.ProcessorMixin):
                self.processor = transformers.AutoImageProcessor.from_pretrained(folder, **safely)
        except (*UNREADABLE, ImportError) as error:
            raise InputError(f"'{name}' has no usable processor ({brief(error)})") from error
        if settings.prompt and self.model.config.model_type == "vision-encoder-decoder":
            raise ConfigError(f"'{name}' reads only the image, so it takes no `prompt`")

    def _inputs(self, image: Image.Image) -> Any:
        text = self.settings.prompt
        if getattr(self.processor, "chat_template", None):
            content = [{"type": "image"}, {"type": "text", "text": text}]
            turns = [{"role": "user", "content": content}]
            text = self.processor.apply_chat_template(turns, add_generation_prompt=True)
        options = self.settings.processor | ({"text": text} if text else {})
        if (start := self.tokeniser.bos_token) and text.startswith(start):
            options["add_special_tokens"] = False  # the template has them already
        inputs = self.processor(images=image, return_tensors="pt", **options)
        return inputs.to(self.model.device, self.model.dtype)

    def __call__(self, image: Image.Image) -> str:
        """What the model writes after the prompt."""
        inputs, settings = self._inputs(image), self.settings
        (ids,) = self.model.generate(
            **inputs, do_sample=False, num_beams=settings.beam, max_new_tokens=settings.max_length
        )
        written, read = (
            self.tokeniser.decode(tokens, skip_special_tokens=True)
            for tokens in (ids, inputs["input_ids"][0] if "input_ids" in inputs else [])
        )
        return " ".join(written.removeprefix(read).split())
