import functools
import hashlib
import http.server
import os
import stat
import threading
import types

import pooch
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.data.readers import eth_ucy, lcas
from jaxeval.data.readers.download import fetch
from tests.data.helpers import write

FILES = {"a.txt": "first", "b.txt": "second"}
CHECKSUMS = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in FILES.items()}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves tmp_path/site on loopback, as the mirror, and lists what was asked for."""
    requests, mishaps, finished = [], [], threading.Event()
    monkeypatch.setattr(pooch.core, "time", types.SimpleNamespace(sleep=lambda seconds: None))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            match mishaps.pop(0) if mishaps else None:
                case "busy":
                    self.send_error(503)
                case "cut":
                    self.send_response(200)
                    self.send_header("Content-Length", "5")
                    self.end_headers()
                    self.wfile.write(b"fi")
                case "silent":
                    finished.wait(10)
                case _:
                    super().do_GET()

        def log_request(self, *_):
            requests.append(self.path)

        def log_error(self, *_):
            pass

    for name, text in FILES.items():
        write(tmp_path / "site" / name, text)
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site")
    ) as site:
        site.requests, site.url = requests, f"http://127.0.0.1:{site.server_port}"
        site.mishaps = mishaps
        monkeypatch.setenv("JAXEVAL_MIRROR", site.url)
        monkeypatch.setenv("JAXEVAL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        finished.set()
        site.shutdown()


def get(server):
    return fetch("set", f"{server.url}/not-the-mirror", CHECKSUMS, "By A. and B.")


def test_files_come_once_with_their_credit(server, tmp_path, capsys):
    assert get(server) == tmp_path / "cache/set"
    assert {path.name: path.read_text() for path in (tmp_path / "cache/set").iterdir()} == FILES
    printed = capsys.readouterr()
    assert ("By A. and B." in printed.err, printed.out) == (True, "")
    get(server)
    assert (server.requests, capsys.readouterr().err) == (["/a.txt", "/b.txt"], "")


def test_an_altered_copy_is_replaced(server):
    (get(server) / "b.txt").write_text("sec")
    assert (get(server) / "b.txt").read_text() == "second"
    assert server.requests == ["/a.txt", "/b.txt", "/b.txt"]


def test_a_wrong_checksum_leaves_no_file(server, tmp_path):
    write(tmp_path / "site/b.txt", "something else")
    with pytest.raises(InputError, match=r"b\.txt \(its sha256 is wrong\)"):
        get(server)
    assert [path.name for path in (tmp_path / "cache/set").iterdir()] == ["a.txt"]


def test_a_busy_server_and_a_cut_transfer_are_tried_again(server):
    server.mishaps += ["busy", "cut", "busy"]
    assert {path.name: path.read_text() for path in get(server).iterdir()} == FILES
    assert server.requests == ["/a.txt"] * 4 + ["/b.txt"]


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [("busy", "answered 503 Service Unavailable"), ("cut", "was cut"), ("silent", "did not answer in time")],
)
def test_a_lasting_failure_is_named(server, tmp_path, monkeypatch, mishap, cause):
    if mishap == "silent":
        monkeypatch.setattr(pooch.downloaders, "DEFAULT_TIMEOUT", 0.05)
    server.mishaps += [mishap] * 4
    with pytest.raises(InputError, match=rf"could not download a\.txt \(.*{cause}\)"):
        get(server)
    assert not list((tmp_path / "cache/set").iterdir())


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o640), (0o077, 0o600)])
def test_whoever_may_read_the_cache_may_read_its_files(server, umask, mode):
    before = os.umask(umask)
    try:
        assert {stat.S_IMODE(path.stat().st_mode) for path in get(server).iterdir()} == {mode}
    finally:
        os.umask(before)


def test_a_file_that_the_server_lacks(server, tmp_path):
    (tmp_path / "site/b.txt").unlink()
    with pytest.raises(InputError, match=r"could not download b\.txt .*: put b\.txt from"):
        get(server)


def test_offline_the_message_says_which_files_go_where(server, tmp_path):
    server.shutdown()
    server.socket.close()
    with pytest.raises(InputError) as error:
        jaxeval.prepare("eth_ucy")
    assert "\n" not in str(error.value)
    for part in (*eth_ucy.CHECKSUMS, str(tmp_path / "cache/eth_ucy"), server.url):
        assert part in str(error.value)


def test_the_pinned_checksums_fit_the_real_files(server, tmp_path, real_data, capsys):
    for folder, checksums in (("eth_ucy", eth_ucy.CHECKSUMS), ("lcas", lcas.CHECKSUMS)):
        for name in checksums:
            (tmp_path / "site" / name).write_bytes((real_data / folder / name).read_bytes())
    assert jaxeval.prepare("pedestrians").agent_count == 34161 + 5922
    credits = capsys.readouterr().err
    assert (eth_ucy.CREDIT in credits, lcas.CREDIT in credits) == (True, True)
