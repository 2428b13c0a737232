import copy
import shutil

import pytest
from small_project import Project


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reruns") / "project", photos=200)
    assert project.run() == (200, 2)
    shutil.copytree(project.folder, project.folder.with_name("saved"))
    return project


@pytest.fixture
def project(finished):
    """In the same place each time, since the data set's file names its photos' folder."""
    shutil.rmtree(finished.folder, ignore_errors=True)
    shutil.copytree(finished.folder.with_name("saved"), finished.folder)
    return copy.deepcopy(finished)
