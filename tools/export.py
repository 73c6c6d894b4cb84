import sys

from pgl_hin.cli import main

sys.exit(main(["export", *sys.argv[1:]]))
