"""The schedule `slow`: the workload's threads run ahead of one that is held."""

from testbed.capture.supervision import Setting
from testbed.crash import schedule_turns
from testbed.crash.executions import Executions
from testbed.judge.evidence import Execution, ScheduleOutcome


def run(executions: Executions, setting: Setting) -> ScheduleOutcome:
    name = setting.schedule.name
    executions.capture(name, setting)
    executions.explore(explored := Execution(name, schedule=name))
    return schedule_turns.outcome_of(setting, explored.basic_decided)
