"""`python -m hpc_lcc` is the `hpc-lcc` command."""

from hpc_lcc.cli import main

if __name__ == "__main__":
    main()
