"""`pgl-hin serve`"""

import os
from argparse import Namespace
from pathlib import Path

from pgl_hin.serving.http.app import create_app
from pgl_hin.serving.http.server import address_of, listen, require_token_beyond_loopback, serve


def run(arguments: Namespace) -> None:
    # A token is no argument, because other users can read a process's arguments.
    token = os.environ.get("PGL_HIN_TOKEN") or None
    if arguments.token_file:
        token = Path(arguments.token_file).read_text("utf-8-sig", errors="replace").strip()
    require_token_beyond_loopback(arguments.host, token)
    app = create_app(
        arguments.model, token=token, relation=arguments.relation, index=arguments.index
    )
    with listen(arguments.host, arguments.port) as listener:
        print(f"Serving {arguments.model}. The explorer is at {address_of(listener)}", flush=True)
        serve(app, listener)
