"""The page's files, which the server and the exported site share."""

from importlib.resources import files

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def viewer_files() -> dict[str, bytes]:
    """Return the contents of the page's static files, by file name."""
    folder = files("goalward.serving.cockpit") / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name.rpartition(".")[2] in MEDIA_TYPES}
