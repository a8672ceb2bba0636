"""The fake guest must not drift from the real one."""

import inspect

import pytest
from support.fake_guest import FakeGuest, FakeLauncher, FakeRunning

from testbed.vm.agent.command import Running
from testbed.vm.guest import Guest
from testbed.vm.launcher import Launcher


def parameters(cls):
    methods = inspect.getmembers(cls, inspect.isfunction)
    return {name: list(inspect.signature(method).parameters) for name, method in methods if name[0] != "_"}


@pytest.mark.parametrize(
    ("fake", "real"), [(FakeGuest, Guest), (FakeRunning, Running), (FakeLauncher, Launcher)]
)
def test_each_fake_method_takes_what_the_real_one_does(fake, real):
    assert parameters(fake) and parameters(fake).items() <= parameters(real).items()
