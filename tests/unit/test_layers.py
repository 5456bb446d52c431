"""Real models leave room for a base of 75 layers, in a registry that takes 10 GB in each."""

import pytest

from lab.planning import catalogue_plan, catalogue_recipes, plan_of, published
from standin.image import LAYERS
from trtbake.oci.limits import MOST_LAYERS
from trtbake.plan.layers import estimate

LIMIT = {"max_layer_size": 10 * 10**9}


def assert_fits(plan):
    layers = estimate(plan)
    assert layers.added_layers <= 50
    assert max(layers.engine_layers, default=0) <= LIMIT["max_layer_size"]
    assert layers.base_layers + layers.added_layers <= MOST_LAYERS


@pytest.mark.parametrize("name", catalogue_recipes())
def test_each_entry_of_the_catalogue_adds_at_most_50_layers(name):
    assert_fits(catalogue_plan(name, **LIMIT))


@pytest.mark.parametrize(("tensor", "pipeline"), [(8, 1), (4, 2)])
def test_qwen_72b_on_eight_gpus_adds_at_most_50_layers(tensor, pipeline):
    plan = plan_of(published("Qwen2.5-72B-Instruct"), tensor_parallel=tensor, pipeline_parallel=pipeline, **LIMIT)
    assert_fits(plan)
    # Two bytes for each weight must be in those layers.
    assert sum(estimate(plan).engine_layers) >= 2 * 72 * 10**9


def test_the_stand_in_is_as_deep_as_the_plan_takes_nvidias_base_to_be():
    assert estimate(catalogue_plan("llama3-70b")).base_layers == LAYERS
