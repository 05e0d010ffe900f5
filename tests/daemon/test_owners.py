"""A job's full name and owner, from the real client's hello in each scheduler's environment."""

import os
from unittest import mock

import pytest

from stepwatch.client.identity import identify
from stepwatch.jobspec import JobConfig
from tests.support.daemon import hello, step
from tests.support.node import Node

POD = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "POD_NAMESPACE": "vision"}
INDEXED = {"JOB_COMPLETION_INDEX": "1"}


def said(job=None, **environment):
    with mock.patch.dict(os.environ, environment, clear=True), mock.patch("sys.argv", ["train.py"]):
        return hello(**identify(job, None, None, None))


def in_slurm(job_id, user, rank):
    return said(SLURM_JOB_ID=job_id, SLURM_JOB_USER=user, SLURM_JOB_ACCOUNT="lab", RANK=str(rank))


def test_jobs_of_one_name_have_the_same_full_names_on_every_node_whichever_starts_first():
    for rank, order in enumerate(([("7", "ada"), ("8", "bo")], [("8", "bo"), ("7", "ada")])):
        node = Node()
        for number, (job_id, user) in enumerate(order):
            node.connect(in_slurm(job_id, user, rank), step(), user=1000 + number)
        assert node.scrape().by("training_job", "job_info", user="ada", account="lab") == {"train-7": 1}
        assert {job.name: job.owner["user"] for job in node.status().jobs} == {
            "train-7": "ada",
            "train-8": "bo",
        }


def test_ranks_of_two_namespaces_do_not_merge():
    node = Node()
    for rank, namespace in enumerate(("vision", "speech")):
        node.connect(hello(job="train", rank=rank, namespace=namespace), step(), user=None)
    assert node.scrape().by("training_job", "steps_total") == {"vision/train": 1, "speech/train": 1}
    assert node.scrape().by("job_namespace", "job_info") == {"vision": 1, "speech": 1}


@pytest.mark.parametrize(
    ("environment", "name"),
    [
        ({"USER": "ada"}, "train"),
        ({"SLURM_JOB_ID": "7", "STEPWATCH_JOB": "sft-7"}, "sft-7"),
        (POD | {"HOSTNAME": "notebook-0"}, "vision/train"),
        (POD | {"HOSTNAME": "x", "STEPWATCH_WORKLOAD": "sft", "STEPWATCH_JOB": "eval"}, "vision/sft/eval"),
        (POD | {"HOSTNAME": "llama-2-master-0", "MASTER_ADDR": "localhost"}, "vision/llama-2"),
        (POD | {"HOSTNAME": "llama-2-worker-3", "MASTER_ADDR": "llama-2-master-0"}, "vision/llama-2"),
        (
            POD | {"HOSTNAME": "llama-2-worker-3", "PET_RDZV_ENDPOINT": "llama-2-worker-0:29400"},
            "vision/llama-2",
        ),
        (POD | {"HOSTNAME": "sft-worker-0", "MASTER_ADDR": "sft-boss-0.sft"}, "vision/train"),
        (POD | INDEXED | {"HOSTNAME": "llama-2-node-0-1", "MASTER_ADDR": "10.0.0.7"}, "vision/llama-2"),
        (POD | INDEXED | {"PET_MASTER_ADDR": "sft-gpu-workers-0-0.sft"}, "vision/sft"),
        (POD | INDEXED | {"HOSTNAME": "sft-1", "MASTER_ADDR": "sft-0.headless"}, "vision/sft"),
    ],
)
def test_the_full_name_follows_from_the_schedulers_variables(environment, name):
    node = Node()
    node.connect(said(**environment), step())
    assert node.scrape().by("training_job", "steps_total") == {name: 1}
    assert bool(node.status().jobs[0].owner) == (name != "train")


def test_a_listed_job_lends_its_keys_to_each_job_of_its_name():
    node = Node(jobs=(JobConfig("train", settings=(("parameters", 10**9),)),))
    for job_id in "78":
        node.connect(in_slurm(job_id, "ada", 0), step())
    assert node.scrape().by("training_job", "memory_model_state_bytes") == {"train-7": 16e9, "train-8": 16e9}


@pytest.mark.parametrize(
    ("step_variables", "size"),
    [({}, None), ({"SLURM_STEP_ID": "4294967290"}, None), ({"SLURM_STEP_ID": "0"}, 16)],
)
def test_the_allocations_tasks_are_the_world_only_in_a_step(step_variables, size):
    assert said(SLURM_PROCID="0", SLURM_NTASKS="16", **step_variables)["world_size"] == size
