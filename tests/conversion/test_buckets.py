"""Against an S3 server on loopback, behind a relay that counts the bytes and can drop connections."""

import os
import signal
import socket
import socketserver
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

import workbench as wb
from tests.helpers import class_tree, contents, encoded, make_tree, photo, python, write_records
from workbench import cli

pytestmark = pytest.mark.slow


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    received = 0  # bytes, from the server
    drops = staticmethod(lambda data: False)

    def __init__(self, server_address):
        self.upstream = server_address
        super().__init__(("127.0.0.1", 0), None)

    def finish_request(self, client, _):
        with socket.create_connection(self.upstream) as server:
            threading.Thread(target=self.pass_on, args=(client, server, 0), daemon=True).start()
            self.pass_on(server, client, 1)

    def pass_on(self, source, target, counts):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.drops(data):
                self.received += counts * len(data)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def server():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def relay(server, monkeypatch):
    with Relay(server.get_host_and_port()) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        settings = {"ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}", "EC2_METADATA_DISABLED": "true"}
        settings |= {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
        settings["MAX_ATTEMPTS"] = "2"
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        store = fsspec.get_filesystem_class("s3")
        monkeypatch.setattr(store, "retries", 2)
        store.clear_instance_cache()
        yield relay
        relay.shutdown()


@pytest.fixture
def bucket(relay):
    address = f"s3://b{uuid.uuid4().hex}"
    fsspec.filesystem("s3").mkdir(address)
    return address


def stored(address):
    store = fsspec.filesystem("s3", use_listings_cache=False)
    return {Path(name).relative_to(address[5:]): store.cat_file(name) for name in store.find(address)}


def upload(folder, address):
    for name, data in contents(folder).items():
        fsspec.filesystem("s3").pipe_file(f"{address}/{name}", data)
    return address


def test_from_a_bucket_to_a_bucket_gives_the_local_bytes(bucket):
    local = wb.convert(class_tree("in", **{"a [1]": 6, "b #2": 6}), "local", shards=2)
    records = wb.convert(upload("in", f"{bucket}/in"), f"{bucket}/out", shards=2)
    assert stored(f"{bucket}/out") == contents("local")
    assert [one.digest for one in records] == [one.digest for one in local] and not records.verify()
    with pytest.raises(wb.WorkbenchError, match="already holds"):
        wb.convert("in", f"{bucket}/out")
    wb.convert(local, f"{bucket}/out", shards=1, overwrite=True)
    wb.convert(local, "again", shards=1)
    assert stored(f"{bucket}/out") == contents("again")


def test_a_record_costs_only_its_own_bytes(bucket, relay):
    photos = make_tree("in", {f"{'ab'[n % 2]}/{n}.png": encoded(photo(n, 200, 200), "PNG") for n in range(40)})
    local = wb.convert(photos, "local", shards=1)
    upload("local", f"{bucket}/out")
    relay.received = 0
    np.testing.assert_array_equal(wb.open_records(f"{bucket}/out")[17].image, local[17].image)
    assert 0 < relay.received < sum(map(len, contents("local").values())) / 8


def test_foreign_records_are_indexed_once(bucket, relay, monkeypatch):
    for module in ("tfrecord.records", "data.depth"):  # each sampled record costs two requests
        monkeypatch.setattr(f"workbench.{module}.SAMPLES", 8)
    rows = [{"image": encoded(photo(n, 100, 100), "PNG"), "label": n % 2} for n in range(100)]
    size = write_records("in/a.tfrecord", rows).stat().st_size
    assert wb.open_records(upload("in", f"{bucket}/in")).class_counts == {"0": 50, "1": 50}
    relay.received = 0
    np.testing.assert_array_equal(wb.open_records(f"{bucket}/in/a.tfrecord")[77].image, photo(77, 100, 100))
    assert relay.received < size / 2


def test_one_dropped_connection_is_tried_again(bucket, relay):
    wb.convert(class_tree("in", a=6, b=6), "local")
    dropped = []
    relay.drops = lambda data: data.startswith(b"PUT") and b"train-" in data and not dropped and not dropped.append(1)
    wb.convert("in", f"{bucket}/out")
    assert dropped and stored(f"{bucket}/out") == contents("local")


def test_a_lost_connection_leaves_the_older_dataset(bucket, relay):
    older = wb.convert(class_tree("in", a=6, b=6), f"{bucket}/out")
    relay.drops = lambda data: data.startswith(b"PUT") and b"train-" in data
    with pytest.raises(wb.WorkbenchError, match=bucket):
        wb.convert(class_tree("more", c=9, d=9), f"{bucket}/out", overwrite=True)
    assert wb.open_records(f"{bucket}/out").class_names == ["a", "b"] and not older.verify()


KILLED = """
import os, signal, workbench as wb
from workbench._util import buckets
left = {changes}
def counted(function):
    def counting(*arguments):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)
    return counting
for name in ("write", "uploading", "copy", "remove"):
    setattr(buckets, name, counted(getattr(buckets, name)))
wb.convert("more", {out!r}, overwrite=True, progress=False)
"""


def test_wherever_a_writer_is_killed_readers_get_one_whole_dataset(bucket):
    wb.convert(class_tree("in", a=6, b=6), "older")
    wb.convert(class_tree("more", c=9, d=9), "newer")
    seen = []
    for changes in range(2, 100, 7):
        out = upload("older", f"{bucket}/{changes}")
        if (code := python(KILLED.format(changes=changes, out=out), check=False).returncode) == 0:
            break
        records = wb.open_records(out)
        assert code == -signal.SIGKILL and not records.verify()
        seen.append((len(records), *records.class_names))
        wb.convert("more", out, overwrite=True)
        assert stored(out) == contents("newer")
    assert set(seen) == {(12, "a", "b"), (18, "c", "d")} and seen == sorted(seen)


def test_beams_workers_share_only_the_bucket(bucket, tmp_path):
    wb.convert(class_tree("in", a=30, b=30), "local", shards=2)
    # Each worker moves to a folder of its own, where no file of the launcher is to be found.
    apart = b"""if "sdk_worker_main" in " ".join(__import__("sys").orig_argv):
        import os, tempfile
        os.chdir(tempfile.mkdtemp(prefix="worker-", dir=os.path.dirname(__file__)))
        os.environ["TMPDIR"] = os.environ["WORKBENCH_CACHE"] = tempfile.tempdir = os.getcwd()
    """
    make_tree("spy", {"sitecustomize.py": apart})
    command = f"convert {upload('in', f'{bucket}/in')} {bucket}/out --shards 2"
    command += " --beam --direct_num_workers=2 --direct_running_mode=multi_processing"
    python(
        f"import sys; from workbench.cli import main; sys.exit(main({command.split()}))",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "spy")},
    )
    assert stored(f"{bucket}/out") == contents("local") and len(list(Path("spy").glob("worker-*"))) >= 2


def test_the_classic_command_takes_addresses(bucket):
    upload(class_tree("in", a=10, b=10), f"{bucket}/in")
    for at in (bucket, "."):
        flags = f"--input {at}/in --train_output {at}/out/train.tfrecord --eval_output {at}/out/eval.tfrecord"
        assert cli.main(["classic", "folders", *flags.split()]) == 0
    assert stored(f"{bucket}/out") == contents("out") and len(wb.open_records(f"{bucket}/out")) == 20


def test_a_missing_bucket_is_named(relay):
    with pytest.raises(wb.WorkbenchError, match="s3://nowhere"):
        wb.open_dataset("s3://nowhere/data")
    with pytest.raises(wb.WorkbenchError, match="s3://nowhere"):
        wb.convert(class_tree("in", a=2, b=2), "s3://nowhere/data")


def test_any_other_address_works():
    records = wb.convert(class_tree("in", a=6, b=6), f"memory://{uuid.uuid4().hex}/out")
    assert wb.preview(records, wb.Recipe.light(16), count=4).images.shape == (4, 16, 16, 3)
    assert wb.open_dataset(records.export(f"{records.path}-files")).class_counts == {"a": 6, "b": 6}
