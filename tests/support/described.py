"""A live model's job keys, as a rank would tell them."""

from stepwatch.client.pytorch.description import job
from stepwatch.client.pytorch.description.subject import Seen, Subject
from stepwatch.client.pytorch.install import FRAMEWORKS


def subject_of(model, optimizer=None, autocast_dtype=None, seen=None):
    return Subject(FRAMEWORKS, model, optimizer, autocast_dtype, seen or Seen())


def describe_job(*args, **kwargs):
    return job.describe_job(subject_of(*args, **kwargs))
