import ctypes
import gc
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper, parser
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.errors import UserError
from oacbm_mm.explain import inputs
from oacbm_mm.io.photos import resize_photo
from oacbm_mm.layers.blocks import as_inputs
from oacbm_mm.models.backbones.clip import CLIPBackbone
from oacbm_mm.models.checkpoints import load_model
from oacbm_mm.models.text_encoders import encoders
from oacbm_mm.towers import graphs, int8, resizing, runtimes
from tests.models.scenes import photos


def test_int8_survives_a_loud_channel_and_a_loud_token_and_cannot_overflow():
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(64, 32).eval(), torch.randn(2, 1, 50, 64)
    tokens[..., 3] += 100
    model = graphs.to_onnx(layer, tokens[0])
    int8.quantise(model, [tokens[0].numpy()])
    tokens[1, 0, 0] *= 500
    (found,) = graphs.session(model).run(None, {model.graph.input[0].name: tokens[1].numpy()})
    assert 1e-4 < np.abs(found - layer(tokens[1]).detach().numpy())[0, 1:].max() < 0.05
    arrays = map(numpy_helper.to_array, model.graph.initializer)
    (weight,) = (array.astype(int) for array in arrays if array.ndim == 2)
    assert np.abs(weight[::2] + weight[1::2]).max() * 255 < 2**15


def test_scales_and_offsets_are_folded_unless_another_node_reads_them():
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.first = torch.nn.LayerNorm(32), torch.nn.Linear(32, 32)
            self.second = torch.nn.Linear(32, 32)
            self.scale = torch.nn.Parameter(torch.randn(32))
            torch.nn.init.normal_(self.norm.bias)

        def forward(self, tokens):
            normed = self.norm(tokens)
            first = self.first(normed)
            return first * self.scale + first + normed + self.second(normed) * self.scale

    torch.manual_seed(0)
    block, tokens = Block().eval(), torch.randn(1, 50, 32)
    model = graphs.to_onnx(block, tokens)
    int8.quantise(model, [tokens.numpy()])
    (found,) = graphs.session(model).run(None, {model.graph.input[0].name: tokens.numpy()})
    assert 1e-4 < np.abs(found - block(tokens).detach().numpy()).max() < 0.1
    kinds = [node.op_type for node in model.graph.node]
    assert (kinds.count("Sub"), kinds.count("Mul")) == (0, 3)


@pytest.mark.parametrize(("cpu", "runtime"), [("AVX512", "openvino"), ("AVX2", "onnxruntime")])
def test_the_runtime_suits_the_cpu(cpu, runtime, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: cpu)
    assert runtimes.fast_runtime() == runtime
    monkeypatch.setattr(runtimes, "find_spec", lambda _: None)
    assert runtimes.fast_runtime() == "onnxruntime"


def resizer(size):
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {graphs.OPSET}]> g (float[n, 3, h, w] pixels)'
        "=> (float[n, 3, h, w] half) { half = Identity (pixels) }"
    )
    resizing.prepend_resizing(model, size)
    return model


@pytest.mark.parametrize(("torchs", "quota"), [(3, 64), (64, 3)])
def test_a_session_takes_no_more_threads_than_torch_or_the_quota(torchs, quota, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: torchs)
    monkeypatch.setattr(runtimes, "_usable_cores", lambda: quota)
    session = graphs.session(resizer((8, 8)))
    assert session.get_session_options().intra_op_num_threads == 3


@pytest.mark.parametrize(
    "size",
    [(32, 24), (50, 33), (7, 5), (1, 1), (20, 90), (37, 34), (37, 35), (32, 25), (640, 480)],
)
def test_the_graph_resizes_exactly_as_pillow_does(size):
    photos = np.random.default_rng(0).integers(0, 256, (2, size[1], size[0], 3), dtype=np.uint8)
    (found,) = graphs.session(resizer((32, 24))).run(None, {"photos": photos})
    assert np.array_equal(found, as_inputs([resize_photo(photo, (32, 24)) for photo in photos]))


def test_many_new_names_are_encoded_in_int8_and_cached_apart(tiny_towers, tmp_path, monkeypatch):
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path))
    monkeypatch.setattr(encoders, "MANY_NAMES", 5)
    exact, fast = (encoders.TowerTextEncoder(tiny_towers["siglip"], fast=x) for x in (False, True))
    names = [(f"wing: {word}",) for word in ("red", "dark blue", "barred", "long", "pointed")]
    rounded, wanted = fast.encode_ensembles(names), exact.encode_ensembles(names)
    assert torch.cdist(rounded, wanted).argmin(dim=1).tolist() == [0, 1, 2, 3, 4]
    assert F.cosine_similarity(rounded, wanted).min() > 0.99 and not torch.equal(rounded, wanted)
    assert torch.equal(fast.encode_ensembles(names[:4]), wanted[:4])


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_fast_towers_agree_and_keep_their_graphs_and_features_apart(
    runtime, tiny_towers, tmp_path, monkeypatch
):
    monkeypatch.setattr(runtimes, "fast_runtime", lambda: runtime)
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path))
    names = dict(pretrained=str(tiny_towers["siglip"]), cache=True)
    exact, fast = CLIPBackbone(**names)(photos(3)), CLIPBackbone(**names, fast=True)
    for one, other in zip(exact, fast(photos(3)), strict=True):
        assert F.cosine_similarity(one, other).min() > 0.99 and not torch.equal(one, other)
    together = fast.image.run(photos(4) / 255)["patches"]
    torch.testing.assert_close(fast.image.run(photos(4)[2:3] / 255)["patches"], together[2:3])
    assert runtime != "openvino" or sys.modules["openvino_telemetry"] is None

    assert len([*tmp_path.glob("graphs/*.onnx")]) == 1
    assert any(tmp_path.glob("graphs/*.blob")) == (runtime == "openvino")
    for file in tmp_path.glob("graphs/*"):
        start = file.read_bytes()[:100]
        file.unlink()
        file.write_bytes(start)
    again = CLIPBackbone(**names, fast=True).image.run(photos(4) / 255)["patches"]
    torch.testing.assert_close(again, together)
    monkeypatch.setattr(graphs, "to_onnx", lambda *_, **__: pytest.fail("converted again"))
    CLIPBackbone(**names, fast=True).image.run(photos(1) / 255)


@pytest.mark.skipif(sys.platform != "linux", reason="OpenVINO sets a signal stack on Linux only")
def test_dropping_fast_towers_leaves_the_signal_stack_alone(tiny_towers, monkeypatch):
    monkeypatch.setattr(runtimes, "fast_runtime", lambda: "openvino")

    def signal_stack():
        stack = (ctypes.c_size_t * 3)()
        assert ctypes.CDLL(None).sigaltstack(None, stack) == 0
        return stack[0]

    towers, stacks = [], []
    for _ in range(2):
        towers.append(CLIPBackbone(str(tiny_towers["siglip"]), fast=True))
        towers[-1](photos(1))
        stacks.append(signal_stack())
    while towers:
        towers.pop(0)
        gc.collect()
        stacks.append(signal_stack())
    assert len(set(stacks)) == 1


def test_a_fast_inferencer_saves_a_plain_checkpoint(grounder_checkpoint, tmp_path):
    inferencer = ConceptInferencer(grounder_checkpoint, fast=True)
    assert inferencer.model.grounder.text.encoder.fast
    inferencer.save(tmp_path / "saved.pth")
    grounder = load_model(tmp_path / "saved.pth")[0].grounder
    assert grounder.backbone.image.fast is None and not grounder.text.encoder.fast


def test_tuned_towers_cannot_be_fast(tiny_towers):
    with pytest.raises(UserError, match="Leave fast off"):
        CLIPBackbone(str(tiny_towers["siglip"]), tuned_blocks=1, fast=True)


@pytest.mark.parametrize("size", [(2400, 1800), (3000, 400), (300, 200)])
def test_a_reduced_decoding_gives_nearly_the_same_pixels(size, tmp_path):
    Image.fromarray(graphs.synthetic_images(1, size)[0]).save(path := tmp_path / "a.jpg")
    whole, reduced = (inputs.read_picture("a", path, (224, 224), way) for way in (False, True))
    assert reduced.frame == whole.frame
    assert np.abs(reduced.pixels.astype(int) - whole.pixels).mean() < 1
