import sys

from testonce.cli.main import main

sys.exit(main())
