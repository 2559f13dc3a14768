"""Tiny random-weight checkpoints in the real formats. Each `save_*` returns its folder.

All are 32 wide, with 2 layers and a text space of width 32. Their tokenizers take any text.
"""

import json
import string
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from torch import nn
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

WIDTH = 32
SIZES = dict(hidden_size=WIDTH, num_hidden_layers=2, num_attention_heads=2)
ENCODER = dict(SIZES, intermediate_size=64)
BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())


@contextmanager
def _seeded(folder, seed):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        yield Path(folder)


def _roughen(model):
    """Move biases and norms off 0 and 1, so that a test notices when one is skipped."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model


def _write(path, value):
    path.write_text(json.dumps(value))


def _save_statistics(folder, mean, std):
    _write(folder / "preprocessor_config.json", dict(image_mean=mean, image_std=std))


def _save_tokenizer(folder, template, special, **roles):
    """Save a tokenizer of bytes and pairs of letters, and return it."""
    merges = [(a, b) for a in "Ġ" + string.ascii_lowercase for b in string.ascii_lowercase]
    words = [*special, *BYTES, *(a + b for a, b in merges)]
    backend = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(special)
    backend.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[(word, index) for index, word in enumerate(special)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_siglip(folder, seed=0, max_tokens=256, **vision):
    """Patch 16, image 64. The real limit is 64 tokens, but these tokens are shorter.

    `vision` changes the image tower's config, here and below.
    """
    vision = dict(ENCODER, image_size=64, patch_size=16) | vision
    with _seeded(folder, seed) as folder:
        roles = dict(pad_token="<pad>", eos_token="<eos>", model_input_names=["input_ids"])
        tokenizer = _save_tokenizer(folder, "$A <eos>", ["<pad>", "<eos>"], **roles)
        ids = dict(vocab_size=len(tokenizer), pad_token_id=0, bos_token_id=None, eos_token_id=1)
        config = transformers.SiglipConfig(
            text_config=dict(
                ENCODER,
                max_position_embeddings=max_tokens,
                projection_size=vision["hidden_size"],
                **ids,
            ),
            vision_config=vision,
        )
        model = _roughen(transformers.SiglipModel(config))
        # The pooled token is padding. Were it loud, all texts would come out nearly alike.
        embeddings = model.text_model.embeddings
        embeddings.token_embedding.weight[0] = 0
        embeddings.position_embedding.weight[8:] = 0
        for name, parameter in model.text_model.named_parameters():
            if name.endswith("bias"):
                parameter.zero_()
        model.save_pretrained(folder)
        _save_statistics(folder, [0.5] * 3, [0.5] * 3)
    return folder


def save_dinov2(folder, seed=0, registers=0, **vision):
    """Patch 14, image 56."""
    with _seeded(folder, seed) as folder:
        sizes = dict(SIZES, image_size=56, patch_size=14) | vision
        if registers:
            config = transformers.Dinov2WithRegistersConfig(num_register_tokens=registers, **sizes)
        else:
            config = transformers.Dinov2Config(**sizes)
        _roughen(transformers.AutoModel.from_config(config)).save_pretrained(folder)
        _save_statistics(folder, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return folder


def save_detr(folder, seed=0):
    """Six queries on timm's smallest ResNet."""
    with _seeded(folder, seed) as folder:
        sizes = dict(d_model=WIDTH, num_queries=6, backbone="test_resnet", init_std=0.2)
        for half in ("encoder", "decoder"):
            sizes |= {f"{half}_layers": 1, f"{half}_ffn_dim": 64, f"{half}_attention_heads": 2}
        transformers.DetrForObjectDetection(transformers.DetrConfig(**sizes)).save_pretrained(
            folder
        )
        _save_statistics(folder, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return folder


def _clip_config(tokenizer_size=None, max_tokens=512, text_width=WIDTH, **vision):
    ids = dict(vocab_size=tokenizer_size or 8, bos_token_id=0, eos_token_id=1, pad_token_id=1)
    return transformers.CLIPConfig(
        text_config=dict(ENCODER, max_position_embeddings=max_tokens, **ids),
        vision_config=dict(ENCODER, image_size=64, patch_size=16) | vision,
        projection_dim=text_width,
    )


def save_clip(folder, seed=0, max_tokens=512):
    """Patch 16, image 64. The real limit is 77 tokens, but here a token is one byte."""
    with _seeded(folder, seed) as folder:
        words = ["<|startoftext|>", "<|endoftext|>", *BYTES, *(byte + "</w>" for byte in BYTES)]
        vocab = {word: index for index, word in enumerate(words)}
        transformers.CLIPTokenizer(vocab=vocab, merges=[]).save_pretrained(folder)
        model = transformers.CLIPModel(_clip_config(len(words), max_tokens))
        _roughen(model).save_pretrained(folder)
        _save_statistics(folder, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)
    return folder


def save_llama(folder, seed=0, chat=True):
    """A causal language model with Llama 3's special tokens, or with no chat tokens."""
    with _seeded(folder, seed) as folder:
        special = ["<|begin_of_text|>", "<|end_of_text|>"]
        special += ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"] if chat else []
        roles = dict(bos_token=special[0], eos_token=special[1])
        tokenizer = _save_tokenizer(folder, "<|begin_of_text|> $A", special, **roles)
        ids = dict(vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=1)
        config = transformers.LlamaConfig(
            num_key_value_heads=1, initializer_range=0.1, **ENCODER, **ids
        )
        _roughen(transformers.LlamaForCausalLM(config)).save_pretrained(folder)
    return folder


def save_llm2clip(folder, seed=0, llama_width=WIDTH, text_width=WIDTH, **vision):
    """A CLIP vision tower (patch 16, image 64) and an adapter for `save_llama`'s states.

    Like the published one, it names remote code, and has no tokenizer and no preprocessing file.
    """
    with _seeded(folder, seed) as folder:
        config = _clip_config(text_width=text_width, **vision)
        state = _roughen(transformers.CLIPModel(config)).state_dict()
        state = {key: value for key, value in state.items() if not key.startswith("text")}
        layers = {"4": nn.LayerNorm(llama_width), "5": nn.Linear(llama_width, text_width)}
        for index in range(4):
            layers[f"{index}.ln"] = nn.LayerNorm(llama_width)
            layers[f"{index}.fn.0"] = nn.Linear(llama_width, 2 * llama_width)
            layers[f"{index}.fn.3"] = nn.Linear(2 * llama_width, llama_width)
        for name, layer in layers.items():
            state.update(_roughen(layer).state_dict(prefix=f"text_adapter.adaptor.{name}."))
        save_file(state, folder / "model.safetensors", metadata={"format": "pt"})
        remote = dict(
            architectures=["LLM2CLIPModel"], auto_map={"AutoModel": "modeling_clip.LLM2CLIPModel"}
        )
        _write(folder / "config.json", config.to_dict() | remote)
    return folder


def save_open_clip(folder, seed=0, siglip=False, **vision):
    """Patch 16, image 64, for `open_clip:local-dir:`. `vision` adds to the tower's config."""
    import open_clip

    with _seeded(folder, seed) as folder:
        text = dict(width=WIDTH, heads=2, layers=2, context_length=77)
        if siglip:
            roles = dict(pad_token="<pad>", eos_token="<eos>")
            tokenizer = _save_tokenizer(folder, "$A <eos>", ["<pad>", "<eos>"], **roles)
            text.update(vocab_size=len(tokenizer), hf_tokenizer_name="timm/ViT-B-16-SigLIP")
            text.update(no_causal_mask=True, proj_bias=True, pool_type="last")
            text.update(tokenizer_kwargs=dict(clean="canonicalize"))
            sizes = dict(embed_dim=WIDTH, depth=2, num_heads=2, img_size=64)
            tower = dict(timm_model_name="vit_base_patch16_siglip_224", timm_model_kwargs=sizes)
            tower.update(timm_pool="map", timm_proj="none")
        else:
            tower = dict(width=48, head_width=24, layers=2, patch_size=16)
        config = dict(embed_dim=WIDTH, vision_cfg=dict(tower, image_size=64, **vision))
        config.update(text_cfg=text, quick_gelu=not siglip)
        model = (open_clip.CustomTextCLIP if siglip else open_clip.CLIP)(**config)
        save_file(_roughen(model).state_dict(), folder / "open_clip_model.safetensors")
        saved = dict(model_cfg=dict(config, custom_text=siglip))
        saved.update(preprocess_cfg=dict(mean=[0.4, 0.5, 0.6], std=[0.3, 0.2, 0.25]))
        _write(folder / "open_clip_config.json", saved)
    return folder
