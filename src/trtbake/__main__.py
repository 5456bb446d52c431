from trtbake.cli import main

main(program="python -m trtbake")
