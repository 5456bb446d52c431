"""`report`."""


def report() -> None:
    """Write one file about the last failure, with no secrets, and print its path."""
    from trtbake.diagnostics.report import last_report

    print(last_report())
