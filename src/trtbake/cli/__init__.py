"""The command line. A command imports its work when it runs, so that `--help` answers at once."""


def main(program: str = "trtbake") -> None:
    from trtbake.cli.app import app
    from trtbake.cli.output import name_a_full_disk
    from trtbake.errors import set_program
    from trtbake.failures import run_reporting_failures

    set_program(program)
    name_a_full_disk()
    run_reporting_failures(lambda: app(prog_name=program))
