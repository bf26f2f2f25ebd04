"""Getting a model onto this machine, from a stand-in hub."""

import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gguf
import huggingface_hub
import numpy as np
import psutil
import pytest

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Progress
from selfcorrect.llm.embedded import selection
from selfcorrect.llm.embedded.cache import ensure_downloaded
from selfcorrect.llm.embedded.download import choose_gguf
from selfcorrect.llm.embedded.selection import obtain_models
from selfcorrect.llm.errors import ModelUnavailable
from selfcorrect.llm.model_spec import AutoModel, HubModel
from selfcorrect_sandboxes.cancellation import Cancelled
from tests.llm import tiny_llama
from tests.support.cancelling import cancelled_when

MODEL = HubModel("org/name")
SPLIT = ["Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", "Q4_K_M/m-Q4_K_M-00002-of-00002.gguf"]


@pytest.fixture
def get(user, capfd):
    yield lambda model=MODEL, offline=False: ensure_downloaded(model, offline, user.events.append)
    assert capfd.readouterr() == ("", "")


def default_model(user):
    return next(obtain_models(AutoModel(), offline=False, emit=user.events.append))


def kept(store):
    return sorted(path.name for path in store.rglob("*") if path.is_file() and path.suffix != ".lock")


@pytest.mark.parametrize(
    ("files", "wanted", "chosen"),
    [
        (["m-q2_k.gguf", "m-q4_k_m.gguf", "m-q8_0.gguf", "README.md"], None, ["m-q4_k_m.gguf"]),
        ([*SPLIT, "m.Q8_0.gguf"], None, SPLIT),
        ([*SPLIT, "m.Q4_K_M.gguf"], None, ["m.Q4_K_M.gguf"]),
        ([SPLIT[0], "m.Q8_0.gguf"], None, ["m.Q8_0.gguf"]),
        (["mmproj-F16.gguf", "model.gguf"], None, ["model.gguf"]),
        (["m-BF16.gguf", "model-F16.gguf"], "F16", ["model-F16.gguf"]),
        (["m-Q4_0_4_4.gguf"], "Q4_0", []),
    ],
)
def test_choice_of_file(files, wanted, chosen):
    assert choose_gguf(files, wanted) == chosen


@pytest.mark.slow
def test_a_split_model_is_downloaded_once_with_its_size_and_place_said(hub_for_child, store, get, user):
    hub = hub_for_child
    hub.repos["org/name"] = dict.fromkeys([*SPLIT, "m-Q8_0.gguf"], b"GGUF" + bytes(999_996))
    path = get()
    assert path.name == "m-Q4_K_M-00001-of-00002.gguf"
    assert len(kept(store)) == 2
    assert user.notices == [f"Downloading org/name (2 MB), once, into {store}"]
    assert Progress(f"Downloading {SPLIT[1]}", 10**6, 10**6) in user.events
    assert all("org/name" in page for page in hub.paths)
    hub.paths.clear()
    assert get() == get(offline=True) == path
    assert not hub.paths


@pytest.mark.slow
def test_a_refusal_reaches_the_user_from_the_child(hub_for_child, get):
    with pytest.raises(ModelUnavailable, match=r"refuses org/name \(HTTP 403\)"):
        get()


@pytest.mark.slow
def test_a_stalled_download_is_cancelled_and_leaves_nothing(hub_for_child, store, get):
    hub_for_child.repos["org/name"], hub_for_child.stalls = {"m.gguf": b"GGUF"}, True
    before = set(psutil.Process().children())
    with cancelled_when(lambda: hub_for_child.downloads), pytest.raises(Cancelled):
        get()
    assert (kept(store), set(psutil.Process().children()) - before) == ([], set())


def test_two_runs_share_one_download(hub, get):
    hub.repos["org/name"] = {"m.gguf": b"GGUF"}
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(get, [MODEL] * 3))) == 1
    assert hub.downloads == ["m.gguf"]


@pytest.mark.parametrize(("gigabytes", "size"), [(2, "-1B"), (4, "-2B"), (8, "-4B"), (32, "-9B"), (48, "-35B")])
def test_the_default_is_sized_to_the_memory(hub, user, monkeypatch, gigabytes, size):
    monkeypatch.setattr(selection, "total_memory", lambda: gigabytes * 2**30)
    hub.repos = {model.repo: {"m.gguf": b"GGUF"} for model in selection.DEFAULT_MODELS}
    assert size in default_model(user)[0].repo
    assert hub.downloads == ["m.gguf"]


def test_a_default_that_the_disk_cannot_hold_gives_way(hub, user, monkeypatch):
    monkeypatch.setattr(selection, "total_memory", lambda: 8 * 2**30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    hub.repos = {"unsloth/Qwen3.5-4B-GGUF": {"m.gguf": b"GGUF" * 9}}
    with pytest.raises(EnvironmentFailure, match="Free some space"):
        default_model(user)
    hub.repos["openbmb/MiniCPM5-2B-GGUF"] = {"m.gguf": b"GGUF"}
    assert "MiniCPM5-2B" in default_model(user)[0].repo


def test_an_earlier_releases_default_is_used_but_never_downloaded(hub, get, user):
    earlier = HubModel("Qwen/Qwen2.5-Coder-0.5B-Instruct-GGUF")
    hub.repos[earlier.repo] = {"m.gguf": b"GGUF"}
    with pytest.raises(EnvironmentFailure, match="refuses the download"):
        default_model(user)
    path = get(earlier)
    hub.paths.clear()
    assert (default_model(user), hub.paths) == ((earlier, path), [])


def test_a_refused_default_falls_back_and_is_not_asked_for_again(hub, store, user):
    fallback = HubModel(selection.DEFAULT_MODELS[-1].repo)
    hub.repos[fallback.repo] = tiny_llama.repository()
    model, path = default_model(user)
    assert (model, kept(store)) == (fallback, [path.name])
    assert f"refuses {selection.candidate_models(AutoModel())[0].repo}" in user.notices[0]
    hub.paths.clear()
    assert default_model(user) == (model, path)
    assert not hub.paths


def test_no_default_to_be_had(hub, user):
    with pytest.raises(EnvironmentFailure, match="--offline forbids"):
        user.ask(offline=True)
    assert not hub.paths
    with pytest.raises(EnvironmentFailure, match="refuses the download"):
        user.ask()


@pytest.mark.parametrize("files", [tiny_llama.repository(), {"m.gguf": b"GGUF"}])
def test_what_the_user_already_has_is_used_and_kept(hub, get, files):
    hub.repos["org/name"] = files
    with huggingface_hub.utils.disable_progress_bars():
        theirs = [huggingface_hub.hf_hub_download("org/name", name) for name in files]
    hub.paths.clear()
    assert get(offline=True).read_bytes().startswith(b"GGUF")
    assert not hub.paths
    for path, data in zip(theirs, files.values(), strict=True):
        with open(path, "rb") as stream:
            assert stream.read() == data


def test_conversion_keeps_the_weights_and_reorders_the_rotated_ones(hub, get):
    hub.repos["org/name"] = tiny_llama.repository()
    source = tiny_llama.weights()
    for quantisation, tolerance in {"F16": 0, "Q8_0": 0.01, "Q4_0": 0.13}.items():
        tensors = gguf.GGUFReader(get(HubModel("org/name", quantisation))).tensors
        converted = {tensor.name: gguf.quants.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}
        assert len(converted) == len(source)
        head = [row for pair in zip(range(16), range(16, 32), strict=True) for row in pair]
        for name, rows in {"q": head + [32 + row for row in head], "k": head, "v": list(range(32))}.items():
            expected = source[f"model.layers.0.self_attn.{name}_proj.weight"][rows]
            np.testing.assert_allclose(converted[f"blk.0.attn_{name}.weight"], expected, atol=tolerance)


def test_smollm3_is_converted_with_its_template_tokenizer_and_sampling(hub, get):
    hub.repos["org/name"] = tiny_llama.smollm3_repository()
    fields = gguf.GGUFReader(get()).fields
    keys = ("general.architecture", "tokenizer.ggml.pre", "tokenizer.chat_template", "general.sampling.temp")
    assert [fields[key].contents() for key in keys] == ["smollm3", "llama-bpe", tiny_llama.THINKING_TEMPLATE, 0.5]


@pytest.mark.parametrize(
    ("files", "error", "words"),
    [
        (404, UsageError, "Check the name"),
        (400, EnvironmentFailure, "try again"),
        ({"README.md": b"?"}, UsageError, "no GGUF file"),
        ({"m.gguf": b"<html>"}, UsageError, "not a GGUF"),
        (tiny_llama.repository(model_type="bert"), UsageError, "architecture is 'bert'"),
        (tiny_llama.repository(rope_scaling={"rope_type": "llama3"}), UsageError, "scaled positions"),
        (tiny_llama.repository(model_type="smollm3", no_rope_layers=[0]), UsageError, "every fourth layer"),
        (tiny_llama.smollm3_repository(split=r"\s+"), UsageError, "only tokenizers like"),
        (tiny_llama.repository() | {"config.json": b"{"}, UsageError, "malformed"),
    ],
)
def test_an_unusable_repository_costs_no_weights_and_leaves_nothing(hub, store, get, files, error, words):
    hub.repos["org/name"] = files
    with pytest.raises(error, match=words):
        get()
    assert not kept(store)
    assert not [name for name in hub.downloads if name.endswith(".safetensors")]


def test_a_full_disk_is_noticed_first(hub, get, monkeypatch):
    hub.repos["org/name"] = {"m.gguf": b"GGUF" * 10**6}
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(EnvironmentFailure, match=r"needs 4 MB, and 1 MB is free\. Free some space"):
        get()
    assert not hub.downloads


def test_a_disk_that_fills_up_leaves_no_half_model(hub, store, get, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    hub.repos["org/name"] = tiny_llama.repository()
    monkeypatch.setattr(gguf.GGUFWriter, "write_tensor_data", full)
    with pytest.raises(EnvironmentFailure, match="Free some space"):
        get()
    assert not kept(store)
