#!/usr/bin/env python3
"""Record what Pillow and transformers make of images.

    image_fixtures.py LLAMA_CPP

LLAMA_CPP is a source tree of llama.cpp, whose converter writes the GGUF files.

    tests/data/images                  generated files, and beside each NAME.rgb: upright, on white, and perhaps resized
    tests/data/images/grids.json       [width, height, the most tokens, rows, columns], by smart_resize
    tests/data/models/qwen3_5_vision   as in model_fixtures.py, with a placeholder among the tokens for each of IMAGES
    tests/data/models/qwen4_vision     likewise, without GGUF files
"""

import argparse
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import model_fixtures
import numpy as np
import torch
import transformers
from PIL import Image, ImageOps, PngImagePlugin
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil, smart_resize

FOLDER = model_fixtures.DATA.parent / "images"
IMAGES = ["wide.png", "tall.png"]  # the first is scaled down, and the second up
SIZES = {"shortest_edge": 512, "longest_edge": 2560}
PLACEHOLDER = 100
ORIENTATION = 0x112


def picture(width: int, height: int, channels: int = 3) -> Image.Image:
    """Waves under noise, so that every pixel and every direction differs."""
    rng = np.random.default_rng(width * height)
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x * rng.uniform(0.1, 0.5) + y * rng.uniform(-0.4, 0.4)) for _ in range(channels)]
    values = 128 + 110 * np.stack(waves, -1) + rng.normal(0, 20, (height, width, channels))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def shown(name: str) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(FOLDER / name)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def jpeg_without(marker: int, image: Image.Image) -> bytes:
    """Less the segments with that marker."""
    image.save(whole := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    kept, rest = whole.getvalue()[:2], whole.getvalue()[2:]
    while rest[1] != 0xDA:  # the scan
        size = 2 + int.from_bytes(rest[2:4], "big")
        kept += b"" if rest[1] == marker else rest[:size]
        rest = rest[size:]
    return kept + rest


def write_rarer_images() -> None:
    photo, small, exif = picture(21, 18), picture(7, 5), Image.Exif()
    exif[ORIENTATION] = 6
    photo.save(FOLDER / "turned.webp", exif=exif)
    picture(9, 8, 4).save(FOLDER / "alpha.webp", lossless=True)
    small.quantize(8).save(FOLDER / "palette.gif", transparency=2)
    for ending in "gif", "webp":
        photo.save(FOLDER / f"animated.{ending}", save_all=True, append_images=[ImageOps.mirror(photo)])
    (FOLDER / "webcam.jpg").write_bytes(jpeg_without(0xC4, photo))
    (FOLDER / "cmyk.jpg").write_bytes(jpeg_without(0xEE, picture(21, 18).convert("CMYK")))
    photo.save(FOLDER / "xmp.jpg", xmp=b'<rdf:Description tiff:Orientation="8"/>', quality=95, subsampling=0)
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "<tiff:Orientation>6</tiff:Orientation>")
    small.save(FOLDER / "xmp.png", pnginfo=notes)
    small.save(whole := io.BytesIO(), "PNG")
    (FOLDER / "endless.png").write_bytes(whole.getvalue()[:-12])


def write_images() -> None:
    small = picture(7, 5)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<" if orientation % 2 else ">"
        exif[0x10F] = "a maker, so that the orientation is not the first entry"
        exif[ORIENTATION] = orientation
        small.save(FOLDER / f"orientation_{orientation}.png", exif=exif)
    exif[ORIENTATION] = 6
    picture(21, 18).save(FOLDER / "turned.jpg", exif=exif, quality=95, subsampling=0)
    picture(21, 18).save(FOLDER / "progressive.jpg", progressive=True, quality=95, subsampling=0)
    picture(21, 18).convert("L").save(FOLDER / "grey.jpg")
    picture(9, 8, 4).save(FOLDER / "alpha.png")
    small.quantize(8).save(FOLDER / "palette.png", transparency=2)
    write_rarer_images()
    for file in sorted(FOLDER.iterdir()):
        (FOLDER / f"{file.name}.rgb").write_bytes(shown(file.name).tobytes())

    picture(90, 50).save(FOLDER / "wide.png")
    picture(11, 19).save(FOLDER / "tall.png")
    for width, height in (24, 16), (96, 8):
        resized = shown("wide.png").resize((width, height), Image.Resampling.BICUBIC)
        (FOLDER / f"wide_{width}x{height}.rgb").write_bytes(resized.tobytes())
    for ending in "bmp", "tiff":
        small.save(FOLDER / f"other.{ending}")


def write_grids() -> None:
    sizes = [(1, 1), (15, 900), (100, 60), (272, 304), (336, 400), (640, 480), (1920, 1080), (4032, 3024), (8000, 41)]
    rows = []
    for width, height in sizes:
        for tokens in 256, 1024, 16384:
            fitted = smart_resize(height, width, 32, 65536, tokens * 32 * 32)
            rows.append(json.dumps([width, height, tokens, fitted[0] // 32, fitted[1] // 32]))
    (FOLDER / "grids.json").write_text("[" + ",\n ".join(rows) + "]\n")


def vision_config() -> model_fixtures.Config:
    rope = {"rope_type": "default", "rope_theta": 100, "partial_rotary_factor": 0.5, "mrope_interleaved": True}
    text = model_fixtures.hybrid(
        "qwen3_5_text",
        layer_types=["linear_attention", "full_attention"],
        rope_parameters=rope | {"mrope_section": [4, 2, 2]},
    )
    tower = {"depth": 2, "hidden_size": 40, "intermediate_size": 52, "num_heads": 2, "num_position_embeddings": 25}
    tower |= {"patch_size": 4, "spatial_merge_size": 2, "temporal_patch_size": 2, "out_hidden_size": 42}
    config = model_fixtures.multimodal(text, vision_config=tower, image_token_id=PLACEHOLDER)
    return {"architectures": ["Qwen3_5ForConditionalGeneration"]} | config


def qwen4_vision_config() -> model_fixtures.Config:
    """Its n-grams hash the placeholder, and its indexer's keys turn by the position of their block's first cell."""
    like = vision_config()
    own = {key: like["text_config"][key] for key in ("rope_parameters", "vocab_size")}
    own |= {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "eos_token_id": 7}
    own |= {"shared_expert_intermediate_size": 8, "ple_layer_ids": [1], "ple_embed_dim": 32, "indexer_n_heads": 16}
    text = model_fixtures.qwen4("qwen4_exp_text", "df", **own, ngram_vocab_size_base=20, split_ngram_parts=2)
    return like | {
        "architectures": ["Qwen4ExpForConditionalGeneration"],
        "model_type": "qwen4_exp",
        "text_config": text,
    }


def distribution(name: str, shape: list[int], model_type: str) -> tuple[float, float]:
    if "visual" in name and "norm" in name and name.endswith("weight"):
        return 1, 0.5
    if name.endswith("pos_embed.weight"):
        return 0, 1
    if name.endswith(("patch_embed.proj.weight", "merger.linear_fc2.weight")):
        return 0, 0.25
    if name.endswith(("attn.qkv.weight", "attn.proj.weight")):
        return 0, 0.5  # attention that is sharp enough for positions to matter
    return model_fixtures.distribution(name, shape, model_type)


def convert(checkpoint: Path, out: Path, model_class: str) -> None:
    import conversion
    import gguf

    text_class = conversion.get_model_class(model_class)
    text_class.no_mtp = True
    text = text_class(checkpoint, gguf.LlamaFileType.MOSTLY_BF16, out / "model.gguf")
    text.set_vocab = lambda: text.gguf_writer.add_token_list([*map(str, range(PLACEHOLDER)), "<|image_pad|>"])
    tower = conversion.get_model_class(model_class, mmproj=True)(
        checkpoint, gguf.LlamaFileType.MOSTLY_BF16, out / "mmproj-BF16.gguf"
    )
    tower.gguf_writer.add_vision_min_pixels(SIZES["shortest_edge"])  # it writes these only for some models
    tower.gguf_writer.add_vision_max_pixels(SIZES["longest_edge"])
    for converter in text, tower:
        converter.model_name = out.name
        converter.write()


@torch.no_grad()
def write_model(config: model_fixtures.Config, out: Path, work: Path) -> None:
    settings = {"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2}
    processing = {"size": SIZES, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.5, 0.25, 0.75]}
    for folder in out, work:
        (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
        (folder / "preprocessor_config.json").write_text(json.dumps(settings | processing) + "\n")
    fixture = model_fixtures.Fixture(config["architectures"][0], config)
    shapes, integers = model_fixtures.stored_tensors(fixture, work)
    recipes = {name: (*distribution(name, s, config["model_type"]), s) for name, s in shapes.items()}
    model_fixtures.save_weights(recipes, integers, work)
    model = getattr(transformers, fixture.model_class).from_pretrained(
        work, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )

    inputs = Qwen2VLImageProcessorPil.from_pretrained(work)([shown(name) for name in IMAGES], return_tensors="pt")
    print("grids of patches:", inputs["image_grid_thw"].tolist())
    tokens = np.random.default_rng(0).integers(PLACEHOLDER, size=40)
    tokens[[5, 20]] = PLACEHOLDER
    repeats = np.ones_like(tokens)
    repeats[tokens == PLACEHOLDER] = inputs["image_grid_thw"].prod(-1) // 4
    expanded = torch.from_numpy(tokens.repeat(repeats))[None]
    logits = model(expanded, mm_token_type_ids=(expanded == PLACEHOLDER).int(), use_cache=False, **inputs).logits[0]
    logits.numpy().astype("<f4").tofile(out / "logits.f32")
    model_fixtures.write_manifest(tokens.tolist(), recipes, integers, out)
    if config["model_type"] == "qwen3_5":
        convert(work, out, fixture.model_class)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("llama_cpp", type=Path)
    llama_cpp = parser.parse_args().llama_cpp
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    models = {"qwen3_5_vision": vision_config(), "qwen4_vision": qwen4_vision_config()}
    for folder in FOLDER, *(model_fixtures.DATA / name for name in models):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    write_images()
    write_grids()
    for name, config in models.items():
        with tempfile.TemporaryDirectory() as work:
            write_model(config, model_fixtures.DATA / name, Path(work))


if __name__ == "__main__":
    main()
