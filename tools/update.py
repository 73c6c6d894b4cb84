import sys

from pgl_hin.cli import main

sys.exit(main(["update", *sys.argv[1:]]))
