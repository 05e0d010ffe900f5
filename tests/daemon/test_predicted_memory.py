import json
from pathlib import Path

import pytest
from pytest import approx

from stepwatch.engine.state.registry import PREDICTIONS_A_SECOND, PREDICTIONS_AT_ONCE
from stepwatch.jobspec import job_from_mapping
from stepwatch.planning.plan import make_plan
from tests.planning.jobs import LLAMA, MODEL, SFT
from tests.support.daemon import hello, step
from tests.support.node import Node
from tests.support.programs import ROOT

KEYS = {key: value for key, value in SFT.items() if key != "model"}
PARAMETERS = 8_030_261_248
STEP = step(memory={"peak_allocated": 50e9})


def configured(**keys):
    return job_from_mapping({key: str(value) for key, value in {**SFT, **keys}.items()}, Path())


def planned(**keys):
    return make_plan(configured(**keys), None).prediction.peak


def described(**keys):
    node = Node()
    node.connect(hello(description={**KEYS, **keys}), STEP)
    return node.scrape()


def test_a_listed_job_has_its_plan_before_it_starts(make_daemon):
    keys = "".join(f"    {key}: {value}\n" for key, value in SFT.items())
    scrape, peak = make_daemon(f"jobs:\n  - name: job\n{keys}").start().scrape(), planned()
    assert scrape.value("memory_predicted_peak_bytes") == peak.allocated_bytes
    assert scrape.by("component", "memory_predicted_bytes") == peak.components
    device = scrape.by("bound", "memory_predicted_device_bytes")
    assert device == {"low": peak.device_low_bytes, "high": peak.device_high_bytes}
    assert scrape.value("memory_prediction_ratio") is scrape.value("memory_predicted_host_bytes") is None


def test_a_described_job_has_the_same_plan_beside_its_actual_peak():
    scrape = described(model_config=LLAMA)
    assert scrape.value("memory_prediction_ratio", rank=0) == approx(50e9 / planned().allocated_bytes)


def test_the_trainer_completes_the_config_and_a_new_shape_changes_the_peak():
    node = Node(jobs=(configured(micro_batch_size=""),))
    assert node.scrape().value("memory_predicted_peak_bytes") is None
    link = node.connect()
    for size in (1, 2):
        link.send(hello(description={"micro_batch_size": size}))
        expected = planned(micro_batch_size=size).allocated_bytes
        assert node.scrape().value("memory_predicted_peak_bytes") == expected


def test_no_architecture_gives_model_state_and_no_peak():
    scrape = described(parameters=PARAMETERS)
    assert scrape.value("memory_model_state_bytes") == 2 * PARAMETERS
    assert "stepwatch_memory_predict" not in scrape.text


@pytest.mark.parametrize(("count", "has_peak"), [(None, False), (8.3e9, False), (PARAMETERS, True)])
def test_a_guessed_family_needs_the_trainers_count_to_agree(count, has_peak):
    scrape = described(model_config={**LLAMA, "model_type": "novel"}, parameters=count)
    assert (scrape.value("memory_predicted_peak_bytes") is not None) is has_peak


def test_a_guessed_family_that_the_config_names_waits_for_the_trainers_count(folder):
    (path := folder / "config.json").write_text(MODEL.read_text().replace('"llama"', '"novel"'))
    node = Node(jobs=(configured(model=path),))
    assert node.scrape().value("memory_model_state_bytes") is None
    node.connect(hello(description={"parameters": PARAMETERS}))
    assert node.scrape().value("memory_predicted_peak_bytes") == planned().allocated_bytes


def test_one_users_predictions_are_rationed_and_all_come_in_the_end():
    node, count = Node(), PREDICTIONS_AT_ONCE + PREDICTIONS_A_SECOND
    model = json.loads((ROOT / "examples/models/llama-8b.json").read_text())
    description = {"model_config": model, "micro_batch_size": 1, "sequence_length": 8}
    for number in range(count):
        node.connect(hello(f"job{number}", world_size=1, description=description), user=1000)
    node.connect(hello("other", world_size=1, description=description), user=1001)
    scrape = node.scrape()
    predicted = scrape.by("training_job", "memory_predicted_peak_bytes")
    assert (len(predicted), "other" in predicted) == (PREDICTIONS_AT_ONCE + 1, True)
    assert len(scrape.series("world_size")) == count + 1
    node.now += 1
    assert len(node.scrape().series("memory_predicted_peak_bytes")) == count + 1
