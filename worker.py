"""Run the RQ workers: the same as `ratum-webhooks worker`."""

import sys

from app.__main__ import main

if __name__ == "__main__":
    main(["worker", *sys.argv[1:]])
