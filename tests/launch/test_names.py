import shlex

import pytest

from stepwatch.client.identity import GUESS_VARIABLE
from stepwatch.client.integrations.ray.driver import watched_runtime_env
from stepwatch.launch.command_line import script_name
from stepwatch.launch.environment import INJECTED_FOLDER, watched_environment, with_forwarded

TRAIN = ["python", "train.py"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python3.11 -u /code/sft.py --config big.py", "sft"),
        ("./sft.py", "sft"),
        ("python -um recipes.sft --config big.py", "sft"),
        ("python recipes/__main__.py", "recipes"),
        ("python -m torch.distributed.run --nproc-per-node 2 sft.py", "sft"),
        ("torchrun --nproc-per-node 2 -m recipes.sft", "sft"),
        ("torchrun -m --standalone recipes.sft --config big.py", None),
        ("accelerate launch --config_file fsdp.yaml sft.py", "sft"),
        ("deepspeed --num_gpus 2 --module sft", "sft"),
        ("srun -m block -c 8 python sft.py", "sft"),
        ("python -c 'import sft' data.py", None),
        ("bash -c 'cd code; python sft.py'", None),
        ("bash launch.sh --config=big.py", None),
    ],
)
def test_script_name(command, name):
    assert script_name(shlex.split(command)) == name


def test_the_order_of_names():
    def name(env, command, job=None):
        return watched_environment(env, command, job).get("STEPWATCH_JOB")

    slurm = {"SLURM_JOB_NAME": "slurm"}
    assert name({**slurm, "STEPWATCH_JOB": "variable"}, TRAIN, "flag") == "flag"
    assert name({**slurm, "STEPWATCH_JOB": "variable"}, TRAIN) == "variable"
    assert name({**slurm, "STEPWATCH_JOB": ""}, TRAIN) == "train"
    assert name(slurm, ["./launch.sh"]) == "slurm"
    assert name({}, ["./launch.sh"]) is None


def test_only_a_name_that_nobody_chose_is_marked_as_a_guess():
    guessed = watched_environment({}, TRAIN, None)
    assert guessed[GUESS_VARIABLE] == "train"
    assert GUESS_VARIABLE not in watched_environment(guessed, TRAIN, "train")
    assert GUESS_VARIABLE not in watched_environment({"STEPWATCH_JOB": "train"}, TRAIN, None)


@pytest.mark.parametrize(("own", "after"), [({}, ":$PYTHONPATH"), ({"PYTHONPATH": "a:b"}, ":a:b")])
def test_a_ray_job_keeps_its_runtime_environment(own, after):
    watched = watched_runtime_env(
        {"pip": ["x"], "env_vars": {"A": "1", **own}}, INJECTED_FOLDER, "PYTHON_HEX_"
    )
    assert watched == {"pip": ["x"], "env_vars": {"A": "1", "PYTHONPATH": INJECTED_FOLDER + after}}


def test_a_launch_id_is_new_unless_inherited_or_under_slurm():
    def launch(**env):
        return watched_environment(env, TRAIN, None).get("STEPWATCH_LAUNCH")

    assert launch() != launch()
    assert launch(STEPWATCH_LAUNCH="outer") == "outer"
    assert launch(SLURM_JOB_ID="7") is None


@pytest.mark.parametrize(("before", "after"), [("", ""), ("a::b", ":a::b"), (f"a:{INJECTED_FOLDER}", ":a")])
def test_the_python_path_keeps_its_meaning(before, after):
    assert watched_environment({"PYTHONPATH": before}, TRAIN, None)["PYTHONPATH"] == INJECTED_FOLDER + after


def test_the_token_is_not_forwarded():
    plain = with_forwarded(watched_environment({"STEPWATCH_LAUNCH": "1"}, TRAIN, None))
    assert with_forwarded({**plain, "STEPWATCH_TOKEN": "t"}).keys() - plain.keys() == {"STEPWATCH_TOKEN"}
