"""`testbed doctor`: check that this machine can run guests."""

import click

from testbed.report.terminal import output


@click.command("doctor")
@click.option(
    "--install", is_flag=True, help="Install the missing Debian or Ubuntu packages, with sudo if needed."
)
def command(install: bool) -> int:
    """Say what this host lacks, and how to get it."""
    from testbed.vm import doctor

    if install:
        doctor.install(doctor.examine())
    requirements = doctor.examine()
    for requirement in requirements:
        status = "ok" if requirement.ok else "optional" if requirement.need == "optional" else "missing"
        output.say(f"{status:9}{requirement.text}" + ("" if requirement.ok else f": {requirement.remedy}"))
    ready = doctor.is_ready(requirements)
    if ready:
        output.say("\nReady. Next: testbed run quickstart")
    elif doctor.missing_packages(requirements):
        output.say("\nNot ready. Next: testbed doctor --install")
    else:
        output.say("\nNot ready. Next: do what the lines marked `missing` say")
    return 0 if ready else 3
