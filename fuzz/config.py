"""The config readers: a file gives a job that can be predicted, or one printable ConfigError."""

import functools
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import trustme
import yaml

from fuzz.dice import Dice
from fuzz.samples import JOB_WORDS, JOBS, JSON_TOKENS, MODELS, RECIPE_WORDS, RECIPES, YAML_TOKENS
from stepwatch.config import load_config
from stepwatch.config.overrides import load_jobs
from stepwatch.config.web import CLIENT_AUTH, load_web_config
from stepwatch.engine.state.job import Expectation
from stepwatch.parsing.document import Node
from stepwatch.parsing.errors import ConfigError

VARIED = ("config.yaml", "model.json", "deepspeed.json", "accelerate.yaml", "web.yaml", "recipe.yaml")
FILES = (*VARIED, "ca.crt", "server.key")
WORDS = (*JOB_WORDS, *FILES, *CLIENT_AUTH, "auto", "cpu", "TLS13", "unix:~a", "tcp:[::1]:0", "gemma3", "bert")
TOP = {"listen": ["unix:a.sock"], "window_seconds": 60, "token_file": "a", "thresholds": {"straggler": 0.5}}
DEEPSPEED = {
    "train_batch_size": 16,
    "train_micro_batch_size_per_gpu": 1,
    "bf16": {"enabled": True},
    "optimizer": {"type": "sgd", "params": {"momentum": 0.9}},
    "tensor_parallel": {"autotp_size": 0},
    "zero_optimization": {
        "stage": 3,
        "offload_optimizer": {"device": "cpu"},
        "cpu_offload_params": True,
        "reduce_bucket_size": "auto",
        "stage3_max_live_parameters": 1e9,
        "mics_shard_size": -1,
    },
}
LAUNCHERS = [
    {
        "distributed_type": "FSDP",
        "fsdp_config": {
            "fsdp_version": 1,
            "fsdp_sharding_strategy": "hybrid_shard",
            "fsdp_offload_params": True,
        },
        "parallelism_config": {f"parallelism_config_{name}_size": 1 for name in ("dp_replicate", "cp", "tp")},
    },
    {"distributed_type": "DEEPSPEED", "deepspeed_config": {"zero_stage": 3, "offload_param_device": "cpu"}},
    {"distributed_type": "DEEPSPEED", "deepspeed_config": {"deepspeed_config_file": "deepspeed.json"}},
    {"distributed_type": "MEGATRON_LM", "megatron_lm_config": {"megatron_lm_tp_degree": 2}},
]
WEB = {
    "tls_server_config": {
        "cert_file": "server.crt",
        "key_file": "server.key",
        "client_auth_type": "RequireAndVerifyClientCert",
        "client_ca_file": "ca.crt",
        "client_allowed_sans": ["a"],
        "min_version": "TLS12",
    },
    "http_server_config": {"http2": False, "headers": {"X-Frame-Options": "deny"}},
    "basic_auth_users": {"ann": "$2y$04$" + "." * 53},
}
_path_of = Node.path


@functools.cache
def _workplace():
    workplace, authority = tempfile.TemporaryDirectory(prefix="sw"), trustme.CA()
    folder, server = Path(workplace.name), authority.issue_cert("a")
    authority.cert_pem.write_to_path(folder / "ca.crt")
    server.cert_chain_pems[0].write_to_path(folder / "server.crt")
    server.private_key_pem.write_to_path(folder / "server.key")
    return workplace


def check(data):
    dice, folder = Dice(data), Path(_workplace().name)
    varied = dice.pick(VARIED)
    job = {"name": "a", "model": "model.json", "micro_batch_size": 1, "sequence_length": 8, "world_size": 8}
    if varied == "config.yaml":
        job |= dice.pick(JOBS) | {"sockets": ["unix:*.sock"]}
    elif varied not in ("model.json", "recipe.yaml"):
        job[f"{varied.partition('.')[0]}_config"] = varied
    documents = {
        "config.yaml": {**TOP, "jobs": [job]},
        "model.json": dice.pick(MODELS),
        "deepspeed.json": DEEPSPEED,
        "accelerate.yaml": {"num_processes": 8, "num_machines": 2, "mixed_precision": "bf16"}
        | dice.pick(LAUNCHERS),
        "web.yaml": WEB,
        "recipe.yaml": dice.pick(RECIPES),
    }
    for name, document in documents.items():
        (folder / name).write_bytes(
            _varied(dice, name, document) if name == varied else json.dumps(document).encode()
        )
    # Whatever path the dice write, only this folder is read.
    confined = mock.patch.object(Node, "path", lambda node: folder / _path_of(node).name.replace("..", "a"))
    with confined, mock.patch.dict(os.environ, HF_HUB_CACHE=str(folder)):
        return _read(folder, varied)


def _varied(dice, name, document):
    document = dice.vary(document, (*WORDS, *RECIPE_WORDS) if name == "recipe.yaml" else WORDS)
    if name.endswith(".json"):
        return dice.damage(json.dumps(document, indent=1), JSON_TOKENS)
    return dice.damage(yaml.safe_dump(document, default_flow_style=dice.pick((False, None))), YAML_TOKENS)


def _read(folder, varied):
    """Whether the files were valid."""
    try:
        if varied == "web.yaml":
            return bool(load_web_config(folder / varied))
        if varied == "recipe.yaml":
            jobs = load_jobs(folder / varied, None, {})
        else:
            jobs = load_config(folder / "config.yaml").jobs
    except ConfigError as error:
        message = str(error)
    else:
        for job in jobs:
            peak = Expectation.of(job.resolve()).prediction.peak
            assert peak is None or min(peak.components.values()) >= 0
            assert peak is None or not (job.recipe and job.recipe.blocker)
        return True
    assert message.isprintable()
    assert message.startswith(str(folder))
    return False
