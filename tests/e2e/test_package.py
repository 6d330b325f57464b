"""scripts/package, on the binary under test. `scripts/test release` checks a release build."""

import hashlib
import json
import tarfile

import pytest

from harness import ROOT, SLUICE
from harness.deploy import render, run, tool


@pytest.fixture(scope="module")
def printed(shared):
    return run(shared, ROOT / "scripts/package", "--binary", SLUICE, "--out", "dist").stdout


@pytest.fixture(scope="module")
def dist(shared, printed):
    return shared.folder / "dist"


@pytest.fixture(scope="module")
def module(shared):
    shared.sluice("module")
    return (shared.folder / "sluice.wasm").read_bytes()


def checked_files(folder) -> list[str]:
    sums = {name: digest for digest, name in map(str.split, (folder / "SHA256SUMS").read_text().splitlines())}
    assert {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in sums} == sums
    return sorted(sums)


def unpacked(workspace, folder, pattern):
    [file] = folder.glob(pattern)
    with tarfile.open(file) as archive:
        archive.extractall(target := workspace.path("unpacked"), filter="data")
    return target


def test_every_file_has_its_checksum(dist):
    assert checked_files(dist) == sorted(file.name for file in dist.glob("sluice-*"))


def test_the_archive_holds_the_program_and_its_module(workspace, dist, module):
    [folder] = unpacked(workspace, dist, "*.tar.gz").iterdir()
    assert checked_files(folder) == ["sluice", "sluice.wasm"]
    assert (folder / "sluice.wasm").read_bytes() == module
    run(workspace, folder / "sluice", "check", folder / "sluice.example.yaml")


def test_the_packaged_chart_renders_as_the_folder_does(workspace, dist):
    policy = {"identity": "none", "providers": {"ollama": {}}}
    values = {"policy": policy, "tokenSecret": "tokens", "monitoring": {"rules": True, "dashboard": True}}
    [chart] = dist.glob("*.tgz")
    assert render(workspace, values, chart) == render(workspace, values)


def test_the_image_comes_back_from_a_registry_as_istio_wants_it(workspace, dist, printed, module):
    def crane(*arguments) -> str:
        return run(workspace, tool("crane"), *arguments).stdout

    registry = workspace.start(tool("crane"), "registry", "serve", "--address", "127.0.0.1:0")
    image = f"127.0.0.1:{registry.until_logged(r'serving on port ([0-9]+)')[1]}/sluice-wasm:test"
    crane("push", unpacked(workspace, dist, "*.oci.tar"), image)
    crane("validate", "--remote", image)
    assert crane("digest", image).strip().removeprefix("sha256:") in printed
    layers = json.loads(crane("manifest", image))["layers"]
    assert [layer["mediaType"] for layer in layers] == ["application/vnd.oci.image.layer.v1.tar+gzip"]
    crane("export", image, "files.tar")
    assert (unpacked(workspace, workspace.folder, "files.tar") / "plugin.wasm").read_bytes() == module
    assert hashlib.sha256(module).hexdigest() in printed
