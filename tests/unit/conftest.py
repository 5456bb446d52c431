import pytest
from hypothesis import HealthCheck, settings

from lab.forking import ForkingProject

# The same examples in every run, and no verdict on how fast the machine is.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture
def project(project):
    return ForkingProject(project.folder, project.environment)
