"""`python -m d3gu_ext`, and so `torchrun -m d3gu_ext`, is `d3gu-run`."""

from d3gu_ext.cli import main

main()
