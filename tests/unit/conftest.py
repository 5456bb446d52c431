import pytest

from lab.forking import ForkingProject


@pytest.fixture
def project(project):
    return ForkingProject(project.folder, project.environment)
