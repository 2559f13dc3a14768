import pytest
import torch
import transformers
from PIL import Image
from torch.testing import assert_close
from torchvision.transforms.functional import to_tensor

from oacbm_mm.towers import load_guidance_tower, load_text_tower, load_vision_tower, resolve

pytestmark = pytest.mark.slow
CLOSE = dict(atol=2e-3, rtol=1e-3)


@pytest.fixture
def photo():
    """Red on the left, blue on the right."""
    image = Image.new("RGB", (224, 224), "red")
    image.paste("blue", (112, 0, 224, 224))
    return image


@torch.no_grad()
def test_siglip2_matches_transformers_and_its_patches_lie_in_the_text_space(photo):
    weights, texts = resolve("google/siglip2-base-patch16-224"), ["Red", "Blue"]
    output = load_vision_tower(weights)(to_tensor(photo)[None])
    encoded = load_text_tower(weights).encode(texts)

    inputs = transformers.AutoProcessor.from_pretrained(weights.folder)(
        text=[text.lower() for text in texts],
        images=photo,
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    )
    expected = transformers.AutoModel.from_pretrained(weights.folder)(**inputs)
    assert_close(output["pooled"], expected.vision_model_output.pooler_output, **CLOSE)
    assert_close(encoded, expected.text_model_output.pooler_output, **CLOSE)

    red, blue = torch.cosine_similarity(output["patches"], encoded[..., None, None])
    assert (red - blue)[:, :7].mean() > (red - blue)[:, 7:].mean()


@torch.no_grad()
@pytest.mark.parametrize(
    "name", ["facebook/dinov2-small", "facebook/dinov2-base", "facebook/dinov2-with-registers-base"]
)
def test_dinov2_matches_transformers(photo, name):
    weights = resolve(name)
    output = load_guidance_tower(weights)(to_tensor(photo)[None])
    inputs = transformers.AutoImageProcessor.from_pretrained(weights.folder)(
        photo, do_resize=False, do_center_crop=False, return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(weights.folder)(**inputs).last_hidden_state
    first = 5 if "registers" in name else 1  # The class token, and four registers.
    assert_close(output["patches"].flatten(2).transpose(1, 2), expected[:, first:], **CLOSE)
