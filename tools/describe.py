import sys

from pgl_hin.cli import main

sys.exit(main(["describe", *sys.argv[1:]]))
