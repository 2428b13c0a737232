"""Networks from the hub, which a server on loopback stands in for."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import transformers
from huggingface_hub import constants

from attncap.config.features import GridSettings
from attncap.errors import InputError
from attncap.features.backbones import load_transformers
from attncap.features.hub import transformers_folder
from attncap.features.provenance import identify
from attncap.util.digests import file_digest


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, _, repository, _, _, name = self.path.split("/")
        file = self.server.folder / name
        refusals = {"gated": (401, "GatedRepo"), "private": (401, "RepoNotFound")}
        status, error = refusals.get(
            repository, (200, "") if file.exists() else (404, "EntryNotFound")
        )
        self.body = b"" if error else file.read_bytes()
        self.send_response(status)
        self.send_header("X-Error-Code", error)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha256(self.body).hexdigest())
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The folder that the hub serves."""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, address = tmp_path / "published", f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.folder
        server.shutdown()


@pytest.mark.parametrize(
    ("network", "advice"),
    [("lab/gated", r"gated: ask for access at \S+/lab/gated"), ("lab/private", "if it is private")],
)
def test_a_refusal_says_how_to_log_in(network, advice, published):
    with pytest.raises(InputError, match=f"{advice}.*hf auth login"):
        transformers_folder(network)


def test_a_sharded_network_is_fetched_whole_and_counts_by_every_shard(published):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    original = transformers.Dinov2Model(transformers.Dinov2Config(**sizes))
    original.save_pretrained(published, max_shard_size="2KB")
    (published / "preprocessor_config.json").write_text('{"do_normalize": false}')
    *_, _, last = sorted(published.glob("*.safetensors"))

    loaded, _ = load_transformers("lab/sharded", 28)
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), atol=0, rtol=0)

    settings = GridSettings(source="transformers", network=str(published))
    before = identify(settings)[0]
    last.write_bytes(b"other weights")
    assert identify(settings)[0] != before
    (published / "model.safetensors.index.json").write_text("{}")
    with pytest.raises(InputError, match="no weight_map"):
        identify(settings)


@pytest.mark.parametrize("is_shared", [False, True])
def test_cached_weights_get_their_contents_digest_without_being_read(
    is_shared, tmp_path, monkeypatch
):
    (plain := tmp_path / "plain").write_bytes(b"weights")
    expected, sha256 = file_digest(plain), hashlib.sha256(b"weights").hexdigest()
    blob = tmp_path / "models--lab--net" / "blobs" / sha256
    snapshot = blob.parents[1] / "snapshots" / ("a" * 40) / "model.safetensors"
    shared = tmp_path / "blobs" / "bb" / ("b" * 64)  # Xet's hash is not SHA-256
    for path in (blob, snapshot, shared):
        path.parent.mkdir(parents=True)
    snapshot.symlink_to(f"../../blobs/{sha256}")
    plain.rename(shared if is_shared else blob)
    if is_shared:
        blob.symlink_to(f"../../blobs/bb/{shared.name}")
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("it was read"))
    assert file_digest(snapshot) == expected
