"""Serve MLflow's own app, with a start page that opens on an experiment's runs.

MLflow forgets a shared view when the reader leaves the table, and remembers only the view that is
in the browser's storage. So the start page puts the view there before MLflow's script runs.
"""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

VIEW_VARIABLE = "TESTONCE_UI_VIEW"
"""The environment variable that gives the server its view, as JSON."""


def create_app() -> Any:
    """Return MLflow's app with the start page, which stays behind MLflow's checks of requests."""
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app
    from starlette.responses import HTMLResponse
    from starlette.routing import Route

    index = Path(str(flask_app.static_folder), "index.html")
    if index.is_file():  # without it, MLflow says what is missing
        page = add_view(index.read_text(encoding="utf-8"), os.environ[VIEW_VARIABLE])
        headers = {"Cache-Control": "no-store"}  # the next server on this port has another view
        app.router.routes.insert(0, Route("/", lambda _: HTMLResponse(page, headers=headers)))
    return app


def add_view(page: str, view: str) -> str:
    """Add the script that applies a view, which is given as JSON, to MLflow's start page."""
    script = files("testonce.tracking").joinpath("ui_view.js").read_text(encoding="utf-8")
    inert = view.replace("<", "\\u003c")
    element = f"<script>{{const view = {inert};\n{script}}}</script>"
    return page.replace("</head>", f"{element}</head>", 1)
