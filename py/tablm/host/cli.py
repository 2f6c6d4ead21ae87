"""The `tablm` command: serve, build, run and api."""

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import tablm
from tablm.engine.engine import KV_TYPES
from tablm.gpu.adapter import FEATURES
from tablm.host import HostError, say
from tablm.host.browsers import BROWSERS
from tablm.host.server import Server
from tablm.host.session import Session
from tablm.host.site import Site, make_site, write_package, write_site
from tablm.ops.repack import QUANTIZED_AT_LOAD

MOST_LISTED = 10_000


def serve(options: argparse.Namespace) -> int:
    site = make_site(options.files)
    try:
        server = Server(site, options.port)
    except HostError as error:
        raise HostError(f"{error} Choose another with --port.") from None
    server.shares_tablm = True
    with server, contextlib.suppress(KeyboardInterrupt):
        print(f"Serving on {server.url} (Ctrl-C stops)", flush=True)
        while True:
            time.sleep(3600)
    return 0


def build(options: argparse.Namespace) -> int:
    if options.npm:
        write_package(options.out)
        print(f"The package is in {options.out}. Pack it with `npm pack` in that folder.")
        return 0
    write_site(options.out)
    print(f"The site is in {options.out}. Any static host can serve it.")
    return 0


def run(options: argparse.Namespace) -> int:
    script: Path = options.script
    modules = {script.name: script.read_text("utf-8", "surrogateescape")}
    for neighbour in script.resolve().parent.glob("*.py"):
        with contextlib.suppress(OSError):  # If the script needs it, its import says so.
            modules.setdefault(neighbour.name, neighbour.read_text("utf-8", "surrogateescape"))
    site, profile = make_site(options.files), options.profile and options.profile.resolve()
    with (
        _profile_server(site, profile) if profile else Server(site) as server,
        Session(server, options.browser, out=options.out, profile=profile) as session,
    ):
        session.call("tablm.host.guest:restrict_gpu", options.without, options.default_limits)
        say(f"adapter: {session.call('tablm.host.guest:describe_gpu', timeout=120)}")
        session.call("tablm.host.guest:write_files", "/script", modules)
        if options.files:
            session.call("tablm.host.guest:show_files", _listing(options.files))
        argv = [str(script), *options.arguments]
        status = session.call("tablm.host.guest:run_script", f"/script/{script.name}", argv)
        all_saved = session.call("tablm.host.guest:save_written")
        return int(status or not all_saved)


def api(options: argparse.Namespace) -> int:
    from tablm.host.api import Api
    from tablm.host.api_models import wanted_models

    site = make_site(options.files)
    settings = {key: getattr(options, key) for key in ("context", "precision", "quantize", "kv")}
    wanted = wanted_models(
        options.models,
        settings,
        options.files,
        site,
        drafter=options.drafter,
        mmproj=options.mmproj,
    )
    front = Api(options.models, options.key, options.allow_origin)
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(front.listening(options.port))
        # Even without --profile, a browser that starts again should find its downloads.
        scratch = tempfile.TemporaryDirectory(prefix="tablm-", ignore_cleanup_errors=True)
        out = Path(stack.enter_context(scratch))
        profile = options.profile.resolve() if options.profile else out
        server = _profile_server(site, profile) if options.profile else Server(site)
        stack.enter_context(server)
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        front.tab.keep_alive(
            lambda: Session(server, options.browser, out=out, profile=profile),
            wanted,
            ready=lambda: print(f"Serving on {address} (Ctrl-C stops)", flush=True),
        )
    return 0


def _listing(folder: Path) -> list[str]:
    """Those nearest to the top first, in case there are too many."""
    files, folders = list[Path](), [folder]
    for each in folders:
        with contextlib.suppress(OSError):  # a folder that may not be read has nothing to show
            for path in sorted(each.iterdir()):
                folders += [path] if path.is_dir() and not path.is_symlink() else []
                files += [path] if path.is_file() else []
        if len(files) > MOST_LISTED:
            say(f"open() sees only the first {MOST_LISTED:,} files of {folder}.")
            break
    # Opening a listed file that the server refuses would crash Python.
    root, files = folder.resolve(), files[:MOST_LISTED]
    refused = {f for f in files if not (f.resolve().is_relative_to(root) and os.access(f, os.R_OK))}
    if refused:
        say(f"files/ leaves out unreadable files and links out of {folder}, such as {min(refused)}")
    return [file.relative_to(folder).as_posix() for file in files if file not in refused]


def _profile_server(site: Site, profile: Path) -> Server:
    """A browser files its storage under the origin, so a profile keeps to one port."""
    note = profile / "port.txt"
    if note.exists():
        try:
            return Server(site, int(note.read_text()))
        except (ValueError, OverflowError):
            raise HostError(f"{note} should hold the profile's port number.") from None
        except HostError as error:
            raise HostError(f"{error} Is another `tablm run` or `api` using {profile}?") from None
    profile.mkdir(parents=True, exist_ok=True)
    # Below the ports that the system hands out, so that it is likely to be free next time.
    for port in random.sample(range(20000, 32000), 20):
        with contextlib.suppress(HostError):
            server = Server(site, port)
            note.write_text(f"{port}\n")
            return server
    raise HostError("Found no free port for the profile.")


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def _folder_to_be(text: str) -> Path:
    return _folder(text) if Path(text).exists() else Path(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port from 0 to 65535")
    return int(text)


def _origin(text: str) -> str:
    """As a browser spells it."""
    parts = urlsplit(text.lower())
    if not (parts.scheme and parts.netloc) or parts.path not in ("", "/"):
        raise argparse.ArgumentTypeError(f"{text} is not an origin like http://localhost:5173")
    return f"{parts.scheme}://{parts.netloc}"


def _key(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the key is empty")
    return text.strip()


def _features(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in FEATURES:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(FEATURES)}")
    return names


def parse(arguments: list[str]) -> argparse.Namespace:
    summary = "Run, inspect and train language models in a browser tab."
    parser = argparse.ArgumentParser(prog="tablm", description=summary)
    parser.add_argument("--version", action="version", version=f"tablm {tablm.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    serving = commands.add_parser("serve", help="serve the page on this machine")
    serving.set_defaults(command=serve)
    serving.add_argument("--port", type=_port, default=8000, metavar="N", help="default: 8000")

    building = commands.add_parser("build", help="write the page as a static folder")
    building.set_defaults(command=build)
    building.add_argument("out", type=_folder_to_be, metavar="OUT")
    building.add_argument("--npm", action="store_true", help="write the npm package instead")

    running = commands.add_parser(
        "run",
        help="run a Python script in a headless browser",
        usage="tablm run [options] SCRIPT.py [ARGS...]",
        epilog="Other arguments, and all those after --, go to the script.",
        allow_abbrev=False,
    )
    running.set_defaults(command=run)
    add = running.add_argument
    add("script", type=Path, metavar="SCRIPT.py")
    add("--out", type=_folder_to_be, default=Path(), metavar="DIR", help="where saved files land")
    add(
        "--without",
        type=_features,
        action="extend",
        default=[],
        metavar="FEATURES",
        help=f"leave out some of {','.join(FEATURES)}",
    )
    add("--default-limits", action="store_true", help="keep to WebGPU's default limits")

    answering = commands.add_parser("api", help="serve models to OpenAI's clients")
    answering.set_defaults(command=api)
    add = answering.add_argument
    add("models", nargs="+", metavar="MODEL", help="a path, a short name, owner/repo or a URL")
    add("--port", type=_port, default=8080, metavar="N", help="default: 8080")
    add(
        "--key",
        type=_key,
        default=os.environ.get("TABLM_API_KEY"),
        help="the API key that clients must send; default: $TABLM_API_KEY, or none",
    )
    add(
        "--allow-origin",
        type=_origin,
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let pages of this origin call it",
    )
    add("--context", type=int, metavar="N", help="the most tokens of a prompt and its reply")
    add("--precision", choices=("fast", "exact"), default="fast")
    add("--quantize", type=str.upper, choices=QUANTIZED_AT_LOAD, help="round floats to this type")
    add("--kv", type=str.upper, choices=KV_TYPES, help="the type of the KV cache")
    add("--drafter", default="auto", help="auto, none, or a trained drafter, named as a MODEL is")
    add("--mmproj", default="auto", help="auto, none, or the file with which a MODEL sees pictures")

    for add in (running.add_argument, answering.add_argument):
        add("--profile", type=_folder_to_be, metavar="DIR", help="keep browser storage here")
        add("--browser", choices=BROWSERS, default="chromium")
    for command in (serving, running, answering):
        command.add_argument("--files", type=_folder, metavar="DIR", help="serve DIR as files/")

    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, others = parser.parse_known_args(arguments[:split])
    options.arguments = others + arguments[split + 1 :]
    if options.arguments and options.command is not run:
        parser.error(f"unrecognized arguments: {' '.join(options.arguments)}")
    return options


def main() -> None:
    options = parse(sys.argv[1:])
    # Unwind on these as on Ctrl-C, so that no browser or temporary folder is left behind.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(options.command(options))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `tablm run x.py | head`. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (tablm.Error, OSError) as error:
        sys.exit(f"tablm: {error}")
