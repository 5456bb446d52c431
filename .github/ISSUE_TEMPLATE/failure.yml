name: A build or a server failed
description: Attach the report that trtbake wrote.
body:
  - type: markdown
    attributes:
      value: |
        After a failure trtbake prints the path of `report.txt`. `./build.py report` or `trtbake report` prints it again.
        The file has the version and commit, the host, its driver and GPUs, the entry, its plan and the logs.
        Tokens and passwords are taken out. Names of hosts, folders and models stay, so read it before you attach it.
  - type: textarea
    id: report
    attributes:
      label: The report
      description: Drag `report.txt` into this field. For a plain `docker build`, attach its whole output instead.
    validations:
      required: true
  - type: textarea
    id: circumstances
    attributes:
      label: What the report can't know
      description: What you expected, whether it ever worked, and anything unusual about the model or the host.
