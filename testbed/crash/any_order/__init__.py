"""The schedule `any-order`: a model has every order of commits and write-backs, and the real kernel decides."""

from testbed.crash.any_order.turn import run

__all__ = ["run"]
