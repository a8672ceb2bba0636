"""The fake guest must not drift from the real one."""

import inspect

import pytest
from support.fake_guest import FakeFiles, FakeGuest, FakeLauncher, FakeRunning, FakeStack

from testbed.vm.agent.command import Running
from testbed.vm.agent.files import Files
from testbed.vm.guest import Guest
from testbed.vm.launcher import Launcher
from testbed.vm.stack import Stack


def parameters(cls):
    methods = inspect.getmembers(cls, inspect.isfunction)
    return {name: list(inspect.signature(method).parameters) for name, method in methods if name[0] != "_"}


@pytest.mark.parametrize(
    ("fake", "real"),
    [
        (FakeGuest, Guest),
        (FakeStack, Stack),
        (FakeFiles, Files),
        (FakeRunning, Running),
        (FakeLauncher, Launcher),
    ],
)
def test_each_fake_method_takes_what_the_real_one_does(fake, real):
    assert parameters(fake) and parameters(fake).items() <= parameters(real).items()
