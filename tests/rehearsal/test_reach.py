"""Kinds of job that the planner does not know. Each expected figure is worked out from the job's shapes."""

import sys
from pathlib import Path

from pytest import approx

from stepwatch.model.memory.planner import CONTEXT_BYTES
from tests.support.programs import require_module
from tests.support.rehearsals import rehearse, try_rehearsal

JOBS = Path(__file__).with_name("jobs")
MIB, GIB = 2**20, 2**30
# Of the Llama in language.py: the inputs and outputs of a layer's matrices, and what stays unquantised.
MATRICES = [(512, 512)] * 4 + [(512, 2048)] * 3
EMBEDDINGS, TOKENS, VOCABULARY = 2 * 16384 * 512, 4 * 2048, 16384


def job(name, *arguments):
    return "--", sys.executable, JOBS / name, *arguments


def assumes(answer, *words):
    return [word for word in words if any(word in sentence for sentence in answer["assumptions"])]


def test_qlora_holds_four_bit_weights_and_eight_bit_moments(folder):
    require_module("bitsandbytes"), require_module("peft")
    answer = rehearse(*job("language.py", "qlora"), HF_HOME=str(folder))
    assert assumes(answer, "kernels from the Hugging Face hub")
    parts = answer["components"]
    frozen = 2 * sum(inputs * outputs for inputs, outputs in MATRICES)
    adapters = 2 * sum(64 * (inputs + outputs) for inputs, outputs in MATRICES)
    assert parts["weights"] == approx(frozen / 2 + 2 * EMBEDDINGS + 4 * adapters, abs=64 * 1024)
    assert parts["optimizer_state"] == approx(2 * adapters, rel=0.03)  # and a scale for each block
    assert parts["logits"] == approx(3 * 4 * TOKENS * VOCABULARY, rel=0.01)


def test_ligers_loss_never_holds_the_logits():
    require_module("liger_kernel")
    answer = rehearse(*job("language.py", "liger"))
    assert answer["components"]["logits"] < 2 * TOKENS * VOCABULARY / 8
    assert answer["peak_allocated_bytes"] < 1.5 * 4 * TOKENS * VOCABULARY  # the plain loss takes 3 times
    # Its SwiGLU keeps two inputs and an output in each layer, where the plain one keeps a fourth tensor.
    gated = sum(line["bytes"] for line in answer["alive_by_line"] if "swiglu" in line["file"])
    assert gated == approx(2 * 3 * 2 * TOKENS * 2048, rel=0.01)


def test_a_compiled_model_is_fused_and_leaves_the_users_caches_alone(folder):
    answer = rehearse(*job("compiled.py", folder / "cache"))
    # The batch, the layer's output and its gradient. Eager PyTorch would hold eight more.
    assert answer["peak_allocated_bytes"] == approx(3 * GIB, abs=128 * MIB)
    assert assumes(answer, "torch.compile", "cuDNN") == ["torch.compile"]
    assert all(Path(line["file"]).exists() for line in answer["alive_by_line"] if line["file"])
    assert not (folder / "cache").exists()
    # Two products in fp32, at about two thirds of an H100's 67 TFLOP/s, and a few fused passes over 1 GiB.
    assert answer["bound_seconds"]["arithmetic"] == approx(2 * 2 * 2**38 / 45e12, rel=0.15)
    assert 3 < answer["bound_seconds"]["memory"] / (GIB / 3e12) < 12
    assert {Path(line["file"]).name for line in answer["time_by_line"]} == {"compiled.py"}


def test_a_resnet_keeps_what_cudnn_would():
    require_module("transformers")
    answer = rehearse(*job("images.py", "resnet"))
    # An image, and what ResNet-50's convolutions, its ReLUs and its pool (with indices) make of it.
    kept = 3 * 224**2 + 11_113_984 + 9_608_704 + 3 * 64 * 56**2
    assert answer["components"]["activations"] == approx(64 * 4 * kept, rel=0.01)
    assert answer["components"]["weights"] == approx(4 * 25_557_032, rel=0.005)
    assert assumes(answer, "convolutions", "attention", "RNN") == ["convolutions"]
    least = 64 * 3 * 8.2e9 / 495e12  # its FLOP at the peak of TF32
    assert least < answer["bound_seconds"]["arithmetic"] < 6 * least


def test_a_diffusion_model_attends_without_its_scores():
    require_module("diffusers")
    answer = rehearse("--gpu", "A100", *job("images.py", "diffusion"))
    parts = answer["components"]
    assert (parts["weights"], parts["optimizer_state"]) == approx((4 * 18_867_843, 8 * 18_867_843), rel=0.001)
    # Five layers attend over 32 x 32 places with 16 heads, and each of five others keeps several full maps.
    scores, full_map = 2 * 16 * 16 * 1024**2, 4 * 16 * 64 * 64**2
    assert 5 * 4 * full_map < parts["activations"] < 5 * scores
    assert assumes(answer, "convolutions", "attention") == ["convolutions"]  # an A100 does not take cuDNN's


def test_expandable_segments_leave_no_gap_even_past_the_cards_memory():
    setting = "expandable_segments:True"
    answer = rehearse("--gpu", "10GiB", *job("growing.py"), PYTORCH_CUDA_ALLOC_CONF=setting)
    # Without them the small tensor pins the first 8 GiB, and 17 are reserved.
    assert answer["peak_reserved_bytes"] == approx(10 * GIB, abs=128 * MIB)
    assert answer["verdict"] == "does_not_fit"
    assert answer["short_by_bytes"] == answer["peak_reserved_bytes"] + CONTEXT_BYTES[0] - 10 * GIB


def test_each_library_that_is_stood_in_for_is_named():
    answer = rehearse(*job("speech.py"))
    words = ["RNN", "cuFFT", "cuSOLVER", "cuDNN's attention"]
    assert assumes(answer, *words, "convolutions") == words
    # Two layers in two directions, each with four gates, a cell and an output for 64 x 1,000 frames.
    assert answer["alive_by_line"][0]["bytes"] >= 4 * 4 * 6 * 256 * 64_000
    weights = sum(2 * 4 * 256 * (inputs + 256 + 2) for inputs in (129, 512))
    assert answer["components"]["weights"] == 4 * weights


def test_a_call_that_the_stand_in_lacks_is_the_error():
    done = try_rehearsal(*job("speech.py", "sparse"))
    assert done.returncode == 1
    assert "the stand-in GPU lacks cusparseCreateCsr" in done.stderr.splitlines()[-1]
