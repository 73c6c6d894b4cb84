import sys

from pgl_hin.cli import main

sys.exit(main(["export-model", *sys.argv[1:]]))
