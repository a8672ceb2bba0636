import click

from testbed.report import output


@click.command("doctor")
@click.option(
    "--install", is_flag=True, help="Install the missing Debian or Ubuntu packages, with sudo if needed."
)
def command(install: bool) -> int:
    """Say what this host lacks, and how to get it."""
    from testbed import doctor

    if install:
        doctor.install(doctor.examine())
    findings = doctor.examine()
    for finding in findings:
        status = "ok" if finding.ok else "optional" if finding.need == "optional" else "missing"
        output.say(f"{status:9}{finding.text}" + ("" if finding.ok else f": {finding.remedy}"))
    ready = doctor.is_ready(findings)
    if ready:
        output.say("\nReady. Next: testbed run quickstart")
    elif doctor.missing_packages(findings):
        output.say("\nNot ready. Next: testbed doctor --install")
    else:
        output.say("\nNot ready. Next: do what the lines marked `missing` say")
    return 0 if ready else 3
