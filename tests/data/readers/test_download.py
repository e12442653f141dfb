import functools
import hashlib
import http.server
import threading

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
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_error(self, *_):
            pass

    for name, text in FILES.items():
        write(tmp_path / "site" / name, text)
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site")
    ) as site:
        site.requests, site.url = requests, f"http://127.0.0.1:{site.server_port}"
        monkeypatch.setenv("JAXEVAL_MIRROR", site.url)
        monkeypatch.setenv("JAXEVAL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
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
