"""Write a model with random weights for a shape in bench/shapes, as a folder and as llama.cpp's converter writes it.

OUTPUT/SHAPE is the folder, and OUTPUT/SHAPE-Q8_0.gguf the file. gpt-oss also gets SHAPE-MXFP4, as both, with experts in
the form in which they are published. It needs torch and transformers 5.
"""

import argparse
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

Tensors = dict[str, torch.Tensor]
BLOCK = 1_000_003  # A prime, so that rows differ although the values repeat.


def tiled(block: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    start = int(torch.randint(BLOCK, ()))
    return block.roll(start).repeat(shape.numel() // BLOCK + 1)[: shape.numel()].reshape(shape)


def random_tensors(model: torch.nn.Module, model_type: str) -> Tensors:
    block = (torch.randn(BLOCK) * 0.02).bfloat16()
    tensors = {}
    for name, tensor in model.state_dict().items():
        gain = "norm" in name and (model_type != "qwen3_5_text" or "linear_attn" in name)  # The others add the one.
        tensors[name] = torch.ones(tensor.shape, dtype=torch.bfloat16) if gain else tiled(block, tensor.shape)
        if name.endswith("embed_tokens.weight"):
            tensors[name] *= 64  # So that a token, and not what all have in common, chooses the experts.
        if name.endswith("A_log"):
            tensors[name] -= 3  # Or a state would forget within a few tokens.
    for name in [name for name in tensors if model_type == "deepseek_v2" and ".experts." in name]:
        block_name, stack = name.rsplit(".", 1)
        modules = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
        for expert, matrix in enumerate(tensors.pop(name)):
            for module, part in zip(modules, matrix.chunk(len(modules)), strict=True):
                tensors[f"{block_name}.{expert}.{module}.weight"] = part.clone()
    return tensors


def with_mxfp4_experts(tensors: Tensors) -> Tensors:
    codes = torch.randint(256, (BLOCK,), dtype=torch.uint8)
    packed = {name: tensor for name, tensor in tensors.items() if tensor.dim() != 3}
    for name in sorted(tensors.keys() - packed.keys()):
        experts, inputs, outputs = tensors[name].shape
        packed[f"{name}_blocks"] = tiled(codes, torch.Size((experts, outputs, inputs // 32, 16)))
        packed[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 120, dtype=torch.uint8)
    return packed


def write(folder: Path, file: Path, config: dict[str, Any], tensors: Tensors) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    importlib.import_module("safetensors.torch").save_file(
        tensors, folder / "model.safetensors", metadata={"format": "pt"}
    )
    kind = importlib.import_module("conversion").get_model_class(config["architectures"][0])
    kind.no_mtp = True
    kind._SHARED_INPUT_MERGES = ()  # ik_llama.cpp cannot read the joined matrices.
    converter = kind(folder, importlib.import_module("gguf").LlamaFileType.MOSTLY_Q8_0, file)

    def set_vocab() -> None:
        converter.gguf_writer.add_tokenizer_model("no_vocab")
        converter.gguf_writer.add_vocab_size(config["vocab_size"])

    converter.set_vocab = set_vocab
    converter.write()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, help="a copy of llama.cpp, for its converter")
    parser.add_argument("output", type=Path)
    parser.add_argument("shapes", type=Path, nargs="+")
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.sources / "gguf-py"), str(arguments.sources)]
    for shape in arguments.shapes:
        torch.manual_seed(0)
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(shape))
        config = json.loads(shape.read_text()) | {"architectures": [type(model).__name__]}
        tensors = random_tensors(model, config["model_type"])
        stem = arguments.output / shape.stem
        write(stem, Path(f"{stem}-Q8_0.gguf"), config, tensors)
        if config["model_type"] == "gpt_oss":
            config["quantization_config"] = {"quant_method": "mxfp4"}
            write(Path(f"{stem}-MXFP4"), Path(f"{stem}-MXFP4.gguf"), config, with_mxfp4_experts(tensors))


if __name__ == "__main__":
    main()
