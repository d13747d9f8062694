"""Has DeepSpeed write the tiny checkpoints in tests/data/deepspeed, on CPU ranks over gloo.

Usage: make_deepspeed.py [SAMPLE...]    (needs deepspeed, torch, transformers and safetensors)

Each sample's expected.safetensors holds the running engine's weights, or the whole weights from before they were split.
"""

import json
import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections import OrderedDict
from functools import partial
from pathlib import Path

os.environ |= {"DS_ACCELERATOR": "cpu", "TORCHDYNAMO_DISABLE": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

import deepspeed
import torch
import torch.distributed as dist
import transformers
from deepspeed.checkpoint import ds_to_universal
from deepspeed.module_inject.replace_module import GroupQuantizer
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology
from deepspeed.utils import safe_get_full_fp32_param, safe_set_full_fp32_param
from safetensors.torch import save_file
from torch import nn

DATA = Path(__file__).resolve().parents[1] / "data" / "deepspeed"
BF16 = {"bf16": {"enabled": True}}
HIDDEN, VOCABULARY = 6, 11


def expect(folder, tensors):
    """Saves the union of every rank's tensors."""
    parts = [{name: tensor.detach().clone().contiguous() for name, tensor in tensors.items()}]
    if dist.is_initialized():
        mine, parts = parts[0], [None] * dist.get_world_size()
        dist.all_gather_object(parts, mine)
    if not dist.is_initialized() or dist.get_rank() == 0:
        save_file({name: tensor for part in parts for name, tensor in part.items()}, folder / "expected.safetensors")


def start(model, groups, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True} | config
    return deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, lr=0.01), config=config)[0]


class Toy(nn.Module):
    """A tied head, a frozen matrix, a buffer, and sizes that no rank count divides."""

    def __init__(self, experts=0):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, HIDDEN)
        self.up = nn.Linear(HIDDEN, 7)
        self.down = nn.Linear(7, HIDDEN)
        self.frozen = nn.Parameter(torch.randn(5, 3), requires_grad=False)
        self.register_buffer("counts", torch.tensor([2**60 + 1, -3]))
        self.moe = experts and MoE(HIDDEN, nn.Linear(HIDDEN, HIDDEN), experts, ep_size=2, use_rts=False, min_capacity=1)
        self.head = nn.Linear(HIDDEN, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        hidden = self.down(self.up(self.embed(ids)))
        return self.head(self.moe(hidden)[0] if self.moe else hidden).float().square().mean()


def data_parallel(folder, stage, experts=0, aligned=False, **config):
    model = Toy(experts)
    whole = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [{"params": [p for p in trained if p.dim() == axes], "name": str(axes)} for axes in (1, 2)]
    torch.manual_seed(dist.get_rank())
    if experts:
        for parameter in model.moe.deepspeed_moe.experts.parameters():
            nn.init.normal_(parameter)
        groups = split_params_into_different_moe_groups_for_optimizer(groups)
    zero = {"stage": stage, "sub_group_size": 20, "reduce_bucket_size": 1000, "stage3_param_persistence_threshold": 0}
    if aligned:
        zero |= {"parameter_alignment": True, "round_robin_gradients": True}
    engine = start(model, groups, zero_optimization=zero, **config)
    engine.backward(engine(torch.randint(VOCABULARY, (1, 8))))
    engine.step()
    engine.save_checkpoint(folder, client_state={"args": Namespace(seed=1), "seen": {1, 2}, "blob": b"\xff"})

    tensors = {"counts": whole["counts"], "frozen": whole["frozen"].to(model.frozen.dtype)}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if "deepspeed_experts" in name:
            layer, local, rest = name.rsplit(".", 2)
            adjacent = config.get("use_data_before_expert_parallelism")
            expert_rank = dist.get_rank() // (dist.get_world_size() // 2) if adjacent else dist.get_rank() % 2
            tensors[f"{layer}.{expert_rank * experts // 2 + int(local)}.{rest}"] = parameter
        elif parameter.requires_grad:
            tensors[name] = safe_get_full_fp32_param(parameter) if stage and not experts else parameter
    expect(folder, tensors)


# Megatron's names. name: (whole shape, split axis or None, sections).
EMBEDDING = {"word_embeddings.weight": ((12, HIDDEN), 0, 1), "position_embeddings.weight": ((3, HIDDEN), None, 1)}
BLOCK = {
    "input_layernorm.weight": ((HIDDEN,), None, 1),
    "self_attention.query_key_value.weight": ((12, HIDDEN), 0, 1),
    "self_attention.dense.weight": ((HIDDEN, 4), 1, 1),
    "self_attention.dense.bias": ((HIDDEN,), None, 1),
}
FUSED = {
    "mlp.glu.weight": ((8, HIDDEN), 0, 2),
    "mlp.qkv.weight": ((12, HIDDEN), 0, 3),
    "norm.bias": ((HIDDEN,), None, 1),
}
PATTERNS = {
    "universal_checkpoint_version": 0.2,
    "original_vocab_size": VOCABULARY,
    "vocabulary_parameter_patterns": [r"tied_modules.embed.word_embeddings.weight"],
    "pipeline_replicated_parameter_patterns": [r"tied_modules.embed"],
    "tp_replicated_parameter_patterns": [r".*position_embeddings", r"\d+.(input_layernorm.weight|.*dense.bias)"],
    "parameter_to_average_patterns": [r"\d+\.norm\.bias$"],
    "parameter_with_row_parallelism_patterns": [r"\d+.self_attention.dense.weight"],
    "parameter_with_2_sub_params_cat_dim_0": [r"\d+.mlp.glu.weight"],
    "parameter_with_sub_params": [{"patterns": [r"[0-9]+.mlp.qkv"], "shape": (3, -1), "partition_dim": 0}],
}


class Shard(nn.Module):
    """One of two tensor ranks' share of a layer. `pieces` and `whole` keep the float32 values."""

    def __init__(self, table, seed):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.pieces, self.whole = {}, {}
        for name, (shape, axis, sections) in table.items():
            whole = piece = torch.randn(shape, generator=generator)
            if axis is not None:
                piece = torch.cat([s.chunk(2, axis)[dist.get_rank() % 2] for s in whole.chunk(sections, axis)], axis)
            if name == "norm.bias":
                copies = [whole, torch.randn(shape, generator=generator)]
                whole, piece = sum(copies) / 2, copies[dist.get_rank() % 2]
            self.pieces[name], self.whole[name] = piece, whole[:VOCABULARY] if "word" in name else whole
            module = self
            *path, leaf = name.split(".")
            for part in path:
                if not hasattr(module, part):
                    module.add_module(part, nn.Module())
                module = getattr(module, part)
            module.register_parameter(leaf, nn.Parameter(piece.clone()))


def pipeline(folder, masters):
    """Two stages of two tensor ranks: with masters and patterns, or with only the layer files and a config."""
    tied = partial(TiedLayerSpec, "embed", Shard, EMBEDDING, 0, tied_weight_attr="word_embeddings.weight")
    blocks = [LayerSpec(Shard, BLOCK | FUSED if masters else BLOCK, seed) for seed in (1, 2)]
    topology = PipeModelDataParallelTopology(num_pp=2, num_mp=2, num_dp=dist.get_world_size() // 4)
    model = PipelineModule([tied(), *blocks, tied()], topology=topology, partition_method="uniform")
    config = BF16 | {"zero_optimization": {"stage": 1}, "data_types": {"grad_accum_dtype": "fp32"}} if masters else {}
    engine = start(model, model.parameters(), **config)
    layers = model.named_modules() if masters else enumerate(model.forward_funcs, model._local_start)
    tensors = {}
    for prefix, layer in layers:
        for name, piece in getattr(layer, "pieces", {}).items():
            if masters:
                safe_set_full_fp32_param(layer.get_parameter(name), piece)
            tensors[f"{prefix}.{name}"] = layer.whole[name]
    engine.save_checkpoint(folder, client_state={"universal_checkpoint_info": PATTERNS} if masters else {})
    if not masters:
        (folder / "config.json").write_text(json.dumps({"hidden_size": HIDDEN, "vocab_size": VOCABULARY}))
    expect(folder, tensors)


def tiny_model(family):
    config = {
        "bloom": partial(transformers.BloomConfig, hidden_size=8, n_head=4, n_layer=1),
        "llama": partial(transformers.LlamaConfig, hidden_size=12, num_attention_heads=6, num_key_value_heads=3),
        "mpt": partial(transformers.MptConfig, d_model=8, n_heads=4, n_layers=1),
        "phi3": partial(transformers.Phi3Config, hidden_size=12, num_attention_heads=6, num_key_value_heads=3),
    }[family](vocab_size=VOCABULARY, intermediate_size=10, num_hidden_layers=1, pad_token_id=0, eos_token_id=1)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model, {name: tensor.clone() for name, tensor in model.state_dict().items()}


def autotp_training(folder, family, stage):
    """Three key-value heads on two ranks, so that the split is uneven."""
    model, whole = tiny_model(family)
    zero = {"stage": stage, "reduce_bucket_size": 1000}
    split = {"autotp_size": 2}
    if family == "phi3":  # Fused matrices, which DeepSpeed splits section by section.
        specs = [
            {"patterns": [r".*qkv_proj\.weight"], "partition_type": "column", "shape": [[12, 6, 6], -1]},
            {"patterns": [r".*gate_up_proj\.weight"], "partition_type": "column", "shape": [2, -1]},
            {"patterns": [r".*(o|down)_proj\.weight"], "partition_type": "row"},
        ]
        split["partition_config"] = {"use_default_specs": False, "layer_specs": specs}
    start(model, model.parameters(), tensor_parallel=split, zero_optimization=zero).save_checkpoint(folder)
    expect(folder, whole)


def autotp_inference(folder, family):
    model, whole = tiny_model(family)
    model.config.save_pretrained(folder)
    os.chdir(folder)  # The manifest records the path.
    deepspeed.init_inference(model, tensor_parallel={"tp_size": 2}, dtype=torch.float32, save_mp_checkpoint_path=".")
    expect(folder, whole)


KERNEL_NAMES = {
    "input_layernorm.weight": ("norm_w", None),
    "input_layernorm.bias": ("norm_b", None),
    "self_attention.query_key_value.weight": ("attention.attn_qkvw", 0),
    "self_attention.query_key_value.bias": ("attention.attn_qkvb", 0),
    "self_attention.dense.weight": ("attention.attn_ow", 1),
    "self_attention.dense.bias": ("attention.attn_ob", None),
    "post_attention_layernorm.weight": ("mlp.attn_nw", None),
    "post_attention_layernorm.bias": ("mlp.attn_nb", None),
    "mlp.dense_h_to_4h.weight": ("mlp.inter_w", 0),
    "mlp.dense_h_to_4h.bias": ("mlp.inter_b", 0),
    "mlp.dense_4h_to_h.weight": ("mlp.output_w", 1),
    "mlp.dense_4h_to_h.bias": ("mlp.output_b", None),
}


def kernel_layout(folder, int8):
    """DeepSpeed writes this layout only on a GPU, so the files are laid out here, around its own quantiser."""
    torch.manual_seed(0)
    model, whole = tiny_model("bloom")
    model.config.save_pretrained(folder)
    whole = {name: tensor.half() for name, tensor in whole.items()}
    torch.save(OrderedDict((k, v) for k, v in whole.items() if "transformer.h" not in k), folder / "non-tp.pt")
    groups = 16  # Some groups end inside a row, and others span several.
    ranks = [OrderedDict(), OrderedDict()]
    for original, (kernel, axis) in KERNEL_NAMES.items():
        name = f"transformer.h.0.{original}"
        pieces = [whole[name]] * 2 if axis is None else whole[name].chunk(2, axis)
        decoded = []
        for rank, piece in zip(ranks, pieces, strict=True):
            entry = piece.clone()
            if piece.dim() == 2 and int8:
                codes = GroupQuantizer(num_groups=groups).quantize(piece.contiguous())
                entry = [codes, codes.scale]
                step = piece.reshape(groups, -1).abs().amax(1, keepdim=True).float() / 128
                decoded.append((codes.reshape(groups, -1) * step).reshape(piece.shape))
            elif piece.dim() == 2:
                entry = [nn.Parameter(piece.T.contiguous(), requires_grad=False), torch.full((1,), torch.nan)]
            rank[f"transformer.h.0.{kernel}"] = entry
        if decoded:
            torch.testing.assert_close(torch.cat(decoded, axis), whole[name].float(), atol=0.04, rtol=0)
            whole[name] = torch.cat(decoded, axis)
    files = []
    for part, entries in enumerate((slice(0, 5), slice(5, None))):
        for number, rank in enumerate(ranks):
            files.append(f"tp_{number:02}_{part:02}.pt")
            torch.save(OrderedDict(list(rank.items())[entries]), folder / files[-1])
    manifest = {"type": "BLOOM", "base_dir": "elsewhere", "checkpoints": {"non_tp": ["non-tp.pt"], "tp": files}}
    manifest |= {"version": 1.0, "parallelization": "tp", "tp_size": 2, "dtype": "int8" if int8 else "float16"}
    (folder / ("ds-inference_config.json" if int8 else "ds_inference_config.json")).write_text(json.dumps(manifest))
    expect(folder, whole)


def universal(folder, source):
    shutil.copy(DATA / source / "expected.safetensors", folder)
    paths = ["--input_folder", DATA / source / "global_step1", "--output_folder", folder / "global_step1_universal"]
    sys.argv[1:] = [*map(str, paths), "--inject_missing_state", "--num_extract_workers=1", "--num_merge_workers=1"]
    ds_to_universal.main(ds_to_universal.parse_arguments())
    for unused in [*folder.rglob("exp_avg*.pt"), *folder.rglob("step.pt")]:
        unused.unlink()


# name: (ranks, or 0 for no process group; job)
SAMPLES = {
    "stage0": (2, partial(data_parallel, stage=0, **BF16)),
    "zero1": (2, partial(data_parallel, stage=1)),
    "zero2": (3, partial(data_parallel, stage=2, **BF16)),
    "zero2_aligned": (3, partial(data_parallel, stage=2, aligned=True, **BF16)),
    "zero3": (4, partial(data_parallel, stage=3, **BF16)),
    "bf16_optimizer": (2, partial(data_parallel, stage=1, data_types={"grad_accum_dtype": "fp32"}, **BF16)),
    "moe_stage0": (2, partial(data_parallel, stage=0, experts=4)),
    "moe_zero2": (4, partial(data_parallel, stage=2, experts=4)),
    "moe_zero2_adjacent": (4, partial(data_parallel, stage=2, experts=4, use_data_before_expert_parallelism=True)),
    "universal_zero2": (0, partial(universal, source="zero2")),
    "universal_zero3": (0, partial(universal, source="zero3")),
    "pipeline_3d": (8, partial(pipeline, masters=True)),
    "pipeline_stage0": (4, partial(pipeline, masters=False)),
    "autotp_llama_zero3": (4, partial(autotp_training, family="llama", stage=3)),
    "autotp_phi3_zero1": (4, partial(autotp_training, family="phi3", stage=1)),
    "inference_bloom": (2, partial(autotp_inference, family="bloom")),
    "inference_llama": (2, partial(autotp_inference, family="llama")),
    "inference_mpt": (2, partial(autotp_inference, family="mpt")),
    "kernel_fp16": (0, partial(kernel_layout, int8=False)),
    "kernel_int8": (0, partial(kernel_layout, int8=True)),
}


def run_rank(rank, name, meeting_point):
    ranks, job = SAMPLES[name]
    if ranks:
        os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(ranks)}
        sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # Optional, and slow to compile.
        deepspeed.init_distributed("gloo", False, init_method=f"file://{meeting_point}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    job(DATA / name)


if __name__ == "__main__":
    for sample in sys.argv[1:] or SAMPLES:
        shutil.rmtree(DATA / sample, ignore_errors=True)
        (DATA / sample).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            arguments = (sample, f"{scratch}/ranks")
            torch.multiprocessing.start_processes(run_rank, arguments, SAMPLES[sample][0] or 1, start_method="fork")
        for script in (DATA / sample).glob("zero_to_*.py"):
            script.unlink()
