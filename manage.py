#!/usr/bin/env python
from etlportal.cli import main

if __name__ == "__main__":
    main()
