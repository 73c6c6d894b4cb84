import sys

from pgl_hin.cli import main

sys.exit(main(["infer", *sys.argv[1:]]))
