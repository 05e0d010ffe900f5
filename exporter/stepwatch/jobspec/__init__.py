"""Job keys, and the files of Hugging Face, DeepSpeed, accelerate and other tools that supply them."""

from stepwatch.jobspec.job_keys import JOB_KEYS
from stepwatch.jobspec.jobs import JobConfig, job_from_mapping

__all__ = ["JOB_KEYS", "JobConfig", "job_from_mapping"]
